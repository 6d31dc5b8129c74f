"""Sharded programs give the unsharded results, and move about as few bytes as under XLA."""

import itertools
import re
import subprocess
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases import models, sharded
from tests.e2e.cases.case import Case, Random, export
from tests.e2e.cases.sharded import Sharded, make_mesh
from tests.e2e.support import random_collectives, random_sharded
from tests.e2e.support.tools import ToolError, assert_close

MAX_TRAFFIC_RATIO = 1.25  # Relative to XLA's.
# Cases that cover every form of GSPMD's annotations. After import, they are the same as Shardy's.
GSPMD = [
    name
    for name in sharded.suite
    if name.startswith(("shard_map", "partial", "permuted", "constraint", "explicit", "one_dim"))
]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("random_sharded")))


@cache
def exported(name):
    return sharded.suite[name](Random()).export()


def collectives(module):
    return [c for p in module.plan()["partitions"] if p["device"] == 0 for c in p["collectives"]]


def traffic(module):
    return sum(collective["bytes"] for collective in collectives(module))


@pytest.mark.parametrize("name", sharded.suite)
def test_matches_xla(weir, name):
    case, xla_traffic = exported(name)
    assert traffic(weir.check(case)) <= MAX_TRAFFIC_RATIO * xla_traffic


@pytest.mark.parametrize("name", GSPMD)
def test_matches_xla_from_gspmd_annotations(weir, name):
    case, xla_traffic = exported(name)
    text = sharded.suite[name](Random()).text(shardy=False)
    assert set(re.findall(r"\b(mhlo\.sharding|sdy\.)", text)) == {"mhlo.sharding"}
    assert traffic(weir.check(replace(case, text=text))) <= MAX_TRAFFIC_RATIO * xla_traffic


def test_random_ops_match_their_unsharded_results(weir, monkeypatch, seed):
    if seed % 4 == 3:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    weir.check(random_sharded.generate(seed))


def test_random_collectives_match_xla(weir, monkeypatch, seed):
    if seed % 4:  # Even these tiny collectives then go to the Transfer queue.
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    replace(weir, stress_seed=weir.stress_seed + seed).check(random_collectives.generate(seed))


@pytest.mark.parametrize("stress_seed", range(4))
def test_shardings_that_cost_more_give_the_same_results(weir, monkeypatch, stress_seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(stress_seed))
    weir.check(random_sharded.generate(stress_seed))


def matrix_shardings():
    """All 49 shardings of a matrix on a mesh of three axes."""
    return [
        (axes[:cut], axes[cut:])
        for count in range(4)
        for axes in itertools.permutations("xyz", count)
        for cut in range(count + 1)
    ]


def test_every_sharding_of_a_matrix_becomes_every_other(weir):
    """Each device reports the tiles that it got, so that a wrong copy cannot hide."""
    mesh, shardings = make_mesh(x=2, y=2, z=2), matrix_shardings()
    specs = [P(*(axes or None for axes in dims)) for dims in shardings]
    inputs = list(np.arange(len(specs) * 64, dtype=np.int32).reshape(-1, 8, 8))

    def report(spec, matrices):
        identity = jax.shard_map(
            lambda *tiles: tiles,
            mesh=mesh,
            in_specs=spec,
            out_specs=P(("x", "y", "z")),
            check_vma=False,
        )
        return identity(*matrices)

    text = export(
        lambda *matrices: [report(spec, matrices) for spec in specs],
        *inputs,
        in_shardings=[NamedSharding(mesh, spec) for spec in specs],
    )
    expected = []
    for spec in specs:
        places = NamedSharding(mesh, spec).devices_indices_map((8, 8))
        expected += [np.concatenate([x[places[d]] for d in mesh.devices.flat]) for x in inputs]
    module = weir.compile(text)
    assert_close(module.run(*inputs, devices=",".join(["cpu:threads=1"] * 8)), expected)


