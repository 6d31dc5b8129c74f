"""The trees that a call takes and gives, before and after saving, against JAX."""

import collections
import dataclasses
import enum
import functools
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Random
from tests.e2e.support.python_package import assert_matches, run_script, weir

random = Random()
X, Y = random.normal(2, 3), random.normal(2, 3)


class Pair(NamedTuple):
    first: Any
    second: Any


class Mode(enum.IntEnum):
    FAST = 1
    EXACT = 2


@dataclasses.dataclass(frozen=True)
class Config:
    scale: float
    mode: Mode = Mode.FAST
    activation: Any = jnp.tanh


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["count", "pair"], meta_fields=["config"]
)
@dataclasses.dataclass
class State:
    count: Any
    pair: Pair
    config: Config


@jax.tree_util.register_pytree_node_class
class Scaled:
    """Has no keys, looks like an array, and gives a dictionary that is not sorted."""

    def __init__(self, values, scale, power=1):
        self.values, self.scale, self.power = values, scale, power

    @property
    def shape(self):
        return self.values.shape

    def tree_flatten(self):
        return [{"values": self.values, "scale": self.scale}], self.power

    @classmethod
    def tree_unflatten(cls, power, children):
        return cls(**children[0], power=power)


def step(unused, state, scaled, extras, mask=None):
    first, second = state.pair
    moved = state.config.activation(second * state.config.scale) + extras["items"][1]
    return {
        "state": State(state.count + 1, Pair(moved, first), state.config),
        "scaled": Scaled(scaled.values * scaled.scale**scaled.power, scaled.scale, 3),
        "empty": [None, (), {}],
        "ordered": collections.OrderedDict(z=first, a=extras["by_number"][7]),
        "one": [second],
    }


STATE = State(np.int32(4), Pair(X, Y), Config(2.0))
EXTRAS = {"items": (X, Y), "idle": X, "by_number": {7: Y, 10: X}, "nothing": None}
ARGUMENTS = {"unused": X, "state": STATE, "scaled": Scaled(X, Y), "extras": EXTRAS, "mask": None}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, path = weir.compile(step, *ARGUMENTS.values()), tmp_path_factory.mktemp("m") / "m.weir"
    module.save(path)
    return module, path


@pytest.fixture(params=["compiled", "loaded"])
def module(request, saved):
    return saved[0] if request.param == "compiled" else weir.load(saved[1])


