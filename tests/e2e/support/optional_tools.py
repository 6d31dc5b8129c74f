"""Tools that a machine may lack. A test that needs one is skipped, or fails in CI."""

import os
import platform
from pathlib import Path

import pytest

from tests.e2e.support.tools import ROOT


def require(found: object, reason: str) -> None:
    """Unless `found`, skips the test, or with WEIR_REQUIRE_TOOLS=1 fails it."""
    if not found:
        (pytest.fail if os.environ.get("WEIR_REQUIRE_TOOLS") == "1" else pytest.skip)(reason)


def _find_beside_lavapipe(name: str) -> Path:
    path = Path(os.environ.get("WEIR_LAVAPIPE", ROOT / "build" / "lavapipe"), name)
    require(path.exists(), f"needs {path}, which build_tools/test.sh installs with micromamba")
    return path


def find_lavapipe() -> Path:
    """For VK_DRIVER_FILES: conda-forge's lavapipe, which has cooperative matrices."""
    return _find_beside_lavapipe(f"share/vulkan/icd.d/lvp_icd.{platform.machine()}.json")


def find_spirv_tool(name: str) -> Path:
    """A `spirv-val` or `spirv-dis` that knows cooperative matrices, as Debian 12's do not."""
    return _find_beside_lavapipe(f"bin/{name}")
