"""Fits the polynomials of the math expansions, and prints them as a C++ header.

python build_tools/fit_math_tables.py > compiler/Codegen/Common/MathTables.h
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

Real = Any  # mpmath has no type annotations.
Floats = NDArray[np.float64]

mp.mp.prec = 256
NODE_COUNT = 400
LAWSON_STEPS = 60
LN2 = mp.log(2)
# Range reduction rounds, and so overshoots its interval a little.
SLACK = 1.02
LOG_RATIO = 3 - 2 * mp.sqrt(2)
ERFC_CENTER = 3


@dataclass(frozen=True)
class Fit:
    """A polynomial P such that `lead(x) + factor(x) * P(variable(x))` is near `function(x)`."""

    name: str
    formula: str
    terms: tuple[int, int]  # In f32 and in f64.
    interval: tuple[Real, Real]
    function: Callable[[Real], Real]
    lead: Callable[[Real], Real]
    factor: Callable[[Real], Real]
    variable: Callable[[Real], Real] = lambda x: x
    unit: Callable[[Real], Real] | None = None  # Errors are relative to this, or to `function`.


def odd(name: str, terms: tuple[int, int], end: Real, function: Callable[[Real], Real]) -> Fit:
    formula = f"{name.lower()}(x) = x + x^3 P(x^2), for |x| < {float(end):.3g}"
    return Fit(name, formula, terms, (0, end), function, lambda x: x, cube, square)


def square(x: Real) -> Real:
    return x**2


def cube(x: Real) -> Real:
    return x**3


def scaled_erfc(t: Real) -> Real:
    x = ERFC_CENTER * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x)


FITS = [
    Fit(
        "Exp",
        "exp(x) = 1 + x P(x), for -ln(2)/2 < x < ln(2)",
        (6, 12),
        (-LN2 / 2, LN2),
        mp.exp,
        lead=lambda x: 1,
        factor=lambda x: x,
    ),
    Fit(
        "Expm1",
        "expm1(x) = x + x^2 P(x), for -ln(2)/2 < x < ln(2)",
        (6, 12),
        (-LN2 / 2, LN2),
        mp.expm1,
        lead=lambda x: x,
        factor=square,
    ),
    odd("Tanh", (2, 6), LN2 / 4, mp.tanh),
    Fit(
        "Log",
        "2 atanh(x) = 2 x + x^3 P(x^2), for |x| < 0.172",
        (3, 7),
        (0, LOG_RATIO),
        lambda x: 2 * mp.atanh(x),
        lead=lambda x: 2 * x,
        factor=cube,
        variable=square,
    ),
    Fit(
        "PreciseLog",
        "2 atanh(x) = 2 x + 2/3 x^3 + x^5 P(x^2), for |x| < 0.172",
        (3, 8),
        (0, LOG_RATIO),
        lambda x: 2 * mp.atanh(x),
        lead=lambda x: 2 * x + 2 * x**3 / 3,
        factor=lambda x: x**5,
        variable=square,
    ),
    Fit(
        "Exp2m1",
        "2^x - 1 = x P(x), for |x| < 1/2",
        (6, 12),
        (-0.5, 0.5),
        lambda x: 2**x - 1,
        lead=lambda x: 0,
        factor=lambda x: x,
    ),
    Fit(
        "Erf",
        "log2(erfc(x)) = x P(x), as far as it shows in erf(x), for 0 < x < 6",
        (8, 23),
        (0, 6),
        lambda x: mp.log(mp.erfc(x), 2),
        lead=lambda x: 0,
        factor=lambda x: x,
        unit=lambda x: mp.erf(x) / mp.erfc(x) / LN2,
    ),
    Fit(
        "Erfc",
        f"(1 + 2 x) exp(x^2) erfc(x) = 1 + u P(2 u - 1), for u = x / (x + {ERFC_CENTER}) < 0.9",
        (11, 24),
        (-1, 0.8),
        scaled_erfc,
        lead=lambda t: 1,
        factor=lambda t: (1 + t) / 2,
    ),
    odd("Sin", (3, 6), SLACK * mp.pi / 4, mp.sin),
    Fit(
        "Cos",
        "cos(x) = 1 + x^2 P(x^2), for |x| < 0.801",
        (4, 7),
        (0, SLACK * mp.pi / 4),
        mp.cos,
        lead=lambda x: 1,
        factor=square,
        variable=square,
    ),
    odd("Tan", (7, 15), SLACK * mp.pi / 4, mp.tan),
    odd("Atan", (8, 20), 1, mp.atan),
]

CONSTANTS = [("Ln2", LN2, 2), ("TwoThirds", mp.mpf(2) / 3, 2), ("HalfPi", mp.pi / 2, 3)]
FORMATS: tuple[type[np.floating], ...] = (np.float32, np.float64)


def minimax(basis: Floats, target: Floats) -> Floats:
    """Lawson's algorithm: least squares, with the weight moved to where the error is largest."""
    orthonormal, triangle = np.linalg.qr(basis)
    weights = np.ones_like(target)
    for _ in range(LAWSON_STEPS):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(orthonormal * root[:, None], target * root)[0]
        weights *= np.abs(target - orthonormal @ solution)
        weights = weights / weights.max() + 1e-12
    return np.linalg.solve(triangle, solution).astype(np.float64)


