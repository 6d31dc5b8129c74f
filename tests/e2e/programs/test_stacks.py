"""A scan over stacked layers updates its stacked cache in place."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Array, Case, Random, Tree, export
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import Weir, assert_close

LAYERS, BATCH, LENGTH, WIDTH = 5, 2, 256, 16
ROW_BYTES = BATCH * LENGTH * WIDTH * 4
Layer = Callable[[Array, Array, Array, Array], Tree]


def attend(x: Array, cache: Array) -> Array:
    weights = jax.nn.softmax(jnp.einsum("bd,btd->bt", x, cache) / 4)
    return x + jnp.einsum("bt,btd->bd", weights, cache)


def append(cache: Array, new: Array, position: Array) -> Array:
    return lax.dynamic_update_slice(cache, new[:, None], (0, position, 0))


def appends(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    cache = append(cache, x @ w, position)
    return attend(x, cache), cache


def appends_twice(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    cache = append(append(cache, x @ w, position), x, position + 1)
    return attend(x, cache), cache


def appends_afterwards(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    return attend(x, cache), append(cache, x @ w, position)


def sets_a_position(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    cache = jnp.asarray(cache).at[:, position].set(x @ w)
    return attend(x, cache), cache


def adds_at_each_sequences_position(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    cache = jnp.asarray(cache).at[jnp.arange(BATCH), position + jnp.arange(BATCH)].add(x @ w)
    return attend(x, cache), cache


def appends_under_vmap(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    put = jax.vmap(lambda c, new, p: lax.dynamic_update_slice(c, new[None], (p, 0)))
    cache = put(cache, x @ w, position + jnp.arange(BATCH))
    return attend(x, cache), cache


def reads_old_after_new(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    new = append(cache, x @ w, position)
    return attend(attend(x, new), cache), new


def shifts_its_own_rows(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    cache = lax.dynamic_update_slice(cache, cache[:, :9], (0, position, 0))
    return attend(x @ w, cache), cache


def rewrites_all(x: Array, w: Array, cache: Array, position: Array) -> Tree:
    return attend(x @ w, cache), cache[:, ::-1] + x[:, None] * position


def as_xs(
    layer: Layer, x: Array, ws: Array, caches: Array, position: Array, **options: Any
) -> Tree:
    return lax.scan(lambda x, a: layer(x, *a, position), x, (ws, caches), **options)


def as_carry(layer: Layer, x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    def body(carried: Tree, row: Tree) -> Tree:
        (x, caches), (w, i) = carried, row
        x, cache = layer(x, w, caches[i], position)
        return (x, caches.at[i].set(cache)), None

    return lax.scan(body, (x, caches), (ws, jnp.arange(LAYERS)))[0]


def in_while(layer: Layer, x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    """Its layer's index depends on data, and runs past both ends."""

    def body(carried: Tree) -> Tree:
        i, x, caches = carried
        take = partial(lax.dynamic_index_in_dim, index=i, keepdims=False)
        x, cache = layer(x, take(ws), take(caches), position)
        return i + 2, x, lax.dynamic_update_index_in_dim(caches, cache, i, 0)

    return lax.while_loop(lambda c: c[0] < 8, body, (position % 2 - 8, x, caches))[1:]