@pytest.mark.parametrize("count", [3, 8])
def test_large_sums_give_every_device_the_same_bits(weir, rng, count):
    """The size is prime, so the pieces are padded."""
    x = rng.normal(count, 50021)
    case = Case(lambda x: lax.psum(x, "x"), (x,))
    module = weir.compile(sharded.per_device(case, make_mesh(x=count), (P("x"),), P("x")).text())
    (sums,) = module.run(x)
    assert (sums == sums[0]).all()
    np.testing.assert_allclose(sums[0], x.sum(0), atol=1e-5)


def test_devices_that_diverge_before_a_collective_get_an_error(weir, rng):
    def lopsided(x):
        return lax.cond(lax.axis_index("x") == 0, lambda x: x + lax.psum(x, "x"), lambda x: x, x)

    x = rng.normal(4, 3)
    text = sharded.per_device(Case(lopsided, (x,)), make_mesh(x=2), (P("x"),), P("x")).text()
    with pytest.raises(ToolError, match=r"device 0 reached a collective.* device 1 took another"):
        weir.compile(text).run(x)


def test_a_manual_region_on_one_device_needs_no_collective(weir, rng):
    def alone(x):
        return lax.all_gather(x, "x", tiled=True) + lax.psum(x, "x") + lax.axis_index("x")

    case, _ = sharded.per_device(
        Case(alone, (rng.normal(4, 3),)), make_mesh(x=1), (P("x"),), P("x")
    ).export()
    assert weir.check(case, devices=weir.devices(3)).report["devices"] == 1


@pytest.mark.parametrize("axis", ["a", "b"])
def test_unreduced_values_are_sums_outside_a_manual_region(weir, rng, axis):
    mesh = make_mesh(jax.sharding.AxisType.Explicit, a=2, b=3)
    rows, partial = P(axis, None), P(None, None, unreduced={axis})

    def loss(w, x):
        w = jax.sharding.reshard(w, P(None, None, reduced={axis}))
        return (jax.shard_map(jnp.matmul, out_specs=rows)(x, w) ** 2).sum()

    def program(w, x):
        gram = jnp.einsum("bi,bj->ij", x, x, out_sharding=partial)
        total = jax.shard_map(lambda y: lax.psum(y, axis), in_specs=partial, out_specs=P())
        return jax.grad(loss)(w, x), total(gram)

    w, x = rng.normal(4, 5), rng.normal(6, 4)
    with jax.set_mesh(mesh):
        text = Sharded(Case(program, (w, x)), mesh, (P(), rows)).text()
    assert_close(weir.compile(text).run(w, x), [2 * x.T @ x @ w, x.T @ x], 1e-4, 1e-4)


def test_a_donated_input_is_updated_in_place_on_every_device(weir):
    module = weir.compile(exported("donation_left_to_compiler")[0].text)
    (before,), (after,) = module.plan()["inputs"], module.plan()["outputs"]
    assert after["donor"] == 0
    assert after["sharding"] == before["sharding"] == {"tiles": [2, 1], "tile_of_device": [0, 1]}


def test_another_number_of_devices_is_refused(weir):
    case, _ = exported("megatron_mlp")
    module = weir.compile(case.text, weights=case.weights)
    with pytest.raises(ToolError, match="found 4 devices, expected 2 devices to run 'main'"):
        module.run(*case.inputs, devices=weir.devices(4))


def test_inspect_gives_each_collective_with_its_line_and_reason(weir):
    case, _ = exported("megatron_mlp")
    module = weir.compile(case.text, weights=case.weights)
    (found,) = collectives(module)
    assert found["location"].startswith("models.py:")
    assert (
        f"all_reduce to 1.0 KiB among 2, at {found['location']}: partial results of dot_general"
        in weir.call("weir-inspect", module.path)
    )
    assert [p["device"] for p in module.plan()["partitions"]] == [0, 1]


def test_a_trace_shows_the_collectives_of_every_device(weir):
    case, trace = exported("megatron_mlp")[0], weir.scratch / "trace.json"
    weir.compile(case.text, weights=case.weights).run(*case.inputs, flags=("--trace", trace))
    assert trace.read_text().count('"name":"all_reduce ') >= 2


