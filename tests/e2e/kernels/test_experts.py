"""Products read the experts that they pick in place, and a ragged dot is a grouped product."""

from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, Random, export
from tests.e2e.cases.kernels import each, whole
from tests.e2e.cases.narrow_products import draw, export_narrow
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import ToolError, assert_close

EXPERTS, WIDTH, HIDDEN = 5, 37, 42
PICKS = {
    "index": lambda w, e: w[e],
    "take": partial(jnp.take, axis=0),
    "take_with_a_filler": partial(jnp.take, axis=0, fill_value=2),
    "take_along_axis": lambda w, e: jnp.take_along_axis(w[None], e[..., None, None], axis=1),
    "dynamic_slice": lambda w, e: jax.vmap(jax.vmap(partial(lax.dynamic_index_in_dim, w)))(e)[
        :, :, 0
    ],
    "converted": lambda w, e: w[e].astype(jnp.bfloat16).astype(np.float32),
    "transposed": lambda w, e: w.mT[e].mT,
    "of_a_layer": lambda w, e: w[None].repeat(2, 0)[e % 2, e],
}


def layer(params, x, experts, pick=PICKS["index"]):
    """Two products on one gather, and a third that sums over the experts too."""
    up = pick(params["up"], experts)
    hidden = jnp.einsum("td,tkdf->tkf", x, up) + jnp.einsum("tkdf,td->tkf", up, x[:, ::-1])
    return jnp.einsum("tkf,tkfd->td", jnp.maximum(hidden, 0), pick(params["down"], experts))


def layer_case(rng, tokens, dtype=np.float32):
    shapes = {"up": (EXPERTS, WIDTH, HIDDEN), "down": (EXPERTS, HIDDEN, WIDTH)}
    params = {name: whole(rng, *shape).astype(dtype) for name, shape in shapes.items()}
    experts = rng.integers(tokens, 2, low=-EXPERTS, high=EXPERTS)
    return Case(layer, (whole(rng, tokens, WIDTH).astype(dtype), experts), params, 0, 0)


def ragged_case(rng, rows, sizes, k=WIDTH, n=HIDDEN, dtype=np.float32):
    x, w = whole(rng, rows, k).astype(dtype), whole(rng, len(sizes), k, n).astype(dtype)
    function = partial(lax.ragged_dot, preferred_element_type=np.float32)
    return Case(function, (x, w, np.array(sizes, np.int32)), rtol=0, atol=0)


def count_expert_dots(weir, text, *flags, weights=None):
    module = weir.compile(text, *flags, "--emit=raise-experts", weights=weights)
    return module.path.read_text().count("weir.expert_dot")


# Gathers.


@cache
def all_spellings():
    case = layer_case(Random(), 2)
    case.inputs[1][:] = [[-1, 2], [3, EXPERTS + 1]]

    def function(params, x, experts):
        return [layer(params, x, experts, pick) for pick in PICKS.values()]

    return replace(case, function=function).export()


def test_gathers_match_jax_for_any_index(each_target):
    each_target.check(all_spellings())


@pytest.mark.parametrize("name", [name for name in PICKS if name != "of_a_layer"])
def test_a_token_through_experts_takes_no_more_memory_than_their_weights(weir, name):
    rng = Random()
    params = {"up": rng.normal(4, 128, 192), "down": rng.normal(4, 192, 128)}
    inputs = (rng.normal(1, 128), rng.integers(1, 2, high=4))
    text = export(partial(layer, pick=PICKS[name]), params, *inputs)
    plan = weir.compile(text, "--target=cpu,vulkan,cuda", weights=params).plan()
    assert plan["peak_bytes"][0] <= 1.05 * sum(w.nbytes for w in params.values())


@pytest.mark.parametrize("tokens", [1, 12])
def test_fused_experts_are_sliced_at_load(weir, rng, tokens):
    def function(params, x, experts):
        halves = jnp.split(params["side_by_side"][experts], 2, axis=-1)
        pair = jnp.take(params["stacked"], experts, axis=0)
        product = partial(jnp.einsum, "td,tkdf->tkf", x)
        return [product(w) for w in (*halves, pair[:, :, 0], pair[:, :, 1, :, 3:])]

    params = {"side_by_side": whole(rng, 4, 96, 256), "stacked": whole(rng, 4, 2, 96, 128)}
    case = Case(function, (whole(rng, tokens, 96), rng.integers(tokens, 2, high=4)), params, 0, 0)
    assert count_expert_dots(weir, case.export().text, weights=params) == 4
    peak = weir.check(case).plan()["peak_bytes"][0]
    assert tokens > 1 or peak <= 1.05 * sum(w.nbytes for w in params.values())