def for_each_token(layer: Layer, x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    def token(i: Array, carried: Tree) -> Tree:
        return as_xs(layer, jnp.tanh(carried[0]), ws, carried[1], position + i)

    return lax.fori_loop(0, 3, token, (x, caches))


FORMS: dict[str, Callable[..., Tree]] = {
    "xs": as_xs,
    "reverse": partial(as_xs, reverse=True),
    "carry": as_carry,
    "while": in_while,
    "tokens": for_each_token,
}
SMALL_WRITES = [
    appends,
    appends_twice,
    appends_afterwards,
    sets_a_position,
    adds_at_each_sequences_position,
    appends_under_vmap,
]


def make_inputs(rng: Random) -> list[np.ndarray]:
    caches = rng.normal(LAYERS, BATCH, LENGTH, WIDTH)
    return [rng.normal(BATCH, WIDTH), rng.matrix(LAYERS, WIDTH, WIDTH), caches, np.array(7, "i4")]


def emit(weir: Weir, text: str, stage: str) -> str:
    source = weir.new_folder() / "model.mlir"
    source.write_text(text)
    return weir.call("weir-compile", source, "--target", weir.target, "--emit", stage)


def assert_in_place(weir: Weir, text: str, arena_limit: int) -> None:
    plan = emit(weir, text, "commands")
    assert "return input2[" in plan
    assert int(re.findall(r"arena0: (\d+) bytes", plan)[0]) < arena_limit


def check(weir: Weir, function: Callable[..., Tree], inputs: list[Any], **options: Any) -> str:
    """Compares with XLA, also at positions that are clamped or dropped. Gives the program."""
    text = export(function, *inputs, **options)
    module, jitted = weir.compile(text), jax.jit(function)
    for position in (7, LENGTH - 1, LENGTH + 3, -LENGTH - 9):
        arguments = [*inputs[:3], np.array(position, "i4")]
        expected = jax.tree.leaves(jitted(*arguments))
        assert_close(module.run(*arguments), expected, 2e-4, 2e-4 * (1 + abs(position) / 16))
    return text


@pytest.mark.parametrize(
    ("form", "layer"),
    [("xs", layer) for layer in SMALL_WRITES]
    + [(form, layer) for form in list(FORMS)[1:] for layer in (appends, sets_a_position)],
)
def test_token_writes_only_its_new_rows(weir: Weir, rng: Random, form: str, layer: Layer) -> None:
    text = check(weir, partial(FORMS[form], layer), make_inputs(rng), donate_argnums=2)
    assert_in_place(weir, text, ROW_BYTES // 2)
    written = re.findall(
        r"dynamic_update_slice.*: \(tensor<\w+>, tensor<(\w+)xf32>|, tensor<(\w+)xf32>\) -> "
        rf"tensor<{LAYERS}x{BATCH}x{LENGTH}x{WIDTH}xf32>",
        emit(weir, text, "form-dispatches"),
    )
    assert {np.prod([int(n) for n in "".join(shape).split("x")]) for shape in written} == {
        BATCH * WIDTH
    }


@pytest.mark.parametrize("layer", [appends, adds_at_each_sequences_position])
def test_every_target_updates_in_place(each_target: Weir, rng: Random, layer: Layer) -> None:
    text = check(each_target, partial(as_xs, layer), make_inputs(rng), donate_argnums=2)
    assert_in_place(each_target, text, ROW_BYTES // 2)


@pytest.mark.parametrize("form", ["xs", "carry"])
@pytest.mark.parametrize("layer", [reads_old_after_new, shifts_its_own_rows, rewrites_all])
def test_old_row_that_is_needed_later_costs_a_row_and_not_a_stack(
    weir: Weir, rng: Random, form: str, layer: Layer
) -> None:
    text = check(weir, partial(FORMS[form], layer), make_inputs(rng), donate_argnums=2)
    assert_in_place(weir, text, 2 * ROW_BYTES)


def test_stacks_that_swap_their_rows_cost_no_third_stack(weir: Weir, rng: Random) -> None:
    def swap(a: Array, b: Array) -> Tree:
        return lax.scan(lambda _, row: (None, (row[1] + 1, row[0] * 2)), None, (a, b))[1]

    inputs = (rng.normal(8, 256), rng.normal(8, 256))
    module = weir.check(Case(swap, inputs, donate=(0, 1)))
    assert [output["donor"] for output in module.plan()["outputs"]] == [0, 1]
    plan = emit(weir, export(swap, *inputs, donate_argnums=(0, 1)), "commands")
    assert int(re.findall(r"arena0: (\d+) bytes", plan)[0]) < 3 * 1024


def keeps_the_old_stack(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    x, new = as_xs(appends, x, ws, caches, position)
    return x, new, (new - caches).sum(0)


def reads_the_previous_layers_row(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    def body(x: Array, row: Tree) -> Tree:
        i, w, cache = row
        return appends(attend(x, caches[i - 1]), w, cache, position)

    return lax.scan(body, x, (jnp.arange(LAYERS), ws, caches))


def leaves_a_row_unwritten(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    def body(i: Array, carried: Tree) -> Tree:
        x, cache = appends(carried[0], ws[i], caches[i], position)
        return x, carried[1].at[i].set(cache)

    return lax.fori_loop(0, LAYERS - 1, body, (x, jnp.ones_like(caches)))


def runs_past_the_last_row(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    def body(i: Array, carried: Tree) -> Tree:
        x, cache = appends(carried[0], ws[i], carried[1][i], position)
        return x, carried[1].at[i].set(cache)

    return lax.fori_loop(1, LAYERS + 1, body, (x, caches))


def writes_rows_in_another_order(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    def body(i: Array, carried: Tree) -> Tree:
        x, cache = appends(carried[0], ws[i], caches[i], position)
        return x, carried[1].at[LAYERS - 1 - i].set(cache)

    return lax.fori_loop(0, LAYERS, body, (x, jnp.ones_like(caches)))


def updates_a_window_of_rows(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    starts = ((position % 5).astype(jnp.uint8), *jnp.zeros(3, jnp.uint8))
    window = lax.dynamic_slice(caches, starts, (3, BATCH, 100, WIDTH))
    window = lax.dynamic_update_slice(window, (x @ ws)[:1, :, None], (position, 0, position, 0))
    return window.sum(2), lax.dynamic_update_slice(caches, window, starts)


def runs_on_a_second_device(x: Array, ws: Array, caches: Array, position: Array) -> Tree:
    return as_xs(appends, *(transfer(a, device=1) for a in (x, ws, caches, position)))


@pytest.mark.parametrize("donate", [(), (2,)], ids=["kept", "donated"])
@pytest.mark.parametrize(
    "function",
    [
        keeps_the_old_stack,
        reads_the_previous_layers_row,
        leaves_a_row_unwritten,
        runs_past_the_last_row,
        writes_rows_in_another_order,
        updates_a_window_of_rows,
        runs_on_a_second_device,
    ],
)
def test_other_use_of_a_stack_leaves_results_right(
    weir: Weir, rng: Random, function: Callable[..., Tree], donate: tuple[int, ...]
) -> None:
    check(weir, function, make_inputs(rng), donate_argnums=donate)


@pytest.mark.parametrize("spec", [P(None, "m"), P(None, None, "m"), P(None, None, None, "m")])
def test_sharded_cache_is_updated_in_place(weir: Weir, rng: Random, spec: P) -> None:
    mesh = Mesh(np.array(jax.devices()[:2]), ("m",))
    whole, cut = NamedSharding(mesh, P()), NamedSharding(mesh, spec)
    shardings = {"in_shardings": (whole, whole, cut, whole), "out_shardings": (whole, cut)}
    text = check(weir, partial(as_xs, appends), make_inputs(rng), donate_argnums=2, **shardings)
    assert_in_place(weir, text, ROW_BYTES // 2)
