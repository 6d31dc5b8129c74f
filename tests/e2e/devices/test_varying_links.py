"""Transfers and collectives move only the live part of a tensor whose size varies."""

import json
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, shard_map
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case
from tests.e2e.cases.sharded import make_mesh
from tests.e2e.devices.test_distributed import command
from tests.e2e.devices.test_nccl import gpus
from tests.e2e.devices.test_split import transfers
from tests.e2e.support.processes import launch
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import assert_close, load_array, repeat_flag

WIDTH = 32
ROW_BYTES = 4 * WIDTH


def check(module, case, devices):
    for call in case.calls:
        assert_close(module.run(*call.inputs, devices=devices), call.expected, case.rtol, case.atol)


def check_processes(module, case, call, lists):
    folder = module.weir.new_folder()
    paths = [folder / f"{index}.npy" for index in range(len(call.expected))]
    flags = repeat_flag("--output", paths)
    commands = [command(module, devices, *call.inputs, flags=flags) for devices in lists]
    with launch(module.weir, commands) as processes:
        assert [process.output() for process in processes] == [""] * len(lists)
    assert_close([load_array(path) for path in paths], call.expected, case.rtol, case.atol)


def trace(module, call, category):
    path = module.weir.new_folder() / "trace.json"
    module.run(*call.inputs, flags=["--trace", path])
    return [e for e in json.loads(path.read_text())["traceEvents"] if e.get("cat") == category]


def count_on_double(module, case, devices, *names):
    """For each call, what the CUDA test double counts. All but the first have a new size."""
    from tests.e2e.support.python_package import run_script

    file = module.weir.new_folder() / "inputs.npy"
    np.save(file, np.array([{"x": call.inputs} for call in case.calls]))
    script = f"""
        import ctypes, jax, numpy as np, weir
        count = ctypes.CDLL("libcuda.so.1").weirDoubleCount
        count.restype = ctypes.c_uint64
        weights = {list(map(str, module.weights)) or None}
        function = weir.load({str(module.path)!r}, weights=weights, device={devices!r})
        calls = np.load({str(file)!r}, allow_pickle=True)
        for call in [calls[0], *calls]:
            before = [count(name.encode()) for name in {names}]
            for tensor in jax.tree.leaves(function(*call["x"])):
                tensor.wait()
            del tensor
            print([count(name.encode()) - old for name, old in zip({names}, before)])
    """
    return [json.loads(line) for line in run_script(script).splitlines()[1:]]


# Transfers.


@cache
def pipeline():
    def build(rng, batch, length):
        def model(params, x):
            for name in sorted(params):
                x = x + jnp.tanh(x @ params[name])
                x = x - x.max(1, keepdims=True) / 2
            return x, x.mean(1)

        params = {f"w{index}": rng.matrix(WIDTH, WIDTH) for index in range(4)}
        return Case(model, (rng.normal(batch, length, WIDTH),), params, atol=1e-4)

    return export_case(build, {"batch": (4, 1, 3), "length": (24, 1, 7)})


@pytest.fixture
def split(weir):
    case = pipeline()
    return lambda *flags: weir.compile(
        case.text, *case.flags, "--split", 2, *flags, weights=case.weights
    )


def test_split_sends_one_activation_of_the_true_size(split):
    module = split()
    assert transfers(module) == [(0, 1, 4 * 24 * ROW_BYTES)]
    check(module, pipeline(), "cpu:stress=1,cpu:stress=2")
    for call in pipeline().calls:
        sent = [event["args"]["bytes"] for event in trace(module, call, "transfer")]
        assert sent == [call.inputs[0].nbytes]


def test_split_runs_between_any_kinds_of_device(split, cuda_double):
    module = split("--target", "cpu,vulkan,cuda")
    for pair in ("cpu vulkan", "vulkan cuda", "cuda cpu", "cuda:0 cuda:1", "vulkan vulkan"):
        check(module, pipeline(), ",".join(f"{name}:stress=1" for name in pair.split()))


def test_split_runs_across_processes(split, cuda_double):
    module = split("--target", "cpu,cuda")
    check_processes(module, pipeline(), pipeline().calls[2], ["cpu:stress=1", "cpu:stress=2"])
    check_processes(module, pipeline(), pipeline().calls[1], [gpus([0]), "cpu:stress=2"])


def test_cuda_double_copies_only_live_bytes_and_records_nothing(split, cuda_double):
    names = ("bytes between GPUs", "cuGraphCreate")
    counts = count_on_double(split("--target=cuda"), pipeline(), "cuda:0,cuda:1", *names)
    assert counts == [[call.inputs[0].nbytes, 0] for call in pipeline().calls]


