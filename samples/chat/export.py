"""Exports `prefill` and `decode` for a checkpoint, of which only the header is read.

Each weight is an argument that is named by its key in the checkpoint, which is how Weir finds it.
The caches are donated and returned under the same name, so both functions share them as state.
"""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from safetensors import SafetensorError, safe_open

from samples.chat import llama
from samples.chat.config import Config, require
from samples.chat.sampling import Sampling, sample

FLOATS = {"F32": jnp.float32, "BF16": jnp.bfloat16, "F16": jnp.float16}


def describe_weights(checkpoint: Path, config: Config) -> dict[str, ShapeDtypeStruct]:
    """The shapes that the configuration implies, with the types that the files have."""
    files, index = {"model.safetensors"}, checkpoint / "model.safetensors.index.json"
    if index.exists() and not (checkpoint / "model.safetensors").exists():
        files = set(json.loads(index.read_text())["weight_map"].values())
    types: dict[str, str] = {}
    for name in files:
        try:
            with safe_open(checkpoint / name, "numpy") as file:
                types |= {key: file.get_slice(key).get_dtype() for key in file.offset_keys()}
        except SafetensorError as error:
            raise ValueError(f"cannot read {checkpoint / name}: {error}") from None
    shapes = config.weight_shapes()
    for key in shapes:
        if key not in types:
            raise ValueError(f"the checkpoint has no tensor '{key}'")
        require(f"type of '{key}'", types[key], *FLOATS)
    return {key: ShapeDtypeStruct(shape, FLOATS[types[key]]) for key, shape in shapes.items()}


def describe_caches(config: Config, context: int, cache_type: str) -> list[Any]:
    shape = (config.key_heads, context, config.head_width)
    return [(ShapeDtypeStruct(shape, FLOATS[cache_type.upper()]),) * 2 for _ in config.windows]


def export(
    checkpoint: Path, config: Config, context: int, cache_type: str, top_k: int
) -> dict[str, str]:
    """One function, twice: for any `length` of tokens that fits the cache, and for one token."""

    def step(
        params: llama.Params,
        tokens: Array,
        start: Array,
        sampling: Sampling,
        caches: list[llama.Cache],
    ) -> dict[str, Any]:
        x, caches = llama.transform(config, params, tokens, start, caches)
        logits = llama.find_logits(config, params, x[-1])
        token = sample(logits, sampling, top_k)
        return {"token": token[None], "caches": caches}

    params = describe_weights(checkpoint, config)
    others = (
        jnp.int32(0),
        Sampling(jnp.float32(1), jnp.float32(1), jnp.float32(0)),
        describe_caches(config, context, cache_type),
    )
    exporter = jax.export.export(jax.jit(step, donate_argnames="caches"), platforms=["cpu"])
    length = jax.export.symbolic_shape("length", constraints=[f"length <= {context}"])
    return {
        name: exporter(params, ShapeDtypeStruct(shape, jnp.int32), *others).mlir_module()
        for name, shape in {"prefill": length, "decode": (1,)}.items()
    }
