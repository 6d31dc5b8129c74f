"""Products that read `weir.dequantize`, in each layout of its words and at the edges of tiles."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from tests.e2e.cases.case import Array, Case, ExportedCase, Random, Tree
from tests.e2e.cases.kernels import each, whole

CODES = {"ui2": 2, "ui4": 4, "ui8": 8, "f4E2M1FN": 4, "f8E4M3FN": 8}
FLOAT_CODES = {"f4E2M1FN": ml_dtypes.float4_e2m1fn, "f8E4M3FN": ml_dtypes.float8_e4m3fn}
TYPES = {"uint8": "ui8", "uint32": "ui32", "float16": "f16", "bfloat16": "bf16", "float32": "f32"}


@dataclass(frozen=True)
class Narrow:
    """An argument that JAX gets as `values`, and Weir as the operands of a dequantize."""

    values: np.ndarray
    operands: list[np.ndarray]
    attributes: str


def draw(
    rng: Random,
    shape: Sequence[int],
    code: str,
    axis: int,
    blocks: Sequence[int],
    dtype: Any = np.float32,
    fractions: bool = False,
    rounds: bool = False,
) -> Narrow:
    """A weight whose products are exact. With `fractions`, it has such zeros, and offsets."""
    bits, counts = CODES[code], [-(-size // b) for size, b in zip(shape, blocks, strict=True)]
    padded = list(shape)
    padded[axis] += -shape[axis] % (32 // bits)
    inside = tuple(map(slice, shape))
    codes = np.full(padded, 2**bits - 1, np.uint32)  # As an f8, the padding is NaN.
    scales = 2.0 ** -rng.integers(*counts, high=3).astype(np.float16)
    zeros = rng.integers(*counts, high=2**bits).astype(np.uint8)
    if code in FLOAT_CODES:
        numbers = whole(rng, *shape)
        codes[inside], zeros = numbers.astype(FLOAT_CODES[code]).view(np.uint8), 0 * zeros
    else:
        numbers = codes[inside] = rng.integers(*shape, high=2**bits)
    lines = np.moveaxis(codes, axis, -1)
    fields = lines.reshape(*lines.shape[:-1], -1, 32 // bits) << np.arange(0, 32, bits)
    operands = [np.moveaxis(fields.sum(-1).astype(np.uint32), -1, axis), scales, zeros]
    if fractions:
        operands[2:] = [zeros + np.float32(0.5), whole(rng, *counts)]
    scale, zero, *offset = (np.kron(x, np.ones(blocks))[inside] for x in operands[1:])
    return Narrow(
        ((numbers - zero) * scale + sum(offset)).astype(dtype),
        operands,
        f"code {code} axis {axis} blocks {list(blocks)}" + " {rounds_activations}" * rounds,
    )


def export_narrow(case: Case) -> ExportedCase:
    """Exports a case, and calls it from a function that dequantizes its `Narrow` arguments."""

    def spell(x: np.ndarray) -> str:
        element = TYPES.get(x.dtype.name, f"i{8 * x.itemsize}")
        return f"tensor<{'x'.join([*map(str, x.shape), element])}>"

    wide = jax.tree.map(lambda x: x.values if isinstance(x, Narrow) else x, case.inputs)
    exported = replace(case, inputs=wide, keep_unused=True).export()
    inputs: list[np.ndarray] = []
    lines, arguments = [], []
    for leaf in jax.tree.leaves(case.inputs):
        own = leaf.operands if isinstance(leaf, Narrow) else [leaf]
        name = ", ".join(f"%x{len(inputs) + i}" for i in range(len(own)))
        inputs += own
        if isinstance(leaf, Narrow):
            types = f"({', '.join(map(spell, own))}) -> {spell(leaf.values)}"
            lines.append(f"%w{len(inputs)} = weir.dequantize {name} {leaf.attributes} : {types}")
            name = f"%w{len(inputs)}"
        arguments.append(name)
    ports = ", ".join(f"%x{i}: {spell(x)}" for i, x in enumerate(inputs))
    taken, given = (", ".join(map(spell, xs)) for xs in (exported.inputs, exported.expected))
    results = ", ".join(f"%y{i}" for i in range(len(exported.expected)))
    lines.append(f"{results} = call @wide({', '.join(arguments)}) : ({taken}) -> ({given})")
    main = (
        f"@main({ports}) -> ({given}) {{\n" + "\n".join(lines) + f"\nreturn {results} : {given}}}"
    )
    text = re.sub(r"public @main", f"public {main}\nfunc.func private @wide", exported.text)
    return replace(exported, text=text, inputs=inputs)


def product(rng: Random, equation: str, left: Sequence[int], weight: Narrow) -> Case:
    x = whole(rng, *left).astype(weight.values.dtype)
    return Case(partial(jnp.einsum, equation, preferred_element_type=np.float32), (x, weight))


def layouts(rng: Random, rows: Sequence[int], dtype: Any = np.float32) -> ExportedCase:
    """Words that are packed along K or N, and contiguous along either."""
    weight = partial(draw, rng, dtype=dtype)
    weights = [
        ("nk", weight((37, 576), "ui4", 1, (1, 32))),
        ("kn", weight((200, 24), "ui4", 0, (64, 1), fractions=True)),
        ("kn", weight((300, 80), "ui8", 1, (300, 1))),
        ("nk", weight((21, 70), "ui4", 0, (4, 6))),
        ("nk", weight((19, 101), "f8E4M3FN", 1, (16, 16))),
        ("kn", weight((48, 70), "ui2", 1, (1, 32))),
        ("nk", weight((20, 96), "f4E2M1FN", 1, (1, 32))),
    ]
    cases = [
        product(rng, f"mk,{dims}->mn", (rows[i % len(rows)], w.values.shape[dims.index("k")]), w)
        for i, (dims, w) in enumerate(weights)
    ]
    return export_narrow(each(cases))


def views(rng: Random) -> ExportedCase:
    def layer(x: Array, stack: Array, index: Array) -> Tree:
        return jnp.maximum(stack[index].reshape(40, 64) @ x.T, 1)

    def experts(x: Array, stack: Array, indices: Array) -> Tree:
        return jnp.einsum("emk,ekn->emn", x, stack.at[indices].get(mode="clip"))

    def cut(x: Array, w: Array) -> Tree:  # The first slice splits words, and the second does not.
        return x @ w[3:67], x @ w[8:72, 1:].astype(jnp.bfloat16)

    cases = []
    for m in (2, 9):
        stack = draw(rng, (3, 40, 2, 32), "ui4", 3, (1, 1, 1, 32))
        cases.append(Case(layer, (whole(rng, m, 64), stack, np.int32(2))))
        stack = draw(rng, (5, 64, 36), "ui8", 1, (1, 32, 1))
        cases.append(Case(experts, (whole(rng, 2, m, 64), stack, np.array([4, 1], np.int32))))
    w = draw(rng, (72, 30), "ui8", 0, (8, 1), fractions=True)
    return export_narrow(each([*cases, Case(cut, (whole(rng, 1, 64), w))]))


def rounded_activations(rng: Random) -> ExportedCase:
    """Each block of activations is whole multiples of a 127th of its largest, so none changes."""

    def case(m: int, dims: str, weight: Narrow) -> Case:
        k = weight.values.shape[dims.index("k")]
        x = whole(rng, m, k)
        x[:, ::32] = -127
        x *= np.kron(2.0 ** rng.integers(m, k // 32 + 1, high=2), np.ones(32))[:, :k]
        x[:, 32:64] = 0
        return Case(partial(jnp.einsum, f"mk,{dims}->mn"), (x, weight))

    weight = partial(draw, rng, rounds=True)
    cases = [
        case(1, "nk", weight((37, 2080), "ui4", 1, (1, 32))),
        case(3, "nk", weight((18, 203), "ui8", 1, (1, 8))),
        case(4, "kn", weight((200, 24), "ui4", 0, (128, 1), fractions=True)),
        case(2, "nk", weight((9, 192), "ui2", 1, (1, 64))),
    ]
    return export_narrow(each(cases))


suite: dict[str, Callable[[Random], ExportedCase]] = {
    "narrow_gemv": partial(layouts, rows=(1, 4, 1, 3)),
    "narrow_gemm": partial(layouts, rows=(17, 70, 5)),
    "narrow_gemm_bf16": partial(layouts, rows=(70, 16, 33), dtype=jnp.bfloat16),
    "narrow_views": views,
    "narrow_rounded_activations": rounded_activations,
}
