"""Counts what one warm call asks of each Vulkan device.

    call = count_call(module, x, devices="vulkan,vulkan")
    assert max(call.submissions) <= 2
    assert_close(call.results, [expected])

The call runs in a process of its own, behind tests/vulkan/CountingLoader.cpp.
"""

import ctypes
import itertools
import os
import pickle
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tests.e2e.support.tools import Module, Weir

PATIENCE_SECONDS = 60  # Only so that a host that waits ends as a failure.


@dataclass(frozen=True)
class Call:
    """Each count has an item for each Vulkan device. Reading the results is not counted."""

    results: list[np.ndarray]
    submissions: list[int]  # Calls of vkQueueSubmit.
    runs: list[int]  # Submitted command buffers that have kernels.
    recordings: list[int]
    allocations: list[int]
    runs_while_held: list[int]  # Those of `runs` that were submitted before any had started.


def find_loader(weir: "Weir") -> str:
    """The folder to put first on LD_LIBRARY_PATH."""
    return str(weir.bin.parent / "tests" / "vulkan" / "counting")


def count_call(module: "Module", *inputs: np.ndarray, devices: str, hold: bool = False) -> Call:
    """With `hold`, no kernel starts until the host has submitted all of them, or seems stuck."""
    build = module.weir.bin.parent
    file = module.weir.new_folder() / "call.pickle"
    file.write_bytes(pickle.dumps((module.path, module.weights, inputs, devices, hold)))
    loaders = [find_loader(module.weir), os.getenv("LD_LIBRARY_PATH")]
    done = subprocess.run(
        [sys.executable, "-P", __file__, file],
        env=os.environ
        | {"PYTHONPATH": str(build / "python"), "LD_LIBRARY_PATH": ":".join(filter(None, loaders))},
        capture_output=True,
        text=True,
        timeout=5 * PATIENCE_SECONDS,
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr
    return Call(**pickle.loads(file.read_bytes()))


class Counter:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libvulkan.so.1")
        self.library.weirVulkanCount.restype = ctypes.c_int64
        self.names = ("submissions", "runs", "recordings", "allocations")
        self.starts: dict[str, np.ndarray] = {}

    def _read(self, name: str) -> np.ndarray:
        counts = (self.library.weirVulkanCount(name.encode(), i) for i in itertools.count())
        return np.array(list(itertools.takewhile(lambda count: count >= 0, counts)))

    def reset(self) -> None:
        self.starts = {name: self._read(name) for name in self.names}

    def get(self, name: str) -> list[int]:
        return [int(count) for count in self._read(name) - self.starts[name]]

    def hold(self, is_on: bool) -> None:
        self.library.weirVulkanHold(ctypes.c_bool(is_on))


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in _leaves(item)]
    return [tree]


def _measure(file: Path) -> None:
    import weir

    path, weights, inputs, devices, hold = pickle.loads(file.read_bytes())
    function = weir.load(path, weights=list(weights) or None, device=devices)
    counter = Counter()

    def call(held_runs: list[int] | None = None) -> dict[str, Any]:
        counter.reset()
        counter.hold(held_runs is not None)
        tensors = _leaves(function(*inputs))
        deadline = time.monotonic() + PATIENCE_SECONDS
        while held_runs and counter.get("runs") != held_runs and time.monotonic() < deadline:
            time.sleep(0.01)
        runs_while_held = counter.get("runs") if held_runs else []
        counter.hold(False)
        for tensor in tensors:
            tensor.wait()
        counts = {name: counter.get(name) for name in counter.names}
        results = [tensor.numpy() for tensor in tensors]
        return counts | {"runs_while_held": runs_while_held, "results": results}

    for tensor in _leaves(function(*inputs)):  # This opens the devices, and makes the globals.
        tensor.wait()
    del tensor
    runs = call()["runs"]
    if hold:
        call(runs)  # So that the last call finds all that a host needs to run ahead.
    file.write_bytes(pickle.dumps(call(runs if hold else None)))


if __name__ == "__main__":
    _measure(Path(sys.argv[1]))
