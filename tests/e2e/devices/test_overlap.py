"""Large transfers and collectives run beside other work, in bounded memory, with XLA's results."""

import json
from dataclasses import replace
from itertools import pairwise

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case
from tests.e2e.cases.sharded import Sharded, make_mesh, per_device
from tests.e2e.cases.streams import transfer

WIDTH = 768
MATRIX_BYTES = 4 * WIDTH * WIDTH  # Large enough for the Transfer queue.
BUDGET_TENSORS = 4


def partitions(module, device=0):
    return [p for p in module.plan()["partitions"] if p["device"] == device]


def describe(module, device=0):
    """Each partition's dispatch count, or on the Transfer queue what it moves."""
    return [
        p["dispatches"]
        if p["queue"] == "compute"
        else "+".join([c["kind"] for c in p["collectives"]] + ["transfer"] * len(p["transfers"]))
        for p in partitions(module, device)
    ]


def count_dispatches_beside(module, device=0):
    """For each partition of the Transfer queue: the dispatches between its start and its end."""
    own, counts = partitions(module, device), []
    for index, started in enumerate(own):
        if started["queue"] == "compute":
            continue
        queue = {p["id"] for p in own[index:] if p["queue"] == "transfer"}
        counts.append(0)
        for later in (p for p in own[index:] if p["queue"] == "compute"):
            if queue & {*later["waits"], *later["extra_waits"]}:
                break
            counts[-1] += later["dispatches"]
    return counts


def collectives(module):
    return [c for p in partitions(module) for c in p["collectives"]]


def arena_bytes(module, device=0):
    return module.plan()["temporary_bytes"][device]


def forward(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return x


def loss(weights, x):
    return (forward(weights, x) ** 2).sum() / len(x)


def train(weights, x):
    return [w - 0.5 * g for w, g in zip(weights, jax.grad(loss)(weights, x), strict=True)]


def layers(rng, function, count, weight_spec, out_specs, donate=()):
    case = Case(function, (list(rng.matrix(count, WIDTH, WIDTH)), rng.normal(256, WIDTH)))
    case = replace(case, donate=donate)
    return Sharded(case, make_mesh(d=2), (weight_spec, P("d")), out_specs).export()[0]


def test_every_gradient_of_a_data_parallel_step_is_summed_beside_other_work(weir, rng):
    module = weir.check(layers(rng, train, 4, P(), P(), donate=(0,)))
    beside = count_dispatches_beside(module)
    assert len(beside) == len(collectives(module)) == 4
    assert min(beside) >= 2
    assert [output["donor"] for output in module.plan()["outputs"]] == [0, 1, 2, 3]


def test_gradients_that_are_returned_overlap_the_backward_pass_in_bounded_memory(weir, rng):
    count = 10
    module = weir.check(layers(rng, jax.grad(loss), count, P(), P()))
    assert len(count_dispatches_beside(module)) >= count - 1
    activations = 2 * count * 128 * WIDTH * 4
    assert arena_bytes(module) <= activations + (3 + BUDGET_TENSORS) * MATRIX_BYTES


def test_sharded_weights_are_gathered_one_layer_ahead(weir, rng):
    def gathering(weights, x):
        for w in weights:
            x = jnp.tanh(x @ lax.all_gather(w, "d", tiled=True))
        return x

    program = jax.shard_map(gathering, mesh=make_mesh(d=2), in_specs=P("d"), out_specs=P("d"))
    module = weir.check(layers(rng, program, 6, P("d"), P("d")))
    assert describe(module) == [0, "all_gather", 1] + ["all_gather", 1] * 4 + [1]
    assert 2 * MATRIX_BYTES <= arena_bytes(module) < 2.5 * MATRIX_BYTES


def test_a_fully_sharded_step_overlaps_its_gathers_and_its_scatters(weir, rng):
    def layer(h, shard):
        return jnp.tanh(h @ lax.all_gather(shard, "d", tiled=True))

    def step(shards, x):
        def sharded_loss(shards):
            h = x
            for shard in shards:
                h = jax.checkpoint(layer)(h, shard)
            return (h**2).sum() / len(x)

        gradients = jax.grad(sharded_loss)(shards)
        return [w - 0.5 * g for w, g in zip(shards, gradients, strict=True)]

    count = 6
    program = jax.shard_map(step, mesh=make_mesh(d=2), in_specs=P("d"), out_specs=P("d"))
    module = weir.check(layers(rng, program, count, P("d"), P("d"), donate=(0,)))
    assert describe(module).count("all_gather") >= 2 * count - 1
    assert describe(module).count("reduce_scatter") >= count - 1
    assert min(count_dispatches_beside(module)) >= 1


def test_a_scan_over_layers_overlaps_within_each_step(weir, rng):
    def stacked_loss(weights, x):
        return (lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weights)[0] ** 2).sum() / len(x)

    case = Case(jax.grad(stacked_loss), (rng.matrix(3, WIDTH, WIDTH), rng.normal(256, WIDTH)))
    module = weir.check(Sharded(case, make_mesh(d=2), (P(), P("d")), P()).export()[0])
    (beside,) = count_dispatches_beside(module)
    assert beside >= 1


