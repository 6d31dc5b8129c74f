"""Sharded programs whose sizes vary: compiled once, and compared with XLA at many sizes."""

import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Random, export
from tests.e2e.cases.sharded import make_mesh
from tests.e2e.support import random_sharded
from tests.e2e.support.processes import launch
from tests.e2e.support.tools import assert_close, load_array, repeat_flag


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("random_sharded") // 4))


def symbolic(shapes):
    """An argument for each shape, as in `b, 8`. One that ends in `i` holds integers."""
    scope = jax.export.SymbolicScope()
    return [
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(shape.removesuffix("i"), scope=scope),
            np.int32 if shape.endswith("i") else np.float32,
        )
        for shape in shapes
    ]


def make_inputs(shapes, **sizes):
    r = Random(sum(sizes.values()))
    return [
        r.integers(*shape, high=8) if text.endswith("i") else r.normal(*shape, scale=0.5)
        for text in shapes
        for shape in [eval(f"[{text.removesuffix('i')}]", sizes)]
    ]


def check(module, function, shapes, calls):
    for sizes in calls:
        print(sizes)  # pytest shows this if the call fails.
        inputs = make_inputs(shapes, **sizes)
        expected = jax.tree.leaves(jax.jit(function)(*inputs))
        assert_close(module.run(*inputs), expected, 1e-4, 1e-4)


def collectives(module, field="kind"):
    partitions = [p for p in module.plan()["partitions"] if p["device"] == 0]
    return [collective[field] for p in partitions for collective in p["collectives"]]


def shard_flags(mesh, *rules):
    return ["--mesh", mesh, *repeat_flag("--shard", rules)]


def check_like_static(weir, function, shapes, flags, calls):
    """Also checks that the module has the collectives of a static one of the largest size."""
    most = {name: max(call[name] for call in calls) for name in calls[0]}
    dims = repeat_flag("--dim", (f"{name}=1..{size}" for name, size in most.items()))
    module = weir.compile(export(function, *symbolic(shapes)), *dims, *flags)
    static = weir.compile(export(function, *make_inputs(shapes, **most)), *flags)
    assert sorted(collectives(module)) == sorted(collectives(static))
    check(module, function, shapes, calls)
    return module


def encoder(tokens, table, places, qkv, up, down):
    batch, length = tokens.shape
    x = table[tokens] + places[jnp.arange(length)]
    q, k, v = jnp.split((x @ qkv).reshape(batch, length, 2, 12), 3, -1)
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
    return x + jax.nn.gelu(x @ up) @ down


ENCODER = ["b, n i", "8, 8", "16, 8", "8, 24", "8, 16", "16, 8"]
CALLS = [{"b": b, "n": n} for b, n in [(1, 1), (3, 6), (5, 13), (8, 16)]]


def train(tokens, table, places, qkv, up, down):
    def loss(weights):
        logits = encoder(tokens, *weights).reshape(-1, 8)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), tokens.reshape(-1, 1), 1).mean()

    weights = [table, places, qkv, up, down]
    value, gradients = jax.value_and_grad(loss)(weights)
    return value, [w - gradient for w, gradient in zip(weights, gradients, strict=True)]


PARALLEL = {
    "data": shard_flags("x=4", "tokens=x,_"),
    "sequence": shard_flags("x=4", "tokens=_,x"),
    "data_and_tensor": shard_flags("x=2,y=2", "tokens=x,_", "up=_,y", "down=y,_"),
}


@pytest.mark.parametrize("kind", PARALLEL)
def test_a_forward_pass_communicates_as_a_static_one_does(weir, kind):
    check_like_static(weir, encoder, ENCODER, PARALLEL[kind], CALLS)


def test_a_training_step_communicates_as_a_static_one_does(weir):
    check_like_static(weir, train, ENCODER, PARALLEL["data"], CALLS[1:])


def test_each_device_works_on_an_equal_share_of_the_true_batch(weir):
    source = weir.new_folder() / "model.mlir"
    source.write_text(export(lambda x, w: jnp.tanh(x @ w).sum(0), *symbolic(["b, 8", "8, 8"])))
    flags = ["--dim", "b=1..64", *shard_flags("x=4", "x=x,_"), "--emit", "trim-to-extents"]
    (product,) = re.findall(r"dot_general.*", weir.call("weir-compile", source, *flags))
    assert """weir.extents = [#weir.size<floordiv("b"[0](1, 64) + 3, 4)>, 8]""" in product


