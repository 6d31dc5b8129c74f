"""Times programs for eight GPUs on the CUDA test double's simulated clock, and prints tables.

No kernel runs and no memory is used. The costs are those of tests/cuda/libcuda/Costs.h.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import jax

from build_tools.benchmark import harness
from tests.e2e.cases import node
from tests.e2e.support.tools import DEFAULT_BIN, ROOT, TIMEOUT_SECONDS, Module, Weir

GPUS = 8
OPTIONS = {"NCCL": "", "`nccl=0`": ":nccl=0"}


@dataclass(frozen=True)
class Times:
    """The milliseconds of one call, and those that an average GPU spends on each thing."""

    call: float
    computing: float
    communicating: float
    overlapped: float  # Both at once.


def list_work(module: Module) -> dict[str, tuple[int, int, bool]]:
    """For each kernel: its operations, its bytes, and whether it uses tensor cores."""
    folder = module.weir.new_folder()
    module.weir.call("weir-inspect", module.path, "--extract", folder)
    entries = (folder / "cuda.ptx").read_text().split(".entry ")[1:]
    on_tensor_cores = {text.partition("(")[0] for text in entries if "mma.sync" in text}
    listing = module.weir.call("weir-inspect", module.path, "--disassemble")
    found = re.findall(r"^ *kernel (\w+):.*; (\d+) operations on (\d+) bytes", listing, re.M)
    return {name: (int(ops), int(size), name in on_tensor_cores) for name, ops, size in found}


def compile_step(weir: Weir, step: node.Step) -> Module:
    return weir.compile({"main": step.export(), "fill": step.export_filler()}, "--target=cuda")


def simulate(module: Module, options: str = "") -> Times:
    """Calls `main` as a loop would that waits for each call's results."""
    build, count = module.weir.bin.resolve().parent, module.report["devices"]
    table = module.weir.new_folder() / "work.json"
    table.write_text(json.dumps(list_work(module)))
    devices = ",".join(f"cuda:{gpu}{options}" for gpu in range(count))
    places = {"LD_LIBRARY_PATH": f"{build}/tests/cuda", "PYTHONPATH": f"{build}/python:{ROOT}"}
    output = subprocess.check_output(
        [sys.executable, "-m", "build_tools.benchmark.simulated_call", module.path, devices, table],
        env={**os.environ, **places, "OPENBLAS_NUM_THREADS": "1"},
        timeout=TIMEOUT_SECONDS,
    )
    call, *totals = (1000 * seconds for seconds in json.loads(output))
    return Times(call, *(total / count for total in totals))


def print_header(title: str, *columns: str) -> None:
    print()
    harness.print_row(f"{title}, simulated", *columns)
    harness.print_row("---", *["---:"] * len(columns))


def report_decoding(weir: Weir) -> None:
    print_header("A token of Llama-8B", "ms", "Kernels, ms", "Communication, ms", "Speed-up")
    alone = simulate(compile_step(weir, node.decode(node.LLAMA_8B, 1)))
    module = compile_step(weir, node.decode(node.LLAMA_8B, GPUS))
    rows = {f"{GPUS} GPUs, {name}": simulate(module, options) for name, options in OPTIONS.items()}
    for name, times in {"1 GPU": alone, **rows}.items():
        figures = (times.call, times.computing, times.communicating, alone.call / times.call)
        harness.print_row(name, *(f"{figure:.2f}" for figure in figures))


def report_training(weir: Weir, depths: list[int]) -> None:
    """Communication is hidden while a kernel runs beside it, but may still slow that kernel.

    The last column counts that: it is the communication's time, less what the step takes beyond
    one GPU's share alone, over the communication's time.
    """
    columns = ("ms", "One GPU's share alone, ms", "Communication, ms", "Hidden", "Net of slowdown")
    print_header(f"A data-parallel step on {GPUS} GPUs", *columns)
    for layers in depths:
        alone = simulate(compile_step(weir, node.train(layers, 1))).call
        module = compile_step(weir, node.train(layers, GPUS))
        for name, options in OPTIONS.items():
            times = simulate(module, options)
            saved = times.communicating - (times.call - alone)
            harness.print_row(
                f"{layers} layers, {name}",
                *(f"{ms:.2f}" for ms in (times.call, alone, times.communicating)),
                *(f"{ms / times.communicating:.0%}" for ms in (times.overlapped, saved)),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    parser.add_argument("--only", choices=["decode", "train"], help="leave out the other table")
    parser.add_argument(
        "--layers", type=int, nargs="+", default=[4, 16], help="of the steps (default: 4 16)"
    )
    options = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", GPUS)
    print("Simulated on a model of eight A100s. Nothing here was measured on a GPU.")
    with harness.scratch_tools(options) as weir:
        if options.only != "train":
            report_decoding(weir)
        if options.only != "decode":
            report_training(weir, options.layers)


if __name__ == "__main__":
    main()