def test_a_large_sum_with_nothing_beside_it_stays_in_its_partition(weir, rng):
    def tensor_parallel(weights, x):
        for up, down in weights:
            x = x + lax.psum(jnp.tanh(x @ up) @ down, "m")
        return x

    weights = [(rng.matrix(WIDTH, 64), rng.matrix(64, WIDTH)) for _ in range(3)]
    case = Case(tensor_parallel, (weights, rng.normal(1024, WIDTH)))
    specs = ([(P(None, "m"), P("m"))] * 3, P())
    module = weir.check(per_device(case, make_mesh(m=2), specs, P()).export()[0])
    assert len(partitions(module)) == 1
    assert [c["bytes"] for c in collectives(module)] == [4 * 1024 * WIDTH] * 3


def test_attention_is_not_cut_for_the_values_that_it_gathers(weir, rng):
    def attend(q, k, v):
        keys = lax.all_gather(k, "s", tiled=True)
        return jax.nn.softmax(q @ keys.T / 16) @ lax.all_gather(v, "s", tiled=True)

    program = jax.shard_map(attend, mesh=make_mesh(s=2), in_specs=P("s"), out_specs=P("s"))
    case = Case(program, (rng.normal(512, 128), rng.normal(4096, 128), rng.normal(4096, 128)))
    module = weir.check(Sharded(case, make_mesh(s=2), P("s"), P("s")).export()[0])
    assert describe(module) == [1]


def normalize(weights):
    return weights / jnp.abs(weights).sum(-1, keepdims=True)


def retain(scores):
    distance = jnp.arange(scores.shape[-1])[:, None] - jnp.arange(scores.shape[-1])
    decayed = scores * jnp.where(distance >= 0, 0.97 ** jnp.abs(distance), 0)
    return decayed / jnp.maximum(jnp.abs(decayed).sum(-1, keepdims=True), 1)


ATTENTION_WEIGHTS = {
    "softmax": jax.nn.softmax,
    "base_2": lambda scores: normalize(2 ** (scores - scores.max(-1, keepdims=True))),
    "l1": normalize,
    "retention": retain,
}


@pytest.mark.parametrize("weigh", ATTENTION_WEIGHTS.values(), ids=ATTENTION_WEIGHTS)
def test_attention_stores_no_scores_while_weights_are_gathered(weir, rng, weigh):
    heads = WIDTH // 64

    def model(weights, x):
        for *projections, out in weights:
            q, k, v = ((x @ w).reshape(2, -1, heads, 64) for w in projections)
            scores = jnp.einsum("bthd,bshd->bhts", q, k) / 8
            x = x + jnp.einsum("bhts,bshd->bthd", weigh(scores), v).reshape(x.shape) @ out
        return x

    def export(tokens):
        weights = [list(layer) for layer in rng.matrix(2, 4, WIDTH, WIDTH)]
        case = Case(model, (weights, rng.normal(2, tokens, WIDTH)))
        return Sharded(case, make_mesh(d=2), (P("d"), P("d")), P("d")).export()[0]

    weir.check(export(128))
    tokens = 1024
    module = weir.compile(export(tokens).text)
    assert count_dispatches_beside(module)
    assert arena_bytes(module) < 4 * heads * tokens * tokens


@pytest.mark.parametrize("spec", [P(), P("d")], ids=["all_reduce", "reduce_scatter"])
def test_small_gradients_share_one_collective(each_target, rng, spec):
    def small_loss(params, x):
        for w, bias, gain in params:
            x = jnp.tanh(x @ w + bias) * gain
        return (x**2).mean()

    widths = [6, 34, 70, 10, 128]
    params = [
        (rng.matrix(rows, columns), rng.normal(columns), rng.normal(columns))
        for rows, columns in pairwise(widths)
    ]
    case = Case(jax.grad(small_loss), (params, rng.normal(1024, widths[0])))
    module = each_target.check(Sharded(case, make_mesh(d=2), (P(), P("d")), spec).export()[0])
    (bucket,) = collectives(module)
    assert bucket["reason"].startswith("bucket of 12")


def test_medium_gradients_fill_buckets_that_overlap_the_backward_pass(weir, rng):
    count, width = 24, 512
    case = Case(train, (list(rng.matrix(count, width, width)), rng.normal(128, width)), donate=(0,))
    module = weir.check(per_device(case, make_mesh(d=2), (P(), P("d")), P()).export()[0])
    assert [c["bytes"] for c in collectives(module)] == [8 << 20] * 3
    assert len(count_dispatches_beside(module)) == 3