def test_experts_get_the_kernels_of_plain_weights(weir, rng):
    params = {"w": rng.normal(4, 64, 96).astype(np.float16)}
    x, experts = rng.normal(2, 40, 96).astype(np.float16), rng.integers(2, high=4)
    text = export(lambda p, x, e: jnp.einsum("emk,enk->emn", x, p["w"][e]), params, x, experts)
    on_cpu = weir.compile(text, "--target=cpu", "--emit=configure", weights=params)
    assert "prepack = true" in on_cpu.path.read_text()
    on_cuda = weir.compile(text, "--target=cuda", "--emit=kernel-ir", weights=params)
    kernel = next(k for k in on_cuda.path.read_text().split("llvm.func") if "ldmatrix" in k)
    assert "cp.async.cg" in kernel
    assert ".trans" not in kernel


def test_experts_are_rounded_as_the_program_says(each_target, rng):
    def function(x, w, e):
        rounded = w[e].astype(jnp.bfloat16)
        product = partial(jnp.einsum, "td,tdf->tf", preferred_element_type=np.float32)
        return product(x, rounded), product(x.astype(jnp.bfloat16), rounded)

    arrays = (whole(rng, 2, 20), whole(rng, 3, 20, 64) * np.float32(1.001), np.int32([2, 0]))
    each_target.check(Case(function, arrays, rtol=0, atol=0))


def test_an_embedding_feeds_one_product(weir, rng):
    arrays = (rng.normal(50, 4, 8), rng.integers(20, high=50), rng.normal(8, 30))
    text = export(lambda table, ids, w: (table[ids] @ w, table[ids, 0] @ w), *arrays)
    assert count_expert_dots(weir, text) == 0


def test_many_tokens_are_grouped_by_expert(each_target, rng):
    case = layer_case(rng, 23)
    case.inputs[1][7] = [-EXPERTS - 1, EXPERTS]
    each_target.check(replace(case, function=partial(layer, pick=PICKS["take"])))


# Ragged dots.


@cache
def ragged_dots():
    rng = Random()
    cases = [
        ragged_case(rng, 1, [0, 1, 0]),
        ragged_case(rng, 5, [2, 0, 0, 2]),
        ragged_case(rng, 13, [0, 5, 1, 0, 4, 0, 3]),
        ragged_case(rng, 75, [0, 66, 0, 1, 3]),
        ragged_case(rng, 47, [20, 9, 30], 48, 40, np.float16),
        ragged_case(rng, 21, [3, 17], 1100, 3, jnp.bfloat16),
    ]
    return each(cases).export()


def test_ragged_dots_match_jax(each_target):
    each_target.check(ragged_dots())


