#!/usr/bin/env python3
"""Tests Weir on every GPU of this machine, and times it. Run it in the folder that pack.py made."""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from build_tools.gpu.archive import Archive
from build_tools.gpu.summary import find_peak_bandwidth, summarize

HERE = Path(__file__).resolve().parent
# One program that hangs on a GPU must not use up the time of all the rest.
PROGRAM_SECONDS, PEER_SECONDS = 120, 180
PEERS = {"torch": "PyTorch", "jax": "JAX"}
EMULATORS = {"test double": "test double", "llvmpipe|SwiftShader": "software device"}
PASSED, FAILED, CUT_OFF, NO_TIME = "passed", "FAILED", "cut off", "no time"


class StepError(Exception):
    """A step did not pass."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Device:
    name: str
    model: str
    capabilities: frozenset[str]

    @property
    def driver(self) -> str:
        return self.name.split(":")[0]

    @property
    def emulator_kind(self) -> str:
        """The kind of emulator that this device is, or "" for a real GPU."""
        return next((kind for key, kind in EMULATORS.items() if re.search(key, self.model)), "")

    def __str__(self) -> str:
        return f"{self.name} ({self.emulator_kind})" if self.emulator_kind else self.name


def get_timeout_seconds(devices: list[Device]) -> float:
    """An emulator's speed depends on the machine's load, so only the deadline limits it."""
    return math.inf if any(device.emulator_kind for device in devices) else PROGRAM_SECONDS


class Check:
    """Runs steps until the deadline, and writes each one's outcome at once."""

    def __init__(self, archive: Archive, options: argparse.Namespace, results: TextIO) -> None:
        self.archive, self.options, self.results = archive, options, results
        self.deadline: float = time.monotonic() + options.deadline
        self.records: list[dict[str, Any]] = []
        self.omissions: list[str] = []  # Why this run is less than the whole check.
        self._lock = threading.Lock()

    def record(self, step: str, status: str, text: str = "", **figures: Any) -> None:
        with self._lock:
            self.records.append({"step": step, "status": status, "text": text, **figures})
            print(json.dumps(self.records[-1]), file=self.results, flush=True)
            if status != CUT_OFF and text:
                print(f"{step}: {text}" if status == PASSED else f"{status}: {step}: {text}")

    def is_chosen(self, step: str) -> bool:
        return bool(re.search(self.options.only or "", step))

    def attempt(self, step: str, work: Callable[[], dict[str, Any]]) -> None:
        if self.is_chosen(step):
            try:
                self.record(step, PASSED, **work())
            except StepError as error:
                self.record(step, error.status, str(error))

    def time_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise StepError(CUT_OFF, "the deadline passed")
        return seconds

    def call(self, *command: object, seconds: float = PROGRAM_SECONDS, **env: str) -> Iterator[str]:
        """Gives a program's lines as it prints them."""
        limit, start, lines = min(seconds, self.time_left()), time.monotonic(), []
        try:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=HERE,
                env={**os.environ, **env},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        except OSError as error:
            raise StepError(FAILED, str(error)) from error
        timer = threading.Timer(limit, process.kill)
        timer.daemon = True
        timer.start()
        with process:
            for line in process.stdout or ():
                lines.append(line)
                yield line
        timer.cancel()
        if process.returncode and time.monotonic() - start >= limit:
            self.time_left()
            raise StepError(FAILED, f"still running after {seconds} s")
        if process.returncode:
            text = "".join(lines).strip()  # weir-run describes all its results before its error.
            output = text[max(text.find("weir-run: error"), len(text) - 1000, 0) :]
            raise StepError(FAILED, f"status {process.returncode}: {output}")

    def find_devices(self, driver: str) -> list[Device]:
        try:
            text = "".join(self.call(HERE / "weir-topology", "--device", f"{driver}:all", "--json"))
        except StepError as error:
            if driver in self.options.require.split(",") or error.status == CUT_OFF:
                self.record(f"loading {driver}", error.status, str(error))
            else:
                print(f"no {driver}: {error}")
                self.omissions.append(f"{driver} has no device")
            return []
        report, _ = json.JSONDecoder().raw_decode(text, text.index('{"format_version"'))
        devices = [
            Device(d["name"], d["model"], frozenset(d["capabilities"]))
            for d in report["processes"][0]["devices"]
        ]
        for device in devices:
            self.record(f"loading {device}", PASSED, device.model)
        return devices

    def choose_size(self, sizes: dict[str, Any], devices: list[Device]) -> dict[str, Any]:
        wanted = "small" if any(device.emulator_kind for device in devices) else "full"
        if wanted == "full" and wanted not in sizes:
            self.omissions.append("only small sizes were packed")
        job: dict[str, Any] = sizes.get(wanted) or next(iter(sizes.values()))
        return job

    def unpack(self, name: str) -> Path:
        self.time_left()
        try:
            return self.archive.unpack(name)
        except (KeyError, OSError, zipfile.BadZipFile) as error:
            raise StepError(FAILED, f"cannot unpack {name}: {error}") from error

    def run_job(
        self, job: dict[str, Any], devices: list[Device], option: str, *flags: object
    ) -> str:
        """Fails unless every result is as expected. Devices are assigned round-robin."""
        names = [device.name + (option and f":{option}") for device in devices]
        command: list[object] = [HERE / "weir-run", self.unpack(job["module"]), *flags]
        command += ["--device", ",".join(names[i % len(names)] for i in range(job["devices"]))]
        for flag in ("weights", "input", "expect"):
            command += [f"--{flag}={self.unpack(name)}" for name in job[flag]]
        command += ["--rtol", job["rtol"], "--atol", job["atol"]]
        return "".join(self.call(*command, seconds=get_timeout_seconds(devices)))

    def run_cases(self, devices: list[Device], option: str = "") -> None:
        """Given several devices, runs only the cases that need several."""
        place = ",".join(map(str, devices)) + (option and f" with {option}")

        def run(name: str) -> None:
            job = self.choose_size(self.archive.manifest["cases"][name], devices)
            if len(devices) == 1 or job["devices"] > 1:
                self.attempt(f"case {name} on {place}", partial(check, job))

        def check(job: dict[str, Any]) -> dict[str, Any]:
            self.run_job(job, devices, option)
            return {}

        first = len(self.records)
        with ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0)))) as pool:
            list(pool.map(run, self.archive.manifest["cases"]))
        if statuses := [record["status"] for record in self.records[first:]]:
            cut = f", {statuses.count(CUT_OFF)} cut off" if CUT_OFF in statuses else ""
            print(f"cases on {place}: {statuses.count(PASSED)} of {len(statuses)} passed{cut}")

    def run_hal_suite(self, device: Device) -> None:
        def run() -> dict[str, Any]:
            lines = self.call(
                HERE / f"weir-{device.driver}-test",
                "--gtest_brief=1",
                "--gtest_filter=-VulkanTest.*",  # These tests alter a software device.
                seconds=get_timeout_seconds([device]),
                WEIR_TEST_DEVICE=device.name,
            )
            counts = re.findall(r"\[ +(PASSED|SKIPPED) +\] (\d+) test", "".join(lines))
            if "SKIPPED" in dict(counts):
                self.omissions.append("the HAL suite skipped tests")
            return {"text": ", ".join(f"{count} {word.lower()}" for word, count in counts)}

        self.attempt(f"HAL suite on {device}", run)

    def time_job(self, job: dict[str, Any], device: Device, option: str = "") -> dict[str, Any]:
        output = self.run_job(job, [device], option, "--benchmark", self.options.seconds)
        line = next(line for line in output.splitlines() if line.startswith('{"median_ms"'))
        return describe_time(job, str(device), device.model, json.loads(line)["median_ms"])

    def run_candidates(self, device: Device) -> None:
        """Times each main kernel's cheapest configurations, in each variant that `device` takes."""

        def run(name: str, job: dict[str, Any], way: dict[str, Any]) -> dict[str, Any]:
            try:
                fields = self.time_job({**job, "module": way["module"]}, device, way["option"])
            except StepError as error:
                if re.search("found no libcublasLt|cublasLtCreate gave", str(error)):
                    error.status = NO_TIME
                raise
            return {**fields, "tuned": name, "candidate": way["label"], "config": way["config"]}

        for name, sizes in self.archive.manifest["timings"].items():
            job = self.choose_size(sizes, [device])
            for way in job["candidates"]:
                if way["driver"] == device.driver and device.capabilities.issuperset(way["needs"]):
                    step = f"candidate {way['label']} of {name} on {device}"
                    self.attempt(step, partial(run, name, job, way))

    def run_timings(self, device: Device) -> None:
        def run(name: str, job: dict[str, Any]) -> dict[str, Any]:
            return {**self.time_job(job, device), "timing": name}

        for name, sizes in self.archive.manifest["timings"].items():
            job = self.choose_size(sizes, [device])
            self.attempt(f"timing {name} on {device}", partial(run, name, job))

    def run_peer(self, package: str, device: Device) -> None:
        """Times PyTorch or JAX: on `device` if that is a real CUDA GPU, or else on the CPU."""
        place = device.name if device.driver == "cuda" and not device.emulator_kind else "cpu"
        peer = f"{PEERS[package]} on {place}"
        jobs = {
            name: self.choose_size(sizes, [device])
            for name, sizes in self.archive.manifest["timings"].items()
            if self.is_chosen(f"timing {name} in {peer}") and sizes["small"]["pytorch"]
        }
        if not jobs or not importlib.util.find_spec(package):
            if jobs:
                print(f"{PEERS[package]} is not installed for {sys.executable}")
            return
        status, reason = NO_TIME, "it gave no answer"
        try:
            request = self.archive.scratch / "jobs.json"
            request.write_text(json.dumps(jobs))
            command = ["-m", "build_tools.gpu.peers", package, place, request, self.options.seconds]
            for line in self.call(sys.executable, *command, seconds=PEER_SECONDS):
                if line.startswith('{"timing"'):
                    answer = json.loads(line)
                    name = answer["timing"]
                    step, job = f"timing {name} in {peer}", jobs.pop(name)
                    if "error" in answer:
                        self.record(step, NO_TIME, answer["error"])
                    else:
                        gpu = device.model if place == device.name else place
                        fields = describe_time(job, peer, gpu, answer["ms"])
                        self.record(step, PASSED, **fields, timing=name)
                elif line.startswith("version "):
                    print(f"{PEERS[package]} {line.strip()}")
        except StepError as error:
            status, reason = CUT_OFF if error.status == CUT_OFF else NO_TIME, str(error)
        for name in jobs:
            self.record(f"timing {name} in {peer}", status, reason)
            reason = "as above"

    def run(self) -> list[Device]:
        """The most valuable work comes first: real GPUs before emulators, CUDA before Vulkan, and
        a driver's first GPU before the others, which are most likely of the same model."""
        cuda, vulkan = self.find_devices("cuda"), self.find_devices("vulkan")
        first_devices = sorted(cuda[:1] + vulkan[:1], key=lambda device: bool(device.emulator_kind))
        if not first_devices:
            return []
        self.run_cases(first_devices[:1])
        self.run_hal_suite(first_devices[0])
        self.run_timings(first_devices[0])
        if len(cuda) > 1:
            self.run_cases(cuda)
        self.run_candidates(first_devices[0])
        self.run_peer("torch", first_devices[0])
        for device in first_devices[1:]:
            self.run_cases([device])
            self.run_timings(device)
            self.run_candidates(device)
            self.run_hal_suite(device)
        self.run_peer("jax", first_devices[0])
        if len(cuda) > 1:
            self.run_cases(cuda, "peer=0")
            self.run_cases(cuda, "nccl=0")
        if len(vulkan) > 1:
            self.run_cases(vulkan)
        if cuda and vulkan:
            self.run_cases([cuda[0], vulkan[-1]])
            self.run_cases([vulkan[0], cuda[-1]])
        # Every case runs on one GPU of each model. The multi-GPU runs above cover the others.
        seen = {(device.driver, device.model) for device in first_devices}
        for device in cuda[1:] + vulkan[1:]:
            self.run_hal_suite(device)
            if (device.driver, device.model) not in seen:
                seen.add((device.driver, device.model))
                self.run_cases([device])
                self.run_timings(device)
                self.run_candidates(device)
        return cuda + vulkan


