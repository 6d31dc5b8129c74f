"""The Python package, against JAX. PyTorch's cases are in test_python_torch.py."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from safetensors.numpy import save_file

from tests.e2e.cases.case import Random
from tests.e2e.support.python_package import assert_matches, run_script, weir

random = Random()
PARAMS = {"layers": [{"w": random.normal(6, 6), "b": random.normal(6)} for _ in range(2)]}
X = random.normal(3, 6)
DOUBLE = """
func.func public @main(%x: tensor<3xTYPE> loc("x")) -> tensor<3xTYPE> {
  %y = stablehlo.concatenate %x, dim = 0 : (tensor<3xTYPE>) -> tensor<3xTYPE>
  %z = stablehlo.add %x, %y : tensor<3xTYPE>
  return %z : tensor<3xTYPE>
}"""


def predict(params, x):
    for layer in params["layers"]:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return x


@pytest.fixture(scope="module")
def model():
    return weir.compile(predict, PARAMS, X, weights=PARAMS)


@pytest.fixture(scope="module")
def endless():
    return weir.compile(lambda x: lax.while_loop(lambda y: y < 1, jnp.sin, x), np.float32(0))


@pytest.mark.parametrize("kind", ["function", "jitted", "exported", "text", "path"])
def test_compiles_each_kind_of_program(kind, tmp_path):
    exported = jax.export.export(jax.jit(predict))(PARAMS, X)
    (tmp_path / "model.mlir").write_text(exported.mlir_module())
    arguments = {
        "function": (predict, PARAMS, X),
        "jitted": (jax.jit(predict), PARAMS, X),
        "exported": (exported,),
        "text": (weir.export(predict, PARAMS, X),),
        "path": (tmp_path / "model.mlir",),
    }
    module = weir.compile(*arguments[kind])
    assert_matches(module(PARAMS, X), predict(PARAMS, X))
    assert_matches(module(x=X, params=PARAMS), predict(PARAMS, X))


def test_takes_arrays_of_any_origin_and_layout(model):
    forms = [jnp.asarray(X), np.asfortranarray(X), np.float64(X), X.astype(">f4"), model.put(X)]
    for x in forms:
        assert_matches(model(x), predict(PARAMS, X))
    assert_matches(model(model(X)), predict(PARAMS, predict(PARAMS, X)))


def test_copies_an_argument_before_the_call_returns(model):
    x = X.copy()
    result = model(x)
    x[:] = 0
    assert_matches(result, predict(PARAMS, X))


class Pair(NamedTuple):
    first: jax.Array
    second: jax.Array


@jax.tree_util.register_dataclass
@dataclass
class State:
    count: jax.Array
    pair: Pair


def test_keeps_nested_structure_and_ignores_what_the_program_does():
    def step(unused, state, extras, scale):
        pair = Pair(state.pair.second * scale, state.pair.first + extras["größe's"][1])
        return {"state": State(state.count + 1, pair), "none": None, "list": [pair.first.sum()]}

    arguments = (X, State(np.int32(4), Pair(X, 2 * X)), {"größe's": (X, 3 * X), "idle": X}, 0.5)
    module = weir.compile(step, *arguments)
    assert len(module["main"].inputs) == 5
    assert_matches(module(*arguments), jax.jit(step)(*arguments))
    named = dict(zip(("unused", "state", "extras", "scale"), arguments, strict=True))
    assert_matches(module(**named), jax.jit(step)(*arguments))


def test_takes_variable_and_keyword_arguments_and_random_keys():
    def draw(*args, **kwargs):
        return args[0] * jax.random.uniform(kwargs["key"], (3, 6)) - args[1]["y"]

    args, key = (X, {"y": 2 * X}), jax.random.key(7)
    module = weir.compile(jax.export.export(jax.jit(draw))(*args, key=key))
    assert_matches(module(*args, key=key), draw(*args, key=key))
    assert_matches(weir.compile(jax.random.uniform, key)(key), jax.random.uniform(key))


def test_saved_module_keeps_dictionaries_and_tuples(tmp_path):
    def both(params, inputs):
        return {"a": (predict(params, inputs["x"]), inputs["x"] + inputs["y"][0]), "b": inputs["x"]}

    inputs, path, weights = {"x": X, "y": [2 * X]}, tmp_path / "m.weir", tmp_path / "m.safetensors"
    weir.compile(both, PARAMS, inputs, weights=PARAMS).save(path, weights=weights)
    gc.collect()
    for module in (weir.load(path, weights=weights), weir.load(path.read_bytes(), weights=PARAMS)):
        assert_matches(module(inputs), both(PARAMS, inputs))


def test_swaps_weights_and_devices_without_compiling(model):
    other = jax.tree.map(lambda w: -w, PARAMS)
    moved = model.to("cpu:threads=1", weights=other)
    assert moved.devices == ["cpu:threads=1"]
    assert_matches(moved(X), predict(other, X))
    assert_matches(model(moved.put(X)), predict(PARAMS, X))


def test_shards_a_model_over_a_mesh():
    shard = {"x": "data,_", "*.w": "_,model"}
    mesh = {"data": 2, "model": 2}
    module = weir.compile(predict, PARAMS, X, weights=PARAMS, mesh=mesh, shard=shard)
    assert len(module.devices) == 4
    assert_matches(module(module(X)), predict(PARAMS, predict(PARAMS, X)))
    np.testing.assert_allclose(module(module.put(X)), predict(PARAMS, X), atol=1e-5)


def test_functions_share_a_weights_file_and_split_over_devices(tmp_path):
    file, params = tmp_path / "w.safetensors", {"a": random.normal(6, 6), "b": random.normal(6, 6)}
    save_file(params, file)
    functions = {
        "twice": lambda params, x: jnp.tanh(x @ params["a"]) @ params["b"],
        "once": lambda params, x: x @ params["a"],
    }
    module = weir.compile(functions, params, X, weights=f"params={file}", split=2)
    assert (module.functions, module.device_count) == (["twice", "once"], 2)
    for name, function in functions.items():
        assert_matches(module[name](X), function(params, X))
    with pytest.raises(weir.Error, match="did you mean 'twice'"):
        module["twise"]


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("bf16", ml_dtypes.bfloat16), ("f8E4M3FN", ml_dtypes.float8_e4m3fn), ("i4", ml_dtypes.int4),
     ("ui64", np.uint64), ("f64", np.float64), ("complex<f32>", np.complex64)],
)  # fmt: skip
def test_element_types_survive_the_round_trip(element, dtype):
    result = weir.compile(DOUBLE.replace("TYPE", element))(np.array([0, 1, 3]).astype(dtype))
    for array in (result.numpy(), np.asarray(result)):
        assert array.dtype == dtype
        assert array.tolist() == [0, 2, 6]


def test_results_are_shown_without_a_copy(model):
    result = model(X)
    view, other = np.asarray(result), np.from_dlpack(result)
    assert np.shares_memory(view, other)
    assert not view.flags.writeable
    assert not np.shares_memory(view, result.numpy())
    np.testing.assert_array_equal(jnp.from_dlpack(result), view)
    np.testing.assert_array_equal(jnp.asarray(result), view)
    del result, other
    model(2 * X).wait()
    np.testing.assert_allclose(view, predict(PARAMS, X), atol=1e-5)


def test_donation_consumes_a_tensor_but_spares_its_views():
    module = weir.compile(jax.jit(lambda total: total + 1, donate_argnums=0), np.int32(0))
    first = module(0)
    view = np.asarray(first)
    assert (int(module(module(first))), view) == (3, 1)
    with pytest.raises(weir.Error, match="was donated"):
        first.numpy()
    with pytest.raises(OverflowError, match="total"):
        module(np.int64(2**40))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((PARAMS, X), {}, r"found 2 arguments, expected main\(x\); weights are not passed"),
        ((), {}, r"main\(x\) lacks the argument 'x'"),
        ((), {"y": X}, r"found an argument 'y', expected main\(x\)"),
        ((X,), {"x": X}, "two values for 'x'"),
        ((X.T,), {}, r"found float32\[6,3\], expected float32\[3,6\]"),
        ((np.int32(X),), {}, r"found int32\[3,6\]"),
        (("text",), {}, "argument x: found 'text', expected an array"),
    ],
)
def test_wrong_arguments_are_named(model, args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        model(*args, **kwargs)


def test_errors_carry_the_diagnostics(model):
    def mixed(x):
        return x + weir.transfer(x, 1)

    with pytest.raises(
        weir.CompileError, match=r"test_python.py:\d+.* on device 0 and on device 1"
    ):
        weir.compile(mixed, X)
    with pytest.raises(weir.Error, match="did you mean 'cpu'"):
        model.to("cup")
    with pytest.raises(weir.Error, match=r"'layers\.0\.b' is missing"):
        model.to("cpu", weights={"other": X})
    with pytest.raises(weir.Error, match="expected a Weir module"):
        weir.load(b"not a module")


def staged(w, x, move=weir.transfer, end=weir.barrier):
    hidden = move(end(jnp.sin(x * w)), 1)
    return jnp.cos(move(jnp.tanh(hidden) * hidden, 2, source=1)).sum()


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.grad,
        jax.vmap,
        lambda f: lambda w, x: jax.jvp(f, (w, x), (x, w)),
        lambda f: jax.grad(lambda w, x: jax.grad(f)(w, x).sum()),
    ],
    ids=["plain", "grad", "vmap", "jvp", "grad_of_grad"],
)
def test_placement_survives_transformations_and_is_harmless_in_jax(transform):
    w = 0.5 * X + 1
    expected = transform(partial(staged, move=lambda x, *_, **__: x, end=lambda x: x))(w, X)
    for function in (transform(staged), jax.jit(transform(staged))):
        jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), function(w, X), expected)
    module = weir.compile(transform(staged), w, X)
    assert module.device_count == 3
    assert_matches(module(w, X), expected)


def test_threads_may_share_a_module(model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: model(scale * X), range(64)))
    for scale, result in enumerate(results):
        assert_matches(result, predict(PARAMS, scale * X))


@pytest.mark.parametrize("blocker", ["reading", "calling"])
def test_ctrl_c_cancels_and_the_module_goes_on(endless, blocker):
    """The timer can only fire while the main thread waits without the GIL."""
    first = endless(0.0)
    with pytest.raises(TimeoutError):
        first.wait(0.01)
    block = first.numpy if blocker == "reading" else lambda: [endless(0.0) for _ in range(99)]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            block()
    finally:
        signal.signal(signal.SIGINT, previous)
    with pytest.raises(weir.Error, match="cancelled"):
        first.wait()
    assert float(endless(2.0)) == 2


def test_needs_neither_jax_nor_pytorch_and_exits_with_a_call_in_flight(endless, tmp_path):
    endless.save(tmp_path / "endless.weir")
    script = f"""
import sys, numpy as np, weir
assert "cpu:0" in weir.devices()
print(repr(weir.compile({DOUBLE.replace("TYPE", "i32")!r})(np.arange(3))))
assert not {{"jax", "torch"}} & set(sys.modules)
running = weir.load("endless.weir")(0.0)"""
    assert run_script(script, tmp_path) == "<weir.Tensor int32[3]: [0 2 4]>\n"


def test_program_is_the_same_whatever_devices_jax_sees(monkeypatch):
    """No GPU is needed: JAX is only told that its default platform is one."""

    def function(x):
        return jnp.cumsum(x, 1) + lax.platform_dependent(cpu=lambda: 1.0, default=lambda: 2.0)

    monkeypatch.setattr("jax._src.export._export.default_export_platform", lambda: "cuda")
    examples = X, jax.device_put(X, jax.devices()[-1])
    assert len({weir.export(function, x) for x in examples}) == 1
    assert_matches(weir.compile(function, X)(X), np.cumsum(X, 1) + 1)
