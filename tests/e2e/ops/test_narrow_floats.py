"""All readers of a 16-bit value see the same number, and long sums of such values stay in f32."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case, ExportedCase, export
from tests.e2e.cases.sharded import Sharded, make_mesh

pytestmark = pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16], ids=["bf16", "f16"])


def exact_case(function, *inputs, expected):
    return ExportedCase(export(function, *inputs), {}, list(inputs), list(expected))


def test_compensated_updates_carry_what_was_rounded_off(each_target, dtype):
    def train(start, updates):
        def step(state, update):
            old, lost = state
            wanted = update - lost
            new = old + wanted
            return (new, (new - old) - wanted), None

        return lax.scan(step, (start, jnp.zeros_like(start)), updates)[0][0]

    inputs = np.full(8, 4, dtype), np.full((256, 8), 2**-10, dtype)
    each_target.check(exact_case(train, *inputs, expected=[np.full(8, 4.25, dtype)]))


def test_readers_agree_with_one_that_rounds(each_target, rng, dtype):
    """NumPy rounds after each op."""

    def read(xp, a, b):
        stored, compared, viewed, widened, chosen = a + b, a - b, a * b, a + b * 2, b - a * 2
        viewed, widened = viewed.reshape(4, 16), widened.astype(np.float32)
        chosen = xp.where(a > 0, chosen, b)
        return (
            *(stored, stored - a),
            xp.where(compared > 0, compared - a, b),
            *(viewed.T, viewed - a.reshape(4, 16)),
            *(widened - 1, widened[::-1]),
            *(chosen, chosen - b),
        )

    inputs = rng.normal(64).astype(dtype), rng.normal(64, scale=0.1).astype(dtype)
    each_target.check(exact_case(lambda *x: read(jnp, *x), *inputs, expected=read(np, *inputs)))


def test_a_stored_product_or_sum_is_what_its_other_readers_see(each_target, rng, dtype):
    def read(x, w):
        return [(y, y.astype(np.float32) * 2) for y in (x @ w, lax.reduce_sum(x, (1,)))]

    inputs = rng.normal(16, 32).astype(dtype), rng.normal(32, 16).astype(dtype)
    results = each_target.compile(export(read, *inputs)).run(*inputs)
    for stored, doubled in (results[:2], results[2:]):
        np.testing.assert_array_equal(doubled, stored.astype(np.float32) * 2)


@pytest.mark.parametrize("weights", ["", "a", "ab"])
def test_optimization_barrier_rounds(weir, rng, dtype, weights):
    arrays = {"a": rng.normal(64).astype(dtype), "b": rng.normal(64, scale=0.01).astype(dtype)}
    bound = {key: arrays.pop(key) for key in weights}

    def added(params, given):
        both = params | given
        return lax.optimization_barrier(both["a"] + both["b"]) - both["a"]

    a, b = ((bound | arrays)[key] for key in "ab")
    text = export(added, bound, arrays)
    weir.check(ExportedCase(text, bound, list(arrays.values()), [(a + b) - a]))


def test_windows_and_running_sums_round_once(each_target, dtype):
    def sums(x):
        pooled = lax.reduce_window(x, dtype(0), lax.add, (1999,), (1,), "VALID")
        return pooled, lax.cumsum(x)

    x = (np.arange(3000) % 7).astype(dtype)
    exact = np.cumsum(x.astype(np.float64))
    expected = exact[1998:] - np.append(0, exact[:1001]), exact
    each_target.check(exact_case(sums, x, expected=[y.astype(dtype) for y in expected]))


def convolve(x, w):
    return lax.conv(x[..., None], w.T[..., None], (1,), "VALID")[..., 0]


def add_products(x, w):
    return lax.reduce_sum(x[:, None] * w.T, (2,))


@pytest.mark.parametrize("multiply", [jnp.matmul, convolve, add_products])
@pytest.mark.parametrize("result", [P(), P("model")], ids=["all-reduce", "reduce-scatter"])
def test_partial_sums_stay_in_f32_between_devices(weir, rng, dtype, multiply, result):
    """Every product is exact in 16 bits, and every sum in f32."""
    x, w = rng.integers(8, 2048, high=16), rng.integers(2048, 4, high=16)
    x[:, 1024:] *= -1  # The devices' parts are large, and nearly cancel.
    case = Case(multiply, (x.astype(dtype), w.astype(dtype)))
    text = Sharded(case, make_mesh(model=4), (P(None, "model"), P("model")), result).text()
    weir.check(ExportedCase(text, {}, list(case.inputs), [(x @ w).astype(dtype)]))