def test_a_convolution_exchanges_only_the_ends_of_its_shards(weir):
    def layers(x, first, second):
        x = jnp.tanh(lax.conv(x, first, [1], "SAME"))
        x = lax.reduce_window(x, -np.inf, lax.max, [1, 1, 3], [1, 1, 2], "SAME")
        return lax.conv(x, second, [1], "SAME")

    def with_gradients(x, *filters):
        return layers(x, *filters), jax.grad(lambda *all: layers(*all).sum(), (0, 1))(x, *filters)

    shapes, flags = ["1, 2, 2*n", "2, 2, 5", "2, 2, 3"], shard_flags("x=4", "x=_,_,x")
    module = weir.compile(export(layers, *symbolic(shapes)), "--dim", "n=1..500", *flags)
    sent = collectives(module, "bytes")
    assert len(sent) == 3
    assert max(sent) < 400  # The input has up to 8,000 bytes.
    check(module, layers, shapes, [{"n": n} for n in (1, 3, 9, 500)])
    module = weir.compile(export(with_gradients, *symbolic(shapes)), "--dim", "n=1..24", *flags)
    check(module, with_gradients, shapes, [{"n": n} for n in (2, 7, 24)])


def test_a_table_stays_whole_and_one_row_is_taken_without_gathering_all(weir):
    def first(x, places):
        return jnp.tanh(x + places[: x.shape[0]])[0]

    shape = jax.export.symbolic_shape("n, 8", constraints=["n <= 64"])
    text = export(first, jax.ShapeDtypeStruct(shape, np.float32), np.zeros((64, 8), np.float32))
    module = weir.compile(text, *shard_flags("x=4", "x=x,_"))
    assert module.plan()["inputs"][1]["sharding"]["tiles"] == [1, 1]
    assert sum(collectives(module, "bytes")) <= 2 * 4 * 32  # Twice a row from each device.
    check(module, first, ["n, 8", "64, 8"], [{"n": 1}, {"n": 7}])


@pytest.fixture(params=["shardy", "gspmd"])
def annotations(request):
    jax.config.update("jax_use_shardy_partitioner", request.param == "shardy")
    yield
    jax.config.update("jax_use_shardy_partitioner", True)


def test_the_shardings_and_donations_of_an_export_are_kept(weir, annotations):
    mesh = make_mesh(x=2, y=2)

    def step(state):
        columns = lax.with_sharding_constraint(state * 2, NamedSharding(mesh, P(None, "x")))
        return columns - columns.mean(0)

    rows, shapes = NamedSharding(mesh, P(("y", "x"))), ["4*b, 6"]
    text = export(step, *symbolic(shapes), in_shardings=rows, out_shardings=rows, donate_argnums=0)
    module = weir.compile(text, "--dim", "b=1..5")
    (taken,), (given,) = module.plan()["inputs"], module.plan()["outputs"]
    tiling = {"tiles": [4, 1], "tile_of_device": [0, 2, 1, 3]}
    assert taken["sharding"] == given["sharding"] == tiling
    assert given["donor"] == 0
    check(module, step, shapes, [{"b": b} for b in (1, 2, 5)])


def test_shard_map_has_only_the_collectives_that_it_names(weir, annotations):
    def each(x):
        rows = lax.all_gather(x, "x", tiled=True).cumsum(0)
        x = lax.psum_scatter(rows * lax.axis_index("y"), "x", tiled=True)
        x = lax.all_to_all(x, "y", 1, 0, tiled=True)[::-1]
        return lax.ppermute(x, "x", [(0, 1), (1, 2)]), lax.psum(x, ("x", "y"))

    mesh, shapes = make_mesh(x=3, y=2), ["3*b, 4*n"]
    specs = P("x", "y"), P()
    function = jax.shard_map(each, mesh=mesh, in_specs=specs[0], out_specs=specs, check_vma=False)
    module = weir.compile(export(function, *symbolic(shapes)), "--dim", "b=1..4", "--dim", "n=1..3")
    named = ["all_gather", "reduce_scatter", "all_to_all", "permute", "all_reduce"]
    assert sorted(collectives(module)) == sorted(named)
    check(module, function, shapes, [{"b": b, "n": n} for b, n in [(1, 1), (3, 2), (4, 3)]])


def test_a_training_step_runs_across_processes(weir):
    flags = ["--dim", "b=1..8", "--dim", "n=1..16", *PARALLEL["data_and_tensor"]]
    module = weir.compile(export(train, *symbolic(ENCODER)), *flags)
    inputs = make_inputs(ENCODER, b=3, n=6)
    outputs = [weir.new_folder() / "y.npy" for _ in module.plan()["outputs"]]
    arguments = module.run_arguments(*inputs, devices=weir.devices(2))
    command = [weir.bin / "weir-run", *arguments, "--distributed"]
    with launch(weir, [[*command, *repeat_flag("--output", outputs)]] * 2) as processes:
        assert [process.output() for process in processes] == ["", ""]
    expected = jax.tree.leaves(jax.jit(train)(*inputs))
    assert_close([load_array(output) for output in outputs], expected, 1e-4, 1e-4)


def test_random_ops_match_their_unsharded_results(weir, seed):
    text, flags, calls = random_sharded.generate_varying(seed)
    module = replace(weir, stress_seed=weir.stress_seed + seed).compile(text, *flags)
    for inputs, expected in calls:
        assert_close(module.run(*inputs), expected)
