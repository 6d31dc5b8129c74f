"""Compiles a timing again with other configurations of its main kernels, and lists their runs."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from build_tools.gpu.summary import CUBLAS
from tests.e2e.support.tools import Module, repeat_flag

# In what --explain prints: a main kernel's target, its configuration, and the rest of its line.
MAIN_KERNEL = re.compile(r": (?:contraction|attention) \w+ on (\w+): (.*?); grid(.*)")
VARIANT = re.compile(r"; variant (\w+): (.*?), grid")


def compile_candidate(module: Module, flags: Sequence[str], rank: int) -> tuple[Module, str]:
    """The module with the cheapest configurations but `rank`, and what --explain says of it."""
    path = module.path.with_name("candidate.weir")
    command: list[Any] = [module.weir.bin / "weir-compile", module.path.with_suffix(".mlir")]
    command += ["-o", path, "--explain", *flags, *repeat_flag("--weights", module.weights)]
    env = {**os.environ, "WEIR_CONFIG_RANK": str(rank)}
    explained = subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, check=True)
    return replace(module, path=path), explained.stderr


def list_runs(module: Module, explained: str, rank: int) -> Iterator[dict[str, Any]]:
    """Each way to run a candidate: the driver, its option, and the capabilities that it needs."""

    def describe(driver: str, option: str, variant: str = "") -> dict[str, Any]:
        configs = [
            dict(VARIANT.findall(rest)).get(variant, config)
            for target, config, rest in MAIN_KERNEL.findall(explained)
            if target == driver
        ]
        return {
            "driver": driver,
            "option": option,
            "label": f"rank {rank} {variant}".strip(),
            "config": " and ".join(dict.fromkeys(configs)),
            "needs": [],
        }

    if "or cuBLASLt" in explained:
        yield describe("cuda", "cublas=2") | {"label": CUBLAS, "config": ""}
        yield describe("cuda", "cublas=2:capture=0") | {"label": f"direct {CUBLAS}", "config": ""}
    yield describe("cuda", "cublas=0")
    listing = module.weir.call("weir-inspect", module.path, "--disassemble")
    for variant in dict.fromkeys(name for name, _ in VARIANT.findall(explained)):
        # Without one of these features, the driver would quietly run another kernel.
        lists = re.findall(rf"variant {variant} of .* requires \[(.*)\]", listing)
        features = {word for words in lists for word in words.split(", ") if ">=" not in word}
        option = f"variants={variant}"
        yield describe("vulkan", option, variant) | {"needs": [option, *sorted(features - {""})]}
    yield describe("vulkan", "variants=none")