@pytest.mark.parametrize(("size", "warns"), [(1 << 10, False), (1 << 19, True)])
def test_gathering_a_large_tensor_whole_is_warned_of(weir, size, warns):
    source = weir.scratch / "sort.mlir"
    source.write_text(
        Sharded(
            Case(lambda x: x.sort(), (np.zeros(size, np.float32),)), make_mesh(x=2), (P("x"),)
        ).text()
    )
    command = [weir.bin / "weir-compile", source, "--emit", "partition"]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    warning = r"\S*test_sharding\.py:\S+ warning: every device gathers all 2097152 bytes.*sort.*"
    assert re.fullmatch(warning if warns else "", errors, re.S)


# Annotations that JAX does not write.


def program(count, argument, result, body="", preamble=""):
    """Doubles an 8x8 matrix, unless `body` makes %y."""
    return f"""
module attributes {{mhlo.num_partitions = {count} : i32}} {{
  {preamble}
  func.func @main(%x: tensor<8x8xi32> {{{argument}}}) -> (tensor<8x8xi32> {{{result}}}) {{
    {body or "%y = stablehlo.add %x, %x : tensor<8x8xi32>"}
    return %y : tensor<8x8xi32>
  }}
}}"""


def shardy(dims, mesh="m"):
    return f"sdy.sharding = #sdy.sharding<@{mesh}, {dims}>"


def gspmd(text):
    return f'mhlo.sharding = "{{{text}}}"'


MATRIX = np.arange(64, dtype=np.int32).reshape(8, 8)
MESHES = """
  sdy.mesh @m = <["x"=4]>
  sdy.mesh @turned = <["a"=2, "b"=2], device_ids=[2, 0, 3, 1]>
  sdy.mesh @odd = <["x"=4], device_ids=[0, 1, 3, 2]>"""
# An annotation, the tile counts that it means, and the tile of each device.
ANNOTATIONS = [
    (shardy('[{"x":(2)2}, {"x":(1)2}]'), [2, 2], [0, 2, 1, 3]),
    (shardy('[{"b"}p1, {}], replicated={"a"}', "turned"), [2, 1], [1, 1, 0, 0]),
    (shardy('[{}, {"x"}]', "odd"), [1, 4], [0, 1, 3, 2]),
    (gspmd("devices=[4,1]3,1,0,2"), [4, 1], [2, 1, 3, 0]),
    (gspmd("devices=[1,2,2]0,3,1,2 last_tile_dims={replicated}"), [1, 2], [0, 1, 1, 0]),
    (gspmd("devices=[2,2]<=[2,2]T(1,0)"), [2, 2], [0, 2, 1, 3]),
    (gspmd("maximal device=2"), [1, 1], [0, 0, 0, 0]),
]


@pytest.mark.parametrize("index", range(len(ANNOTATIONS)))
def test_each_device_gets_the_tile_that_its_position_calls_for(weir, index):
    ports = ANNOTATIONS[index], ANNOTATIONS[index - 1]
    module = weir.compile(program(4, ports[0][0], ports[1][0], preamble=MESHES))
    assert [port["sharding"] for port in module.plan()["inputs"] + module.plan()["outputs"]] == [
        {"tiles": tiles, "tile_of_device": places} for _, tiles, places in ports
    ]
    assert_close(module.run(MATRIX), [2 * MATRIX])


def test_only_an_open_dimension_gains_axes(weir):
    text = program(
        4, shardy('[{"a"}, {"b"}]', "turned"), shardy("[{}, {?}]", "turned"), preamble=MESHES
    )
    assert weir.compile(text).plan()["outputs"][0]["sharding"]["tiles"] == [1, 2]


def manual(body, mesh="m"):
    spec = f'[<@{mesh}, [{{"x"}}, {{}}]>]'
    return f"""
    %y = sdy.manual_computation(%x) in_shardings={spec} out_shardings={spec} manual_axes={{"x"}}
        (%a: tensor<2x8xi32>) {{
      {body}
      sdy.return %b : tensor<2x8xi32>
    }} : (tensor<8x8xi32>) -> tensor<8x8xi32>"""


CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>"