def solve(fit: Fit, terms: int, dtype: type[np.floating]) -> tuple[list[float], float]:
    """The coefficients, lowest power first, and their largest relative error.

    The coefficients are rounded one at a time, so that the later ones make up for the earlier.
    Each step solves for a correction to an exact residual, which is how doubles suffice to fit f64.
    """
    low, high = fit.interval
    angles = [mp.pi * (i + 0.5) / NODE_COUNT for i in range(NODE_COUNT)]
    nodes = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    units = np.array([(fit.unit or fit.function)(x) for x in nodes])
    target = np.array([fit.function(x) - fit.lead(x) for x in nodes]) / units
    scale = np.array([fit.factor(x) for x in nodes]) / units
    basis = scale[:, None] * np.array([[fit.variable(x) ** k for k in range(terms)] for x in nodes])

    coefficients = np.array([mp.mpf(0)] * terms)
    for first in [0, *range(terms)]:
        residual = (target - basis @ coefficients).astype(np.float64)
        coefficients[first:] += minimax(basis[:, first:].astype(np.float64), residual)
        coefficients[first] = mp.mpf(float(dtype(coefficients[first])))
    error = max(abs(target - basis @ coefficients))
    return [float(c) for c in coefficients], float(error)


def split(value: Real, count: int, dtype: type[np.floating]) -> Iterator[float]:
    for _ in range(count):
        part = float(dtype(value))
        value -= part
        yield part


def print_array(declaration: str, items: list[str]) -> None:
    line = f"inline constexpr {declaration}[] = {{{', '.join(items)}}};"
    print(textwrap.fill(line, 80, subsequent_indent="    ", break_on_hyphens=False))


def print_table(name: str, rows: list[list[float]]) -> None:
    for row, dtype, suffix in zip(rows, FORMATS, ("f", ""), strict=True):
        items = [f"{dtype(value)!s}{suffix}" for value in row]
        print_array(f"double k{name}F{np.finfo(dtype).bits}", items)
    print(f"inline constexpr Table k{name} = {{k{name}F32, k{name}F64}};\n")


def print_inverse_turn() -> None:
    word_count = 20
    with mp.workprec(64 * word_count):
        bits = int(mp.ldexp(1 / (2 * mp.pi), 64 * (word_count - 1)))
    words = [f"{bits >> 64 * i & 2**64 - 1:#018x}" for i in reversed(range(word_count))]
    print("/// The bits of 1 / (2 pi), with the binary point after the first word.")
    print_array("uint64_t kInverseTurn", words)
    print()


def main() -> None:
    print("//===- MathTables.h - Coefficients of the math expansions ".ljust(75, "-") + "===//")
    print("// Printed by build_tools/fit_math_tables.py; do not edit. Polynomials start at")
    print("// the lowest power, and their errors are relative, in exact arithmetic.")
    print("// clang-format off\n")
    print('#pragma once\n\n#include "compiler/Codegen/Common/Expr.h"\n')
    print("namespace weir::codegen::tables {\n")
    for fit in FITS:
        results = [solve(fit, *choice) for choice in zip(fit.terms, FORMATS, strict=True)]
        print(f"/// {fit.formula}.\n/// Error: {results[0][1]:.1e} and {results[1][1]:.1e}.")
        print_table(fit.name, [coefficients for coefficients, _ in results])
    print(f"inline constexpr double kErfcCenter = {ERFC_CENTER};\n")
    print("// Constants, each as a sum of ever smaller parts.\n")
    for name, value, count in CONSTANTS:
        print_table(name, [list(split(value, count, dtype)) for dtype in FORMATS])
    print_inverse_turn()
    print("} // namespace weir::codegen::tables")


if __name__ == "__main__":
    main()
