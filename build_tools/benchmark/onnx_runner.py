"""ONNX Runtime as a peer, on the same architectures exported from PyTorch."""

import inspect
import time
import zlib
from collections.abc import Mapping
from importlib import import_module, metadata
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from build_tools.benchmark import harness
from build_tools.benchmark.runners import check_results, time_calls
from build_tools.benchmark.workload import Workload
from tests.e2e.cases import models

PACKAGES = ("onnxruntime", "onnx", "onnxscript", "torch")
CASES = set(models.suite) - {"mlp_train_step"}  # ONNX Runtime's package does not train.
ALIGNMENT_BYTES = 64


def aligned_copy(array: np.ndarray) -> np.ndarray:
    storage = np.empty(array.nbytes + ALIGNMENT_BYTES, np.uint8)
    start = -storage.ctypes.data % ALIGNMENT_BYTES
    copy = storage[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def export(
    name: str,
    weights: Mapping[str, np.ndarray],
    inputs: list[np.ndarray],
    cache: Path,
    limits: Mapping[str, int] | None = None,
) -> Path:
    """The cached file from `torch_models.export`."""

    def fill(folder: Path) -> None:
        from build_tools.benchmark import torch_models

        size = inspect.signature(models.suite[name]).parameters["size"].default
        torch_models.export(name, size, weights, inputs, folder / "model.onnx", limits)

    key = (
        name,
        Path(__file__).with_name("torch_models.py").read_text(),
        [metadata.version(package) for package in PACKAGES[1:]],
        [array.shape for array in inputs],
        limits,
        sorted((key, zlib.crc32(w.data)) for key, w in weights.items()),
    )
    return harness.cached(cache / "onnx", key, fill) / "model.onnx"


def open_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = harness.CORES
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class OnnxRunner:
    """Calls a session whose inputs and results are bound ahead. `name` is one of CASES."""

    def __init__(self, name: str, workload: Workload, cache: Path) -> None:
        import_module("onnxruntime")  # Its time is no part of making a session.

        # A donated cache is split into its layers, each bound as both an input and a result.
        results = [aligned_copy(np.zeros_like(e)) for e in workload.case.expected]
        outputs = [[result] for result in results]
        inputs = []
        for argument in workload.arguments:
            if argument.donated_to is not None:
                results[argument.donated_to][...] = argument.value
                outputs[argument.donated_to] = list(results[argument.donated_to])
                inputs += outputs[argument.donated_to]
            elif not argument.is_fixed:
                inputs.append(aligned_copy(argument.value))
        path = export(name, workload.case.weights, inputs, cache)

        start = time.perf_counter()
        self._session = open_session(path)
        self.compile_seconds = time.perf_counter() - start

        self._arrays = (inputs, results)  # The binding does not keep them alive.
        self._binding = self._session.io_binding()
        for bind, ports, arrays in (
            (self._binding.bind_input, self._session.get_inputs(), inputs),
            (self._binding.bind_output, self._session.get_outputs(), chain(*outputs)),
        ):
            for port, array in zip(ports, arrays, strict=True):
                bind(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self._call()
        check_results(results, workload)

    def _call(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def median_ms(self, seconds: float) -> float:
        return time_calls(self._call, seconds)


def prepare(name: str, workload: Workload, cache: Path) -> OnnxRunner | None:
    return OnnxRunner(name, workload, cache) if name in CASES else None
