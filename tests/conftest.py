"""Options and fixtures for the end-to-end tests."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import jax
import pytest

from tests.e2e.cases.case import Random, configure_jax
from tests.e2e.support.sdk import Sdk
from tests.e2e.support.tools import DEFAULT_BIN, Weir


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--bin", type=Path, default=DEFAULT_BIN, help="the folder with Weir's tools")
    parser.addoption("--target", default="cpu", help="what tests that name no target run on")
    parser.addoption("--stress-seed", type=int, default=1, help="seeds the devices' stress mode")
    parser.addoption("--random-programs", type=int, default=300, help="how many to generate")
    parser.addoption("--random-jax", type=int, default=80, help="how many JAX programs to generate")
    parser.addoption("--random-symbolic", type=int, default=12, help="and with symbolic shapes")
    parser.addoption("--random-sharded", type=int, default=16, help="how many sharded programs")
    parser.addoption("--mutations", type=int, default=6, help="damaged copies of each program")
    parser.addoption("--damaged-modules", type=int, default=200, help="how many to try")
    parser.addoption("--large", action="store_true", help="also run tests that need 12 GiB")
    parser.addoption("--download", action="store_true", help="also run tests on real checkpoints")


def pytest_configure(config: pytest.Config) -> None:
    sys.path.insert(0, str(config.option.bin.resolve().parent / "python"))  # The `weir` package.
    os.environ["WEIR_VERIFY"] = "1"
    configure_jax()
    jax.config.update("jax_num_cpu_devices", 8)  # For sharded programs.


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("download") and not item.config.getoption("download"):
        pytest.skip("downloads a checkpoint; pass --download")
    if item.get_closest_marker("large") and not item.config.getoption("large"):
        pytest.skip("needs 12 GiB of memory; pass --large")


@pytest.fixture
def weir(pytestconfig: pytest.Config, tmp_path: Path) -> Weir:
    """The tools, with every verifier on and every device under stress."""
    options = pytestconfig.option
    return Weir(options.bin.resolve(), tmp_path, options.stress_seed, options.target)


@pytest.fixture
def rng() -> Random:
    return Random()


@pytest.fixture
def cuda_double(weir: Weir, monkeypatch: pytest.MonkeyPatch) -> Callable[..., None]:
    """Puts the test double in libcuda's place, and gives a function that changes its settings."""
    folder = weir.bin.parent / "tests" / "cuda"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")
    return lambda **settings: monkeypatch.setenv(
        "WEIR_CUDA_DOUBLE", ",".join(f"{key}={value}" for key, value in settings.items())
    )


@pytest.fixture(params=["cpu", "vulkan", "cuda"])
def each_target(weir: Weir, request: pytest.FixtureRequest) -> Weir:
    """As `weir`, but runs the test on the CPU, on Vulkan and on the CUDA test double."""
    if request.param == "cuda":
        request.getfixturevalue("cuda_double")
    return replace(weir, target=request.param)


@pytest.fixture(params=["vulkan", "cuda"])
def each_gpu(weir: Weir, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Weir:
    """As `weir`, on Vulkan under the validation layer, and on the CUDA test double."""
    if request.param == "cuda":
        request.getfixturevalue("cuda_double")
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    return replace(weir, target=request.param)


@pytest.fixture(scope="session")
def sdk(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Sdk:
    """The build, installed."""
    return Sdk.install(pytestconfig.option.bin.resolve().parent, tmp_path_factory.mktemp("sdk"))
