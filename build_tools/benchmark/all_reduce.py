"""Times a 64 MiB all-reduce between two processes, in Weir and as a plain MPI_Allreduce."""

import json
import statistics
import subprocess

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from build_tools.benchmark import harness
from tests.e2e.support.processes import TRANSPORTS, mpirun

ELEMENTS = 16 << 20


def export_all_reduce() -> str:
    mesh = AbstractMesh((2,), ("d",))
    total = jax.shard_map(lambda x: jax.lax.psum(x, "d"), mesh=mesh, in_specs=P("d"), out_specs=P())
    x = jax.ShapeDtypeStruct((2 * ELEMENTS,), np.float32, sharding=NamedSharding(mesh, P("d")))
    return str(jax.export.export(jax.jit(total), platforms=["cpu"])(x).mlir_module())


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--transport", choices=TRANSPORTS, default="shared memory")
    options = parser.parse_args()

    def launch(tool: str, *arguments: object) -> str:
        words = (*mpirun(options.transport), "-n", 2, options.bin / tool, *arguments)
        return subprocess.check_output([str(word) for word in words], text=True)

    with harness.scratch_tools(options) as weir:
        x, y = weir.scratch / "x.npy", weir.scratch / "y.npy"
        parts = np.random.default_rng(0).standard_normal((2, ELEMENTS), np.float32)
        np.save(x, parts.ravel())
        np.save(y, parts[0] + parts[1])
        run = (weir.compile(export_all_reduce()).path, "--distributed", "--device", "cpu:threads=1")
        launch("weir-run", *run, "--input", x, "--expect", y)

        def in_weir(seconds: float) -> float:
            report = launch("weir-run", *run, "--input", x, "--benchmark", seconds)
            return float(json.loads(report)["median_ms"])

        def in_mpi(seconds: float) -> float:
            return float(launch("weir-mpi-all-reduce", ELEMENTS, seconds))

        times = harness.time_interleaved([in_weir, in_mpi], options)

    harness.print_header(options, "Transport", "Weir, ms", "MPI_Allreduce, ms", "Weir / MPI")
    medians = (f"{statistics.median(side):.3g}" for side in times)
    harness.print_row(options.transport, *medians, f"{harness.ratio_of_medians(*times):.2f}")


if __name__ == "__main__":
    main()
