"""Runs a Llama checkpoint with llama.cpp, through the C API that llama-cpp-python exposes."""

import ctypes
import logging
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.flax import load_file

from build_tools.benchmark import harness
from samples.chat.config import read_config
from samples.chat.session import Speed

PACKAGES = {"llama_cpp": "llama-cpp-python", "gguf": "gguf"}  # By the name of their module.
FORMATS = {16: ("F16", "BF16"), 8: ("Q8_0",), 4: ("Q4_0",)}


@cache
def load_library() -> Any:
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    llama_cpp.llama_backend_init()
    return llama_cpp


def write_f32(checkpoint: Path, path: Path) -> None:
    """The file has no tokenizer, since both systems are given the same tokens."""
    import gguf

    config = read_config(checkpoint)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(len(config.windows))
    writer.add_context_length(config.positions)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_width)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_freq_base(config.frequencies[1] ** (-config.head_width / 2))
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(config.windows))
    for key, array in load_file(checkpoint / "model.safetensors").items():
        weight = np.asarray(array).astype(np.float32)
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where the checkpoint pairs the two halves of a head.
            halves = weight.reshape(-1, 2, config.head_width // 2, config.width)
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(checkpoint: Path, kind: str, cache: Path) -> Path:
    """The GGUF file in a format such as Q4_0, as llama.cpp's own quantizer makes it."""
    library = load_library()

    def fill(folder: Path) -> None:
        if kind == "F32":
            write_f32(checkpoint, folder / "model.gguf")
            return
        settings = library.llama_model_quantize_default_params()
        settings.ftype = getattr(library, f"LLAMA_FTYPE_MOSTLY_{kind}")
        paths = (convert(checkpoint, "F32", cache), folder / "model.gguf")
        if library.llama_model_quantize(*map(bytes, paths), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not make {kind} of {checkpoint}")

    return harness.cached(cache, [checkpoint, kind, library.__version__], fill) / "model.gguf"


class LlamaCppRunner:
    """A loaded model, with llama.cpp's defaults but for the threads and flash attention."""

    def __init__(self, path: Path, context: int, threads: int, flash_attention: bool) -> None:
        self._library = library = load_library()
        settings = library.llama_model_default_params()
        self._model = library.llama_model_load_from_file(bytes(path), settings)
        settings = library.llama_context_default_params()
        settings.n_ctx = settings.n_batch = context
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        self._context = self._model and library.llama_init_from_model(self._model, settings)
        if not self._context:
            raise RuntimeError(f"llama.cpp could not load {path}")
        self._vocabulary = library.llama_vocab_n_tokens(library.llama_model_get_vocab(self._model))
        self.weight_bytes = int(library.llama_model_size(self._model))

    def close(self) -> None:
        self._library.llama_free(self._context)
        self._library.llama_model_free(self._model)

    def _clear(self) -> None:
        self._library.llama_memory_clear(self._library.llama_get_memory(self._context), False)

    def _append(self, tokens: list[int], rows: int = 1) -> np.ndarray:
        """A view of the logits after the last `rows` tokens."""
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        is_wanted = (ctypes.c_int8 * len(tokens))(*[0] * (len(tokens) - rows), *[1] * rows)
        batch = self._library.llama_batch_get_one(array, len(tokens))
        batch.logits = is_wanted
        if status := self._library.llama_decode(self._context, batch):
            raise RuntimeError(f"status {status} from llama_decode")
        logits = self._library.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (rows, self._vocabulary))

    def find_logits(self, tokens: list[int]) -> np.ndarray:
        self._clear()
        return self._append(tokens, len(tokens)).copy()

    def time_reply(self, prompt: list[int], steps: int) -> Speed:
        self._clear()
        start = time.perf_counter()
        token = int(self._append(prompt).argmax())
        middle = time.perf_counter()
        for _ in range(steps):
            token = int(self._append([token]).argmax())
        return Speed(len(prompt), middle - start, steps, time.perf_counter() - middle)