def all_reduce(result, operand, shape, groups, combine="stablehlo.add %p, %q"):
    return f"""
    {result} = "stablehlo.all_reduce"({operand}) <{{{CHANNEL}, use_global_device_ids,
        replica_groups = dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>}}> ({{
    ^bb0(%p: tensor<i32>, %q: tensor<i32>):
      %r = {combine} : tensor<i32>
      stablehlo.return %r : tensor<i32>
    }}) : (tensor<{shape}xi32>) -> tensor<{shape}xi32>"""


@pytest.mark.parametrize("mesh", ["m", "odd"])
def test_groups_name_devices_and_reduce_in_order_with_any_body(weir, mesh):
    body = manual(
        all_reduce("%b", "%a", "2x8", [[3, 0], [1, 2]], "stablehlo.subtract %p, %q"), mesh
    )
    tile_of = [0, 1, 2, 3] if mesh == "m" else [0, 1, 3, 2]
    held, expected = MATRIX.reshape(4, 2, 8)[tile_of], np.zeros((4, 2, 8), np.int32)
    for first, second in [[3, 0], [1, 2]]:
        expected[tile_of[first]] = expected[tile_of[second]] = held[first] - held[second]
    module = weir.compile(program(4, shardy('[{}, {"x"}]'), "", body, MESHES))
    assert_close(module.run(MATRIX), [expected.reshape(8, 8)])


def test_collective_broadcast_gives_zeros_outside_its_groups(weir):
    body = manual(f"""%b = "stablehlo.collective_broadcast"(%a) <{{{CHANNEL},
        replica_groups = dense<[[2, 0, 3]]> : tensor<1x3xi64>}}>
        : (tensor<2x8xi32>) -> tensor<2x8xi32>""")
    expected = np.concatenate([MATRIX[4:6] * gets for gets in (1, 0, 1, 1)])
    assert_close(weir.compile(program(4, "", "", body, MESHES)).run(MATRIX), [expected])


TRANSFER = """%y = stablehlo.composite "weir.transfer" %x {composite_attributes = {device = 1},
    decomposition = @main} : (tensor<8x8xi32>) -> tensor<8x8xi32>"""
DEVICE_ID = """%id = stablehlo.partition_id : tensor<ui32>
    %i = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
    %y = stablehlo.broadcast_in_dim %i, dims = [] : (tensor<i32>) -> tensor<8x8xi32>"""


@pytest.mark.parametrize(
    ("argument", "body", "message"),
    [
        (
            "",
            all_reduce("%y", "%x", "8x8", [[0, 1, 2, 3]]),
            r"mlir:9:.*all_reduce is outside.*\n.*shard_map",
        ),
        ("", DEVICE_ID, r"mlir:8:.*partition_id is outside.*\n.*shard_map"),
        ("", TRANSFER, r"mlir:8:.*weir.transfer cannot be used.*\n.*shard_map"),
        ("", manual(all_reduce("%b", "%a", "2x8", [[0, 1], [2, 4]])), "names device 4"),
        ("", manual(all_reduce("%b", "%a", "2x8", [[0, 1], [1, 2]])), "names device 1 twice"),
        ("", manual(all_reduce("%b", "%a", "2x8", [[0, 1]])), "has 2 devices in its groups"),
        (shardy('[{"y"}, {}]'), "", 'the mesh has no axis "y"'),
        (shardy('[{"x"}, {"x":(1)2}]'), "", "it uses an axis twice"),
        (shardy('[{"x":(1)3}, {}]'), "", "does not divide it"),
        (shardy('[{"x"}]'), "", "it has 1 dimensions, but the tensor has 2"),
        (shardy("[{}, {}]", "other"), "", "there is no mesh @other"),
        (gspmd("devices=[2,1]<=[2]"), "", "it has 2 devices, but the program has 4"),
        (gspmd("devices=[4,1]0,1,1,2"), "", "each device from 0 to 3 once"),
        (gspmd("devices=[4,1]<=[2,2]T(0,2)"), "", "not a permutation"),
        (gspmd("devices=[4,"), "", "expected a number from 1 to"),
    ],
    ids=lambda text: "" if "\n" in text or "=" in text else text[:24],
)
def test_a_wrong_program_is_refused_with_the_cause(weir, argument, body, message):
    with pytest.raises(ToolError, match=message):
        weir.compile(program(4, argument, "", body, MESHES))


