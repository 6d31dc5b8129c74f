"""Programs for a node of eight GPUs, as shapes: a token of a decoder, and a training step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Tree, export
from tests.e2e.cases.sharded import make_mesh


@dataclass(frozen=True)
class Step:
    """A function whose results are the next call's first arguments, and its arguments' shapes."""

    function: Callable[..., Tree]
    arguments: tuple[Tree, ...]
    donated: int

    def export(self) -> str:
        shardings = jax.tree.map(lambda leaf: leaf.sharding, self.arguments)
        count = len(jax.eval_shape(self.function, *self.arguments))
        options = {"donate_argnums": self.donated, "out_shardings": shardings[:count]}
        return export(self.function, *self.arguments, **options)

    def export_filler(self) -> str:
        """A function from a scalar to all the arguments, flat, each made on its own devices."""
        leaves = jax.tree.leaves(self.arguments)
        return export(
            lambda value: [jnp.full(leaf.shape, value, leaf.dtype) for leaf in leaves],
            np.float32(0),
            out_shardings=[leaf.sharding for leaf in leaves],
        )


def _describer(devices: int, dtype: Any) -> Callable[..., jax.ShapeDtypeStruct]:
    """Gives a function from a shape, and the dimension to shard if any, to an argument."""
    mesh = make_mesh(gpus=devices)

    def describe(*shape: int, split: int | None = None, dtype: Any = dtype) -> jax.ShapeDtypeStruct:
        axes = P() if split is None else P(*[None] * split, "gpus")
        sharding = NamedSharding(mesh, axes) if devices > 1 else None
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    return describe


@dataclass(frozen=True)
class DecoderSize:
    layers: int = 32
    heads: int = 32
    kv_heads: int = 8
    head_width: int = 128
    hidden: int = 14336
    context: int = 4096
    dtype: Any = jnp.bfloat16


LLAMA_8B = DecoderSize()
TINY_DECODER = DecoderSize(heads=8, head_width=4, hidden=16, context=4, dtype=jnp.float32)


def normalize(x: jax.Array, gain: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    scale = lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)
    return (wide * scale).astype(x.dtype) * gain


def rotate(x: jax.Array, angles: jax.Array) -> jax.Array:
    low, high = jnp.split(x, 2, -1)
    return x * angles[0][:, None] + jnp.concatenate([-high, low], -1) * angles[1][:, None]


def decode(size: DecoderSize, devices: int) -> Step:
    """One token through Llama's layers, with heads and hidden units spread over the devices."""
    width, kv_width = size.heads * size.head_width, size.kv_heads * size.head_width

    def token(x: Any, caches: Tree, layers: Tree, angles: Any, position: Any) -> Tree:
        is_seen = (jnp.arange(size.context) <= position)[None, None, None]
        updated = []
        for w, (keys, values) in zip(layers, caches, strict=True):
            h = normalize(x, w["attention_norm"])
            q, k, v = ((h @ w[name].T).reshape(1, 1, -1, size.head_width) for name in "qkv")
            cache = (
                lax.dynamic_update_slice(keys, rotate(k, angles), (0, position, 0, 0)),
                lax.dynamic_update_slice(values, v, (0, position, 0, 0)),
            )
            mixed = jax.nn.dot_product_attention(rotate(q, angles), *cache, mask=is_seen)
            x = x + mixed.reshape(1, 1, width) @ w["o"].T
            h = normalize(x, w["mlp_norm"])
            x = x + (jax.nn.silu(h @ w["gate"].T) * (h @ w["up"].T)) @ w["down"].T
            updated.append(cache)
        return x, updated

    array = _describer(devices, size.dtype)
    layer = {
        "attention_norm": array(width),
        "q": array(width, width, split=0),
        "k": array(kv_width, width, split=0),
        "v": array(kv_width, width, split=0),
        "o": array(width, width, split=1),
        "mlp_norm": array(width),
        "gate": array(size.hidden, width, split=0),
        "up": array(size.hidden, width, split=0),
        "down": array(width, size.hidden, split=1),
    }
    cache = array(1, size.context, size.kv_heads, size.head_width, split=2)
    arguments = (
        array(1, 1, width),
        [(cache, cache)] * size.layers,
        [layer] * size.layers,
        array(2, 1, size.head_width),
        array(dtype=jnp.int32),
    )
    return Step(token, arguments, donated=1)


def train(layers: int, devices: int, width: int = 4096, rows: int = 2048) -> Step:
    """A step of gradient descent on square layers in bf16, with `rows` for each device."""

    def step(weights: Tree, batch: jax.Array) -> Tree:
        def loss(weights: Tree) -> jax.Array:
            h = batch
            for w in weights:
                h = jnp.tanh(h @ w)
            return jnp.mean(h.astype(jnp.float32) ** 2)

        return ([w - 0.1 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)],)

    array = _describer(devices, jnp.bfloat16)
    arguments = ([array(width, width)] * layers, array(rows * devices, width, split=0))
    return Step(step, arguments, donated=0)