def test_takes_and_gives_what_jax_does(module):
    expected = jax.jit(step)(**ARGUMENTS)
    assert_matches(module(*ARGUMENTS.values()), expected)
    assert_matches(module(**ARGUMENTS), expected)
    reordered = dict(reversed(EXTRAS.items())) | {"items": [X, Y]}
    assert_matches(module(X, STATE, Scaled(X, Y), reordered), expected)
    again = module(X, module(**ARGUMENTS)["state"], Scaled(X, Y), EXTRAS)
    assert_matches(again, jax.jit(step)(X, expected["state"], Scaled(X, Y), EXTRAS))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extras": EXTRAS | {"items": (X, Y, X)}}, "extras['items']: found a tuple of 3"),
        ({"extras": EXTRAS | {"items": (X,)}}, "found a tuple of 1, expected a tuple of 2"),
        ({"extras": EXTRAS | {"items": np.stack([X, Y])}}, "found an array float32[2,2,3]"),
        ({"extras": EXTRAS | {"items": Pair(X, Y)}}, "found a Pair, expected a tuple"),
        ({"extras": EXTRAS | {"more": X}}, "extras: found a key 'more'"),
        ({"extras": EXTRAS | {"more": None}}, "extras: found a key 'more'"),
        ({"extras": {"items": (X, Y), "by_number": {7: Y, 10: X}, "nothing": None}}, "'idle' too"),
        ({"extras": EXTRAS | {"by_number": {"7": Y, 10: X}}}, "found a key '7'"),
        ({"extras": EXTRAS | {"nothing": X}}, "extras['nothing']: found an array"),
        ({"extras": EXTRAS | {"idle": None}}, "extras['idle']: found None, expected an array"),
        ({"mask": X}, "mask: found an array float32[2,3], expected None"),
        ({"unused": (X, X)}, "unused: found a tuple of 2, expected an array"),
        ({"state": dataclasses.replace(STATE, config=Config(3.0))}, "is (Config(scale=3"),
        ({"state": dataclasses.replace(STATE, config=Config(2.0, Mode.EXACT))}, "static data"),
        ({"state": dataclasses.replace(STATE, config=Config(2.0, activation=jnp.sin))}, "static"),
        ({"state": dataclasses.replace(STATE, pair=(X, Y))}, "found a tuple of 2, expected a Pair"),
        ({"scaled": Scaled(X, Y, 2)}, "scaled: found a Scaled whose static data is 2, expected 1"),
        ({"scaled": STATE}, "found a State, expected a Scaled"),
        ({"unused": Scaled(X, Y)}, "found a Scaled, expected an array"),
    ],
)  # fmt: skip
def test_refuses_another_tree(module, change, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        module(**ARGUMENTS | change)


def reload(module, tmp_path, **options):
    module.save(tmp_path / "m.weir")
    return weir.load(tmp_path / "m.weir", **options)


def test_refuses_a_missing_argument_beside_an_unused_one(tmp_path):
    compiled = weir.compile(lambda unused, x, idle: -x, X, Y, X)
    for module in (compiled, reload(compiled, tmp_path)):
        assert_matches(module(X, Y, X), -Y)
        for arguments, missing in [((X,), "x"), ((X, Y), "idle")]:
            with pytest.raises(TypeError, match=rf"\(unused, x, idle\) lacks .* '{missing}'"):
                module(*arguments)


def test_only_a_loaded_module_takes_its_inputs_flat(tmp_path):
    compiled = weir.compile(lambda pair: pair[0] - pair[1], (X, Y))
    assert_matches(reload(compiled, tmp_path)(X, Y), X - Y)
    with pytest.raises(TypeError, match="found 2 arguments"):
        compiled(X, Y)


def test_ordered_dictionary_keeps_its_order():
    module = weir.compile(lambda d: jnp.subtract(*d.values()), collections.OrderedDict(b=X, a=Y))
    assert_matches(module(collections.OrderedDict(b=X, a=Y)), X - Y)
    with pytest.raises(TypeError, match="in the order"):
        module(collections.OrderedDict(a=Y, b=X))


def test_names_the_arguments_that_follow_a_static_one(tmp_path):
    scale = jax.jit(lambda factor, unused, x, mask=None: factor * x, static_argnums=0)
    module = reload(weir.compile(scale, 3, X, Y, None), tmp_path)
    assert_matches(module(x=Y, unused=X), 3 * Y)


def test_loaded_result_takes_a_closure_from_the_arguments(tmp_path):
    def make_state(factor):
        return State(np.int32(0), Pair(X, None), Config(1.0, activation=lambda x: factor * x))

    def update(state):
        return dataclasses.replace(state, pair=Pair(state.config.activation(state.pair[0]), None))

    module, state = reload(weir.compile(update, make_state(2)), tmp_path), make_state(2)
    assert_matches(module(module(state)), jax.jit(update)(update(state)))
    with pytest.raises(TypeError, match="static data"):
        module(make_state(3))


def test_new_process_gives_the_same_classes(saved):
    run_script(f"""
        from tests.e2e.python.test_python_trees import *
        found = weir.load({str(saved[1])!r})(**ARGUMENTS)
        assert_matches(found, jax.jit(step)(**ARGUMENTS))""")


def test_plain_containers_stand_in_for_classes_that_a_process_lacks(saved):
    printed = run_script(f"""
        import sys, numpy as np, weir
        x = np.ones((2, 3), np.float32)
        state = {{"count": 4, "pair": {{"first": x, "second": x}}}}
        extras = {{"items": (x, x), "idle": x, "by_number": {{7: x, 10: x}}, "nothing": None}}
        module, scaled = weir.load({str(saved[1])!r}), [{{"values": x, "scale": x}}]
        found = module(x, module(x, state, scaled, extras)["state"], scaled, extras)
        print(found["state"]["count"], found["empty"], list(found["ordered"]), "jax" in sys.modules)
        """)
    assert printed == "6 [None, (), {}] ['z', 'a'] False\n"


def test_registered_classes_serve_as_weights(tmp_path):
    def apply(model, x):
        return model[0].values * model[0].scale + model[1].pair.second * x

    model, other = (Scaled(X, Y), STATE), (Scaled(Y, 2 * X), STATE)
    module = weir.compile(apply, model, X, weights=model)
    assert_matches(module(Y), apply(model, Y))
    assert_matches(reload(module, tmp_path, weights=other)(Y), apply(other, Y))


def test_text_takes_registered_classes_by_their_names():
    def apply(scaled, state):
        return scaled.values * scaled.scale - state.pair.second

    module = weir.compile(weir.export(apply, Scaled(X, Y), STATE))
    assert_matches(module(Scaled(X, Y), STATE), apply(Scaled(X, Y), STATE))


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), jnp.float16])
def test_static_dtype_does_not_shift_the_keywords(dtype):
    function = jax.jit(lambda dtype, ignored, p, q: (p - q).astype(dtype), static_argnums=0)
    module = weir.compile(function, dtype, X, X, X)
    assert_matches(module(q=Y, p=X, ignored=Y), function(dtype, Y, X, Y))


def test_refuses_static_data_that_was_changed_in_place():
    @dataclasses.dataclass(unsafe_hash=True)
    class Options:
        factor: int

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Scaled:
        array: Any
        options: Options = dataclasses.field(metadata={"static": True})

    example = Scaled(X, Options(3))
    module = weir.compile(lambda s: s.array * s.options.factor, example)
    assert_matches(module(example), 3 * X)
    example.options.factor = 10
    with pytest.raises(TypeError, match=r"factor=10.* expected .*factor=3"):
        module(example)
    assert_matches(module(Scaled(Y, Options(3))), 3 * Y)