def describe_time(job: dict[str, Any], system: str, gpu: str, ms: float) -> dict[str, Any]:
    rate = job["rate"] and job["rate"][0] / ms * 1e3
    text = f"{ms:.4g} ms" + (f", {rate:.4g} {job['rate'][1]}" if rate else "")
    return {"text": text, "system": system, "gpu": gpu, "median_ms": ms, "rate": rate}


def add_cublas_from_packages() -> None:
    """PyTorch and JAX bring a cuBLASLt, which Weir can use too."""
    found = [file for path in sys.path for file in Path(path).glob("nvidia/*/lib/libcublasLt.so.*")]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *(str(file.parent) for file in found)]
    if found:
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))


def give_verdict(check: Check, devices: list[Device]) -> int:
    """Says "all passed" only if the whole check ran. Gives the exit status."""
    passed, failed, cut, untimed = (
        [record["step"] for record in check.records if record["status"] == status]
        for status in (PASSED, FAILED, CUT_OFF, NO_TIME)
    )
    omissions = list(dict.fromkeys(check.omissions))
    if left_out := check.archive.manifest["left_out"]:
        omissions.append(f"{len(left_out)} cases and timings were not packed")
    if check.options.only:
        omissions.append("--only chose the steps")
        if all(step.startswith("loading") for step in passed) and not failed + cut + untimed:
            failed.append("--only, which matches no step")
    for label, steps in [(FAILED, failed), ("cut off by the deadline", cut)]:
        if steps:
            more = f", and {len(steps) - 10} more" if len(steps) > 10 else ""
            print(f"{label}: {'; '.join(steps[:10])}{more}")
    if failed or cut:
        verdict = f"{len(failed)} failed, {len(cut)} cut off, {len(passed)} passed"
    elif omissions:
        verdict = f"{len(passed)} passed, but this was not the whole check: {'; '.join(omissions)}"
    else:
        verdict = f"all passed, on {', '.join(map(str, devices))}"
    if untimed:
        verdict += f"; {len(untimed)} timings of cuBLASLt, PyTorch or JAX are missing"
    print(json.dumps({"verdict": verdict}), file=check.results)
    print(verdict)
    return int(bool(failed or cut))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--require",
        choices=["cuda", "vulkan", "cuda,vulkan"],
        default="cuda",
        help="the drivers that must load (default: cuda)",
    )
    parser.add_argument("--deadline", type=float, default=540, help="in seconds (default: 540)")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing (default: 0.5)")
    parser.add_argument("--only", metavar="REGEX", help="run only the steps whose names match")
    parser.add_argument(
        "--results", type=Path, default=HERE / "results.jsonl", help="gets a line for each step"
    )
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    add_cublas_from_packages()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            archive = Archive(HERE, Path(scratch))
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            sys.exit(f"error: pack.py did not finish {HERE}, or it was not copied whole: {error}")
        with options.results.open("w") as results:
            check = Check(archive, options, results)
            devices = check.run()
            gpus = {d.model: int(d.name.split(":")[1]) for d in devices if d.driver == "cuda"}
            peaks = {model: find_peak_bandwidth(ordinal) for model, ordinal in gpus.items()}
            print(summarize(check.records, peaks))
            return give_verdict(check, devices)


if __name__ == "__main__":
    sys.exit(main())
