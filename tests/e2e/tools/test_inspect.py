"""What weir-inspect says about a module, in each of its views."""

import json
import re
from collections.abc import Callable

import jax.numpy as jnp
import pytest
from jax import lax

from tests.e2e.cases.case import Array, Case, Params, Random
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import Module, ToolError, Weir

AWKWARD_NAME = 'a"b\\N&lt;\né'


def two_stages(params: Params, x: Array) -> Array:
    return transfer(jnp.tanh(x @ params["first"]), device=1) @ params["second"]


@pytest.fixture
def pipeline(weir: Weir, rng: Random) -> Module:
    """Sends 1 KiB from device 0, which has 16 KiB of weights, to device 1, which has 32 KiB."""
    params = {"first": rng.matrix(64, 64), "second": rng.matrix(64, 128)}
    case = Case(two_stages, (rng.normal(4, 64),), params).export()
    return weir.compile(case.text, weights=case.weights)


@pytest.fixture
def awkward(weir: Weir, rng: Random) -> Module:
    return weir.compile({AWKWARD_NAME: Case(jnp.tanh, (rng.normal(4),)).export().text})


def inspect(module: Module, *flags: str) -> str:
    return module.weir.call("weir-inspect", module.path, *flags)


def test_json_gives_the_signature(pipeline: Module) -> None:
    report, plan = pipeline.report, pipeline.plan("main")
    assert (report["format_version"], report["devices"], report["targets"]) == (2, 2, ["cpu"])
    assert [(port["type"], port["device"]) for port in plan["inputs"]] == [("f32[4,64]", 0)]
    assert [(port["shape"], port["device"]) for port in plan["outputs"]] == [([4, 128], 1)]


def test_json_gives_the_schedule(pipeline: Module) -> None:
    first, second = pipeline.plan()["partitions"]
    assert (first["id"], first["device"], first["waits"]) == (0, 0, [])
    assert (second["id"], second["device"], second["waits"]) == (1, 1, [0])
    assert (first["transfers"], second["transfers"]) == ([{"from": 0, "to": 1, "bytes": 1024}], [])
    assert (second["dispatches"], second["collectives"]) == (1, [])


def test_peak_is_weights_inputs_results_and_temporaries(pipeline: Module) -> None:
    plan = pipeline.plan()
    assert pipeline.report["weight_bytes"] == [16384, 32768]
    first, second = plan["temporary_bytes"]
    assert plan["peak_bytes"] == [16384 + 1024 + first, 32768 + 2048 + second]


def test_json_pairs_a_donated_input_with_its_output(weir: Weir, rng: Random) -> None:
    case = Case(jnp.add, (rng.normal(1), rng.normal(8)), donate=(1,))
    plan = weir.compile(case.export().text).plan()
    assert [port["donated"] for port in plan["inputs"]] == [False, True]
    assert [port["donor"] for port in plan["outputs"]] == [1]


def test_loop_body_is_listed_once(weir: Weir, rng: Random) -> None:
    def step(_: Array, x: Array) -> Array:
        return transfer(jnp.sin(transfer(jnp.cos(x), device=1)), device=0)

    case = Case(lambda x: lax.fori_loop(0, 100, step, x), (rng.normal(8),))
    partitions = weir.compile(case.export().text).plan()["partitions"]
    assert [p["in_loop"] for p in partitions if p["device"] == 1] == [True]


