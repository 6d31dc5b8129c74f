"""Buffers that are shared, donated or carried must never change a result."""

import itertools
import re
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Array, Case, Random, Tree, export
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import Weir


def update(x: Array, row: Array, index: Array | int = 1) -> Array:
    return lax.dynamic_update_slice(x, row[None], (index, 0))


def outputs_repeat_and_are_inputs(x: Array, y: Array) -> Tree:
    z = x @ y
    return z, z, z[2:4], z.reshape(-1), y, x, x[1], jnp.ones((3, 2))


def old_value_is_read_after_an_update(x: Array, y: Array) -> Tree:
    new = update(x, y[0])
    return new, new @ x


def old_value_is_returned_beside_an_update(x: Array, y: Array) -> Tree:
    return update(x, y[0]), x


def update_reads_its_own_operand(x: Array, y: Array) -> Tree:
    return lax.dynamic_update_slice(x, x[:5], (2, 0)), y.T


def one_value_is_updated_twice(x: Array, y: Array) -> Tree:
    z = x @ y
    return update(z, x[0], 2), update(z, y[0], 3)


def loop_rotates_its_values(x: Array, y: Array) -> Tree:
    return lax.fori_loop(0, 5, lambda _, c: (c[1], c[2], c[0]), (x, y, x @ y))


def loop_needs_its_last_two_values(x: Array, y: Array) -> Tree:
    return lax.fori_loop(0, 5, lambda _, c: (c[1], jnp.tanh(c[0] @ c[1])), (x, y))


def loop_carries_one_value_twice(x: Array, y: Array) -> Tree:
    def body(i: Array, carried: Tree) -> Tree:
        new = update(carried[0], carried[1][0] + y[i], i)
        return new, new

    return lax.fori_loop(0, 4, body, (x, x))


def loop_updates_a_captured_value(x: Array, y: Array) -> Tree:
    return lax.fori_loop(0, 4, lambda i, c: jnp.tanh(c @ update(x, c[0], i)), y)


def loop_starts_from_what_it_captures(x: Array, y: Array) -> Tree:
    return lax.fori_loop(0, 4, lambda i, c: update(c, x[7 - i] + y[i], 7 - 2 * i), x)


def inner_loop_runs_again(x: Array, y: Array) -> Tree:
    def outer(_: Array, c: Array) -> Tree:
        return c - lax.fori_loop(0, 3, lambda i, d: update(d, d[i + 1] * y[i], i), c)

    return lax.fori_loop(0, 2, outer, x)


def loop_may_not_run(x: Array, y: Array) -> Tree:
    return lax.while_loop(lambda c: c[0].sum() > 1e6, lambda c: (c[1] + 1, c[0]), (x, y))


def branches_update_swap_and_keep(x: Array, y: Array) -> Tree:
    branches = [lambda a, b: (update(a, b[0]), a), lambda a, b: (b, a), lambda a, b: (a, b + 1)]
    return lax.fori_loop(0, 7, lambda i, c: lax.switch(i % 3, branches, *c), (x, y))


def updated_value_is_also_sent(x: Array, y: Array) -> Tree:
    return update(x, y[0]), jnp.tanh(transfer(x, device=1)) @ transfer(y, device=1)


def sender_runs_iterations_ahead(x: Array, y: Array) -> Tree:
    def body(_: Array, carried: Tree) -> Tree:
        state = jnp.tanh(carried[0] + 1)
        return state, jnp.tanh(carried[1] @ transfer(state, device=1))

    return lax.fori_loop(0, 12, body, (x, transfer(y, device=1)))


def carried_value_is_pulled_while_it_is_updated(x: Array, y: Array) -> Tree:
    def body(i: Array, carried: Tree) -> Tree:
        state, total = carried
        return update(state, state[0] + 1, i % 8), total + transfer(state, device=1)

    return lax.fori_loop(0, 12, body, (x, transfer(y, device=1)))


def devices_swap_their_values(x: Array, y: Array) -> Tree:
    def body(_: Array, carried: Tree) -> Tree:
        return transfer(carried[1], device=0), transfer(carried[0] + 1, device=1)

    return lax.fori_loop(0, 7, body, (x, transfer(y, device=1)))


HAZARDS = [
    outputs_repeat_and_are_inputs,
    old_value_is_read_after_an_update,
    old_value_is_returned_beside_an_update,
    update_reads_its_own_operand,
    one_value_is_updated_twice,
    loop_rotates_its_values,
    loop_needs_its_last_two_values,
    loop_carries_one_value_twice,
    loop_updates_a_captured_value,
    loop_starts_from_what_it_captures,
    inner_loop_runs_again,
    loop_may_not_run,
    branches_update_swap_and_keep,
    updated_value_is_also_sent,
    sender_runs_iterations_ahead,
    carried_value_is_pulled_while_it_is_updated,
    devices_swap_their_values,
]


def print_plan(weir: Weir, text: str) -> str:
    source = weir.new_folder() / "model.mlir"
    source.write_text(text)
    return weir.call("weir-compile", source, "--emit", "commands")


def arena_bytes(plan: str) -> int:
    (size,) = re.findall(r"arena\d+: (\d+) bytes", plan)
    return int(size)


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
@pytest.mark.parametrize("donate", [(), (0, 1)], ids=["kept", "donated"])
@pytest.mark.parametrize("function", HAZARDS)
def test_hazard_leaves_results_right(
    weir: Weir, rng: Random, function: Callable[..., Tree], donate: tuple[int, ...]
) -> None:
    weir.check(Case(function, (rng.matrix(8, 8), rng.matrix(8, 8)), donate=donate))


def test_donated_cache_is_updated_in_place_through_a_loop_and_a_branch(
    weir: Weir, rng: Random
) -> None:
    def fill(cache: Array, row: Array) -> Tree:
        def body(i: Array, c: Array) -> Tree:
            return lax.cond(c[0, 0] > 0, lambda: update(c, row + c.sum(0), i), lambda: c)

        return update(lax.fori_loop(0, 4, body, cache), row)

    plan = print_plan(weir, export(fill, rng.normal(512, 16), rng.normal(16), donate_argnums=0))
    assert "return input0[0:32768]" in plan
    assert arena_bytes(plan) < 32768


def test_chain_of_products_needs_two_temporaries(weir: Weir, rng: Random) -> None:
    def chain(x: Array) -> Array:
        return list(itertools.accumulate([x] * 12, jnp.matmul))[-1]

    assert arena_bytes(print_plan(weir, export(chain, rng.matrix(64, 64)))) == 2 * 64 * 64 * 4


def test_weight_that_is_returned_and_updated_stays_intact(weir: Weir, rng: Random) -> None:
    def function(params: Tree, x: Array) -> Tree:
        carried = lax.fori_loop(0, 3, lambda i, c: update(c, x + c[i + 1], i), params["w"])
        return carried, update(params["w"], x), params["w"]

    weir.check(Case(function, (rng.normal(8),), {"w": rng.normal(8, 8)}))


def test_empty_values_pass_through_loops_and_transfers(weir: Weir, rng: Random) -> None:
    def function(x: Array, empty: Array) -> Tree:
        x, empty = lax.fori_loop(0, 3, lambda _, c: (c[0] * 2, -c[1]), (x, empty))
        return x, transfer(empty, device=1), x[:0]

    weir.check(Case(function, (rng.normal(4), np.zeros((0, 3), np.float32))))
