"""Forks, closed descriptors and exits: each works or raises, and nothing is printed."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.support.python_package import weir

# This imports `weir`, so it must follow the import above, which skips a build without that.
scenarios = importlib.import_module("tests.e2e.python.process_scenarios")

# A GPU's driver has descriptors of its own, and cannot be used after a fork.
CPU_ONLY = ["closed_descriptors", "fork_beside_busy_threads", "pool_of_forked_workers"]
RUNS = [(name, "cpu:threads=2") for name in scenarios.SCENARIOS] + [
    (name, device)
    for name in scenarios.SCENARIOS
    for device in ("vulkan", "cuda")
    if name not in CPU_ONLY
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    for name, function, example in [
        # These two have kernels of the same name, so either would load in the other's place.
        ("double", lambda x: x * 2, scenarios.X),
        ("negate", lambda x: x * -1, scenarios.X),
        ("endless", lambda x: lax.while_loop(lambda y: y < 1, jnp.sin, x), np.float32(0)),
    ]:
        weir.compile(function, example, target="cpu,vulkan,cuda").save(folder / f"{name}.weir")
    return folder


@pytest.mark.parametrize(("name", "device"), RUNS)
def test_scenario(request, folder, name, device):
    if device == "cuda":
        request.getfixturevalue("cuda_double")
    # `timeout` ends the scenario's children too.
    done = subprocess.run(
        ["timeout", "--signal=KILL", "120", sys.executable, scenarios.__file__, name, device],
        cwd=folder,
        env=os.environ
        | {
            "PYTHONPATH": str(Path(weir.__file__).parents[1]),
            # From 3.12 on, Python warns of any fork in a process that has threads.
            "PYTHONWARNINGS": "ignore:This process:DeprecationWarning",
            "XDG_RUNTIME_DIR": str(folder),  # Without it, Mesa complains.
            # At exit, Mesa joins its cache's thread even in a forked child, which may crash.
            "MESA_SHADER_CACHE_DISABLE": "true",
        },
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
