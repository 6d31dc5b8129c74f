"""Llama, Mistral and Qwen2 in plain JAX, with f32 activations and the checkpoint's own keys."""

from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from samples.chat.config import Config

Params: TypeAlias = dict[str, Array]
Cache: TypeAlias = tuple[Array, Array]  # A layer's keys and values: [key heads, context, width].


def dense(params: Params, name: str, x: Array) -> Array:
    y = x @ params[f"{name}.weight"].astype(jnp.float32).T
    return y + params[f"{name}.bias"] if f"{name}.bias" in params else y


def norm(config: Config, weight: Array, x: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + config.epsilon) * weight


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


@partial(jax.jit, static_argnames=("config", "window"))  # Traces one layer for all that are alike.
def layer(
    config: Config,
    window: int | None,
    params: Params,
    x: Array,
    start: Array,
    rotation: tuple[Array, Array],
    cache: Cache,
) -> tuple[Array, Cache]:
    """`x` is [tokens, width], for the positions from `start` on."""
    tokens, context = x.shape[0], cache[0].shape[1]
    normed = norm(config, params["input_layernorm.weight"], x)
    q, k, v = (
        dense(params, f"self_attn.{name}", normed).reshape(tokens, -1, config.head_width)
        for name in ("q_proj", "k_proj", "v_proj")
    )
    q, k = rotate(q, *rotation), rotate(k, *rotation)
    keys, values = (
        lax.dynamic_update_slice_in_dim(old, new.swapaxes(0, 1).astype(old.dtype), start, axis=1)
        for old, new in zip(cache, (k, v), strict=True)
    )

    positions = start + jnp.arange(tokens)[:, None]
    visible = jnp.arange(context) <= positions
    if window is not None:
        visible &= jnp.arange(context) > positions - window
    q = q.reshape(tokens, config.key_heads, -1, config.head_width)
    scores = jnp.einsum("thgd,hsd->hgts", q, keys.astype(q.dtype)) * config.head_width**-0.5
    weights = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf))
    attended = jnp.einsum("hgts,hsd->thgd", weights, values.astype(q.dtype))
    x = x + dense(params, "self_attn.o_proj", attended.reshape(tokens, -1))

    normed = norm(config, params["post_attention_layernorm.weight"], x)
    gate, up = dense(params, "mlp.gate_proj", normed), dense(params, "mlp.up_proj", normed)
    return x + dense(params, "mlp.down_proj", jax.nn.silu(gate) * up), (keys, values)


def transform(
    config: Config, params: Params, tokens: Array, start: Array, caches: list[Cache]
) -> tuple[Array, list[Cache]]:
    """Reads `tokens` into the caches from position `start` on, and gives a vector for each."""
    positions = start + jnp.arange(tokens.shape[0])
    angles = positions[:, None, None] * jnp.array(config.frequencies, jnp.float32)
    rotation = (jnp.cos(angles), jnp.sin(angles))
    x = params["model.embed_tokens.weight"][tokens].astype(jnp.float32)
    updated = []
    for index, (window, cache) in enumerate(zip(config.windows, caches, strict=True)):
        prefix = f"model.layers.{index}."
        own = {key.removeprefix(prefix): w for key, w in params.items() if key.startswith(prefix)}
        x, cache = layer(config, window, own, x, start, rotation, cache)
        updated.append(cache)
    return x, updated


def find_logits(config: Config, params: Params, x: Array) -> Array:
    return dense(params, config.head, norm(config, params["model.norm.weight"], x))