def test_functions_for_different_numbers_of_devices_are_refused(weir):
    with pytest.raises(ToolError, match=r"'b' is sharded over 4 devices, but an earlier .* over 2"):
        weir.compile({"a": program(2, "", ""), "b": program(4, "", "")})


def test_split_refuses_a_sharded_program(weir):
    with pytest.raises(ToolError, match="--split needs a program for one device"):
        weir.compile(program(2, "", ""), "--split", 2)


# --mesh and --shard.


@cache
def small_model(name):
    return models.suite.build(name, size=models.SMALL_SIZES[name]).export()


def test_shard_makes_gpt2_tensor_parallel_with_uneven_weights(weir):
    case = small_model("gpt2_prefill")
    module = weir.check(case, "--mesh", "model=3", *models.GPT2_TENSOR_PARALLEL)
    whole = weir.compile(case.text, weights=case.weights).report["weight_bytes"][0]
    assert max(module.report["weight_bytes"]) < 0.5 * whole
    sums = [c for c in collectives(module) if c["kind"] == "all_reduce"]
    assert len(sums) == 1 + 2 * models.SMALL_TRANSFORMER.layers


def test_shard_makes_minilm_data_parallel_without_collectives(weir):
    module = weir.check(small_model("minilm"), "--mesh", "data=2", "--shard", "input_ids=data,_")
    assert collectives(module) == []
    assert [port["sharding"]["tiles"] for port in module.plan()["inputs"]] == [[2, 1]] * 3


def test_shard_replaces_shardings_and_the_first_match_counts(weir, rng):
    mesh = make_mesh(x=1)
    case = Case(lambda a, b: sharded.constrain(a + b, mesh, "x"), (rng.normal(5, 4),) * 2)
    flags = ("--mesh", "p=2,q=2", "--shard", "a=q+p,_", "--shard", "?=_,p")
    module = weir.check(Sharded(case, mesh, P("x")).export()[0], *flags)
    assert [port["sharding"] for port in module.plan()["inputs"]] == [
        {"tiles": [4, 1], "tile_of_device": [0, 2, 1, 3]},
        {"tiles": [1, 2], "tile_of_device": [0, 0, 1, 1]},
    ]


@pytest.mark.parametrize(
    ("mesh", "rule", "message"),
    [
        ("a=2", "*.wieght=a,_", "the glob matches no argument\n.*params.layers.0.bias"),
        ("a=2", "*.weight=b,_", "unknown axis 'b'; expected _ or one of a"),
        ("a=2", "*.weight=a,a", "the axis 'a' is repeated"),
        ("a=2", "layers.0.*=a,_", r"the spec has rank 2, but params\['layers.0.bias'\] is"),
        ("a=2", "weight", "expected GLOB=SPEC"),
        ("a=2,a=2", "*.weight=a,_", "--mesh 'a=2,a=2': the axis 'a' is repeated"),
        ("a=0", "*.weight=a,_", "found 'a=0', expected an axis as in data=2"),
        ("a=4096,b=4096", "*.weight=a,_", "expected at most 16384 devices"),
    ],
)
def test_a_wrong_mesh_or_rule_is_refused(weir, mesh, rule, message):
    case = small_model("tiny_mlp")
    with pytest.raises(ToolError, match=message):
        weir.compile(case.text, "--mesh", mesh, "--shard", rule, weights=case.weights)


def test_a_module_for_256_devices_is_about_as_large_as_one_for_2(weir, rng):
    def step(x, w):
        return jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)

    case = Case(step, (rng.normal(1024, 32), rng.matrix(32, 32)), rtol=1e-4, atol=1e-3).export()
    two, many = (weir.compile(case.text, "--mesh", f"d={n}", "--shard", "x=d,_") for n in (2, 256))
    assert many.path.stat().st_size <= 1.5 * two.path.stat().st_size
    results = many.run(*case.inputs, devices=",".join(["cpu:threads=1"] * 256))
    assert_close(results, case.expected, case.rtol, case.atol)
