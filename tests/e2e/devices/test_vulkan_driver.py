"""The tools on a machine where Vulkan is missing."""

import jax.numpy as jnp
import pytest

from tests.e2e.cases.case import Case
from tests.e2e.support.tools import ToolError


@pytest.mark.parametrize(
    ("variable", "reason"),
    [
        ("LD_LIBRARY_PATH", "cannot open the Vulkan loader.*libvulkan.so.1"),
        ("VK_DRIVER_FILES", "no Vulkan driver is installed"),
    ],
)
def test_runs_on_the_cpu_and_says_why_not_on_vulkan(
    weir, rng, tmp_path, monkeypatch, variable, reason
):
    (tmp_path / "libvulkan.so.1").touch()  # Hides the system's library.
    monkeypatch.setenv(variable, str(tmp_path))
    x = rng.normal(5)
    module = weir.check(Case(jnp.negative, (x,)))
    with pytest.raises(ToolError, match=f"device 'vulkan': .*{reason}"):
        module.run(x, devices="vulkan")
