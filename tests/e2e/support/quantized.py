"""The weights that `--quantize` makes, decoded by NumPy from the documented format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tests.e2e.cases.case import Params
from tests.e2e.support.tools import Module, Weir


@dataclass(frozen=True)
class Quantized:
    module: Module
    saved: Path
    formats: dict[str, str]  # As in `int4:1`, for the weights that were quantized.
    decoded: Params


def decode(words: np.ndarray, scales: np.ndarray, bits: int, axis: int, k: int) -> np.ndarray:
    words, scales = np.moveaxis(words, axis, -1), np.moveaxis(scales, axis, -1)
    codes = words[..., None] >> np.arange(0, 32, bits) & (2**bits - 1)
    codes = codes.reshape(*words.shape[:-1], -1)[..., :k] - 2 ** (bits - 1)
    wide: np.ndarray = codes * np.repeat(scales.astype(np.float64), 32, -1)[..., :k]
    return np.moveaxis(wide, -1, axis)


def quantize(weir: Weir, text: str, params: Params, *flags: object) -> Quantized:
    saved = weir.new_folder() / "saved.safetensors"
    module = weir.compile(text, *flags, "--save-weights", saved, weights=params)
    stored, formats, decoded = load_file(saved), {}, dict(params)
    for name in [name.removesuffix(":words") for name in stored if name.endswith(":words")]:
        key, bits, axis = name.split(":")
        parts = stored[f"{name}:words"], stored[f"{name}:scales"]
        wide = decode(*parts, int(bits[3:]), int(axis), params[key].shape[int(axis)])
        formats[key], decoded[key] = f"{bits}:{axis}", wide.astype(np.float32)
    return Quantized(module, saved, formats, decoded)
