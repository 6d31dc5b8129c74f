"""Results on Vulkan stay right whatever a driver folds, flushes or approximates."""

import re
import subprocess
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, export
from tests.e2e.ops import test_elementwise as on_any_target
from tests.e2e.ops.test_elementwise import assert_exact, edge_pairs, edge_values, over
from tests.e2e.support.elementwise import (
    BINARY_FUNCTIONS,
    WIDE_FLOATS,
    Call,
    flush,
    sweep_calls,
)
from tests.e2e.support.tools import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on inf and NaN.

# Relative errors of 4 to 8 ULP of f32 either way, which is more than Vulkan allows.
TOO_LOW, TOO_HIGH = -(2.0**-21), 2.0**-21


@pytest.fixture
def weir(weir):
    return replace(weir, target="vulkan")


@pytest.fixture
def inexact(weir, monkeypatch):
    """Puts tests/vulkan in the loader's place, and gives a function that sets its error."""
    folder = weir.bin.parent / "tests" / "vulkan"
    assert (folder / "libvulkan.so.1").exists()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
    return lambda error: monkeypatch.setenv("WEIR_VULKAN_DOUBLE_ERROR", repr(error))


# Inexact division and square roots.


def test_the_double_flushes_subnormals(weir, inexact):
    x = np.float32([2.0**-126, 1])
    assert_close(weir.compile(export(lambda x: x / 2, x)).run(x), [np.float32([0, 0.5])])


@over(WIDE_FLOATS)
@pytest.mark.parametrize("error", [0.0, TOO_LOW, TOO_HIGH])
def test_quotients_remainders_and_roots_are_correctly_rounded(weir, inexact, error, dtype):
    inexact(error)
    generator, count = np.random.default_rng(0), 100_000
    any_bits = np.frombuffer(generator.bytes(2 * count * dtype.itemsize), dtype).reshape(2, -1)
    factors = generator.integers(1, 2000, (2, count)).astype(dtype)
    # Next to a power of two, results come closest to a tie or to another exponent.
    steps = np.arange(-40, 40) * np.finfo(dtype).epsneg
    near_one = np.stack(np.meshgrid(1 + steps, 1 + steps)).reshape(2, -1).astype(dtype)
    pairs = any_bits, edge_pairs(dtype), near_one, (factors[0] * factors[1], factors[1])
    x, y = flush(np.concatenate([*pairs, (factors[0] ** 2, factors[0])], 1))
    checks = [(Call("divide", (x, y)), x / y), (Call("remainder", (x, y)), np.fmod(x, y))]
    assert_exact(weir, [*checks, (Call("sqrt", (x,)), np.sqrt(x))])


@over(WIDE_FLOATS)
def test_subnormal_operands_count_on_a_device_that_keeps_them(weir, dtype):
    x = np.arange(1, 1000).astype(dtype) * np.finfo(dtype).smallest_subnormal
    y, small = x[::-1].copy(), np.full_like(x, 3e-20)
    checks = [(Call("divide", pair), np.divide(*pair)) for pair in ((x, y), (x, small), (small, x))]
    assert_exact(weir, [*checks, (Call("sqrt", (x,)), np.sqrt(x))])


def test_whole_quotients_stay_whole(weir, inexact):
    inexact(TOO_LOW)

    def function(x, y):
        z = lax.complex(3 * y, 4 * y)
        whole = jnp.floor(x / y), x // y, x % y, x / x, jnp.floor(jnp.sqrt(y * y)), abs(z), z / z
        return whole, jnp.floor(y * 41 / 41), (x.astype(np.float16) / y.astype(np.float16))

    quotient, y = np.mgrid[1:40, 1:50].reshape(2, -1).astype(np.float32)
    x, ones = quotient * y, np.ones_like(y)
    expected = [quotient, quotient, 0 * x, ones, y, 5 * y, ones + 0j, y, quotient.astype("f2")]
    assert_close(weir.compile(export(function, x, y)).run(x, y), expected)


@over(WIDE_FLOATS)
def test_math_functions_keep_their_bounds_and_special_values(weir, inexact, dtype):
    inexact(TOO_LOW)
    x, pair = edge_values(dtype), edge_pairs(dtype)
    calls = []
    for call in sweep_calls(dtype, 3_000):
        edges = pair if call.op in BINARY_FUNCTIONS else (x,)
        calls.append(Call(call.op, [*map(np.concatenate, zip(call.operands, edges, strict=True))]))
    on_any_target.assert_accurate(weir, calls)


@pytest.mark.parametrize(
    "test",
    [
        on_any_target.test_float_ops_are_correctly_rounded,
        on_any_target.test_whole_powers_and_roots_are_exact,
        on_any_target.test_saturating_functions_reach_one_and_never_pass_it,
        on_any_target.test_special_functions_keep_their_error_bounds,
    ],
)
def test_elementwise_ops_match_numpy(weir, inexact, test):
    inexact(TOO_HIGH)
    test(weir, WIDE_FLOATS["f32"])