@pytest.mark.parametrize("seed", [1, 2])
def test_ragged_dots_in_any_configuration(each_target, rng, monkeypatch, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    each_target.check(ragged_case(rng, 41, [0, 30, 2, 7]))


def general_case(rng, dims, ragged, group, lhs, rhs, sizes):
    numbers = lax.RaggedDotDimensionNumbers(dims, [ragged], group)
    function = partial(lax.ragged_dot_general, ragged_dot_dimension_numbers=numbers)
    return Case(function, (whole(rng, *lhs), whole(rng, *rhs), np.array(sizes, np.int32)))


def write(case, form):
    """The program's text, as JAX writes it for a platform, by `export` or by `lower`."""
    way, platform = form.split("_")
    jitted = jax.jit(case.function)
    if way == "export":
        return jax.export.export(jitted, platforms=[platform])(*case.inputs).mlir_module()
    return jitted.trace(*case.inputs).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("form", ["export_cpu", "export_cuda", "lower_tpu"])
def test_every_form_and_mode_of_a_ragged_dot(weir, rng, form):
    plain = ragged_case(rng, 19, [7, 0, 10])
    gradient = jax.grad(lambda *a: (lax.ragged_dot(*a) ** 2).sum(), (0, 1))
    batched, none = [[3, 0, 8], [1, 9, 0]], ([], [])
    cases = [
        replace(plain, function=gradient),
        general_case(rng, (([2], [2]), ([0], [0])), 1, [1], (2, 11, 30), (2, 3, 30, 20), batched),
        general_case(rng, (([2], [1]), ([0], [0])), 2, [], (2, 5, 11), (2, 11, 7), batched),
        general_case(rng, (([2], [1]), ([0], [0])), 0, [], (6, 5, 4), (6, 4, 3), [2, 4]),
    ]
    if form != "export_cuda":  # JAX cannot decompose one whose rows have two dimensions.
        cases.append(general_case(rng, (([0], [2]), none), 2, [1], (9, 2, 11), (7, 3, 9), batched))
    case = each(cases)
    text = write(case, form)
    weir.check(replace(case.export(), text=text))
    assert count_expert_dots(weir, text) == len(cases) - 1


def test_a_ragged_dot_that_does_not_fit_is_refused(weir, rng):
    text = write(ragged_case(rng, 9, [4, 5]), "lower_tpu")
    with pytest.raises(ToolError, match=r"ragged_dot.*dimension numbers that do not fit"):
        weir.compile(text.replace("rhs_group_dimensions = [0]", "rhs_group_dimensions = [7]"))


def test_any_group_sizes_give_each_row_one_group_or_none(each_target, rng):
    case = ragged_case(rng, 29, [1, 1, 1, 1])
    x, w, _ = case.inputs
    module = each_target.compile(export(case.function, *case.inputs))
    choices = np.concatenate([x @ w, np.zeros_like(x @ w[:1])])
    for sizes in ([0, 0, 0, 0], [20, -15, 30, -99], [2**31 - 1, 2**31 - 1, 9, -(2**31)]):
        (y,) = module.run(x, w, np.array(sizes, np.int32))
        assert (y == choices).all(-1).any(0).all()
        assert any(sizes) or not y.any()


def test_an_empty_group_is_not_read(each_target, rng):
    case = ragged_case(rng, 29, [0, 20, 0, 4, 0]).export()
    x, w, sizes = case.inputs
    w = np.where(sizes[:, None, None] == 0, np.float32(np.nan), w)
    assert_close(each_target.compile(case.text).run(x, w, sizes), case.expected)


def test_a_ragged_dot_takes_little_memory(weir, rng):
    case = ragged_case(rng, 512, [32] * 16, 64, 64)
    plan = weir.compile(export(case.function, *case.inputs), "--target=cpu,vulkan,cuda").plan()
    assert plan["temporary_bytes"][0] <= 4 * case.inputs[0].nbytes


# With the compiler's other features.


@cache
def narrow_experts():
    rng = Random()
    w = draw(rng, (3, 64, 40), "ui4", 1, (1, 32, 1))
    picked = (whole(rng, 1, 64), w, np.int32([[2, 0]]))
    cases = [
        Case(lambda x, w, e: jnp.einsum("td,tkdf->tkf", x, w[e]), picked),
        Case(lax.ragged_dot, (whole(rng, 4, 64), w, np.int32([1, 0, 2]))),
        Case(lax.ragged_dot, (whole(rng, 45, 64), w, np.int32([35, 0, 7]))),
    ]
    return export_narrow(each(cases))


def test_narrow_experts_are_read_as_codes(each_target):
    module = each_target.check(narrow_experts())
    assert module.plan()["temporary_bytes"][0] < 3 * 64 * 40 * 4


def test_a_quantized_ragged_dot_stays_close(each_target, rng):
    def function(params, x, sizes):
        return lax.ragged_dot(x, params["w"], sizes), lax.ragged_dot(x[:3], params["w"], sizes)

    inputs, params = (rng.normal(45, 64), np.int32([2, 0, 40])), {"w": rng.matrix(3, 64, 40)}
    module = each_target.check(Case(function, inputs, params, 0, 0.05), "--quantize=w=int8")
    assert module.report["weight_bytes"][0] < params["w"].nbytes / 3


def routed(rng, tokens):
    """A layer by gathers, and then one by a ragged dot of the rows that pick the first experts."""
    case = layer_case(rng, tokens)

    def function(params, x, experts):
        sizes = (experts[:, :1] == np.arange(EXPERTS)).sum(0)
        return lax.ragged_dot(layer(params, x, experts) % 5, params["last"], sizes)

    last = whole(Random(1), EXPERTS, WIDTH, HIDDEN)
    return replace(case, function=function, params=case.params | {"last": last})


@cache
def varying(platform):
    return export_case(routed, {"tokens": [1, 7, 40]}, platforms=[platform])


@pytest.mark.parametrize(("target", "platform"), [("cpu", "cpu"), ("vulkan", "cuda")])
def test_the_number_of_tokens_may_vary(weir, target, platform):
    case = varying(platform)
    case.check(replace(weir, target=target))
    assert count_expert_dots(weir, case.text, *case.flags, weights=case.weights) == 4


@pytest.mark.parametrize("tokens", [1, 20])
@pytest.mark.parametrize("spec", ["x,_,_", "_,x,_", "_,_,x"])
def test_sharded_experts_stay_on_their_devices(weir, rng, spec, tokens):
    case = routed(rng, tokens)
    module = weir.check(case, "--mesh=x=2", *(f"--shard={name}={spec}" for name in case.params))
    sent = [c["bytes"] for p in module.plan()["partitions"] for c in p["collectives"]]
    assert 0 < max(sent) <= 2 * whole(rng, tokens, 2, HIDDEN).nbytes


def test_experts_split_into_stages(weir, rng):
    assert weir.check(routed(rng, 20), "--split", 2).report["devices"] == 2
