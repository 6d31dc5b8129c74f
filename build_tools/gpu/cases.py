"""The GPU check's cases: every suite of the tests, and more in f16, f64 and inexact division."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from tests.e2e.cases import (
    attention_tiles,
    gemv,
    kernels,
    matrix_attention,
    models,
    narrow_products,
    programs,
    sampling,
    sharded,
    streams,
    tensor_cores,
)
from tests.e2e.cases.case import Array, Case, ExportedCase, Random, Tree, export

FLOATS = {"f16": np.float16, "bf16": jnp.bfloat16, "f32": np.float32, "f64": np.float64}
# Cases of `kernels` that are exact in f16 and f64 too, one for each kind of kernel.
KERNELS_IN_OTHER_TYPES = [
    "tiled_products",
    "thin_products",
    "columns_and_scattered_dimensions",
    "argmax_finds_the_first_nan",
    "convolutions_in_any_layout",
    "stable_sorts",
    "top_k_of_long_and_short_lines",
    "scatters_of_windows",
]
# Cases of `streams` whose arguments are too large to store, and that would take a software device
# minutes. They are drawn on the other machine, and have a small size too.
LARGE_CASES = ["pipeline", "pipeline_on_one_device"]


def in_type(case: Case, dtype: Any) -> Case:
    """With its float32 arguments converted."""
    inputs, params = jax.tree.map(
        lambda x: x.astype(dtype) if x.dtype == np.float32 else x, (case.inputs, case.params)
    )
    return replace(case, inputs=inputs, params=params)


def whole_multiples(dtype: Any) -> Case:
    """Quotients, roots and remainders of whole multiples and their neighbours. A GPU may divide by
    way of a reciprocal, which leaves the quotient of 82 by 41 just under 2."""

    def divide(x: Array, y: Array) -> Tree:
        single = (x / y, lax.sqrt(x), lax.rem(x, y), lax.rem(-x, y), lax.rem(x, dtype(41)))
        # Floored quotients and remainders take several ops, between which 16-bit values may or
        # may not be rounded.
        return single if x.dtype.itemsize == 2 else (*single, x % -y, x // y)

    divisor, multiple, offset = np.mgrid[1:128, 0:17, 0:3].reshape(3, -1)
    x = (divisor * multiple).astype(dtype)
    neighbours = [x, np.nextafter(x, dtype(np.inf)), np.nextafter(x, dtype(0))]
    x = np.where(multiple > 0, np.choose(offset, neighbours), x)
    return Case(divide, (x, divisor.astype(dtype)), rtol=0, atol=0)


def integer_quotients() -> Case:
    """GPUs have no instruction for integer division, and start from a float's reciprocal."""

    def divide(x: Array, y: Array) -> Tree:
        return lax.div(x, y), lax.rem(x, y), x // 41, x % 41

    def multiples(dtype: Any) -> Case:
        most = int(np.iinfo(dtype).max)
        pairs = [
            (y * (most // y // fraction) - offset, y)
            for y in (*range(1, 128), most // 3, most // 2 + 1, most)
            for fraction in (1, 2, 41)
            for offset in (0, 1)
        ]
        return Case(divide, tuple(np.array([p for p in pairs if p[0] >= 0], dtype).T))

    types = (np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
    return kernels.each([multiples(dtype) for dtype in types])


def math_functions(dtype: Any) -> ExportedCase:
    """Quotients and roots, and the functions whose expansions use them."""

    def apply(x: Array, y: Array) -> Tree:
        unary = "sqrt rsqrt cbrt exp expm1 log log1p tanh logistic sin cos tan atan erf erfc"
        return (
            x / y,
            lax.pow(x, y),
            lax.atan2(x, y),
            *(getattr(lax, name)(x) for name in unary.split()),
        )

    x = np.concatenate([np.linspace(1 / 64, 6, 1000), np.arange(1, 7), np.arange(1, 5) ** 2 / 4])
    y = np.linspace(-2.9, 3, x.size)
    inputs = [x.astype(dtype), y.astype(dtype)]
    with jax.enable_x64(True):  # XLA's own 16-bit results are rounded more than once.
        exact = apply(*(jnp.asarray(each, np.float64) for each in inputs))
        text = export(apply, *inputs)
    with np.errstate(over="ignore"):  # Some powers are infinite in f16.
        expected = [np.asarray(result).astype(dtype) for result in exact]
    # In 16 bits only the last rounding matters. Wider types may be off by a few ULP.
    epsilon = float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
    rtol = epsilon * (1 if np.dtype(dtype).itemsize == 2 else 16)
    return ExportedCase(text, {}, inputs, expected, rtol, atol=epsilon / 1000)


def _export(build: Callable[[], Case], x64: bool = False) -> ExportedCase:
    with jax.enable_x64(x64):
        return build().export()


def _kernels_in(name: str, dtype: Any) -> Case:
    return in_type(kernels.suite.build(name), dtype)


def _export_sharded(name: str) -> ExportedCase:
    return sharded.suite[name](Random()).export()[0]


def _list() -> Iterator[tuple[str, Callable[[], ExportedCase]]]:
    def case(build: Callable[..., Case], *arguments: Any, x64: bool = False, **options: Any) -> Any:
        return partial(_export, partial(build, *arguments, **options), x64)

    for name in kernels.suite:
        yield name, case(kernels.suite.build, name)
    for name in tensor_cores.suite:
        for kind in ("bf16", "f16"):
            yield f"{name}_{kind}", case(tensor_cores.suite.build, name, dtype=FLOATS[kind])
    for name in tensor_cores.of_bytes:
        yield name, case(tensor_cores.of_bytes.build, name)
    for name, build in narrow_products.suite.items():
        yield name, partial(lambda build: build(Random()), build)
    for name in gemv.suite:
        yield name, case(gemv.suite.build, name)
    for name in attention_tiles.suite:
        yield name, case(attention_tiles.suite.build, name)
    for name in sampling.suite:
        yield name, case(sampling.suite.build, name)
    for name in matrix_attention.suite:
        yield name, case(matrix_attention.suite.build, name)
    for name in models.suite:
        yield name, case(models.suite.build, name, size=models.SMALL_SIZES[name])
    for kind, dtype in FLOATS.items():
        yield f"whole_multiples_{kind}", case(whole_multiples, dtype, x64=kind == "f64")
        yield f"math_functions_{kind}", partial(math_functions, dtype)
    yield "integer_quotients", case(integer_quotients, x64=True)
    for name in KERNELS_IN_OTHER_TYPES:
        for kind in ("f16", "f64"):
            yield f"{name}_{kind}", case(_kernels_in, name, FLOATS[kind], x64=kind == "f64")
    for suite in (programs.suite, streams.suite):
        for name in suite:
            if not name.startswith("refuse_"):  # A refused program never reaches a device.
                yield name, case(suite.build, name)
    for name in sharded.suite:
        yield f"sharded_{name}", partial(_export_sharded, name)


# The cases by name, in the order in which they run.
CASES = dict(_list())


def build_large(name: str, small: bool) -> Case:
    return streams.suite.build(name, **({"width": 64} if small else {}))
