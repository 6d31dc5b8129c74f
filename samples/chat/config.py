"""Reads a Llama-family checkpoint's config.json, and refuses what the model does not compute."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

# What each architecture means by a key that its config.json leaves out.
DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28},
}
# The only value that each of these options may have.
FIXED = {
    "hidden_act": "silu",
    "partial_rotary_factor": 1,
    "quantization_config": None,
    "rope_interleaved": False,
}


@dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    head_width: int
    positions: int
    epsilon: float
    is_tied: bool
    biased: tuple[str, ...]  # The projections that have a bias, such as "q_proj".
    windows: tuple[int | None, ...]  # For each layer, how many positions a query sees, or all.
    frequencies: tuple[float, ...]  # Of the rotary embedding, in radians for each position.

    @property
    def head(self) -> str:
        """The layer that gives the logits."""
        return "model.embed_tokens" if self.is_tied else "lm_head"

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that the checkpoint must hold, by key."""
        queries, keys = self.heads * self.head_width, self.key_heads * self.head_width
        matrices = {
            "self_attn.q_proj": (queries, self.width),
            "self_attn.k_proj": (keys, self.width),
            "self_attn.v_proj": (keys, self.width),
            "self_attn.o_proj": (self.width, queries),
            "mlp.gate_proj": (self.mlp_width, self.width),
            "mlp.up_proj": (self.mlp_width, self.width),
            "mlp.down_proj": (self.width, self.mlp_width),
        }
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (self.width,),
            "post_attention_layernorm.weight": (self.width,),
            **{f"{name}.weight": shape for name, shape in matrices.items()},
            **{f"{name}.bias": s[:1] for name, s in matrices.items() if name.endswith(self.biased)},
        }
        table = (self.vocabulary, self.width)
        return {
            "model.embed_tokens.weight": table,
            **{f"model.layers.{i}.{k}": layer[k] for i in range(len(self.windows)) for k in layer},
            "model.norm.weight": (self.width,),
            f"{self.head}.weight": table,
        }


def require(key: str, value: object, *allowed: object) -> None:
    if value not in allowed:
        choices = " or ".join(map(json.dumps, allowed))
        raise ValueError(f"the checkpoint's {key} is {json.dumps(value)}, but must be {choices}")


def find_frequencies(config: dict[str, Any], head_width: int) -> list[float]:
    # transformers 5 writes rope_parameters, and earlier versions rope_scaling and rope_theta.
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    require("rope_type", kind, "default", "linear", "llama3")
    require("partial_rotary_factor", rope.get("partial_rotary_factor", 1), 1)
    base = rope.get("rope_theta", config.get("rope_theta", 10000))
    frequencies = float(base) ** -(np.arange(0, head_width, 2) / head_width)
    if kind == "linear":
        frequencies /= rope["factor"]
    elif kind == "llama3":  # Slows the waves that turn only a few times in the original context.
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = [rope["low_freq_factor"], rope["high_freq_factor"]]
        frequencies *= np.interp(turns, bounds, [1 / rope["factor"], 1])
    return list(map(float, frequencies))


def find_windows(config: dict[str, Any]) -> list[int | None]:
    layers = range(config["num_hidden_layers"])
    if config["model_type"] == "mistral":
        return [config["sliding_window"] for _ in layers]
    if config["model_type"] == "llama" or not config.get("use_sliding_window"):
        return [None for _ in layers]
    kinds = config.get("layer_types")
    slides = [
        kinds[i] != "full_attention" if kinds else i >= config["max_window_layers"] for i in layers
    ]
    return [config["sliding_window"] if does else None for does in slides]


def find_biased(config: dict[str, Any]) -> list[str]:
    if config["model_type"] == "qwen2":
        return ["q_proj", "k_proj", "v_proj"]
    attention = ["q_proj", "k_proj", "v_proj", "o_proj"] if config.get("attention_bias") else []
    return attention + (["gate_proj", "up_proj", "down_proj"] if config.get("mlp_bias") else [])


def read_config(checkpoint: Path) -> Config:
    config = json.loads((checkpoint / "config.json").read_text())
    require("model_type", config.get("model_type"), *DEFAULTS)
    config = DEFAULTS[config["model_type"]] | config
    for key, value in FIXED.items():
        require(key, config.get(key, value), value)
    for name in config.get("architectures") or ():
        require("architecture", name, f"{config['model_type'].title()}ForCausalLM")
    for kind in config.get("layer_types") or ():
        require("layer type", kind, "full_attention", "sliding_attention")
    try:
        heads = config["num_attention_heads"]
        head_width = config.get("head_dim") or config["hidden_size"] // heads
        return Config(
            vocabulary=config["vocab_size"],
            width=config["hidden_size"],
            mlp_width=config["intermediate_size"],
            heads=heads,
            key_heads=config.get("num_key_value_heads") or heads,
            head_width=head_width,
            positions=config["max_position_embeddings"],
            epsilon=config.get("rms_norm_eps", 1e-6),
            is_tied=config.get("tie_word_embeddings", False),
            biased=tuple(find_biased(config)),
            windows=tuple(find_windows(config)),
            frequencies=tuple(find_frequencies(config, head_width)),
        )
    except KeyError as key:
        raise ValueError(f"the checkpoint's config.json has no {key}") from None
