"""What `weir-run --trace` writes and prints."""

import json
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from safetensors.numpy import save_file

from tests.compatibility import programs
from tests.e2e.cases.case import Case
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import ROOT, Module


def two_stages(x):
    y = transfer(jnp.tanh(x @ x), device=1)
    return y @ y


FIRST_LINE = two_stages.__code__.co_firstlineno


def trace_module(module, *inputs):
    """The events, and what was printed."""
    path = module.weir.scratch / "trace"
    printed = module.weir.call("weir-run", *module.run_arguments(*inputs), "--trace", path)
    return json.loads(path.read_text())["traceEvents"], printed


def trace(weir, function, x, name="main", weights=None):
    case = Case(function, (x,), weights).export()
    return trace_module(weir.compile({name: case.text}, weights=case.weights), x)


def select(events, **fields):
    return [event for event in events if fields.items() <= event.items()]


def is_inside(time, span):
    return span["ts"] <= time <= span["ts"] + span["dur"] + 1e-3


def test_each_device_has_a_track_of_dispatches_named_by_source_line(weir, rng):
    events, _ = trace(weir, two_stages, rng.matrix(16, 16))
    for device, line in enumerate([FIRST_LINE + 1, FIRST_LINE + 2]):
        (track,) = select(events, name="thread_name", tid=device)
        (partition,) = select(events, cat="partition", tid=device)
        (dispatch,) = select(events, cat="dispatch", tid=device)
        assert track["args"]["name"].startswith(f"device {device} (cpu")
        assert f"test_trace.py:{line}:" in dispatch["name"]
        assert is_inside(dispatch["ts"], partition)
    assert [(e["tid"], e["args"]["bytes"]) for e in select(events, cat="transfer")] == [(0, 1024)]


def test_each_wait_of_a_loop_is_an_arrow_forward_in_time(weir, rng):
    def loop(x):
        return lax.fori_loop(0, 3, lambda _, y: transfer(two_stages(y), device=0), x)

    events, _ = trace(weir, loop, rng.matrix(16, 16))
    arrows = list(zip(select(events, ph="s"), select(events, ph="f"), strict=True))
    directions = [(start["tid"], finish["tid"]) for start, finish in arrows]
    assert directions.count((0, 1)) >= 3  # Device 1 also waits before it overwrites the state.
    assert directions.count((1, 0)) == 2
    for start, finish in arrows:
        assert start["id"] == finish["id"]
        assert start["ts"] < finish["ts"]
        for end in (start, finish):
            partitions = select(events, cat="partition", tid=end["tid"])
            assert any(is_inside(end["ts"], partition) for partition in partitions)


def test_prints_the_costliest_dispatches_and_each_busy_share(weir, rng):
    _, printed = trace(weir, two_stages, rng.matrix(16, 16))
    shares = re.findall(r"^ +[\d.]+ +([\d.]+)% +1 .*test_trace\.py:\d+", printed, re.MULTILINE)
    assert len(shares) == 3
    assert list(map(float, shares)) == sorted(map(float, shares), reverse=True)
    busy = re.findall(r"^device (\d) .*: busy ([\d.]+)%", printed, re.MULTILINE)
    assert [device for device, _ in busy] == ["0", "1"]
    assert sum(float(share) for _, share in busy) <= 100.1  # The stages cannot overlap.


def list_layers(events):
    return [event["args"].get("layer") for event in select(events, cat="dispatch")]


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_a_dispatch_has_its_kind_shapes_layer_and_rates(weir, rng, target):
    def dense(params, x):
        with jax.named_scope("block3"), jax.named_scope("attn"):
            return jnp.tanh(x @ params["w"])

    weir, weights = replace(weir, target=target), {"w": rng.matrix(64, 48)}
    events, printed = trace(weir, dense, rng.normal(32, 64), weights=weights)
    operations = 2 * 32 * 64 * 48 + 32 * 48  # The product, and the tanh.
    size = 4 * (32 * 64 + 64 * 48 + 32 * 48)
    shapes = "f32[32,64], f32[64,48] -> f32[32,48]"

    (dispatch,) = select(events, cat="dispatch")
    seconds = dispatch["dur"] / 1e6
    assert dispatch["args"] | {"source": "", "kernel": ""} == {
        "source": "",
        "kernel": "",
        "kind": "contraction",
        "layer": "block3/attn",
        "shapes": shapes,
        "operations": operations,
        "bytes": size,
        "flops_per_second": pytest.approx(operations / seconds),
        "bytes_per_second": pytest.approx(size / seconds),
    }
    heading, row = (re.split(r"  +", line.strip()) for line in printed.splitlines()[-4:-2])
    cells = dict(zip(heading, row, strict=True))
    assert [cells[key] for key in ("kind", "layer", "shapes")] == [
        "contraction",
        "block3/attn",
        shapes,
    ]
    assert float(cells["GFLOP/s"]) == pytest.approx(operations / seconds / 1e9, abs=0.006)
    assert float(cells["GB/s"]) == pytest.approx(size / seconds / 1e9, abs=0.006)
    assert "By kind: contraction 100.0%" in printed


def test_a_layer_has_the_scopes_of_all_its_callers_and_none_of_jaxs_own(weir, rng):
    @jax.jit
    def attend(x):
        with jax.named_scope("attn"):
            return jnp.einsum("ij,kj->ik", x, x)

    def model(x):
        for index in range(2):
            with jax.named_scope(f"block{index}"):
                x = attend(x)
        with jax.named_scope("loop"):
            return lax.scan(lambda y, _: (attend(y), None), x, length=2)[0]

    events, _ = trace(weir, model, rng.matrix(16, 16))
    products = [e for e in select(events, cat="dispatch") if e["args"]["kind"] == "contraction"]
    assert list_layers(products) == ["block0/attn", "block1/attn", "loop/attn", "loop/attn"]


def test_without_scopes_a_layer_is_named_after_its_largest_weight(weir, rng):
    def model(params, x):
        y = (x @ params["up"] + params["bias"]) @ (2 * params["down"]).T
        return y @ y.T

    weights = {"bias": rng.normal(32), "up": rng.matrix(16, 32), "down": rng.matrix(16, 32)}
    events, _ = trace(weir, model, rng.normal(8, 16), weights=weights)
    assert list_layers(events) == ["up", "down", None]


@pytest.mark.parametrize("version", ["version1", "version2"])
def test_a_module_that_does_not_describe_its_work_is_traced_without_figures(weir, version):
    case, weights = programs.build(programs.placed), weir.scratch / "weights.safetensors"
    save_file(case.weights, weights)
    module = Module(weir, ROOT / "tests" / "compatibility" / version / "placed.weir", (weights,))
    events, printed = trace_module(module, *case.inputs)
    keys = {key for event in select(events, cat="dispatch") for key in event["args"]}
    assert keys == {"source", "kernel", "layer"}
    heading = "total ms share count each us GB/s kind layer kernel source"
    assert heading in " ".join(printed.split())
    totals = module.plan()["totals"]
    assert (totals["operations"], totals["bytes"]) == (None, None)


def test_a_scope_cannot_break_a_line_of_the_summary(weir, rng):
    events, printed = trace(weir, jax.named_scope("a\nb")(lambda x: x * x), rng.normal(4))
    assert list_layers(events) == ["a\nb"]
    assert r"  a\x0ab  " in printed


def test_names_stay_text(weir, rng):
    name = 'a"b\\\n<é'
    events, _ = trace(weir, jnp.tanh, rng.normal(4), name)
    assert select(events, name="process_name")[0]["args"]["name"] == name
