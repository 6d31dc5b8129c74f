"""What the check times: single kernels and whole models, each in a full size and a small one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from build_tools.gpu.cases import FLOATS, in_type
from tests.e2e.cases import models
from tests.e2e.cases.case import Array, Case, Params, Random

LLAMA_8B_LAYER = models.TransformerSize(1, 4096, 32, 14336, batch=1, tokens=512, kv_heads=8)
# A prime, so that a kernel that mixes up its tiles cannot land on a copy of the right row.
DISTINCT_ROWS = 61
# How many configurations of a main kernel are timed.
CANDIDATES = 4
# The bits of a weight, with its share of a scale.
WEIGHT_BITS = {"bf16": 16, "int8": 8.5, "int4": 4.5}


@dataclass(frozen=True)
class Timing:
    case: Case
    pytorch: (
        str  # The same function in build_tools/benchmark/torch_models.py. If empty, no peer runs.
    )
    size: Any = None  # The `size` argument of that function.
    # If set, the first `row_inputs` inputs and the result have this many rows, and repeat those of
    # `case`. All of a large result can then be checked without being stored.
    rows: int | None = None
    row_inputs: int = 1
    stored: tuple[int, ...] = ()  # The inputs that keep their values, and are not drawn.
    repeats: int = 1  # How often `case` applies the function that `pytorch` names.
    quantize: str = ""  # The value of --quantize.
    candidates: int = 0  # How many of the cheapest configurations are timed.
    rate: tuple[float, str] | None = None  # The work of one call, and the unit of its rate.


def product(kind: str, small: bool) -> Timing:
    side, rng = 304 if small else 4096, Random()
    case = Case(jnp.dot, (rng.normal(DISTINCT_ROWS, side), rng.matrix(side, side)))
    rate = (2 * side**3 / 1e12, "TFLOP/s")
    timing = Timing(in_type(case, FLOATS[kind]), "matmul_1024", rows=side, rate=rate)
    return replace(timing, candidates=0 if kind == "f16" else CANDIDATES)


def attention(is_prefill: bool, small: bool) -> Timing:
    """Llama-8B's heads of 128, in groups of four that share their keys."""
    groups, distinct = 4 if small else 32, 1 if is_prefill else 3
    keys, width = (80, 32) if small else (2048 if is_prefill else 16384, 128)
    queries, rng = keys if is_prefill else 1, Random()
    # The values' columns repeat, so that they and the result take little room in the folder.
    v = rng.normal(distinct, keys, 1, 3 if is_prefill else width)
    v = v[..., np.arange(width) % v.shape[-1]]
    q, k = rng.normal(distinct, queries, 4, width), rng.normal(distinct, keys, 1, width)
    function = partial(jax.nn.dot_product_attention, is_causal=is_prefill)
    # Half of the scores of a prefill are hidden.
    work = 2 * 4 * keys * keys * width / 1e12 if is_prefill else 2 * 2 * keys * width / 1e9
    return Timing(
        in_type(Case(function, (q, k, v)), jnp.bfloat16),
        "attention",
        rows=groups,
        row_inputs=3,
        stored=(2,) if is_prefill else (),
        rate=(groups * work, "TFLOP/s" if is_prefill else "GB/s"),
        candidates=CANDIDATES,
    )


def read_weights_often(timing: Timing, kind: str, repeats: int) -> Timing:
    """Feeds the result back, so that the call's own cost hardly counts. The weights must be well
    over the size of an L2 cache."""
    case, is_wide = timing.case, kind == "bf16"

    def repeat(params: Params, x: Array) -> Array:
        for _ in range(repeats):
            x = case.function(params, x)
        return x

    count = sum(weight.size for weight in (case.params or {}).values())
    return replace(
        timing,
        case=replace(case, function=repeat),
        pytorch=timing.pytorch if is_wide else "",
        repeats=repeats,
        quantize="" if is_wide else kind,
        rate=(repeats * count * WEIGHT_BITS[kind] / 8e9, "GB/s"),
    )


def gemv(kind: str, small: bool) -> Timing:
    """A vector, through two pairs of Llama-8B's largest matrices."""

    def products(params: Params, x: Array) -> Array:
        for key in sorted(params):
            x = x @ params[key].T
        return x

    up, rng = (192, 128) if small else (LLAMA_8B_LAYER.hidden, LLAMA_8B_LAYER.width), Random()
    shapes = [up, up[::-1]] * 2
    params: Params = {str(i): rng.normal(n, k, scale=k**-0.5) for i, (n, k) in enumerate(shapes)}
    case = in_type(Case(products, (rng.normal(1, up[1]),), params), jnp.bfloat16)
    timing = Timing(case, "products", candidates=CANDIDATES)
    return read_weights_often(timing, kind, 2 if small else 4)


def llama_decode(kind: str, small: bool) -> Timing:
    """One token with no cache, eight times through a layer of Llama-8B."""
    size = replace(LLAMA_8B_LAYER, tokens=1)
    size = replace(size, width=128, heads=4, kv_heads=2, hidden=192) if small else size
    return read_weights_often(model("llama_block", size, "bf16", False), kind, 2 if small else 8)


def llama_prefill(small: bool) -> Timing:
    """Its one candidate shows what cuBLASLt gains in a whole layer."""
    return replace(model("llama_block", LLAMA_8B_LAYER, "bf16", small), candidates=1)


def copy(small: bool) -> Timing:
    rows, columns = 100 if small else 1 << 18, 256
    case = Case(jnp.negative, (Random().normal(DISTINCT_ROWS, columns),))
    return Timing(case, "negate", rows=rows, rate=(2 * 4 * rows * columns / 1e9, "GB/s"))


def launch(small: bool) -> Timing:
    return Timing(Case(jnp.negative, (Random().normal(1),)), "negate")


def model(name: str, size: Any, kind: str, small: bool) -> Timing:
    size = models.SMALL_SIZES[name] if small else size
    return Timing(in_type(models.suite.build(name, size=size), FLOATS[kind]), name, size)


# The timings by name, in the order in which they run. The argument chooses the small size.
TIMINGS: dict[str, Callable[[bool], Timing]] = {
    **{f"product_{kind}": partial(product, kind) for kind in ("bf16", "f16", "f32")},
    "copy": copy,
    "launch": launch,
    **{f"gemv_{kind}": partial(gemv, kind) for kind in WEIGHT_BITS},
    "attention_prefill": partial(attention, True),
    "attention_decode": partial(attention, False),
    **{f"llama_decode_{kind}": partial(llama_decode, kind) for kind in ("bf16", "int4")},
    "llama_layer_prefill_bf16": llama_prefill,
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
