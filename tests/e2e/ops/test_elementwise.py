"""Every elementwise op on every element type, against NumPy and Python's integers."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

import jax
import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special

from tests.e2e.cases.case import Case
from tests.e2e.support.elementwise import (
    BINARY_FUNCTIONS,
    FLOATS,
    INTEGERS,
    MATH_FUNCTIONS,
    NARROW_FLOATS,
    STORAGE_FLOATS,
    TYPES,
    WIDE_FLOATS,
    Call,
    flush,
    run_calls,
    sample,
    sweep_calls,
    through_mpmath,
    ulp_errors,
)
from tests.e2e.support.tools import Weir, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on inf and NaN.

Check = tuple[Call, np.ndarray]

IEEE_LIKE_FLOATS = {name: FLOATS[name] for name in ("f16", "bf16", "f32", "f64")}
COMMON_FLOATS = IEEE_LIKE_FLOATS | {"f8E4M3FN": FLOATS["f8E4M3FN"]}
DIRECTIONS = {
    name: getattr(operator, name.lower()) for name in ("EQ", "NE", "GE", "GT", "LE", "LT")
}
# The largest errors in f32 and in f64, as docs/numerics.md promises.
ULP_BOUNDS = {
    "exponential": (1.5, 1.5),
    "exponential_minus_one": (2, 2),
    "logistic": (3, 3),
    "tanh": (3, 3),
    "chlo.erf": (3.5, 4),
    "chlo.erfc": (4, 4),
    "log": (1, 1),
    "log_plus_one": (1, 1),
    "sine": (2, 2),
    "cosine": (2, 2),
    "tan": (3.5, 3.5),
    "sqrt": (0.5, 0.5),
    "rsqrt": (1.5, 1.5),
    "cbrt": (1, 1),
    "power": (1, 1),
    "atan2": (2, 2),
    "remainder": (0, 0),
    "chlo.asin": (4, 4),
    "chlo.acos": (4, 4),
    "chlo.atan": (4, 4),
    "chlo.sinh": (4, 4),
    "chlo.cosh": (4, 4),
    "chlo.asinh": (4, 4),
    "chlo.acosh": (4, 4),
    "chlo.atanh": (4, 4),
    "chlo.erf_inv": (4, 4),
}
# The extra error on a device without fused multiply-add, as docs/gpu-kernels.md promises.
UNFUSED_ULPS = 0.5


def over(types: dict[str, np.dtype]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("dtype", types.values(), ids=types)


def is_float(dtype: np.dtype) -> bool:
    return dtype in FLOATS.values()


def bits(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}")


def widen(x: np.ndarray) -> np.ndarray:
    """The same values in one of NumPy's own 64-bit types."""
    if is_float(x.dtype):
        return x.astype(np.float64)
    return x if x.dtype == np.uint64 else x.astype(np.int64)


