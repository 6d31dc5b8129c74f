#!/usr/bin/env python3
"""Tests Weir on every GPU of this machine, and times it. Run it in the folder that pack.py made."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 300


def call(
    program: str, *arguments: object, folder: Path = HERE, **variables: str
) -> tuple[bool, str]:
    """Whether the program succeeded, and its output or else the end of all that it said."""
    command = [str(word) for word in (HERE / program, *arguments)]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False, f"still running after {TIMEOUT_SECONDS} s"
    if done.returncode:
        return False, f"status {done.returncode}: {(done.stdout + done.stderr).strip()[-2000:]}"
    return True, done.stdout


def find_devices(driver: str) -> list[str]:
    found, text = call("weir-topology", "--device", f"{driver}:all", "--json")
    devices = json.loads(text)["processes"][0]["devices"] if found else []
    print(
        "\n".join(f"{each['name']}: {each['model']}" for each in devices) or f"no {driver}: {text}"
    )
    return [each["name"] for each in devices]


def run_hal_suite(device: str) -> int:
    """Gives the number of failures, as does run_cases."""
    driver = device.split(":")[0]
    passed, text = call(
        f"weir-{driver}-test",
        "--gtest_brief=1",
        "--gtest_filter=-VulkanTest.*",  # Those alter a software device.
        WEIR_TEST_DEVICE=device,
    )
    print(f"HAL suite on {device}: {'passed' if passed else 'FAILED, ' + text}", flush=True)
    return int(not passed)


def run_cases(cases: dict[str, Any], devices: list[str]) -> int:
    """Deals the devices out in turn. Several serve only the cases that need several."""

    def run(name: str) -> tuple[bool, str]:
        names = ",".join(devices[i % len(devices)] for i in range(cases[name]["devices"]))
        arguments = cases[name]["arguments"]
        return call("weir-run", *arguments, "--device", names, folder=HERE / "cases" / name)

    chosen = [name for name in cases if len(devices) == 1 or cases[name]["devices"] > 1]
    with ThreadPoolExecutor(4) as pool:
        outcomes = dict(zip(chosen, pool.map(run, chosen)))  # noqa: B905
    failures = [f"\n  FAILED {name}: {text}" for name, (ok, text) in outcomes.items() if not ok]
    summary = f"{len(chosen) - len(failures)} of {len(chosen)} passed"
    print(f"cases on {','.join(devices)}: {summary}{''.join(failures)}", flush=True)
    return len(failures)


def measure(device: str, size: int, seconds: float) -> int:
    """Both sides wait for each call, and give the median."""
    peers: dict[str, float] = {}
    if device.startswith("cuda"):
        found, text = call("peers.py", device.split(":")[1], size, seconds)
        peers = json.loads(text) if found else {}
    failures = 0
    for function, amount, unit, peer in [
        ("f32", 2 * size**3 / 1e12, "TFLOP/s", "cuBLAS"),
        ("bf16", 2 * size**3 / 1e12, "TFLOP/s", "cuBLAS"),
        ("copy", 2 * 4 * (2 * size) ** 2 / 1e9, "GB/s", "the memory's peak"),
        ("launch", 0, "", ""),
    ]:
        passed, line = call(
            *("weir-run", "benchmarks.weir", "--function", function, "--device", device),
            *("--input", "random", "--benchmark", seconds),
        )
        failures += not passed
        if passed:
            taken = json.loads(line)["median_ms"] / 1e3
            line = f"{amount / taken:.4g} {unit}" if amount else f"{taken * 1e6:.1f} us a call"
            if function in peers:
                line += f", {amount / taken / peers[function]:.0%} of {peer}, {peers[function]:.4g}"
            elif peer:
                line += f"; {peer} is not available"
        print(f"{function} on {device}: {line}", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each timing")
    parser.add_argument("--skip-hal", action="store_true", help="leave out the HAL suite")
    options = parser.parse_args()
    manifest = json.loads((HERE / "manifest.json").read_text())
    cuda, vulkan = find_devices("cuda"), find_devices("vulkan")
    if not cuda + vulkan:
        return 1
    groups = [[device] for device in cuda + vulkan]
    groups += [names for names in (cuda, vulkan) if len(names) > 1]
    if len(cuda) > 1:
        groups.append([f"{device}:peer=0" for device in cuda])
    if cuda and vulkan:
        groups += [[cuda[0], vulkan[-1]], [vulkan[0], cuda[-1]]]

    failures = 0 if options.skip_hal else sum(map(run_hal_suite, cuda + vulkan))
    failures += sum(run_cases(manifest["cases"], devices) for devices in groups)
    failures += sum(measure(each, manifest["size"], options.seconds) for each in cuda + vulkan)
    print(f"{failures} failed" if failures else "all passed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
