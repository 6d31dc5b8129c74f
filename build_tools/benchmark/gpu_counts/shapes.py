"""Programs of the sizes that GPUs run, from shapes alone: mostly one layer of Llama-8B."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases import models, node
from tests.e2e.cases.case import Random, Tree
from tests.e2e.cases.sharded import make_mesh

GPUS = 8
WIDTH, HEADS, KV_HEADS, HEAD_WIDTH, HIDDEN, VOCABULARY = 4096, 32, 8, 128, 14336, 128256
CONTEXT, EXPERTS, BLOCK = 4096, 8, 32
# Outputs by inputs, as in the checkpoint.
MATRICES = {
    "q": (WIDTH, WIDTH),
    "k": (KV_HEADS * HEAD_WIDTH, WIDTH),
    "v": (KV_HEADS * HEAD_WIDTH, WIDTH),
    "o": (WIDTH, WIDTH),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}


@dataclass(frozen=True)
class Shapes:
    """`function(params, *inputs)`, or `function(*inputs)` when there are no weights."""

    function: Callable[..., Tree]
    inputs: tuple[Tree, ...]
    params: Tree = None
    donate: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()
    position: int = 0  # The value of any input that is one 32-bit integer.


def array(dtype: Any, *shape: int, split: int | None = None, gpus: int = 1) -> Any:
    axes = P() if split is None else P(*[None] * split, "gpus")
    sharding = NamedSharding(make_mesh(gpus=gpus), axes) if gpus > 1 else None
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


bf16, f32, i32 = (partial(array, dtype) for dtype in (jnp.bfloat16, jnp.float32, jnp.int32))


def layer_weights(form: str, gpus: int = 1) -> Tree:
    """`kn` is bf16, transposed. `post` is int8 that is scaled after the product, and `nibbles`
    is int4 that the program unpacks from bytes."""
    weights = {name: bf16(WIDTH, gpus=gpus) for name in ("attention_norm", "mlp_norm")}
    for name, (n, k) in MATRICES.items():
        weights[name] = {
            "bf16": bf16(n, k, split=int(name in ("o", "down")), gpus=gpus),
            "kn": bf16(k, n),
            "int8": (array(jnp.int8, n, k), bf16(n)),
            "post": (array(jnp.int8, n, k), bf16(n)),
            "int4": (array(jnp.int4, n, k), bf16(n, k // BLOCK)),
            "nibbles": (array(jnp.uint8, n, k // 2), bf16(n, k // BLOCK)),
        }[form]
    return weights


def multiply(form: str, x: Any, weight: Tree) -> Any:
    if form in ("bf16", "kn"):
        return x @ (weight if form == "kn" else weight.T)
    codes, scales = weight
    if form == "post":
        return (x @ codes.astype(x.dtype).T) * scales
    if form == "int8":
        return x @ (codes.astype(x.dtype) * scales[:, None]).T
    if form == "nibbles":
        codes = jnp.stack([codes & 15, codes >> 4], -1).astype(jnp.int8) - 8
    blocks = codes.reshape(len(codes), -1, BLOCK).astype(x.dtype) * scales[..., None]
    return x @ blocks.reshape(len(codes), -1).T


def layer(form: str, w: Tree, x: Any, angles: Any, cache: Tree = None, position: Any = 0) -> Tree:
    """Gives the activations, and the keys and values."""
    linear = partial(multiply, form)
    h = node.normalize(x, w["attention_norm"])

    def project(name: str) -> Any:
        return linear(h, w[name]).reshape(*x.shape[:2], -1, HEAD_WIDTH)

    q = node.rotate(project("q"), angles)
    kv = (node.rotate(project("k"), angles), project("v"))
    if cache is None:
        mixed = jax.nn.dot_product_attention(q, *kv, is_causal=True)
    else:
        update = partial(lax.dynamic_update_slice, start_indices=(0, position, 0, 0))
        kv = (update(cache[0], kv[0]), update(cache[1], kv[1]))
        is_seen = (jnp.arange(CONTEXT) <= position)[None, None, None]
        mixed = jax.nn.dot_product_attention(q, *kv, mask=is_seen)
    x = x + linear(mixed.reshape(x.shape), w["o"])
    h = node.normalize(x, w["mlp_norm"])
    return x + linear(jax.nn.silu(linear(h, w["gate"])) * linear(h, w["up"]), w["down"]), kv


def decode(
    form: str = "bf16", *flags: str, batch: int = 1, gpus: int = 1, layers: int = 1
) -> Shapes:
    def token(params: Tree, x: Any, angles: Any, caches: Tree, position: Any) -> Tree:
        updated = []
        for w, cache in zip(params, caches, strict=True):
            x, kv = layer(form, w, x, angles, cache, position)
            updated.append(kv)
        return x, updated

    cache = bf16(batch, CONTEXT, KV_HEADS, HEAD_WIDTH, split=2, gpus=gpus)
    inputs = (bf16(batch, 1, WIDTH), bf16(2, 1, HEAD_WIDTH), [(cache, cache)] * layers, i32())
    return Shapes(token, inputs, [layer_weights(form, gpus)] * layers, (3,), flags, CONTEXT - 1)


def decode_stacked(layers: int = 32) -> Shapes:
    """The layers are one `lax.scan`, over stacked weights and caches."""

    def token(params: Tree, x: Any, angles: Any, caches: Tree, position: Any) -> Tree:
        def step(x: Any, slices: Tree) -> Tree:
            return layer("bf16", slices[0], x, angles, slices[1], position)

        return lax.scan(step, x, (params, caches))

    params = jax.tree.map(lambda w: bf16(layers, *w.shape), layer_weights("bf16"))
    cache = bf16(layers, 1, CONTEXT, KV_HEADS, HEAD_WIDTH)
    inputs = (bf16(1, 1, WIDTH), bf16(2, 1, HEAD_WIDTH), (cache, cache), i32())
    return Shapes(token, inputs, params, (3,), position=CONTEXT - 1)


def prefill(form: str = "bf16", *flags: str, tokens: int = 2048, gpus: int = 1) -> Shapes:
    def prompt(params: Tree, x: Any, angles: Any) -> Tree:
        return layer(form, params, x, angles)

    inputs = (bf16(1, tokens, WIDTH), bf16(2, tokens, HEAD_WIDTH))
    return Shapes(prompt, inputs, layer_weights(form, gpus), flags=flags)


def product(dtype: Any, sums: Any = None) -> Shapes:
    """With `sums`, the type that 8-bit operands add up in, both are contiguous along K."""
    operands = (array(dtype, 4096, 4096),) * 2
    return Shapes(
        lambda a, b: jnp.dot(a, b.T if sums else b, preferred_element_type=sums), operands
    )


def experts(tokens: int, is_ragged: bool) -> Shapes:
    def route(params: Tree, x: Any) -> Any:
        gates, chosen = lax.top_k(x @ params["router"], 2)
        if not is_ragged:
            return jnp.einsum("td,tkfd->tkf", x, params["w"][chosen]) * gates[..., None]
        sizes = jnp.bincount(chosen.ravel(), length=EXPERTS)
        return lax.ragged_dot(x[jnp.argsort(chosen.ravel()) // 2], params["w"], sizes)

    w = bf16(EXPERTS, WIDTH, HIDDEN) if is_ragged else bf16(EXPERTS, HIDDEN, WIDTH)
    return Shapes(route, (bf16(tokens, WIDTH),), {"w": w, "router": bf16(WIDTH, EXPERTS)})


def top_p(logits: Any, noise: Any) -> Any:
    descending = -jnp.sort(-logits, -1)
    is_kept = jnp.cumsum(jax.nn.softmax(descending), -1) < 0.9
    least = jnp.min(jnp.where(is_kept, descending, jnp.inf), -1, keepdims=True)
    return jnp.argmax(jnp.where(logits >= least, logits, -jnp.inf) + noise, -1)


def update_caches(batch: int) -> Shapes:
    cache, keys = bf16(batch, CONTEXT, KV_HEADS, HEAD_WIDTH), bf16(batch, KV_HEADS, HEAD_WIDTH)
    return Shapes(
        lambda cache, at, keys: cache.at[jnp.arange(batch), at].set(keys),
        (cache, i32(batch), keys),
        donate=(0,),
    )


def train() -> Shapes:
    step = node.train(layers=4, devices=GPUS)
    return Shapes(step.function, step.arguments, donate=(step.donated,))


def recur(w: Any, state: Any, xs: Any) -> Tree:
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x),) * 2, state, xs)


class Zeros(Random):
    """Gives a model weights that take no memory."""

    def normal(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> np.ndarray:
        return np.zeros(shape, np.float32)


def model(name: str) -> Shapes:
    case = models.suite[name](Zeros())
    position = models.GPT2_SMALL.cache - 1
    return Shapes(case.function, case.inputs, case.params, case.donate, position=position)


CASES: dict[str, Callable[[], Shapes]] = {
    "mm_bf16": partial(product, jnp.bfloat16),
    "mm_f16": partial(product, jnp.float16),
    "mm_f32": partial(product, jnp.float32),
    "mm_i8": partial(product, jnp.int8, jnp.int32),
    "mm_f8": partial(product, jnp.float8_e4m3fn, jnp.float32),
    "decode": decode,
    **{f"decode_{f}": partial(decode, f) for f in ("kn", "int8", "post", "int4", "nibbles")},
    "decode_q8": partial(decode, "bf16", "--quantize=int8"),
    "decode_q4": partial(decode, "bf16", "--quantize=int4"),
    "decode_b8": partial(decode, batch=8),
    "decode_b32": partial(decode, batch=32),
    "decode_tp8": partial(decode, gpus=GPUS),
    "decode32": partial(decode, layers=32),
    "decode32_tp8": partial(decode, gpus=GPUS, layers=32),
    "decode_stacked": decode_stacked,
    "prefill": prefill,
    **{f"prefill_{f}": partial(prefill, f) for f in ("int8", "post", "nibbles")},
    "prefill_tp8": partial(prefill, gpus=GPUS),
    "prefill8k": partial(prefill, tokens=8192),
    "moe_decode": partial(experts, 1, is_ragged=False),
    "moe_ragged": partial(experts, 2048, is_ragged=True),
    "embed": lambda: Shapes(lambda table, at: table[at], (bf16(VOCABULARY, WIDTH), i32(2048))),
    "embed_grad": lambda: Shapes(
        lambda table, at, rows: table.at[at].add(rows),
        (f32(VOCABULARY, WIDTH), i32(8192), f32(8192, WIDTH)),
        donate=(0,),
    ),
    "kv_scatter": partial(update_caches, 32),
    "kv_scatter64": partial(update_caches, 64),
    "histogram": lambda: Shapes(partial(jnp.bincount, length=256), (i32(1 << 24),)),
    "topk": lambda: Shapes(partial(lax.top_k, k=50), (f32(1, VOCABULARY),)),
    "argmax": lambda: Shapes(partial(jnp.argmax, axis=-1), (f32(1, VOCABULARY),)),
    "top_p": lambda: Shapes(top_p, (f32(1, VOCABULARY),) * 2),
    "softmax_vocab": lambda: Shapes(jax.nn.softmax, (f32(1, VOCABULARY),)),
    "sort": lambda: Shapes(jnp.sort, (f32(1 << 24),)),
    "transpose": lambda: Shapes(jnp.transpose, (bf16(8192, 8192),)),
    "scan": lambda: Shapes(recur, (f32(64, 64), f32(1, 64), f32(1000, 1, 64))),
    "loop": lambda: Shapes(
        lambda x: lax.while_loop(lambda x: x[0] < 1000, lambda x: x + 1, x), (f32(64),)
    ),
    "dp8": train,
    **{name: partial(model, name) for name in models.suite},
}