def wrap(values: Iterable[int], dtype: np.dtype) -> np.ndarray:
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def edge_values(dtype: np.dtype) -> np.ndarray:
    if dtype == np.bool_:
        return np.array([False, True])
    if not is_float(dtype):
        limits = ml_dtypes.iinfo(dtype)
        ends = (limits.min, limits.min + 1, limits.max // 2 + 1, limits.max - 1, limits.max)
        widths = (limits.bits - 1, limits.bits, limits.bits + 1)
        return wrap([0, 1, 2, 3, 100, -1, -2, -7, 0x5DEECE66D1234567, *ends, *widths], dtype)
    info = ml_dtypes.finfo(dtype)
    tiny, epsilon = float(info.smallest_normal), float(info.eps)
    small = [0, tiny / 2, tiny, 0.1, 0.5 - epsilon / 4, 0.5, 1, 1 + epsilon, 1.5, 2, 2.5, 3, 7.5]
    large = [128, 255.5, 1 / epsilon + 1, 2**31, 2**32, 2**63, 2**64, float(info.max), math.inf]
    magnitudes = np.array([*small, *large, math.nan])
    return flush(np.concatenate([magnitudes, -magnitudes]).astype(dtype))


def edge_pairs(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    values = edge_values(dtype)
    return np.repeat(values, values.size), np.tile(values, values.size)


def describe(call: Call, found: np.ndarray, index: int) -> str:
    return f"{call} of {[x[index] for x in call.operands]} gave {found[index]!r}"


def assert_exact(weir: Weir, checks: Sequence[Check]) -> None:
    """The results have the same bits, but for flushed subnormals and the payloads of NaN."""
    results = run_calls(weir, [call for call, _ in checks])
    for (call, expected), found in zip(checks, results, strict=True):
        both_nan = np.isnan(widen(found)) & np.isnan(widen(expected))
        wrong = np.flatnonzero((bits(flush(found)) != bits(flush(expected))) & ~both_nan)
        assert not wrong.size, f"{describe(call, found, wrong[0])}, not {expected[wrong[0]]!r}"


def assert_accurate(weir: Weir, calls: Sequence[Call]) -> None:
    for call, found in zip(calls, run_calls(weir, calls), strict=True):
        # A narrow float is rounded from an f32 that is far closer than its last place.
        bound = 0.501
        if found.itemsize >= 4:
            bound = ULP_BOUNDS[call.op][found.itemsize == 8]
            bound += UNFUSED_ULPS if weir.target == "vulkan" else 0
        errors = ulp_errors(call, found)
        worst = int(errors.argmax())
        assert errors[worst] <= bound, f"{describe(call, found, worst)}: {errors[worst]} ULP"


def comparison(direction: str, x: np.ndarray, y: np.ndarray, *, total: bool = False) -> Call:
    attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
    if total:
        attributes += ", compare_type = #stablehlo<comparison_type TOTALORDER>"
    return Call("compare", (x, y), np.bool_, attributes)


def comparison_checks(x: np.ndarray, y: np.ndarray) -> list[Check]:
    return [(comparison(name, x, y), test(widen(x), widen(y))) for name, test in DIRECTIONS.items()]


def select_check(x: np.ndarray, y: np.ndarray) -> Check:
    condition = np.arange(x.size) % 3 == 0
    return Call("select", (condition, x, y)), np.where(condition, x, y)


# Booleans and integers.


def test_boolean_arithmetic_is_logic(weir: Weir) -> None:
    x, y = edge_pairs(np.dtype(bool))
    checks = [(Call(op, (x, y)), x | y) for op in ("add", "maximum", "or")]
    checks += [(Call(op, (x, y)), x & y) for op in ("multiply", "minimum", "and")]
    checks += [(Call("xor", (x, y)), x ^ y), (Call("not", (x,)), ~x)]
    assert_exact(weir, [*checks, *comparison_checks(x, y), select_check(x, y)])


@over(INTEGERS)
def test_integer_ops_wrap_and_never_trap(weir: Weir, dtype: np.dtype) -> None:
    width = ml_dtypes.iinfo(dtype).bits
    size, half = 2**width, 2 ** (width - 1)

    def truncating_divide(a: int, b: int) -> int:
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    unary: dict[str, Callable[[int], int]] = {
        "abs": abs,
        "negate": operator.neg,
        "not": operator.invert,
        "sign": lambda a: (a > 0) - (a < 0),
        "popcnt": lambda a: (a % size).bit_count(),
        "count_leading_zeros": lambda a: width - (a % size).bit_length(),
    }
    binary: dict[str, Callable[[int, int], int]] = {
        "add": operator.add,
        "subtract": operator.sub,
        "multiply": operator.mul,
        "chlo.mulhi": lambda a, b: a * b >> width,
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
        "maximum": max,
        "minimum": min,
        "divide": lambda a, b: truncating_divide(a, b) if b else -1,
        "remainder": lambda a, b: a - truncating_divide(a, b) * b if b else a,
        "power": lambda a, b: pow(a, abs(b), size) if b >= 0 or abs(a) == 1 else 0,
        "shift_left": lambda a, b: a << min(b % size, width),
        "shift_right_logical": lambda a, b: a % size >> min(b % size, width),
        "shift_right_arithmetic": lambda a, b: (a + half) % size - half >> min(b % size, width),
    }
    x, y = edge_pairs(dtype)
    a, b = widen(x).tolist(), widen(y).tolist()
    checks = [(Call(op, (x,)), wrap(map(f, a), dtype)) for op, f in unary.items()]
    checks += [(Call(op, (x, y)), wrap(map(f, a, b), dtype)) for op, f in binary.items()]
    assert_exact(weir, [*checks, *comparison_checks(x, y), select_check(x, y)])


# Floats.


def ieee_maximum(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


@over(FLOATS)
def test_float_ops_are_correctly_rounded(weir: Weir, dtype: np.dtype) -> None:
    unary: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "abs": np.abs,
        "negate": np.negative,
        "sign": lambda a: np.copysign(np.sign(a), a),
        "ceil": np.ceil,
        "floor": np.floor,
        "round_nearest_even": np.rint,
        "round_nearest_afz": lambda a: np.trunc(a) + np.copysign(abs(np.modf(a)[0]) >= 0.5, a),
    }
    binary: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
        "add": np.add,
        "subtract": np.subtract,
        "multiply": np.multiply,
        "divide": np.divide,
        "maximum": ieee_maximum,
        "minimum": lambda a, b: -ieee_maximum(-a, -b),
    }
    x, y = edge_pairs(dtype)
    a, b = widen(x), widen(y)
    checks = [(Call(op, (x,)), f(a).astype(dtype)) for op, f in unary.items()]
    checks += [(Call(op, (x, y)), f(a, b).astype(dtype)) for op, f in binary.items()]
    checks += [(Call("is_finite", (x,), np.bool_), np.isfinite(a))]
    assert_exact(weir, [*checks, *comparison_checks(x, y), select_check(x, y)])


@over(COMMON_FLOATS)
def test_total_order_ranks_zeros_and_nans_by_sign(weir: Weir, dtype: np.dtype) -> None:
    ordered = np.array([-math.nan, -2, -1, -0.0, 0, 1, 2, math.nan]).astype(dtype)
    i, j = np.indices((ordered.size, ordered.size)).reshape(2, -1)
    x, y = ordered[i], ordered[j]
    checks = [(comparison(name, x, y, total=True), f(i, j)) for name, f in DIRECTIONS.items()]
    assert_exact(weir, checks)


def test_extremes_with_a_constant_keep_nan_and_order_zeros(weir: Weir) -> None:
    x = edge_values(np.dtype(np.float32))
    constants = np.float32([0.0, -0.0, 2, -math.inf, math.nan])

    def extremes(x: jax.Array) -> list[jax.Array]:
        return [y for c in constants for y in (jax.lax.max(x, c), jax.lax.min(c, x))]

    results = weir.compile(Case(extremes, (x,)).export().text).run(x)
    expected = [y for c in constants for y in (ieee_maximum(x, c), -ieee_maximum(-x, -c))]
    np.testing.assert_equal(np.stack(results).tolist(), np.stack(expected).tolist())


@over(IEEE_LIKE_FLOATS)
def test_reduce_precision_matches_xla(weir: Weir, dtype: np.dtype) -> None:
    noise = np.ldexp(np.arange(-300, 300) / 256, np.arange(600) % 41 - 20)
    x = np.concatenate([edge_values(dtype), noise.astype(dtype)])
    checks = []
    for exponent, mantissa in ((5, 10), (8, 7), (4, 3), (2, 1), (1, 2), (5, 0), (11, 52)):
        with jax.enable_x64():
            expected = np.asarray(jax.lax.reduce_precision(x, exponent, mantissa))
        attributes = f"exponent_bits = {exponent} : i32, mantissa_bits = {mantissa} : i32"
        checks.append((Call("reduce_precision", (x,), attributes=attributes), expected))
    assert_exact(weir, checks)


def test_comparison_rounds_a_fused_narrow_operand(weir: Weir) -> None:
    x, y = (np.array(v, ml_dtypes.bfloat16) for v in ([1, 256, 3], [2**-10, 1, 1]))
    text = Case(lambda x, y: x + y == x, (x, y)).export().text
    assert weir.compile(text).run(x, y)[0].tolist() == [True, True, False]


# Conversions.


def converted(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if not (is_float(x.dtype) and dtype in INTEGERS.values()):
        return widen(x).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    values = np.nan_to_num(widen(x)).tolist()
    return wrap((min(max(int(value), limits.min), limits.max) for value in values), dtype)


@over(TYPES)
def test_convert_reaches_every_type(weir: Weir, dtype: np.dtype) -> None:
    x = edge_values(dtype)
    assert_exact(weir, [(Call("convert", (x,), to), converted(x, to)) for to in TYPES.values()])


def every_value(dtype: np.dtype) -> np.ndarray:
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


@over(NARROW_FLOATS)
def test_every_narrow_float_widens_exactly(weir: Weir, dtype: np.dtype) -> None:
    x = every_value(dtype)
    assert_exact(weir, [(Call("convert", (x,), np.float32), x.astype(np.float32))])


@over(NARROW_FLOATS)
def test_narrowing_rounds_once_around_every_tie(weir: Weir, dtype: np.dtype) -> None:
    codes = bits(every_value(dtype))[: bits(np.array([ml_dtypes.finfo(dtype).max]))[0] + 1]
    values = widen(codes.view(dtype))
    ties = (values + np.append(values[1:], 2 * values[-1] - values[-2])) / 2
    checks = []
    for source in map(np.dtype, (np.float32, np.float64, np.int32, np.int64, np.uint64)):
        if is_float(source):
            usable = ties > np.finfo(np.float32).smallest_normal
        else:
            usable = (ties % 2 == 0) & (ties < np.iinfo(source).max)
        tie, below = bits(ties[usable].astype(source)), codes[usable]
        x = np.concatenate([tie - 1, tie, tie + 1]).view(source)
        expected = np.concatenate([below, below + below % 2, below + 1]).view(dtype)
        if source.kind != "u":
            x, expected = np.concatenate([x, -x]), np.concatenate([expected, -expected])
        checks.append((Call("convert", (x,), dtype), expected))
    assert_exact(weir, checks)


def test_narrowing_keeps_a_nan_with_a_low_payload(weir: Weir) -> None:
    x = np.uint32([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    nans = np.full(x.size, math.nan)
    checks = [(Call("convert", (x,), to), nans.astype(to)) for to in NARROW_FLOATS.values()]
    assert_exact(weir, checks)


def test_bitcast_keeps_the_bits(weir: Weir) -> None:
    def width(dtype: np.dtype) -> int:
        return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)

    checks = []
    for source, to in itertools.permutations((INTEGERS | FLOATS).values(), 2):
        if width(source) == width(to):
            x = edge_values(source)
            x = x[~np.isnan(widen(x))]
            checks.append((Call("bitcast_convert", (x,), to), x.view(to)))
    assert_exact(weir, checks)


# Math functions.


@over(WIDE_FLOATS)
def test_math_functions_keep_their_error_bounds(weir: Weir, dtype: np.dtype) -> None:
    assert_accurate(weir, sweep_calls(dtype, 12_000))


@over(COMMON_FLOATS)
def test_math_functions_treat_special_values_as_c_does(weir: Weir, dtype: np.dtype) -> None:
    x, pair = edge_values(dtype), edge_pairs(dtype)
    calls = [Call(op, pair if op in BINARY_FUNCTIONS else (x,)) for op in MATH_FUNCTIONS]
    assert_accurate(weir, calls)


def test_angles_nearest_a_multiple_of_half_pi_keep_their_digits(weir: Weir) -> None:
    hardest = np.float32([math.ldexp(16367173, 72)]), np.array([math.ldexp(6381956970095103, 797)])
    assert_accurate(weir, [Call(op, (x,)) for x in hardest for op in ("sine", "cosine", "tan")])


@over(WIDE_FLOATS)
def test_whole_powers_and_roots_are_exact(weir: Weir, dtype: np.dtype) -> None:
    base, exponent = np.mgrid[-40:41, 0:25].reshape(2, -1).astype(np.float64)
    fits = abs(base) ** exponent <= 2**24
    x, y = base[fits].astype(dtype), exponent[fits].astype(dtype)
    roots = np.arange(-255, 256).astype(dtype)
    powers = (base**exponent)[fits].astype(dtype)
    assert_exact(weir, [(Call("power", (x, y)), powers), (Call("cbrt", (roots**3,)), roots)])


@over(WIDE_FLOATS)
def test_saturating_functions_reach_one_and_never_pass_it(weir: Weir, dtype: np.dtype) -> None:
    x = np.linspace(0, 50, 100_001).astype(dtype)
    for y in run_calls(weir, [Call(op, (x,)) for op in ("tanh", "chlo.erf", "logistic")]):
        assert y.max() == y[-1] == 1


def digamma(x: float) -> object:
    """Reflected here, since mpmath would step up from a negative argument one by one."""
    if x > 0:
        return mpmath.digamma(x)
    return mpmath.digamma(1 - mpmath.mpf(x)) - mpmath.pi * mpmath.cospi(x) / mpmath.sinpi(x)


# For each op: its reference, the smallest magnitude that errors are relative to, and its bound in
# epsilons. The first two ops have roots, near which cancellation leaves no correct digit.
SPECIAL_FUNCTIONS = {
    "lgamma": (scipy.special.gammaln, 1, 32),
    "digamma": (through_mpmath(digamma), 1, 64),
    "bessel_i1e": (scipy.special.i1e, 0, 8),
}


@over(WIDE_FLOATS)
def test_special_functions_keep_their_error_bounds(weir: Weir, dtype: np.dtype) -> None:
    x = np.concatenate([sample(dtype, 3_000, np.random.default_rng(0)), edge_values(dtype)])
    x = x[np.isfinite(x) & ((x > 0) | (x != np.floor(x)))]
    results = run_calls(weir, [Call(f"chlo.{op}", (x,)) for op in SPECIAL_FUNCTIONS])
    info = np.finfo(dtype)
    for (op, (reference, floor, bound)), found in zip(
        SPECIAL_FUNCTIONS.items(), results, strict=True
    ):
        exact = reference(widen(x))
        errors = abs(found - exact) / np.maximum(abs(exact), floor or info.tiny / info.eps)
        errors[found == exact.astype(dtype)] = 0
        worst = errors.argmax()
        assert errors[worst] <= bound * info.eps, f"{op}({x[worst]!r})"


@over(WIDE_FLOATS)
def test_zeta_and_polygamma_match_scipy(weir: Weir, dtype: np.dtype) -> None:
    n, x = (a.ravel().astype(dtype) for a in np.meshgrid(np.arange(7), np.geomspace(0.01, 1e4, 50)))
    s = n + dtype.type(1.25)
    found = run_calls(weir, [Call("chlo.zeta", (s, x)), Call("chlo.polygamma", (n, x))])
    expected = [scipy.special.zeta(widen(s), widen(x)), scipy.special.polygamma(widen(n), widen(x))]
    np.testing.assert_allclose(found, expected, 100 * np.finfo(dtype).eps)


def test_poles_of_the_gamma_family_are_as_in_xla(weir: Weir) -> None:
    def function(x: jax.Array) -> list[jax.Array]:
        return [jax.lax.lgamma(x), jax.lax.digamma(x), jax.lax.bessel_i1e(x)]

    x = np.float32([0, -0.0, -1, -2, -1e20, math.inf, math.nan])
    lowered = jax.jit(function).lower(x)
    assert_close(weir.compile(lowered.as_text()).run(x), lowered.compile()(x), rtol=1e-6)


@over(IEEE_LIKE_FLOATS)
def test_next_after_and_tests_for_infinity(weir: Weir, dtype: np.dtype) -> None:
    x, y = edge_pairs(dtype)
    tests = {"is_inf": np.isinf, "is_pos_inf": np.isposinf, "is_neg_inf": np.isneginf}
    checks = [(Call(f"chlo.{op}", (x,), np.bool_), test(widen(x))) for op, test in tests.items()]
    # From one zero to the other, NumPy's half floats keep the first, where C takes the second.
    expected = np.where(x == y, y, np.nextafter(x, y))
    assert_exact(weir, [*checks, (Call("chlo.next_after", (x, y)), expected)])


@over(STORAGE_FLOATS)
def test_floats_without_nan_or_without_zero_convert_as_in_ml_dtypes(
    weir: Weir, dtype: np.dtype
) -> None:
    codes = every_value(dtype)[: 2 ** ml_dtypes.finfo(dtype).bits]
    values = codes.astype(np.float32)
    x = np.concatenate([values * np.float32(f) for f in (1, -1, 1.1, 1.25, 1.5, 1.75, 3)])
    x = x[~np.isnan(x) & (flush(x) == x)]
    widened, narrowed = run_calls(
        weir, [Call("convert", (codes,), "f4"), Call("convert", (x,), dtype)]
    )
    assert_close([flush(widened), bits(narrowed)], [flush(values), bits(x.astype(dtype))])
