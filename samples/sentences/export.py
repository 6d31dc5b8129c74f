"""Exports a BERT sentence encoder as one StableHLO program, for any batch and length.

Only the shapes of the weights are read. Each is an argument that is named by its key in the
checkpoint, which is how Weir finds it in model.safetensors.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from safetensors import safe_open

Params: TypeAlias = dict[str, Array]


def dense(params: Params, name: str, x: Array) -> Array:
    return x @ params[f"{name}.weight"].T + params[f"{name}.bias"]


@dataclass(frozen=True)
class Bert:
    config: dict[str, Any]  # The checkpoint's config.json.

    def norm(self, params: Params, name: str, x: Array) -> Array:
        x = x - x.mean(-1, keepdims=True)
        x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + self.config["layer_norm_eps"])
        return x * params[f"{name}.weight"] + params[f"{name}.bias"]

    def layer(self, params: Params, name: str, x: Array, visible: Array) -> Array:
        """`x` is [batch, length, width], and `visible` is [batch, length]."""
        heads = (*x.shape[:2], self.config["num_attention_heads"], -1)
        q, k, v = (
            dense(params, f"{name}.attention.self.{part}", x).reshape(heads).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = jnp.where(visible[:, None, None, :], q @ k.mT * q.shape[-1] ** -0.5, -jnp.inf)
        attended = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)
        x = x + dense(params, f"{name}.attention.output.dense", attended)
        x = self.norm(params, f"{name}.attention.output.LayerNorm", x)
        hidden = dense(params, f"{name}.intermediate.dense", x)
        x = x + dense(params, f"{name}.output.dense", hidden * (1 + lax.erf(hidden * 0.5**0.5)) / 2)
        return self.norm(params, f"{name}.output.LayerNorm", x)

    def embed(self, params: Params, tokens: Array, mask: Array) -> Array:
        """The mean of each sentence's token vectors, scaled to a length of 1."""
        x = (
            params["embeddings.word_embeddings.weight"][tokens]
            + params["embeddings.position_embeddings.weight"][: tokens.shape[1]]
            + params["embeddings.token_type_embeddings.weight"][0]
        )
        x = self.norm(params, "embeddings.LayerNorm", x)
        for index in range(self.config["num_hidden_layers"]):
            x = self.layer(params, f"encoder.layer.{index}", x, mask == 1)
        mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
        return mean / jnp.maximum(jnp.sqrt((mean * mean).sum(-1, keepdims=True)), 1e-12)


def export(checkpoint: Path) -> tuple[str, int]:
    """The program's text, whose dimensions are `batch` and `length`, and the longest length."""
    config = json.loads((checkpoint / "config.json").read_text())
    expected = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise ValueError(f"the checkpoint's {key} is '{config[key]}', but must be '{value}'")
    with safe_open(checkpoint / "model.safetensors", "numpy") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
    shapes.pop("embeddings.position_ids", None)  # Integers that count from 0, and no weight.
    params = {key: jax.ShapeDtypeStruct(shape, jnp.float32) for key, shape in shapes.items()}

    # Without the bound, JAX cannot tell that a slice of the position table has `length` rows.
    positions = config["max_position_embeddings"]
    shape = jax.export.symbolic_shape("batch, length", constraints=[f"length <= {positions}"])
    tokens = jax.ShapeDtypeStruct(shape, jnp.int32)
    exported = jax.export.export(jax.jit(Bert(config).embed))(params, tokens, tokens)
    return exported.mlir_module(), positions
