"""peers.py PACKAGE DEVICE JOBS SECONDS: times check.py's jobs in PyTorch or in JAX.

Prints a line of JSON for each job. As for Weir, the results are checked first, the arguments are
on the device, each call is waited for, and f32 is never TF32. PyTorch runs eagerly.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from build_tools.gpu.archive import Archive

# A peer gets a looser tolerance, since its results only have to show that it runs the same model.
TOLERANCE_FACTOR = 4
# NumPy has no bfloat16, and reads it as two opaque bytes.
OPAQUE = np.dtype("V2")


def read_weights(path: Path) -> dict[str, np.ndarray]:
    data = np.fromfile(path, np.uint8)
    start = 8 + int(data[:8].view("<u8")[0])
    types = {"F32": np.dtype("f4"), "BF16": OPAQUE}
    return {
        key: data[start:][slice(*e["data_offsets"])].view(types[e["dtype"]]).reshape(e["shape"])
        for key, e in json.loads(data[8:start].tobytes()).items()
    }


def widen(array: np.ndarray) -> np.ndarray:
    if array.dtype == OPAQUE:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32)


class PyTorch:
    def __init__(self, device: str) -> None:
        import torch

        torch.set_default_device(device)
        torch.set_grad_enabled(False)
        torch.backends.cudnn.allow_tf32 = False  # Products are in true f32 by default.
        torch.backends.cudnn.benchmark = True
        self.torch, self.device, self.version = torch, device, torch.__version__

    def upload(self, array: np.ndarray) -> Any:
        if array.dtype == OPAQUE:
            return self.torch.tensor(array.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.tensor(array)

    def prepare(
        self, job: dict[str, Any], _: Archive, weights: dict[str, Any], inputs: list[Any]
    ) -> Callable[[], Sequence[Any]]:
        from build_tools.benchmark import torch_models

        function, size = getattr(torch_models, job["pytorch"]), SimpleNamespace(**job["size"])
        weights = torch_models.unstack(job["pytorch"], weights)
        # PyTorch's models have a cache for each layer, where JAX's stack them.
        inputs = [y for i, x in enumerate(inputs) for y in (x if i in job["donated"] else [x])]

        def call() -> Sequence[Any]:
            results = function(size, weights, *inputs)
            for _ in range(job["repeats"] - 1):
                results = function(size, weights, results)
            if self.device != "cpu":
                self.torch.cuda.synchronize(self.device)
            return results if isinstance(results, tuple) else [results]

        return call

    def download(self, tensor: Any) -> Any:
        return tensor.float().cpu().numpy()


class Jax:
    def __init__(self, device: str) -> None:
        platform, _, ordinal = device.partition(":")
        os.environ["JAX_PLATFORMS"] = platform
        import jax

        self.jax, self.version = jax, jax.__version__
        self.device = jax.devices()[int(ordinal or 0)]

    def upload(self, array: np.ndarray) -> Any:
        typed = array.view(self.jax.numpy.bfloat16) if array.dtype == OPAQUE else array
        return self.jax.device_put(typed, self.device)

    def prepare(
        self, job: dict[str, Any], archive: Archive, weights: dict[str, Any], inputs: list[Any]
    ) -> Callable[[], Sequence[Any]]:
        exported = self.jax.export.deserialize(bytearray(archive.unpack(job["jax"]).read_bytes()))
        arguments = [weights, *inputs] if weights else inputs
        donated = [index + bool(weights) for index in job["donated"]]
        function = self.jax.jit(exported.call, donate_argnums=donated)

        def call() -> Sequence[Any]:
            results = self.jax.block_until_ready(function(*arguments))
            results = results if isinstance(results, tuple) else [results]
            for position, index in enumerate(donated, start=-len(donated)):
                arguments[index] = results[position]
            return list(results)

        return call

    def download(self, array: Any) -> Any:
        return np.array(array).astype(np.float32)


def measure(peer: PyTorch | Jax, archive: Archive, job: dict[str, Any], seconds: float) -> float:
    """The median milliseconds of a warm call."""
    weights = {
        key: peer.upload(array)
        for name in job["weights"]
        for key, array in read_weights(archive.unpack(name)).items()
    }
    inputs = [peer.upload(np.load(archive.unpack(name))) for name in job["input"]]
    call = peer.prepare(job, archive, weights, inputs)
    found = np.concatenate([peer.download(result).ravel() for result in call()])
    expected = np.concatenate([widen(np.load(archive.unpack(n))).ravel() for n in job["expect"]])
    if not (error := abs(found - expected).max()) <= TOLERANCE_FACTOR * job["atol"]:
        raise ValueError(f"its results are {error:.3g} from those expected")
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    package, device, jobs, seconds = sys.argv[1:]
    peer = PyTorch(device) if package == "torch" else Jax(device)
    print(f"version {peer.version}", flush=True)
    archive = Archive(Path.cwd(), Path(jobs).parent)
    for name, job in json.loads(Path(jobs).read_text()).items():
        answer: dict[str, Any] = {"timing": name}
        try:
            answer["ms"] = measure(peer, archive, job, float(seconds))
        except Exception as error:  # One model that a peer cannot run leaves the others.
            answer["error"] = f"{type(error).__name__}: {error}"[:500]
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
