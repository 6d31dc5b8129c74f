"""Runs single elementwise ops, many to a module, and measures the error of math functions.

The programs are written as text, since JAX refuses some of the combinations of op and type.
`python -m tests.e2e.support.elementwise` prints the table of errors in docs/numerics.md.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import mpmath
import numpy as np
import scipy.special
from numpy.typing import DTypeLike

from tests.e2e.support.tools import DEFAULT_BIN, Weir

WIDTHS = (2, 4, 8, 16, 32, 64)
INTEGERS = {
    **{f"i{width}": np.dtype(f"int{width}") for width in WIDTHS},
    **{f"ui{width}": np.dtype(f"uint{width}") for width in WIDTHS},
}
NARROW_FLOATS = {
    "f8E3M4": np.dtype(ml_dtypes.float8_e3m4),
    "f8E4M3": np.dtype(ml_dtypes.float8_e4m3),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8E4M3B11FNUZ": np.dtype(ml_dtypes.float8_e4m3b11fnuz),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "f8E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
WIDE_FLOATS = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64)}
FLOATS = NARROW_FLOATS | WIDE_FLOATS
TYPES = {"i1": np.dtype(bool)} | INTEGERS | FLOATS
# Floats with no NaN, or no zero, which serve mostly to store weights and their scales.
STORAGE_FLOATS = {
    "f4E2M1FN": np.dtype(ml_dtypes.float4_e2m1fn),
    "f6E2M3FN": np.dtype(ml_dtypes.float6_e2m3fn),
    "f6E3M2FN": np.dtype(ml_dtypes.float6_e3m2fn),
    "f8E8M0FNU": np.dtype(ml_dtypes.float8_e8m0fnu),
}
TYPE_NAMES = {dtype: name for name, dtype in (TYPES | STORAGE_FLOATS).items()}


@dataclass(frozen=True)
class Call:
    """An op on vectors of one length. The result has the last operand's type unless given."""

    op: str
    operands: Sequence[np.ndarray]
    result: DTypeLike | None = None
    attributes: str = ""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.result or self.operands[-1].dtype)

    def __str__(self) -> str:
        types = ", ".join(TYPE_NAMES[operand.dtype] for operand in self.operands)
        return f"{self.op}({types}) {self.attributes} -> {TYPE_NAMES[self.dtype]}"


def tensor_type(size: int, dtype: np.dtype) -> str:
    return f"tensor<{size}x{TYPE_NAMES[dtype]}>"


def run_calls(weir: Weir, calls: Sequence[Call], *flags: str) -> list[np.ndarray]:
    """Compiles the calls into one function, and returns their results."""
    inputs = {f"%x{id(x)}": x for call in calls for x in call.operands}
    results = [tensor_type(call.operands[0].size, call.dtype) for call in calls]
    arguments = ", ".join(f"{name}: {tensor_type(x.size, x.dtype)}" for name, x in inputs.items())
    lines = [f"func.func @main({arguments}) -> ({', '.join(results)}) {{"]
    for index, call in enumerate(calls):
        name = call.op if "." in call.op else f"stablehlo.{call.op}"
        names = ", ".join(f"%x{id(x)}" for x in call.operands)
        types = ", ".join(tensor_type(x.size, x.dtype) for x in call.operands)
        lines.append(
            f'%{index} = "{name}"({names}) {{{call.attributes}}} : ({types}) -> {results[index]}'
        )
    returned = ", ".join(f"%{index}" for index in range(len(calls)))
    lines += [f"return {returned} : {', '.join(results)}", "}"]
    outputs = weir.compile("\n".join(lines), *flags).run(*inputs.values())
    return [output.view(call.dtype) for output, call in zip(outputs, calls, strict=True)]


def through_mpmath(function: Callable[[float], Any], limit: float = np.inf) -> Callable[..., Any]:
    """A reference for a function that NumPy lacks. Past `limit`, it is constant in any float."""

    def evaluate_one(x: float) -> str:
        with mpmath.workdps(25):
            return str(function(x)) if x == x else "nan"

    def evaluate(x: np.ndarray) -> np.ndarray:
        y = np.array([evaluate_one(float(value)) for value in np.clip(x, -limit, limit)], x.dtype)
        return np.where((x == 0) & (y == 0), x, y)

    return evaluate


def inverse_erf(y: float) -> Any:
    if abs(y) >= 1:
        return y * mpmath.inf if abs(y) == 1 else mpmath.nan
    x = mpmath.mpf(scipy.special.erfinv(y))  # One step of Newton's method doubles its digits.
    excess = mpmath.erf(x) - y if abs(y) < 0.5 else (1 - abs(y) - mpmath.erfc(abs(x))) * np.sign(y)
    return x - excess * mpmath.exp(x * x) * mpmath.sqrt(mpmath.pi) / 2


