"""`weir-topology`, and compiling ahead of time for what it saved."""

import json
import socket
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.streams import transfer
from tests.e2e.devices.test_split import LAYER_BYTES, WIDTH, layer_weights, layers, layers_held
from tests.e2e.support.processes import launch
from tests.e2e.support.tools import ToolError

GIB = 1 << 30
AVX2 = ["x86_64", "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"]


def device(driver, capabilities, memory=GIB):
    return {"driver": driver, "memory_bytes": memory, "capabilities": capabilities}


def save(weir, *hosts):
    """A topology with one process on each host, which has those devices."""
    processes = [
        {"host": f"host{index}", "boot_id": str(index), "devices": devices}
        for index, devices in enumerate(hosts)
    ]
    path = weir.new_folder() / "topology.json"
    path.write_text(json.dumps({"format_version": 1, "processes": processes}))
    return path


def save_local(weir, devices):
    path = weir.new_folder() / "topology.json"
    path.write_text(weir.call("weir-topology", "--device", devices, "--json"))
    return path


def test_describes_this_machine(weir):
    topology = json.loads(weir.call("weir-topology", "--json"))
    (process,) = topology["processes"]
    assert process["host"] == socket.gethostname()
    assert process["boot_id"] == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    cpu, vulkan, *_ = process["devices"]
    assert (cpu["id"], cpu["name"], vulkan["id"], vulkan["name"]) == (0, "cpu:0", 1, "vulkan:0")
    assert "subgroupBasic" in vulkan["capabilities"]


def test_uneven_processes_are_numbered_in_order_and_printed_once(weir):
    def commands(*flags):
        lists = ("cpu:memory=1M", "none", "cpu:memory=2M,cpu:memory=3M")
        tool = weir.bin / "weir-topology"
        return [[tool, "--distributed", "--device", devices, *flags] for devices in lists]

    with launch(weir, commands("--json")) as (first, *others):
        topology = json.loads(first.output())
        assert [process.output() for process in others] == ["", ""]
    assert (topology["slice_count"], topology["processes_per_slice"]) == (1, 3)
    assert topology["devices_per_process"] is None
    found = [
        [(d["id"], d["memory_bytes"] >> 20) for d in p["devices"]] for p in topology["processes"]
    ]
    assert found == [[(0, 1)], [], [(1, 2), (2, 3)]]
    with launch(weir, commands()) as (first, *_):
        assert "devices in a process: uneven, devices in all: 3" in first.output()


def test_split_auto_follows_the_memory(weir, rng):
    devices = "cpu:memory=3M,cpu:memory=1M"
    case = Case(layers, (rng.normal(1, WIDTH),), layer_weights(rng, 8))
    flags = ("--topology", save_local(weir, devices), "--split", "auto")
    assert layers_held(weir.check(case, *flags, devices=devices)) == [6, 2]


def test_a_plan_that_cannot_fit_is_refused(weir, rng):
    case = Case(layers, (rng.normal(1, WIDTH),), layer_weights(rng, 8)).export()
    topology = save(weir, [device("cpu", AVX2)], [device("cpu", AVX2, 3 * LAYER_BYTES)])
    with pytest.raises(ToolError, match=r"needs 25\d.\d KiB on device 1 .*host1.* has 192.0 KiB"):
        weir.compile(case.text, "--topology", topology, "--split", 2, weights=case.weights)


def test_targets_and_architectures_are_those_that_all_devices_have(weir, rng):
    topology = save(
        weir,
        [device("cuda", ["sm_90"]), device("cpu", [*AVX2, "avx512f"])],
        [device("cuda", ["sm_86"]), device("cpu", AVX2)],
    )
    module = weir.compile(export(jnp.tanh, rng.normal(4)), "--topology", topology)
    assert module.report["targets"] == ["cuda", "cpu"]
    requirements = module.requirements()
    assert "sm_86" in requirements["cuda"]
    assert sorted(requirements["cpu"]) == sorted(AVX2)


@pytest.mark.parametrize(
    ("hosts", "flags", "message"),
    [
        ([[]], (), "it lists no devices"),
        ([[device("cpu", AVX2)] * 3], (), "found 3 devices, but the program needs 2"),
        ([[device("cpu", AVX2)], [device("cpu", ["aarch64"])]], (), "host1.* is not x86_64"),
        (
            [[device("cpu", AVX2), device("cuda", ["sm_80"])]],
            ("--target", "cpu"),
            "leaves out cuda",
        ),
        ([[device("cuda", ["sm_80"])] * 2], ("--cuda-arch", "sm_90"), "it lacks sm_90"),
        ([[device("vulkan", [])] * 2], (), "device 0 .* it lacks"),
        ([[device("tpu", [])] * 2], (), "unknown target 'tpu'"),
        ([[{"driver": "cpu"}]], (), 'line 1: an object ends without "memory_bytes"'),
    ],
)
def test_unsuitable_topologies_are_refused(weir, rng, hosts, flags, message):
    text = export(lambda x: jnp.sin(transfer(x, device=1)), rng.normal(4))
    with pytest.raises(ToolError, match=message):
        weir.compile(text, "--topology", save(weir, *hosts), *flags)


def test_a_saved_vulkan_device_suits_what_runs_on_it(weir, rng):
    case = Case(jnp.sum, (rng.normal(5000),))
    weir.check(case, "--topology", save_local(weir, "vulkan"), devices="vulkan")


def test_a_sharded_model_compiles_for_32_hosts_with_8_gpus_each(weir, rng):
    def step(x, up, down):
        return jax.grad(lambda *w: (jnp.tanh(x @ w[0]) @ w[1]).var(), (0, 1))(up, down)

    text = export(step, rng.normal(1024, 64), rng.matrix(64, 512), rng.matrix(512, 64))
    topology = save(weir, *[[device("cuda", ["sm_90"], 80 * GIB)] * 8] * 32)
    shards = ("--shard", "x=data,_", "--shard", "up=_,model", "--shard", "down=model,_")
    module = weir.compile(text, "--topology", topology, "--mesh", "data=32,model=8", *shards)
    assert (module.report["devices"], module.report["targets"]) == (256, ["cuda"])