def test_a_bucket_keeps_few_tensors_live_for_the_ops_that_wait_for_it(weir, rng):
    def accumulate(x, w):
        total, h = lax.psum(x, "d"), x
        for _ in range(40):
            h = jnp.tanh(h @ w)
            total = total + h
        return total, lax.psum((h * h).mean(), "d")[None]

    def export(rows):
        case = Case(accumulate, (rng.normal(2 * rows, 64), rng.matrix(64, 64) / 2))
        return per_device(case, make_mesh(d=2), (P("d"), P()), P("d")).export()[0]

    assert len(collectives(weir.check(export(rows=16)))) == 1
    large = weir.compile(export(rows=4096).text)  # Each step's result takes 1 MiB.
    assert len(collectives(large)) == 2
    assert arena_bytes(large) <= 4 << 20


def test_a_bucket_holds_only_one_reduction_type_and_grouping(weir, rng):
    def reductions(x, n):
        return [
            reduce(value * factor, axis)
            for factor in (1, 3)
            for reduce in (lax.psum, lax.pmax)
            for value in (x, n)
            for axis in "xy"
        ]

    mesh, spec = make_mesh(x=2, y=2), P("x", "y")
    program = jax.shard_map(reductions, mesh=mesh, in_specs=spec, out_specs=spec)
    case = Case(program, (rng.normal(6, 10), rng.integers(6, 10, high=99)))
    module = weir.check(Sharded(case, mesh, spec, spec).export()[0])
    assert [c["reason"].split(",")[0] for c in collectives(module)] == ["bucket of 2"] * 8


def pipeline(rng, count):
    def program(params, batches):
        sent = [transfer(jnp.tanh(x @ params["up"]), device=1) for x in batches]
        return [jnp.tanh(h @ params["down"]) for h in sent]

    params = {"up": rng.matrix(128, WIDTH), "down": rng.matrix(WIDTH, 16)}
    return Case(program, (list(rng.normal(count, WIDTH, 128)),), params)


def test_a_stage_computes_the_next_batch_while_it_sends_one(weir, rng):
    count = 10
    module = weir.check(pipeline(rng, count))
    assert describe(module) == [1, "transfer"] * (count - 1) + [1]
    assert min(count_dispatches_beside(module)) >= 1
    assert arena_bytes(module) <= (1 + BUDGET_TENSORS) * MATRIX_BYTES


def test_an_input_is_fetched_while_the_one_before_is_used(weir, rng):
    def program(params, batches):
        return [jnp.tanh(transfer(x, device=1) @ params["w"]) for x in batches]

    case = Case(program, (list(rng.normal(3, WIDTH, WIDTH)),), {"w": rng.matrix(WIDTH, 128)})
    assert describe(weir.check(case), device=1).count("transfer") == 2


def test_transfers_in_a_loop_end_within_each_iteration(weir, rng):
    def program(params, a, b):
        def step(_, batches):
            sent = [transfer(jnp.tanh(x @ params["up"]), device=1) for x in batches]
            return [transfer(jnp.tanh(h @ params["down"]), device=0) for h in sent]

        return lax.fori_loop(0, 3, step, [a, b])

    params = {"up": rng.matrix(128, WIDTH), "down": rng.matrix(WIDTH, 128)}
    module = weir.check(Case(program, tuple(rng.normal(2, WIDTH, 128)), params))
    assert count_dispatches_beside(module) == [1]


def test_the_tools_show_the_transfer_queue(weir, rng):
    case, trace = pipeline(rng, 2).export(), weir.scratch / "trace.json"
    module = weir.compile(case.text, weights=case.weights)
    (sender,) = [p["id"] for p in partitions(module) if p["queue"] == "transfer"]
    summary = weir.call("weir-inspect", module.path)
    assert f"partition {sender} on device 0: on the transfer queue" in summary
    listing = weir.call("weir-inspect", module.path, "--disassemble")
    assert f"partition {sender}: device 0, transfer queue" in listing
    assert weir.call("weir-inspect", module.path, "--dot").count("on the transfer queue") == 1

    module.run(*case.inputs, flags=("--trace", trace))
    events = json.loads(trace.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert names.keys() == {0, 1, 2}
    assert names[2] == f"{names[0]}, transfer queue"
    on_track = [e["name"].split()[0] for e in events if e["ph"] == "X" and e["tid"] == 2]
    assert on_track == ["partition", "transfer"]


def test_under_stress_small_collectives_overlap_too(weir, rng, monkeypatch):
    case = Case(train, (list(rng.matrix(5, 32, 32)), rng.normal(16, 32)))
    exported = Sharded(case, make_mesh(d=2), (P("d"), P("d")), P("d")).export()[0]
    queues = set()
    for seed in range(3):
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
        queues |= {p["queue"] for p in partitions(weir.check(exported))}
    assert queues == {"compute", "transfer"}
