"""Runs a Vulkan module's variants on lavapipe, behind tests/vulkan/MatrixLoader.cpp."""

import subprocess
from pathlib import Path

import pytest

from tests.e2e.cases.case import Case, ExportedCase
from tests.e2e.support.optional_tools import find_lavapipe, find_spirv_tool
from tests.e2e.support.tools import Module, Weir, assert_close


def extract(module: Module) -> list[Path]:
    folder = module.weir.new_folder()
    module.weir.call("weir-inspect", module.path, "--extract", folder)
    return sorted(folder.glob("*.spv"))


def play_class(weir: Weir, monkeypatch: pytest.MonkeyPatch, variant: str) -> Path:
    """Prepares for `vulkan:variants=VARIANT`. Gives the folder that gets each compiled shader."""
    folder = weir.new_folder()
    loader = weir.bin.parent / "tests" / "vulkan" / "matrices"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(loader), prepend=":")
    monkeypatch.setenv("WEIR_VULKAN_DOUBLE_SHADERS", str(folder))
    if "matrices" in variant:
        monkeypatch.setenv("VK_DRIVER_FILES", str(find_lavapipe()))
        monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)  # Debian 12's is too old.
    return folder


def assert_took(module: Module, variant: str, folder: Path) -> None:
    """The module has such variants, they are valid, and only they ran for their kernels."""
    compiled = {file.read_bytes() for file in folder.iterdir()}
    files = [file for file in extract(module) if file.name.endswith(f".{variant}.spv")]
    assert files, f"no kernel has a variant for {variant}"
    validator = find_spirv_tool("spirv-val") if "matrices" in variant else "spirv-val"
    for file in files:
        subprocess.run([validator, "--target-env", "vulkan1.2", file], check=True)
        assert file.read_bytes() in compiled, f"the device did not take {file.name}"
        assert file.with_name(file.name.replace(f".{variant}", "")).read_bytes() not in compiled


def check_variant(
    weir: Weir, monkeypatch: pytest.MonkeyPatch, case: Case | ExportedCase, variant: str
) -> Module:
    """As `Weir.check`, and asserts that each kernel with this variant ran as that."""
    folder = play_class(weir, monkeypatch, variant)
    if isinstance(case, Case):
        case = case.export()
    module = weir.compile(case.text, "--target=vulkan", weights=case.weights)
    results = module.run(*case.inputs, devices=f"vulkan:variants={variant}")
    assert_close(results, case.expected, case.rtol, case.atol)
    assert_took(module, variant, folder)
    return module
