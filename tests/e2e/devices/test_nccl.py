"""Sharded programs on distinct GPUs of the CUDA test double, with NCCL and without."""

import jax
import numpy as np
import pytest
from jax import lax, shard_map
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import export
from tests.e2e.cases.sharded import make_mesh
from tests.e2e.devices.test_distributed import check, command
from tests.e2e.devices.test_sharding import exported
from tests.e2e.support.processes import launch
from tests.e2e.support.tools import ToolError, assert_close, load_array

# For each case, an NCCL function that it must call.
CALLS = {
    "shard_map_psum": "ncclAllReduce",
    "shard_map_all_gather": "ncclAllGather",
    "shard_map_psum_scatter": "ncclReduceScatter",
    "shard_map_all_to_all": "ncclSend",
    "shard_map_ppermute": "ncclRecv",
    "matmul_2d_mesh": "ncclCommInitRankConfig",
    "permuted_device_order": "ncclCommInitRankConfig",
}


@pytest.fixture(autouse=True)
def needs_nccl(weir, cuda_double):
    if not (weir.bin.parent / "tests" / "cuda" / "libnccl.so.2").exists():
        pytest.skip("this build has no NCCL")


def gpus(numbers, options=""):
    return ",".join(f"cuda:{number}:stress={number}{options}" for number in numbers)


@pytest.mark.parametrize("name", CALLS)
def test_matches_xla_with_and_without_nccl(weir, cuda_double, name):
    case, _ = exported(name)
    module = weir.compile(case.text, "--target=cuda", weights=case.weights)

    def run(options=""):
        results = module.run(*case.inputs, devices=gpus(range(module.report["devices"]), options))
        assert_close(results, case.expected, case.rtol, case.atol)

    run()
    cuda_double(nccl=22105)  # Its jobs belong to threads.
    run()
    cuda_double(fail=CALLS[name], error=2)
    with pytest.raises(ToolError, match=f"{CALLS[name]} gave"):
        run()
    run(":nccl=0")
    cuda_double(fail=CALLS[name], error=2, nccl=21304)  # Too old to be used.
    run()


def test_maximum_keeps_a_nan_that_nccl_would_drop(weir):
    x = np.array([[1, 5], [np.nan, 2]], np.float32)
    function = shard_map(
        lambda x: lax.pmax(x, "x"), mesh=make_mesh(x=2), in_specs=P("x"), out_specs=P()
    )
    module = weir.compile(export(function, x), "--target=cuda")
    assert_close(module.run(x, devices=gpus([0, 1])), [x.max(0, keepdims=True)])


@pytest.mark.parametrize("name", ["matmul_2d_mesh", "shard_map_ppermute"])
def test_spans_processes(weir, name):
    case, _ = exported(name)
    count = weir.compile(case.text, weights=case.weights).report["devices"]
    check(weir, case, [gpus([0]), gpus(range(1, count))], "--target=cuda")


def test_call_that_outlasts_the_timeout_goes_on_while_collectives_end(weir, cuda_double):
    def sum_often(x):
        for _ in range(60):
            x = x + lax.psum(x, "x") / 64
        return x

    x = np.array([1, 3], np.float32)
    function = shard_map(sum_often, mesh=make_mesh(x=2), in_specs=P("x"), out_specs=P("x"))
    module = weir.compile(export(function, x), "--target=cuda")
    cuda_double(delay=100)  # So the call takes at least twice the timeout.
    output = weir.new_folder() / "y.npy"
    flags = ["--timeout", 3, "--output", output]
    with launch(weir, [command(module, gpus([n]), x, flags=flags) for n in (0, 1)]) as processes:
        assert [process.output() for process in processes] == ["", ""]
    assert_close([load_array(output)], [np.asarray(jax.jit(function)(x))])


def test_network_error_in_one_process_ends_both(weir, cuda_double):
    case, _ = exported("shard_map_psum")
    module = weir.compile(case.text, "--target=cuda", weights=case.weights)
    cuda_double(fail="network", device=1, error=6)
    lists = [gpus([0]), gpus(range(1, module.report["devices"]))]
    with launch(weir, [command(module, devices, *case.inputs) for devices in lists]) as processes:
        for process in processes:
            assert "gave 'a remote or network error'" in process.error()
