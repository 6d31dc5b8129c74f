"""Exports GPT-2 as two StableHLO programs, with its layers spread over the devices.

Only the shapes of the weights are read. Each is an argument that is named by its key in the
checkpoint, which is how Weir finds it in model.safetensors.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from safetensors import safe_open

Params: TypeAlias = dict[str, Array]
Cache: TypeAlias = tuple[Array, Array]  # One layer's keys and values.
State: TypeAlias = tuple[Array, list[Cache]]  # The next position, and the caches.
Step: TypeAlias = dict[str, Any]  # The next token, and the new state under its argument's name.


@partial(lax.composite, name="weir.transfer")
def transfer(x: Array, *, device: int) -> Array:
    """Moves `x` to a device under Weir, and does nothing under plain JAX."""
    return x


def dense(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


@dataclass(frozen=True)
class Gpt2:
    config: dict[str, Any]  # The checkpoint's config.json.
    context: int  # How many positions a cache holds.
    devices: int

    def move(self, x: Array, device: int) -> Array:
        return transfer(x, device=device) if self.devices > 1 else x

    def norm(self, params: Params, name: str, x: Array) -> Array:
        x = x - x.mean(-1, keepdims=True)
        x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + self.config["layer_norm_epsilon"])
        return x * params[f"{name}.weight"] + params[f"{name}.bias"]

    def layer(
        self, params: Params, name: str, x: Array, start: Array, cache: Cache
    ) -> tuple[Array, Cache]:
        """`x` is [tokens, width], for the positions from `start` on."""
        tokens, width = x.shape
        fused = dense(params, f"{name}.attn.c_attn", self.norm(params, f"{name}.ln_1", x))
        q, k, v = (
            part.reshape(tokens, self.config["n_head"], -1).swapaxes(0, 1)
            for part in jnp.split(fused, 3, axis=-1)
        )
        keys = lax.dynamic_update_slice_in_dim(cache[0], k, start, axis=1)
        values = lax.dynamic_update_slice_in_dim(cache[1], v, start, axis=1)
        visible = jnp.arange(self.context) <= start + jnp.arange(tokens)[:, None]
        scores = jnp.where(visible, q @ keys.mT * q.shape[-1] ** -0.5, -jnp.inf)
        attended = (jax.nn.softmax(scores) @ values).swapaxes(0, 1).reshape(tokens, width)
        x = x + dense(params, f"{name}.attn.c_proj", attended)
        hidden = dense(params, f"{name}.mlp.c_fc", self.norm(params, f"{name}.ln_2", x))
        return x + dense(params, f"{name}.mlp.c_proj", jax.nn.gelu(hidden)), (keys, values)

    def advance(self, params: Params, tokens: Array, count: Array, state: State) -> Step:
        """Reads the first `count` of `tokens`, and picks the next one.

        The rest are padding. What they leave in a cache is overwritten before it becomes visible.
        """
        start, caches = state
        positions = lax.dynamic_slice_in_dim(params["wpe.weight"], start, len(tokens))
        x = params["wte.weight"][tokens] + positions
        updated = []
        for index, (keys, values) in enumerate(caches):
            # A transfer to the device that a value is on costs nothing. And a donated input whose
            # only use is a transfer lives on that device, so the caches never move.
            move = partial(self.move, device=index * self.devices // len(caches))
            cache = (move(keys), move(values))
            x, cache = self.layer(params, f"h.{index}", move(x), move(start), cache)
            updated.append(cache)
        logits = params["wte.weight"] @ self.norm(params, "ln_f", x[move(count) - 1])
        return {"token": logits.argmax(), "state": (start + count, updated)}

    def prefill(self, params: Params, prompt: Array, length: Array) -> Step:
        heads = self.config["n_head"]
        empty = jnp.zeros((heads, self.context, self.config["n_embd"] // heads))
        caches = [(empty, empty)] * self.config["n_layer"]
        return self.advance(params, prompt, length, (jnp.int32(0), caches))

    def decode(self, params: Params, token: Array, state: State) -> Step:
        return self.advance(params, token[None], jnp.int32(1), state)


def export(checkpoint: Path, max_prompt: int, context: int, devices: int = 2) -> dict[str, str]:
    """The text of `prefill` and of `decode`, for the checkpoint in that folder."""
    config = json.loads((checkpoint / "config.json").read_text())
    if not max_prompt <= context <= config["n_positions"]:
        raise ValueError(
            f"the context is {context}, but must be at least the longest prompt, {max_prompt}, "
            f"and at most the model's {config['n_positions']} positions"
        )
    if devices > config["n_layer"]:
        raise ValueError(
            f"found {devices} devices, but the model has only {config['n_layer']} layers"
        )
    with safe_open(checkpoint / "model.safetensors", "numpy") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
    params = {key: jax.ShapeDtypeStruct(shape, jnp.float32) for key, shape in shapes.items()}

    model = Gpt2(config, context, devices)
    arguments = (params, jnp.zeros(max_prompt, jnp.int32), jnp.int32(1))
    step = jax.eval_shape(model.prefill, *arguments)
    prefill = jax.export.export(jax.jit(model.prefill))(*arguments)
    decode = jax.export.export(jax.jit(model.decode, donate_argnames="state"))(
        params, step["token"], step["state"]
    )
    return {"prefill": prefill.mlir_module(), "decode": decode.mlir_module()}
