"""Functions that JAX 0.11 prints in forms of its own.

newer_jax/ has their exports by JAX 0.11.2 for the platform cuda, and `running_sums` also as
`lower().as_text()` prints it. With that JAX,
`python -m tests.e2e.importer.newer_jax` writes them again.
"""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

FOLDER = Path(__file__).with_suffix("")
X = np.sin(np.arange(16 * 48, dtype=np.float32)).reshape(16, 48)


def running_sums(x):
    return (
        jnp.cumsum(x, 1),
        jnp.cumsum((x * 9).astype(np.int32), 0),
        jnp.cumsum(x.ravel()),
        jnp.empty((2, 48)).at[1].set(x[0]),
    )


def collectives(x):
    def on_each(x):
        return (
            lax.psum(x, "b"),
            lax.pmax(x, ("c", "a")),
            lax.all_gather(x, ("c", "a"), tiled=True),
            lax.psum_scatter(x, ("b", "a"), tiled=True),
            lax.all_to_all(x, ("c", "b"), 0, 1, tiled=True),
        )

    mesh = Mesh(np.reshape(jax.devices()[:8], (2, 2, 2)), ("a", "b", "c"))
    spec = P("a", ("b", "c"))
    return jax.shard_map(on_each, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)(x)


def write(name, text):
    """Leaves out the locations, which are half of the text."""
    (FOLDER / f"{name}.mlir").write_text(
        re.sub(r"(?m)^#loc.*\n| loc\(([^()]|\(#\w+\))*\)", "", text)
    )


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    for function in (running_sums, collectives):
        exported = jax.export.export(jax.jit(function), platforms=["cuda"])(X)
        write(function.__name__, exported.mlir_module())
    lowered = jax.jit(running_sums).trace(X).lower(lowering_platforms=("cuda",))
    write("running_sums_lowered", lowered.as_text())
