"""Small seeded checkpoints of the Llama family, as transformers saves them, and a reference."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from scipy.special import expit, softmax
from tokenizers import Tokenizer, decoders, models

from tests.e2e.cases.case import Random

END = 256  # Each other token is the byte of its number.
TEMPLATE = (
    "{% for message in messages %}{{ message.role[0] }}:{{ message.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)
SIZES = {
    "vocab_size": END + 1,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
VARIANTS: dict[str, dict[str, Any]] = {
    "llama": {"rope_theta": 100.0, "rope_scaling": LLAMA3_ROPE, "head_dim": 32},
    "mistral": {"rope_theta": 1000.0, "sliding_window": 11},
    "qwen2": {"rope_theta": 500.0, "tie_word_embeddings": True, "sliding_window": 4},
}


def name_bytes() -> dict[str, int]:
    """A byte-level vocabulary spells the bytes that cannot be seen with the letters from U+0100."""
    unseen = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    return {chr(256 + unseen.index(b) if b in unseen else b): b for b in range(256)}


class SmallLlama:
    """Shares no code with samples/chat. Mistral's weights are in two files."""

    def __init__(self, folder: Path, kind: str, **changes: object) -> None:
        self.folder = folder
        self.config: dict[str, Any] = {"model_type": kind} | SIZES | VARIANTS[kind] | changes
        self.head_width = self.config.get("head_dim", 16)
        weights = {key: w.astype(ml_dtypes.bfloat16) for key, w in self.draw_weights().items()}
        self.weights = {key: w.astype(np.float64) for key, w in weights.items()}

        folder.mkdir(exist_ok=True)
        files = dict.fromkeys(weights, "model.safetensors")
        if kind == "mistral":
            files = {key: f"model-{index % 2}.safetensors" for index, key in enumerate(weights)}
            self.write("model.safetensors.index.json", {"metadata": {}, "weight_map": files})
        for name in set(files.values()):
            save_file({key: w for key, w in weights.items() if files[key] == name}, folder / name)
        self.write("config.json", self.config)
        self.write("tokenizer_config.json", {"eos_token": "<end>", "chat_template": TEMPLATE})
        tokenizer = Tokenizer(models.BPE(name_bytes(), [], byte_level=True))
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["<end>"])
        tokenizer.save(str(folder / "tokenizer.json"))
        self.tokenizer = tokenizer.compile()

    def write(self, name: str, contents: object) -> None:
        (self.folder / name).write_text(json.dumps(contents))

    def draw_weights(self) -> dict[str, np.ndarray]:
        rng, width, inner = Random(), self.config["hidden_size"], self.config["intermediate_size"]
        queries, keys, vocabulary = 6 * self.head_width, 3 * self.head_width, END + 1
        weights = {"model.embed_tokens.weight": rng.normal(vocabulary, width) / 4}
        if not self.config.get("tie_word_embeddings"):
            weights["lm_head.weight"] = rng.normal(vocabulary, width) / 4
        weights["model.norm.weight"] = 1 + rng.normal(width) / 4
        for layer in range(self.config["num_hidden_layers"]):
            prefix = f"model.layers.{layer}."
            for name in ("input_layernorm", "post_attention_layernorm"):
                weights[f"{prefix}{name}.weight"] = 1 + rng.normal(width) / 4
            for name, (rows, columns) in {
                "self_attn.q": (queries, width),
                "self_attn.k": (keys, width),
                "self_attn.v": (keys, width),
                "self_attn.o": (width, queries),
                "mlp.gate": (inner, width),
                "mlp.up": (inner, width),
                "mlp.down": (width, inner),
            }.items():
                # Sharp attention makes each choice depend on the cache.
                weights[f"{prefix}{name}_proj.weight"] = (
                    rng.normal(rows, columns) * 2 / columns**0.5
                )
                if self.config["model_type"] == "qwen2" and name[-1] in "qkv":
                    weights[f"{prefix}{name}_proj.bias"] = rng.normal(rows)
        return weights

    def norm(self, name: str, x: np.ndarray) -> np.ndarray:
        return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * self.weights[f"{name}.weight"]

    def project(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self.weights[f"{name}_proj.weight"].T + self.weights.get(f"{name}_proj.bias", 0)

    def rotate(self, x: np.ndarray) -> np.ndarray:
        half = self.head_width // 2
        speeds = self.config["rope_theta"] ** (-np.arange(half) / half)
        if "rope_scaling" in self.config:
            blend = np.clip((32 / (2 * np.pi / speeds) - 1) / (4 - 1), 0, 1)
            speeds = blend * speeds + (1 - blend) * speeds / 8
        turns = np.exp(1j * np.outer(np.arange(x.shape[1]), speeds))
        turned = (x[..., :half] + 1j * x[..., half:]) * turns
        return np.concatenate([turned.real, turned.imag], -1)

    def find_logits(self, tokens: list[int]) -> np.ndarray:
        """After each token, in f64 and with no cache."""
        count, table = len(tokens), self.weights["model.embed_tokens.weight"]
        window = self.config["sliding_window"] if self.config["model_type"] == "mistral" else count
        visible = np.tri(count, dtype=bool) & ~np.tri(count, k=-window, dtype=bool)
        x = table[tokens]
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            y = self.norm(f"{name}.input_layernorm", x)
            parts = (self.project(f"{name}.self_attn.{part}", y) for part in "qkv")
            q, k, v = (part.reshape(count, -1, self.head_width).swapaxes(0, 1) for part in parts)
            scores = self.rotate(q) @ self.rotate(k).repeat(2, 0).mT / self.head_width**0.5
            y = softmax(np.where(visible, scores, -np.inf), axis=-1) @ v.repeat(2, 0)
            x = x + self.project(f"{name}.self_attn.o", y.swapaxes(0, 1).reshape(count, -1))
            y = self.norm(f"{name}.post_attention_layernorm", x)
            gate, up = self.project(f"{name}.mlp.gate", y), self.project(f"{name}.mlp.up", y)
            x = x + self.project(f"{name}.mlp.down", gate * expit(gate) * up)
        return self.norm("model.norm", x) @ self.weights.get("lm_head.weight", table).T

    def continue_greedily(self, prompt: list[int], count: int) -> list[int]:
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.find_logits(tokens)[-1].argmax()))
        return tokens[len(prompt) :]
