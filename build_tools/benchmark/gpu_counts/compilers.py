"""Weir's compiler and the vendors', behind one object that any thread may use."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from build_tools.benchmark.gpu_counts import double, mesa, nvidia, shapes
from build_tools.benchmark.gpu_counts.program import Kernel, Program
from tests.e2e.support.tools import Weir

NAMES = (*nvidia.GPUS, *mesa.DEVICES)
Filter = Callable[[Kernel], object]


@dataclass
class Compilers:
    weir: Weir
    cache: Path
    mesa25: Path | None = None  # A folder into which the packages of Mesa 25 were unpacked.
    _programs: dict[tuple[str, str], Program] = field(default_factory=dict)
    _locks: dict[object, threading.Lock] = field(
        default_factory=lambda: defaultdict(threading.Lock)
    )

    def find_missing(self, compiler: str) -> str | None:
        """What must be installed or built before one of `NAMES` can be used."""
        needs: dict[str, object]
        if device := mesa.DEVICES.get(compiler):
            needs = {
                "--mesa25" if device.needs_mesa25 else "mesa-vulkan-drivers": device.find_library(
                    self.mesa25
                ),
                "a build with weir-shader-stats": (self.weir.bin / "weir-shader-stats").exists(),
                "a build with libdrm-dev": device.driver != "intel"
                or mesa.find_i915_double(self.weir).exists(),
            }
        else:
            needs = {
                "the CUDA toolkit's ptxas": nvidia.find_tool("ptxas"),
                "the wheel nvidia-cuda-nvdisasm": nvidia.find_tool("nvdisasm"),
                "a build with the CUDA test double": double.find_library(self.weir).exists(),
            }
        return next(
            (f"{compiler} needs {what}" for what, found in needs.items() if not found), None
        )

    def program(self, case: str, target: str = "cuda") -> Program:
        with self._locks[case, target]:
            if (case, target) not in self._programs:
                program = Program(self.weir, self.cache, shapes.CASES[case](), target)
                self._programs[case, target] = program
            return self._programs[case, target]

    def kernels(self, case: str, wanted: Filter = bool, target: str = "cuda") -> list[Kernel]:
        return list(filter(wanted, self.program(case, target).kernels))

    def sass(self, case: str, wanted: Filter = bool, arch: str = "sm_90") -> list[nvidia.Sass]:
        with self._locks[case, arch]:
            return nvidia.assemble(self.program(case), self.kernels(case, wanted), arch)

    def shaders(self, case: str, name: str, wanted: Filter = bool) -> list[mesa.Shader]:
        device, kernels = mesa.DEVICES[name], self.kernels(case, wanted, "vulkan")
        library = device.find_library(self.mesa25)
        assert library, self.find_missing(name)
        with self._locks[case, name]:
            return mesa.compile_shaders(self.program(case, "vulkan"), kernels, device, library)