# The reference for each op, which is called on long doubles.
MATH_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "chlo.erf": through_mpmath(mpmath.erf, 30),
    "chlo.erfc": through_mpmath(mpmath.erfc, 30),
    "log": np.log,
    "log_plus_one": np.log1p,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    # Such an exponent is even, which glibc's powl overlooks for -2^63.
    "power": lambda x, y: np.power(np.where(abs(y) > 2**53, abs(x), x), y),
    "atan2": np.arctan2,
    "remainder": np.fmod,
    "chlo.asin": np.arcsin,
    "chlo.acos": np.arccos,
    "chlo.atan": np.arctan,
    "chlo.sinh": np.sinh,
    "chlo.cosh": np.cosh,
    "chlo.asinh": np.arcsinh,
    "chlo.acosh": np.arccosh,
    "chlo.atanh": np.arctanh,
    "chlo.erf_inv": through_mpmath(inverse_erf),
}
# Far faster than mpmath, and precise enough for all but f64.
SCIPY_FUNCTIONS = {
    "chlo.erf": scipy.special.erf,
    "chlo.erfc": scipy.special.erfc,
    "chlo.erf_inv": lambda y: np.copysign(scipy.special.erfinv(y), y),
}
BINARY_FUNCTIONS = ("power", "atan2", "remainder")


def flush(x: np.ndarray) -> np.ndarray:
    """Flushes subnormals to zero as a kernel may, except for values that are normal in f32."""
    if x.dtype.name not in ("bfloat16", "float32", "float64"):
        return x
    with np.errstate(invalid="ignore"):
        is_subnormal = abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal
        return np.where(is_subnormal, x * x.dtype.type(0), x)


def sample(dtype: np.dtype, count: int, rng: np.random.Generator) -> np.ndarray:
    """Equal shares of the kinds of argument where math functions go wrong, shuffled."""
    share = count // 6
    largest_log = np.log(np.finfo(dtype).max)

    def spread(low: int, high: int) -> np.ndarray:
        return np.ldexp(rng.uniform(-1, 1, share), rng.integers(low, high, share))

    with np.errstate(invalid="ignore"):
        kinds = (
            np.frombuffer(rng.bytes(share * dtype.itemsize), dtype),
            spread(-12, 11),
            rng.uniform(-4, 4, share),
            1 + spread(-24, 0),
            np.rint(spread(1, 50)) * (2 * np.arctan(np.longdouble(1))),  # Multiples of pi / 2.
            rng.choice([-1, 1], share) * (largest_log + 2 * spread(-24, 1)),
        )
        return flush(rng.permutation(np.concatenate([kind.astype(dtype) for kind in kinds])))


def ulp_errors(call: Call, found: np.ndarray) -> np.ndarray:
    """Errors in units of the last place. A wrong sign, NaN or infinity errs infinitely."""
    info = ml_dtypes.finfo(found.dtype)
    smallest = np.longdouble(float(info.smallest_normal))
    with np.errstate(all="ignore"):
        operands = [x.astype(np.float64).astype(np.longdouble) for x in call.operands]
        if call.op in SCIPY_FUNCTIONS and found.itemsize < 8:
            exact = SCIPY_FUNCTIONS[call.op](operands[0].astype(np.float64))
        else:
            exact = MATH_FUNCTIONS[call.op](*operands)
        rounded = exact.astype(np.float64).astype(found.dtype)
        is_flushed = (found == 0) & (flush(rounded) == 0)
        rounded, found = rounded.astype(np.float64), found.astype(np.float64)
        exponent = np.frexp(np.maximum(abs(exact), smallest))[1]
        errors = np.ldexp(abs(found - exact), info.nmant + 1 - exponent)
    errors[is_flushed | (np.isinf(found) & (found == rounded))] = 0
    errors[np.isnan(errors) | (np.signbit(found) != np.signbit(exact))] = np.inf
    errors[np.isnan(found) & np.isnan(rounded)] = 0
    return np.asarray(errors, np.float64)


def sweep_calls(dtype: np.dtype, count: int) -> list[Call]:
    """Every math function on `count` seeded arguments."""
    rng = np.random.default_rng(0)
    x, y = sample(dtype, count, rng), sample(dtype, count, rng)
    with np.errstate(all="ignore"):
        # Powers whose results cover the whole range, and a little more.
        exponents = rng.uniform(-1.02, 1.02, x.size) * np.finfo(dtype).maxexp / np.log2(abs(x))
        exponents = flush(np.where(x < 0, np.rint(exponents), exponents).astype(dtype))
    calls = [Call(op, (x, y) if op in BINARY_FUNCTIONS else (x,)) for op in MATH_FUNCTIONS]
    return [*calls, Call("power", (x, exponents))]


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the largest error of each math function.")
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN)
    parser.add_argument(
        "--samples", type=int, default=1_200_000, help="for f32; f64 gets a twentieth"
    )
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    worst = {op: dict.fromkeys(WIDE_FLOATS, 0.0) for op in MATH_FUNCTIONS}
    for name, dtype in WIDE_FLOATS.items():
        calls = sweep_calls(dtype, options.samples // (20 if name == "f64" else 1))
        with tempfile.TemporaryDirectory() as scratch:
            results = run_calls(Weir(options.bin, Path(scratch), target=options.target), calls)
        for call, found in zip(calls, results, strict=True):
            worst[call.op][name] = max(worst[call.op][name], ulp_errors(call, found).max())
    print("| Op | f32 | f64 |\n| --- | --- | --- |")
    for op, errors in worst.items():
        print(f"| `{op}` | {errors['f32']:.2f} | {errors['f64']:.2f} |")


if __name__ == "__main__":
    main()
