"""IREE as a peer, through the command-line tools in its Python packages."""

import json
import statistics
import subprocess
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from safetensors.numpy import save_file

from build_tools.benchmark import harness
from build_tools.benchmark.runners import check_results
from build_tools.benchmark.workload import Workload

PACKAGES = ("iree-base-compiler", "iree-base-runtime")
TIMEOUT_SECONDS = 1200


@dataclass(frozen=True)
class Target:
    compile_flags: tuple[str, ...]
    run_flags: tuple[str, ...]
    batches: int = 5  # IREE's tool reports means, so a timing is the median of this many.


CPU = Target(
    compile_flags=(
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-opt-level=O3",
        # The plain --iree-opt-data-tiling is slower, and cannot compile all the models.
        "--iree-opt-experimental-early-data-tiling",
        "--iree-global-opt-use-im2col-for-convs",
        "--iree-llvmcpu-stack-allocation-limit=131072",  # Layer norms exceed the default.
    ),
    run_flags=(
        "--device=local-task",
        f"--task_topology_group_count={harness.CORES}",
        "--device_allocator=caching",
    ),
)


def call(tool: str, *arguments: object) -> str:
    """Runs the binary itself, since the script of the same name would add Python's start-up."""
    if tool == "iree-compile":
        path = metadata.distribution(PACKAGES[0]).locate_file(f"iree/compiler/_mlir_libs/{tool}")
    else:
        path = metadata.distribution(PACKAGES[1]).locate_file(f"iree/_runtime_libs/{tool}")
    command = [str(word) for word in (path, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if done.returncode:
        raise RuntimeError(f"status {done.returncode} from {tool}\n{done.stderr[:2000]}")
    return done.stdout


def with_parameters(workload: Workload) -> tuple[str, list[str]]:
    """The program under a function `run`, and the types of that function's arguments.

    Fixed weights become parameters, which IREE repacks at load as Weir does. Donated arguments
    become the storage of their results, but not in a training step, where IREE would overwrite
    weights that it has yet to read.
    """
    with make_ir_context():
        module = ir.Module.parse(workload.case.text)
        main: Any = ir.SymbolTable(module.operation)["main"]
        ir.SymbolTable.set_visibility(main, "private")
        types = [str(t) for t in main.type.inputs]
        result_types = [str(t) for t in main.type.results]
        lines = [str(op.operation.get_asm(use_local_scope=True)) for op in module.body.operations]

    loads, ports, port_types = [], [], []
    for index, (argument, type_) in enumerate(zip(workload.arguments, types, strict=True)):
        if argument.is_fixed:
            parameter = f'#flow.parameter.named<"model"::"{argument.weight_key}">'
            lines.append(f"util.global private @weight{index} = {parameter} : {type_}")
            loads.append(f"%a{index} = util.global.load immutable @weight{index} : {type_}")
        else:
            donated = argument.donated_to is not None and not workload.updates_weights
            storage = f" {{iree.abi.output = {argument.donated_to} : index}}" if donated else ""
            ports.append(f"%a{index}: {type_}{storage}")
            port_types.append(type_.removeprefix("tensor<").removesuffix(">"))
    operands = ", ".join(f"%a{index}" for index in range(len(types)))
    results = ", ".join(f"%r{index}" for index in range(len(result_types)))
    returned = ", ".join(result_types)
    lines += [
        f"func.func @run({', '.join(ports)}) -> ({returned}) {{",
        *loads,
        f"{results} = func.call @main({operands}) : ({', '.join(types)}) -> ({returned})",
        f"return {results} : {returned}",
        "}",
    ]
    return "\n".join(lines), port_types


def compile_module(text: str, target: Target, cache: Path) -> tuple[Path, float]:
    """The module, and the seconds that compiling took when it entered the cache."""

    def fill(folder: Path) -> None:
        source = folder / "model.mlir"
        source.write_text(text)
        start = time.perf_counter()
        call("iree-compile", source, "-o", folder / "model.vmfb", *target.compile_flags)
        (folder / "seconds").write_text(str(time.perf_counter() - start))

    key = (text, target.compile_flags, metadata.version(PACKAGES[0]), harness.processor())
    folder = harness.cached(cache / "iree", key, fill)
    return folder / "model.vmfb", float((folder / "seconds").read_text())


class IreeRunner:
    """Times `iree-benchmark-module`. Weights and inputs are written to the folder `scratch`."""

    def __init__(
        self, workload: Workload, scratch: Path, cache: Path, target: Target = CPU
    ) -> None:
        text, input_types = with_parameters(workload)
        module, self.compile_seconds = compile_module(text, target, cache)
        self._batches = target.batches
        self._flags = [*target.run_flags, f"--module={module}", "--function=run"]
        if weights := {str(a.weight_key): a.value for a in workload.arguments if a.is_fixed}:
            # IREE aligns weights that come from its own archives, but not from safetensors.
            source, archive = scratch / "weights.safetensors", scratch / "weights.irpa"
            save_file(weights, source)
            call("iree-convert-parameters", f"--parameters={source}", f"--output={archive}")
            source.unlink()
            self._flags.append(f"--parameters=model={archive}")
        inputs = [a.value for a in workload.arguments if not a.is_fixed]
        for index, (value, type_) in enumerate(zip(inputs, input_types, strict=True)):
            value.tofile(scratch / f"input_{index}.bin")
            self._flags.append(f"--input={type_}=@{scratch}/input_{index}.bin")

        outputs = {scratch / f"output_{i}.bin": e for i, e in enumerate(workload.case.expected)}
        call("iree-run-module", *self._flags, *(f"--output=@{file}" for file in outputs))
        results = [np.fromfile(file, e.dtype).reshape(e.shape) for file, e in outputs.items()]
        check_results(results, workload)

    def median_ms(self, seconds: float) -> float:
        report = call(
            "iree-benchmark-module",
            *self._flags,
            f"--benchmark_min_time={seconds / self._batches:f}s",
            f"--benchmark_repetitions={self._batches}",
            "--benchmark_min_warmup_time=0.000001",  # One call, as every runner gets.
            "--benchmark_format=json",
            "--time_unit=ms",
        )
        batches = [b for b in json.loads(report)["benchmarks"] if b["run_type"] == "iteration"]
        return statistics.median(float(batch["real_time"]) for batch in batches)
