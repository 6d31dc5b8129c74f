"""What the check times: single kernels and whole models, each in a full size and a small one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp

from build_tools.gpu.cases import FLOATS, in_type
from tests.e2e.cases import models
from tests.e2e.cases.case import Case, Random

LLAMA_8B_LAYER = models.TransformerSize(1, 4096, 32, 14336, batch=1, tokens=512, kv_heads=8)
# A prime, so that a kernel that mixes up its tiles cannot land on a copy of the right row.
DISTINCT_ROWS = 61


@dataclass(frozen=True)
class Timing:
    case: Case
    pytorch: str  # The same function in build_tools/benchmark/torch_models.py.
    size: Any = None  # The `size` argument of that function.
    # If set, the first input and the result have this many rows, and repeat those of `case`. All
    # of a large result can then be checked without being stored.
    rows: int | None = None
    rate: tuple[float, str] | None = None  # The work of one call, and the unit of its rate.


def product(kind: str, small: bool) -> Timing:
    side, rng = 72 if small else 4096, Random()
    case = Case(jnp.dot, (rng.normal(DISTINCT_ROWS, side), rng.matrix(side, side)))
    rate = (2 * side**3 / 1e12, "TFLOP/s")
    return Timing(in_type(case, FLOATS[kind]), "matmul_1024", rows=side, rate=rate)


def copy(small: bool) -> Timing:
    rows, columns = 100 if small else 1 << 18, 256
    case = Case(jnp.negative, (Random().normal(DISTINCT_ROWS, columns),))
    return Timing(case, "negate", rows=rows, rate=(2 * 4 * rows * columns / 1e9, "GB/s"))


def launch(small: bool) -> Timing:
    return Timing(Case(jnp.negative, (Random().normal(1),)), "negate")


def model(name: str, size: Any, kind: str, small: bool) -> Timing:
    if small:
        is_one_token = getattr(size, "tokens", 0) == 1
        size = models.SMALL_SIZES[name]
        size = replace(size, tokens=1) if is_one_token else size
    return Timing(in_type(models.suite.build(name, size=size), FLOATS[kind]), name, size)


# The timings by name, in the order in which they run. The argument chooses the small size.
TIMINGS: dict[str, Callable[[bool], Timing]] = {
    **{f"product_{kind}": partial(product, kind) for kind in ("bf16", "f16", "f32")},
    "copy": copy,
    "launch": launch,
    "llama_layer_prefill_bf16": partial(model, "llama_block", LLAMA_8B_LAYER, "bf16"),
    "llama_layer_one_token_bf16": partial(
        model, "llama_block", replace(LLAMA_8B_LAYER, tokens=1), "bf16"
    ),
    **{
        f"{name}_{kind}": partial(model, name, size, kind)
        for kind in ("f32", "bf16")
        for name, size in [
            ("gpt2_prefill", models.GPT2_SMALL),
            ("gpt2_decode", models.GPT2_SMALL),
            ("minilm", models.MINILM_L6),
            ("resnet18", models.RESNET18),
        ]
    },
}