def test_split_keeps_each_cache_with_its_layer(weir):
    def build(rng, batch, length):
        def model(params, caches, x):
            for index, name in enumerate(sorted(params)):
                x = jnp.tanh(x @ params[name])
                caches[index] = lax.dynamic_update_slice(caches[index], x[:, None], (0, 0, 0))
                x = x + (caches[index] * x[:, None]).max(1)
            return caches, x

        params = {f"w{index}": rng.matrix(WIDTH, WIDTH) for index in range(4)}
        caches = [rng.normal(batch, length, WIDTH) for _ in params]
        return Case(model, (caches, rng.normal(batch, WIDTH)), params, atol=1e-4, donate=(1,))

    case = export_case(build, {"batch": (4, 1, 3), "length": (20, 1, 7)})
    module = case.check(replace(weir, stress_seed=1), "--split", 2)
    assert [port["device"] for port in module.plan()["inputs"]] == [0, 0, 1, 1, 0]
    assert transfers(module) == [(0, 1, 4 * ROW_BYTES)]


def test_split_sends_a_mask_as_the_input_that_it_is_and_cuts_no_attention(weir):
    def build(rng, batch, length):
        def model(params, x, mask):
            keeps = (mask > 0)[:, None, :]
            for name in sorted(params):
                scores = jnp.einsum("bqd,bkd->bqk", x @ params[name], x) / WIDTH
                x = jax.nn.softmax(jnp.where(keeps, scores, -1e9)) @ x
            return x

        params = {f"w{index}": rng.matrix(WIDTH, WIDTH) for index in range(4)}
        inputs = rng.normal(batch, length, WIDTH), rng.integers(batch, length, high=4)
        return Case(model, inputs, params, atol=1e-4)

    case = export_case(build, {"batch": (2, 1, 2), "length": (512, 1, 7)})
    module = case.check(replace(weir, stress_seed=1), "--split", 2)
    assert max(module.plan()["temporary_bytes"]) < 4 * 512 * 512
    sent = [event["args"]["bytes"] for event in trace(module, case.calls[2], "transfer")]
    assert sorted(sent) == [2 * 7 * 4, 2 * 7 * ROW_BYTES]


@cache
def placed_by_hand():
    from tests.e2e.support.python_package import weir as package

    transfer = package.transfer

    def build(rng, a, b):
        def function(x, cache):
            there = transfer(x, device=1)
            relayed = transfer(there, device=2)
            none_or_more = transfer(package.barrier(jnp.sin(x))[1:], device=2)
            columns = transfer((there * 2).T, device=0)

            def step(y, row):
                return transfer(jnp.tanh(transfer(y + row, device=1)), device=0), None

            looped = lax.scan(step, x[0], x)[0]
            updated = transfer(cache, device=1) + there
            return updated, relayed, none_or_more.sum(0), columns, looped

        return Case(function, (rng.normal(a, b, 3), rng.normal(a, b, 3)), donate=(1,))

    return export_case(build, {"a": (5, 1, 3), "b": (6, 4, 1)})


@pytest.mark.parametrize("overlaps", [False, True])
def test_transfers_by_hand_move_the_true_size(weir, monkeypatch, overlaps):
    if overlaps:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", "1")
    case = placed_by_hand()
    module = case.check(replace(weir, stress_seed=1))
    assert module.plan()["inputs"][1]["device"] == 1
    assert not overlaps or "transfer" in [p["queue"] for p in module.plan()["partitions"]]
    for call in case.calls:
        rows, row = len(call.inputs[0]), call.inputs[0][0].nbytes
        sent = [event["args"]["bytes"] for event in trace(module, call, "transfer")]
        assert sorted(sent) == sorted([rows * row] * 3 + [(rows - 1) * row] + [row] * 2 * rows)


# Collectives.

GROUP = 4
# Each takes a device's own [GROUP, a, b, WIDTH].
COLLECTIVES = {
    "all_reduce": lambda x: lax.psum(x, "x"),
    "reduce_scatter": lambda x: lax.psum_scatter(x, "x", tiled=True),
    "all_gather": lambda x: lax.all_gather(x[:1], "x", tiled=True),
    "all_to_all": lambda x: lax.all_to_all(x, "x", 0, 0, tiled=True),
    "permute": lambda x: lax.ppermute(x, "x", [(i, (i + 1) % GROUP) for i in range(GROUP)]),
}
# At the large capacity a reduction takes several rounds, and at the small one a single round.
SIZES = {"large": {"a": (1, 8, 3), "b": (1, 64, 5)}, "small": {"a": (1, 3, 2), "b": (1, 5, 3)}}


