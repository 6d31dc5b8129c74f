"""Sorts, scatters, running sums and long rows on Vulkan, and on the CUDA test double."""

import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.kernels import whole
from tests.e2e.cases.sampling import suite, top_p, write_cache
from tests.e2e.kernels.test_cuda import extract_ptx
from tests.e2e.support.tools import assert_close

VOCABULARY = 128256


@cache
def exported(name):
    return suite.build(name).export()


def spec(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def list_emitters(weir, text, target):
    """One for each launch of a call, before independent ones are merged."""
    program = weir.compile(text, f"--target={target}", "--emit=split-launches").path.read_text()
    return re.findall(r"config\(#codegen.gpu<(\w+)", program[program.index("func.func") :])


@pytest.mark.parametrize("name", [name for name in suite if name != "short_lines_and_rows"])
def test_results_match_xla(each_gpu, name):
    each_gpu.check(exported(name))


@pytest.mark.parametrize(
    ("name", "seed"),
    [("short_lines_and_rows", 1), ("short_lines_and_rows", 2), ("scatters_by_atomics", 1)],
)
def test_any_configuration_matches_xla(each_gpu, monkeypatch, name, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    each_gpu.check(exported(name))


def test_top_p_matches_xla(each_gpu, rng):
    each_gpu.check(Case(top_p, (rng.normal(1, 4352, scale=3), rng.normal(1, 4352))))


def test_all_readers_of_a_short_sum_see_one_number(each_gpu, rng):
    def function(x, y, z):
        total = x.sum(-1, keepdims=True)
        return jnp.maximum(y, total), jnp.maximum(z, total).max(-1)

    inputs = rng.normal(16, 250), rng.normal(16, 1100, mean=-999), rng.normal(16, 300, mean=-999)
    first, second = each_gpu.compile(export(function, *inputs)).run(*inputs)
    assert_close([first[:, 0]], [second])
    assert_close([second], [inputs[0].sum(-1)], atol=1e-4)


def test_all_passes_over_a_long_row_see_one_sum(each_gpu, rng):
    def function(x):
        total = x.sum(-1)
        return total, (x - total[:, None]).max(-1)

    x = rng.normal(8, 24576)
    total, highest = each_gpu.compile(export(function, x)).run(x)
    assert_close([highest], [x.max(-1) - total])
    assert_close([total], [x.sum(-1)], atol=1e-3)


def test_a_very_long_running_sum_fits_the_loops_of_lavapipe(weir):
    text = export(partial(lax.cumsum, axis=0), spec(1 << 30, dtype=np.int8))
    needs = " ".join(weir.compile(text, "--target=vulkan").requirements()["vulkan"])
    assert int(re.findall(r"maxLoopIterations>=(\d+)", needs)[0]) <= 65535


def test_long_rows_of_a_varying_batch(each_gpu, rng):
    def function(x):
        return x - x.max(-1, keepdims=True), jnp.cumsum(x, 1)

    text = export(function, spec(*jax.export.symbolic_shape("n, 16400")))
    module = each_gpu.compile(text, "--dim", "n=1..5")
    x = whole(rng, 2, 16400)
    assert_close(module.run(x), function(x))


@pytest.mark.parametrize("combiner", ["and", "or", "xor"])
def test_bit_operations_scatter_by_atomics(each_gpu, rng, combiner):
    x, places = rng.integers(40, high=2**31), rng.integers(60, high=40)
    updates = rng.integers(60, high=2**31)
    text = export(lambda x, i, y: x.at[i].max(y), x, places, updates)
    text = text.replace("stablehlo.maximum", f"stablehlo.{combiner}")
    expected = x.copy()
    getattr(np, f"bitwise_{combiner}").at(expected, places, updates)
    assert_close(each_gpu.compile(text).run(x, places, updates), [expected])


def test_only_cuda_has_atomics_of_64_bits(each_gpu, rng):
    places = rng.integers(400, high=5)
    updates = rng.integers(400, low=-9, high=9).astype(np.int64) << 33
    with jax.enable_x64():
        case = Case(lambda i, y: jnp.zeros(5, y.dtype).at[i].add(y), (places, updates)).export()
    each_gpu.check(case)
    emitters = list_emitters(each_gpu, case.text, each_gpu.target)
    assert ("atomic_scatter" in emitters) == (each_gpu.target == "cuda")


def test_a_comparator_that_is_no_order_gives_elements_of_the_line(weir, cuda_double, rng):
    x = rng.integers(9000, low=1, high=2**20)
    text = export(lax.sort, x)
    unordered = re.sub(r"stablehlo.compare +LT,", "stablehlo.compare NE,", text)
    assert unordered != text
    module = weir.compile(unordered, "--target=cuda")
    (result,) = module.run(x, devices="cuda:stress=1")
    assert np.isin(result, x).all()
    assert_close(module.run(x, devices="cuda:stress=2"), [result])


LOGITS = spec(1, VOCABULARY)
LAUNCHES = {
    "top_50": (partial(lax.top_k, k=50), [LOGITS], ["sort"] * 2),
    "top_1000": (partial(lax.top_k, k=1000), [LOGITS], ["sort", "merge", "merge"]),
    "top_p": (
        top_p,
        [LOGITS] * 2,
        ["sort", "merge", "merge", *["rows"] * 3, "scan", *["rows"] * 3],
    ),
    "softmax": (jax.nn.softmax, [LOGITS], ["rows"] * 3),
    "softmax_of_a_batch": (jax.nn.softmax, [spec(8, 32000)], ["rows"] * 3),
    "cumsum": (jnp.cumsum, [spec(1 << 24)], ["rows", "scan"]),
    "histogram": (
        partial(jnp.bincount, length=256),
        [spec(1 << 24, dtype=np.int32)],
        ["loop", "atomic_scatter"],
    ),
    "cache": (
        write_cache,
        [spec(300, 64, 128), spec(300, dtype=np.int32), spec(300, 128)],
        ["scatter"],
    ),
}


@pytest.mark.parametrize("name", LAUNCHES)
def test_launches(weir, name):
    function, arguments, expected = LAUNCHES[name]
    text = export(function, *arguments)
    for target in ("vulkan", "cuda"):
        assert list_emitters(weir, text, target) == expected


def test_a_norm_reads_its_row_once_in_vectors_of_16_bytes(weir):
    def norm(x):
        wide = x.astype(jnp.float32)
        return (wide * lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True))).astype(x.dtype)

    module = weir.compile(export(norm, spec(1, 4096, dtype=jnp.bfloat16)), "--target=cuda")
    text = extract_ptx(module).read_text()
    assert ".maxntid 256" in text
    loads = re.findall(r"ld\.global\S*", text)
    assert len(loads) == 4096 * 2 // 16 // 256
    assert all(re.search(r"v4\.b32|v2\.b64", load) for load in loads)
