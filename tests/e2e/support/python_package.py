"""What the tests of the Python package share. Importing this skips a test that cannot run."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.e2e.support.tools import TIMEOUT_SECONDS

weir = pytest.importorskip("weir", reason="the build has no WEIR_BUILD_PYTHON")


def assert_matches(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for tensor, array in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (tensor.dtype, tensor.shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(tensor.numpy(), array, rtol=1e-5, atol=1e-5)


def run_script(script, cwd=None, **environment):
    """What a new process prints. It must succeed, and write nothing to standard error."""
    folders = Path(weir.__file__).parents[1], Path(__file__).parents[3]
    done = subprocess.run(
        [sys.executable, "-W", "always::ResourceWarning", "-c", textwrap.dedent(script)],
        cwd=cwd,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "JAX_PLATFORMS": "cpu"}
        | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