@cache
def collectives(sizes):
    def build(rng, a, b):
        def local(x):
            return [collective(x * (1 + i)) for i, collective in enumerate(COLLECTIVES.values())]

        function = shard_map(
            local, mesh=make_mesh(x=GROUP), in_specs=P("x"), out_specs=P("x"), check_vma=False
        )
        return Case(function, (rng.normal(GROUP * GROUP, a, b, WIDTH),), atol=1e-4)

    return export_case(build, SIZES[sizes])


@pytest.mark.parametrize(("sizes", "overlaps"), [("small", False), ("large", True)])
def test_collectives_move_the_true_size(weir, monkeypatch, sizes, overlaps):
    if overlaps:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", "1")
    case = collectives(sizes)
    module = case.check(replace(weir, stress_seed=1))
    for call in case.calls:
        events = trace(module, call, "collective")
        found = {(event["name"].split()[0], event["args"]["bytes"]) for event in events}
        expected = {
            (name, result.nbytes // GROUP)
            for name, result in zip(COLLECTIVES, call.expected, strict=True)
        }
        # Stress also picks shardings at random, which adds collectives.
        assert found >= expected if overlaps else found == expected
    check_processes(module, case, case.calls[2], ["cpu:stress=1", ",".join(["cpu:stress=2"] * 3)])


def test_collectives_run_on_mixed_devices_and_with_nccl(weir, cuda_double):
    case = collectives("large")
    case = replace(case, calls=case.calls[::2])  # The largest is slow on the double.
    module = weir.compile(case.text, *case.flags, "--target", "cpu,vulkan,cuda")
    check(module, case, f"cpu:stress=1,vulkan:stress=2,{gpus([0, 1])}")
    check(module, case, gpus(range(GROUP)))
    check(module, case, gpus(range(GROUP), ":nccl=0"))
    check_processes(module, case, case.calls[1], [gpus([0]), gpus(range(1, GROUP))])

    # Each device receives 3 rows of a reduce-scatter, an all-gather and an all-to-all, and 4 of a
    # permutation. An all-reduce's kernels read their terms in place, and its 3 totals are copied.
    rows = [call.inputs[0][0].nbytes for call in case.calls]
    devices = [f"cuda:{number}" for number in range(GROUP)]
    names = ("bytes between GPUs", "bytes through NCCL", "cuGraphCreate")
    counts = count_on_double(module, case, ",".join(f"{d}:nccl=0" for d in devices), *names)
    assert counts == [[GROUP * (3 + 3 + 4 + 3) * row, 0, 0] for row in rows]
    if (weir.bin.parent / "tests" / "cuda" / "libnccl.so.2").exists():
        # The double's all-reduce sends all 4 rows to each of 3 peers.
        counts = count_on_double(module, case, ",".join(devices), *names)
        assert counts == [[0, GROUP * (3 + 3 + 3 + 4 + 12) * row, 0] for row in rows]


def test_small_sums_of_fixed_size_share_a_bucket_beside_those_that_vary(weir):
    def build(rng, n):
        def local(x):
            return [lax.psum(y, "x") for y in (x.sum(1), x.max(2), x.max(1), x[:, 1:])]

        function = shard_map(local, mesh=make_mesh(x=3), in_specs=P("x"), out_specs=P())
        return Case(function, (rng.normal(3, n, 5),), atol=1e-4)

    case = export_case(build, {"n": (9, 1, 4)})
    module = case.check(replace(weir, stress_seed=1))
    events = trace(module, case.calls[2], "collective")
    assert {event["args"]["bytes"] for event in events} == {4 * 10, 4 * 4, 4 * 15}


@pytest.mark.parametrize(("group", "width"), [(2, 7), (3, 6), (3, 8), (4, 6)])
def test_all_reduce_deals_out_rows_that_its_pieces_do_not_divide(weir, group, width):
    def build(rng, n):
        function = shard_map(
            lambda x: lax.psum(x, "x"), mesh=make_mesh(x=group), in_specs=P("x"), out_specs=P()
        )
        return Case(function, (rng.normal(group, n, width),), atol=1e-4)

    case = export_case(build, {"n": (10000, 1, 101)})
    module = case.check(replace(weir, stress_seed=1))
    (size,) = {event["args"]["bytes"] for event in trace(module, case.calls[2], "collective")}
    assert 0 <= size - 4 * 101 * width < 4 * group * width