def test_summary_opens_with_totals(pipeline: Module) -> None:
    file_bytes, peaks = pipeline.path.stat().st_size, pipeline.plan()["peak_bytes"]
    operations = 2 * 4 * 64 * 64 + 4 * 64 + 2 * 4 * 64 * 128
    size = (1024 + 16384 + 1024) + (1024 + 32768 + 2048)
    lines = [" ".join(line.split()) for line in inspect(pipeline).splitlines()]
    assert re.fullmatch(r"kernels \d+ for cpu \([\d.]+ KiB\)", lines.pop(2))
    file, first, second = (f"{count / 1024 + 1e-9:.1f} KiB" for count in (file_bytes, *peaks))
    assert lines[:7] == [
        "module for 2 devices, with kernels for cpu",
        f"file {file}, format version 2",
        "weights 2 tensors, 12.3 k parameters, 48.0 KiB",
        f"memory {first} on device 0, {second} on device 1",
        "",
        "one call of dispatches operations bytes transfers",
        "main 2 98.6 k 53.0 KiB 1",
    ]
    report = pipeline.report
    assert (report["file_bytes"], report["parameters"]) == (file_bytes, 64 * 64 + 64 * 128)
    assert pipeline.plan()["totals"] == {
        "dispatches": 2,
        "operations": operations,
        "bytes": size,
        "transfers": 1,
        "collectives": 0,
        "depends_on_data": False,
    }


def test_totals_count_every_trip_of_nested_loops(weir: Weir, rng: Random) -> None:
    def repeat(count: int, step: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda x: lax.scan(lambda y, _: (step(y), None), x, length=count)[0]

    case = Case(repeat(50, repeat(70, lambda y: y @ y)), (rng.matrix(64, 64),))
    totals = weir.compile(case.export().text).plan()["totals"]
    assert totals["operations"] == 50 * 70 * 2 * 64**3
    assert not totals["depends_on_data"]


def test_totals_say_when_they_depend_on_data(weir: Weir, rng: Random) -> None:
    case = Case(lambda x: lax.while_loop(lambda y: y.sum() < 9, jnp.exp, x), (rng.normal(8),))
    module = weir.compile(case.export().text)
    assert module.plan()["totals"]["depends_on_data"]
    assert "each loop of unknown length once" in inspect(module)


def test_summary_gives_waits_transfers_memory_and_source_lines(pipeline: Module) -> None:
    summary = inspect(pipeline)
    assert "partition 1 on device 1: 1 dispatch\n    waits for 0\n" in summary
    assert "transfers 1.0 KiB from device 0 to device 1" in summary
    assert re.search(r"^ +1 +32\.0 KiB ", summary, re.MULTILINE)
    assert f"test_inspect.py:{two_stages.__code__.co_firstlineno + 1}:" in summary


def test_dot_draws_each_device_and_each_wait(pipeline: Module) -> None:
    graph = inspect(pipeline, "--dot")
    assert re.findall(r'label="device (\d)', graph) == ["0", "1"]
    assert re.findall(r"(\w+) -> (\w+);", graph) == [("f0p0", "f0p1")]


def test_disassembly_shows_bytecode_transfers_and_commands(pipeline: Module) -> None:
    listing = inspect(pipeline, "--disassemble")
    assert "0: submit partition 0\n  1: submit partition 1\n  2: return\n" in listing
    assert re.search(r"transfer arena0\[\d+ \+1024\] on device 0 -> arena1\[", listing)
    assert re.search(r"dispatch \S+\(.*\) -> output0\[0 \+2048\]", listing)


def test_names_stay_text_in_json(awkward: Module) -> None:
    assert json.loads(inspect(awkward, "--json"))["functions"][0]["name"] == AWKWARD_NAME


def test_names_stay_text_in_dot(awkward: Module) -> None:
    assert r'label="a\"b\\N&amp;lt;\\x0aé"' in inspect(awkward, "--dot")


def test_names_cannot_break_a_line_of_the_summary(awkward: Module) -> None:
    assert r'function a"b\N&lt;\x0aé' in inspect(awkward).splitlines()


def test_damaged_module_is_refused(pipeline: Module) -> None:
    pipeline.path.write_bytes(pipeline.path.read_bytes()[:-1])
    with pytest.raises(ToolError, match=r"damaged: found \d+ bytes, expected \d+"):
        inspect(pipeline)


def test_two_views_at_once_are_wrong_usage(awkward: Module) -> None:
    with pytest.raises(RuntimeError, match="status 2"):
        inspect(awkward, "--json", "--dot")
