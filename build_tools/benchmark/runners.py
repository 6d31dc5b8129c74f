"""The interface of a timed system, and its implementations for Weir and XLA."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import jax
import numpy as np

from build_tools.benchmark.workload import Workload, compile_with_xla
from tests.e2e.support.tools import Weir, assert_close

MIN_CALLS = 3
# Long enough for a peer's spinning workers to go to sleep, and leave the cores to the next runner.
SETTLE_SECONDS = 0.2


class Runner(Protocol):
    """A compiled workload whose results have been checked, with its arguments on the device."""

    compile_seconds: float

    def median_ms(self, seconds: float) -> float:
        """Times warm calls, each waited for. Leaves no thread running."""


def check_results(results: list[np.ndarray], workload: Workload) -> None:
    assert_close(results, workload.case.expected, workload.case.rtol, workload.case.atol)


def time_calls(call: Callable[[], object], seconds: float) -> float:
    """The median milliseconds of a warm call in this process."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < MIN_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    time.sleep(SETTLE_SECONDS)
    return 1000 * statistics.median(times)


class WeirRunner:
    """Times `weir-run --benchmark`."""

    def __init__(
        self,
        workload: Workload,
        weir: Weir,
        devices: str | None = None,
        flags: tuple[str, ...] = (),
    ) -> None:
        case, arguments = workload.case, workload.arguments
        # Weights that the program updates are passed as inputs, so they are not repacked at load.
        if workload.updates_weights:
            case = replace(case, weights={}, inputs=[a.value for a in arguments])
        self.module = weir.check(case, *flags, devices=devices)
        self.compile_seconds = self.module.compile_seconds
        self._weir = weir
        self._arguments = self.module.run_arguments(*case.inputs, devices=devices)

    def median_ms(self, seconds: float) -> float:
        report = self._weir.call("weir-run", *self._arguments, "--benchmark", seconds)
        return float(json.loads(report)["median_ms"])

    def peak_resident_bytes(self) -> int:
        """The most memory that `weir-run` holds while it loads the module and calls it."""
        # getrusage would also count the pages of this process, from before the child's exec.
        command = [self._weir.bin / "weir-run", *self._arguments, "--benchmark", SETTLE_SECONDS]
        peak = 0
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                if found := re.search(r"VmHWM:\s*(\d+) kB", status):
                    peak = 1024 * int(found[1])
                time.sleep(0.01)
        if process.returncode:
            raise RuntimeError(f"status {process.returncode} from weir-run")
        return peak


class XlaRunner:
    """Compiles the same text with XLA's CPU client, and calls the executable directly."""

    def __init__(self, workload: Workload) -> None:
        self._arguments = workload.on_xla_device()
        start = time.perf_counter()
        self._executable = compile_with_xla(workload.case.text)
        self.compile_seconds = time.perf_counter() - start
        self._donations = [
            (index, a.donated_to)
            for index, a in enumerate(workload.arguments)
            if a.donated_to is not None
        ]
        check_results([np.array(result) for result in self._call()], workload)

    def _call(self) -> list[jax.Array]:
        results: list[jax.Array] = self._executable.execute(self._arguments)
        for result in results:
            result.block_until_ready()
        for argument, result_index in self._donations:
            self._arguments[argument] = results[result_index]
        return results

    def median_ms(self, seconds: float) -> float:
        return time_calls(self._call, seconds)
