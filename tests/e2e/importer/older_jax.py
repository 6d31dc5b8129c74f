"""A function that uses the ops which JAX's versions print differently.

older_jax.mlir is its export by JAX 0.4.38, for the platforms tpu and cpu, with `x` donated.
"""

import numpy as np
from jax import lax

ARGUMENTS = (
    {"layers": [{"w": np.cos(np.arange(16, dtype=np.float32)).reshape(4, 4)}]},
    np.sin(np.arange(16, dtype=np.float32)).reshape(4, 4),
)


def function(params, x):
    y = lax.erf(x @ params["layers"][0]["w"]) + lax.asin(x) + lax.erfc(x)
    y = lax.platform_dependent(y, tpu=lambda z: z + z, default=lambda z: 2 * z)
    return lax.fori_loop(0, 3, lambda _, z: lax.tan(z / 8), y), lax.top_k(y, 2)
