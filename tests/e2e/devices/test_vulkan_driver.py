"""How calls reach Vulkan devices, and the tools on a machine where Vulkan is missing."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, shard_map
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.sharded import make_mesh
from tests.e2e.devices.test_overlap import layers, train
from tests.e2e.devices.test_sharding import exported
from tests.e2e.support.tools import ToolError, assert_close
from tests.e2e.support.vulkan_counts import count_call, find_loader

either_memory = pytest.mark.parametrize("device", ["vulkan", "vulkan:discrete=1"])


@pytest.fixture
def validated(monkeypatch):
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")


@pytest.fixture
def loader_double(weir, monkeypatch):
    """Gives a function that sets the variables of tests/vulkan/CountingLoader.cpp."""
    monkeypatch.setenv("LD_LIBRARY_PATH", find_loader(weir), prepend=":")
    return lambda name, value: monkeypatch.setenv(f"WEIR_VULKAN_{name}", str(value))


def all_reduces(weir, rng, *, devices, floats, rounds):
    """Gives a module that sums its devices' rows `rounds` times, its input and its result."""

    def function(x):
        for _ in range(rounds):
            x = lax.psum(x * (lax.axis_index("x") + 1), "x")
        return x

    x = rng.integers(devices, floats, high=4).astype(np.float32)
    expected = x
    for _ in range(rounds):
        expected = (expected * np.arange(1, devices + 1, dtype=np.float32)[:, None]).sum(0)[None]
    sharded = shard_map(function, mesh=make_mesh(x=devices), in_specs=P("x"), out_specs=P())
    return weir.compile(export(sharded, x), "--target=vulkan"), x, expected


@either_memory
@pytest.mark.parametrize(("rounds", "submissions"), [(1, 2), (3, 4)])
def test_small_all_reduces_take_one_submission_each_and_one_more(
    weir, rng, device, rounds, submissions
):
    module, x, expected = all_reduces(weir, rng, devices=8, floats=2048, rounds=rounds)
    call = count_call(module, x, devices=",".join([device] * 8))
    uploads = 1 if "discrete" in device else 0  # Of the argument.
    assert call.submissions == [uploads + submissions] * 8
    assert call.allocations == [0] * 8
    assert_close(call.results, [expected])


@either_memory
@pytest.mark.parametrize("floats", [2048, 1 << 18])
def test_whole_call_is_submitted_while_kernels_are_held(weir, rng, validated, device, floats):
    module, x, expected = all_reduces(weir, rng, devices=4, floats=floats, rounds=3)
    call = count_call(module, x, devices=",".join([device] * 4), hold=True)
    assert call.runs_while_held == call.runs
    assert min(call.runs) > 3
    assert call.recordings == call.allocations == [0] * 4
    assert_close(call.results, [expected])


@pytest.mark.parametrize(
    "name", ["shard_map_psum", "shard_map_all_to_all", "matmul_2d_mesh", "fsdp_train_step"]
)
def test_collectives_match_xla_on_any_mix(weir, cuda_double, validated, name):
    case, _ = exported(name)
    module = weir.compile(case.text, "--target=cpu,vulkan,cuda", weights=case.weights)
    count = module.report["devices"]
    discrete = "vulkan:discrete=1"
    for mix in (["vulkan"], [discrete], [discrete, "cpu", "vulkan"], ["cuda", discrete]):
        devices = (f"{name}:stress={seed}" for seed, name in enumerate((mix * count)[:count]))
        results = module.run(*case.inputs, devices=",".join(devices))
        assert_close(results, case.expected, case.rtol, case.atol)


@pytest.mark.parametrize("has_dma", [0, 1])
def test_transfer_queue_works_beside_kernels(weir, rng, loader_double, validated, has_dma):
    case = layers(rng, train, 2, P(), P(), donate=(0,))
    loader_double("DMA", has_dma)
    devices = "vulkan:discrete=1:stress=1,vulkan:stress=2"
    module = weir.check(case, "--target=vulkan", devices=devices)
    assert "transfer" in [partition["queue"] for partition in module.plan()["partitions"]]


@pytest.mark.parametrize("floats", [2048, 1 << 18])
@pytest.mark.parametrize(
    ("fault", "reason"), [("LOSE", "the device was lost"), ("REFUSE", "is out of memory")]
)
def test_any_submission_that_fails_ends_the_call_with_its_cause(
    weir, rng, loader_double, validated, floats, fault, reason
):
    module, x, expected = all_reduces(weir, rng, devices=3, floats=floats, rounds=2)
    devices = "vulkan,vulkan:discrete=1,vulkan:discrete=1"
    errors = []
    for number in itertools.count(1):
        loader_double(fault, number)
        try:
            results = module.run(x, devices=devices)
            break
        except ToolError as error:
            errors.append(str(error))
    assert len(errors) >= 4  # The upload, and three submissions of the call.
    assert [error for error in errors if reason not in error] == []
    assert_close(results, [expected])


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
