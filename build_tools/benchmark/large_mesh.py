"""Measures a process that has one device of a large mesh, as it loads a module and calls it once.

A second process has all the other devices, and is not measured.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from build_tools.benchmark import harness
from tests.e2e.support.processes import mpirun
from tests.e2e.support.tools import DEFAULT_BIN, TIMEOUT_SECONDS, Weir

# The least that each member of an all-reduce is given a piece for.
PIECE_ELEMENTS = 1024
# Runs a command, and writes its processor time and its peak memory to the file named first.
MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=open(sys.argv[1], "w"))
sys.exit(status != 0)
"""


def export_means(devices: int, layers: int) -> str:
    """Takes the mean over all devices of one value on each, again and again."""

    def means(x: jax.Array) -> jax.Array:
        for _ in range(layers):
            wide = jax.numpy.broadcast_to(x, PIECE_ELEMENTS * devices)
            x = x + jax.lax.pmean(wide, "d").max(keepdims=True)
        return x

    mesh = AbstractMesh((devices,), ("d",))
    function = jax.shard_map(means, mesh=mesh, in_specs=P("d"), out_specs=P("d"))
    x = jax.ShapeDtypeStruct((devices,), np.float32, sharding=NamedSharding(mesh, P("d")))
    return str(jax.export.export(jax.jit(function), platforms=["cpu"])(x).mlir_module())


def measure(weir: Weir, devices: int, layers: int) -> tuple[float, float]:
    """Gives seconds of processor time, and MiB."""
    folder = weir.new_folder()
    x = np.arange(devices, dtype=np.float32)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", x + x.mean() * (2**layers - 1))
    run = [weir.bin / "weir-run", weir.compile(export_means(devices, layers)).path, "--distributed"]
    run += ["--input", folder / "x.npy", "--expect", folder / "y.npy", "--device"]
    first = [sys.executable, "-c", MEASURE, folder / "usage", *run, "cpu:threads=1"]
    rest = [*run, ",".join(["cpu:threads=1"] * (devices - 1))]
    subprocess.run(
        [str(word) for word in (*mpirun(), "-n", 1, *first, ":", "-n", 1, *rest)],
        check=True,
        stdout=subprocess.DEVNULL,
        timeout=TIMEOUT_SECONDS,
    )
    seconds, mebibytes = map(float, (folder / "usage").read_text().split())
    return seconds, mebibytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    parser.add_argument("--devices", type=int, nargs="+", default=[64, 128, 256, 512])
    parser.add_argument("--layers", type=int, default=8, help="how many all-reduces (default: 8)")
    options = parser.parse_args()
    harness.print_row("Devices", "Processor time, s", "Peak memory, MiB")
    harness.print_row(*["---:"] * 3)
    with harness.scratch_tools(options) as weir:
        for devices in options.devices:
            seconds, mebibytes = measure(weir, devices, options.layers)
            harness.print_row(str(devices), f"{seconds:.2f}", f"{mebibytes:.0f}")


if __name__ == "__main__":
    main()
