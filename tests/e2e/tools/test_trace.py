"""What `weir-run --trace` writes and prints."""

import json
import re

import jax.numpy as jnp
from jax import lax

from tests.e2e.cases.case import Case
from tests.e2e.cases.streams import transfer


def two_stages(x):
    y = transfer(jnp.tanh(x @ x), device=1)
    return y @ y


FIRST_LINE = two_stages.__code__.co_firstlineno


def trace(weir, function, x, name="main"):
    """The events, and what was printed."""
    module, path = weir.compile({name: Case(function, (x,)).export().text}), weir.scratch / "trace"
    printed = weir.call("weir-run", *module.run_arguments(x), "--trace", path)
    return json.loads(path.read_text())["traceEvents"], printed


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


def test_names_stay_text(weir, rng):
    name = 'a"b\\\n<é'
    events, _ = trace(weir, jnp.tanh, rng.normal(4), name)
    assert select(events, name="process_name")[0]["args"]["name"] == name