# Constants that a driver could fold.


def assert_same_with_signs(found, expected):
    assert_close(found, expected)
    for index, (y, e) in enumerate(zip(found, expected, strict=True)):
        assert (np.signbit(y) == np.signbit(e))[y == 0].all(), f"result {index}"


def with_derived_zeros(np, x):
    """`np` is NumPy or jax.numpy. A driver could constant-fold each of `zeros`."""
    one, whole = np.ones_like(x), np.isnan(x).astype("i4")
    zeros = [
        0 * one,
        -0.0 * one,
        one - one,
        np.floor(one / 2),
        (whole - whole).astype(x.dtype),
        (whole < 0).astype(x.dtype),
        np.where(whole < 0, one, 0),
    ]
    combined = [y for z in zeros for y in (x * z, x + z, z - x, z / x, x / z, x * z + one)]
    return [np.stack([*combined, x - x, x + -x, x / x, np.where(x == x, one, 2)])]


@over(WIDE_FLOATS)
def test_arithmetic_on_zeros_keeps_nan_and_signs(weir, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 2, -2], dtype)
    with jax.enable_x64():
        text = export(partial(with_derived_zeros, jnp), x)
    assert_same_with_signs(weir.compile(text).run(x), with_derived_zeros(np, x))


def test_extremes_with_a_constant_keep_nan_and_order_zeros(weir):
    on_any_target.test_extremes_with_a_constant_keep_nan_and_order_zeros(weir)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_nan_passes_through_constant_factors(weir, rng, dtype):
    def products(x, image):
        zeros, eye = partial(jnp.zeros, dtype=dtype), partial(jnp.eye, dtype=dtype)
        convolve = partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME")
        return (
            (x @ zeros((16, 12)), zeros((12, 8)) @ x, x @ zeros(16), zeros(8) @ x),
            (x @ eye(16), x[:2, :4] @ eye(4), x[:2] @ jnp.pad(x[2:4].T, ((0, 0), (0, 6)))),
            ((x * 0).sum(1), (x * eye(8, 16)).sum(0), (x * 0).max(1), x.at[:, 0].multiply(0)),
            convolve(image, zeros((5, 2, 3, 3))),
            convolve(image, zeros((2, 1, 3, 3)), feature_group_count=2),
            convolve(zeros((1, 2, 2, 2)), image[:, :, :3, :3]),
            lax.reduce_window(x * 0, zeros(()), lax.add, (2, 2), (1, 1), "SAME"),
        )

    x, image = rng.integers(8, 16, high=4).astype(dtype), np.ones((1, 2, 6, 6), dtype)
    x[1, 3], x[5, 0], image[0, 0, 1, 1], image[0, 1, 4, 4] = np.nan, np.inf, np.nan, np.inf
    hidden = jax.jit(products, compiler_options={"xla_disable_hlo_passes": "algsimp"})
    expected = jax.tree.leaves(hidden(x, image))
    assert_close(weir.compile(export(products, x, image)).run(x, image), expected)


# Nested branches.


def append(history, row):
    return jnp.concatenate([history, row[None]])


def prepend_and_scale(history, row):
    return jnp.concatenate([row[None], -history])


def pad_with_first(history, row):
    return lax.pad(history, row[0], [(1, 0, 0), (0, 0, 0)])


def pad_and_update(history, row):
    return lax.dynamic_update_slice(jnp.pad(history, ((0, 1), (0, 0))), row[None], (1000, 0))


def count_nested_branches(assembly):
    deepest, merges = 0, []
    for merge, label in re.findall(r"OpSelectionMerge (%\w+)|(%\w+) = OpLabel", assembly):
        if merge:
            merges.append(merge)
        elif merges and label == merges[-1]:
            merges.pop()
        deepest = max(deepest, len(merges))
    return deepest


@pytest.mark.parametrize("grow", [append, prepend_and_scale, pad_with_first, pad_and_update])
def test_long_chains_do_not_nest_deeply(weir, rng, grow):
    def unroll(rows):
        history = rows[:1]
        for index in range(1, len(rows)):
            history = grow(history, rows[index])
        return history

    module = weir.check(Case(unroll, (rng.normal(100, 16),), rtol=0, atol=0))
    depths = []
    for file in weir.call("weir-inspect", module.path, "--extract", weir.new_folder()).split():
        subprocess.run(["spirv-val", "--target-env", "vulkan1.2", file], check=True)
        depths.append(
            count_nested_branches(subprocess.check_output(["spirv-dis", file], text=True))
        )
    assert 1 <= max(depths) <= 20
