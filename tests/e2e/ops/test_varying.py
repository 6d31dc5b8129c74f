"""Every op gives XLA's results at every size, on devices that poison the padding."""

import re
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.varying import suite
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import ToolError, assert_close

# A software device takes seconds to load each of the others, which `--target vulkan` runs.
ON_VULKAN = [
    "statistics_of_negative_rows",
    "growing_cache",
    "flattened_tokens",
    "convolution_over_any_image",
    "recurrence",
    "sizes_that_reach_zero",
]
# The target, and a word in its configured program that shows the kernel that a case is for.
KERNELS = {
    "attention": ("cpu", "dispatch attention"),
    "winograd": ("cpu", "winograd"),
    "products_with_long_sums": ("cuda", "codegen.split_k"),
    "narrow_products": ("cuda", "tensor_cores"),
    "long_sorts": ("cuda", "codegen.merge_runs"),
    "long_scatters": ("cuda", "codegen.sorted_scatter"),
}


def symbolic(shape, dtype=np.float32, **options):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, **options), dtype)


def emit(weir, text, stage, *flags, weights=None):
    return weir.compile(text, *flags, "--emit", stage, weights=weights).path.read_text()


@pytest.mark.parametrize("name", suite)
def test_case_matches_xla_and_so_does_the_cuda_double(weir, request, monkeypatch, name):
    """One test for all targets, since XLA's results take most of the time."""
    case = suite[name]()
    case.check(weir)
    if name in ON_VULKAN:
        case.check(replace(weir, target="vulkan"))
    request.getfixturevalue("cuda_double")
    case.check(replace(weir, target="cuda"))
    if name in KERNELS:
        target, word = KERNELS[name]
        flags = (*case.flags, "--target", target)
        assert word in emit(weir, case.text, "split-launches", *flags, weights=case.weights)
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(weir.stress_seed))
        case.check(replace(weir, target=target))


def test_attention_stays_one_dispatch_on_the_cpu(weir):
    text = export(
        partial(jax.nn.dot_product_attention, is_causal=True), *[symbolic("b, n, 2, 16")] * 3
    )
    program = emit(
        weir, text, "configure", "--dim", "b=1..3", "--dim", "n=1..90", "--target", "cpu"
    )
    assert program.count("fusion.dispatch attention") == 1
    assert "dispatch contraction" not in program
    assert "dispatch rows" not in program


def test_sizes_and_indices_of_64_bits(weir):
    def build(rng, a, b):
        def use(x):
            return x.mean(), x.argmax(1), x[::-2, x.shape[1] // 2 :], jnp.arange(x.size) * 2**40

        return Case(use, (rng.normal(2 * a + 1, a + b).astype(np.float64),))

    with jax.enable_x64():
        export_case(build, {"a": (1, 5, 3), "b": (1, 9, 4)}).check(weir)


def center(x):
    return x - x.mean(0)


def test_dimension_with_one_value_gives_the_static_module(weir, rng):
    x = rng.normal(4, 3)
    module = weir.compile(export(center, symbolic("n, 3")), "--dim", "n=4")
    assert_close(module.run(x), [center(x)], atol=1e-6)
    plan, static = module.plan(), weir.compile(export(center, x)).plan()
    for key in ("inputs", "outputs", "dimensions", "constraints"):
        assert plan[key] == static[key]
    assert "size" not in emit(weir, export(center, symbolic("n, 3")), "configure", "--dim", "n=4")


def test_dimension_with_choices_takes_only_those(weir, rng):
    module = weir.compile(export(center, symbolic("n, 3")), "--dim", "n=32,1,8")
    for x in (rng.normal(n, 3) for n in (1, 8, 32)):
        assert_close(module.run(x), [center(x)], atol=1e-6)
    with pytest.raises(ToolError, match=r"(?=.*'n')(?=.*9)(?=.*1, ?8, ?32)"):
        module.run(rng.normal(9, 3))


def test_functions_share_a_dimension(weir, rng):
    texts = {
        "rows": export(center, symbolic("n, 3")),
        "both": export(center, symbolic("m, n")),
        "fixed": export(center, rng.normal(2, 2)),
    }
    module = weir.compile(texts, "--dim", "n=1..9", "--dim", "m=2..4")
    for function, shape in (("rows", (5, 3)), ("both", (3, 7)), ("fixed", (2, 2))):
        x = rng.normal(*shape)
        assert_close(module.run(x, function=function), [center(x)], atol=1e-6)


def test_capacities_are_tight_over_wide_ranges(weir, rng):
    def cut(cache, x):
        return jnp.concatenate([cache, x])[-512:], x[-3:], x[:-7:-1], x[5:9], jnp.roll(x, 3)

    cache, x = jax.export.symbolic_shape("p, n")
    text = export(cut, *(jax.ShapeDtypeStruct([size], np.float32) for size in (cache, x)))
    module = weir.compile(text, "--dim", "p=1..512", "--dim", "n=1..1000000")
    plan = module.plan()
    assert [port["shape"] for port in plan["outputs"]] == [[512], [3], [6], [4], [1000000]]
    assert not plan["constraints"]
    for sizes in ((1, 1), (500, 7), (9, 2000)):
        inputs = [rng.normal(size) for size in sizes]
        assert_close(module.run(*inputs), cut(*inputs), rtol=0, atol=0)


COPIES = {
    "argument": lambda x: [x],
    "result_twice": lambda x: [x + 1] * 2,
    "update": lambda x: [(y := x * 2).at[0].set(1), y],
    "carried": lambda x: [jax.lax.fori_loop(0, 20, lambda _, y: y @ np.tri(4, dtype="f") / 3, x)],
    "branch": lambda x: [jax.lax.cond(x[0, 0] > 0, lambda: x, lambda: x * 2)],
}


@pytest.mark.parametrize("name", COPIES)
def test_no_command_copies_the_capacity(weir, rng, name):
    text, x = export(COPIES[name], symbolic("n, 4")), rng.normal(5, 4)
    assert not re.search(r"copy \S+:16000\]", emit(weir, text, "commands", "--dim", "n=1..1000"))
    found = weir.compile(text, "--dim", "n=1..1000").run(x)
    assert_close(found, COPIES[name](jnp.asarray(x)), rtol=1e-5)


def test_bounds_come_from_the_export(weir, rng):
    text = export(center, symbolic("n, 3", constraints=["n <= 12", "n >= 2"]))
    for flags in ((), ("--dim", "n=0..100")):
        module, x = weir.compile(text, *flags), rng.normal(12, 3)
        assert_close(module.run(x), [center(x)], atol=1e-6)
        with pytest.raises(ToolError, match=r"(?=.*'n')(?=.*13)(?=.*2\.\.12)"):
            module.run(rng.normal(13, 3))


WRITTEN = """
!x = tensor<?x?xf32, #stablehlo.bounds<6, ?>>
func.func @main(%x: !x loc("x"), %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<i32>) {
  %0 = stablehlo.dot_general %x, %y, contracting_dims = [1] x [0]
      : (!x, tensor<?xf32>) -> tensor<?xf32>
  %1 = stablehlo.concatenate %0, %y, dim = 0 : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  %2 = stablehlo.get_dimension_size %1, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  return %1, %2 : tensor<?xf32>, tensor<i32>
}
"""


def test_dimensions_without_symbols_are_named_by_argument_and_axis(each_target, rng):
    module = each_target.compile(WRITTEN, "--dim", "x:1=0..9", "--dim", "arg1:0=0..20")
    for rows, columns in ((6, 9), (2, 5), (0, 3), (4, 0), (0, 0)):
        x, y = rng.normal(rows, columns), rng.normal(columns)
        expected = [np.concatenate([x @ y, y]), np.int32(rows + columns)]
        assert_close(module.run(x, y), expected, atol=1e-5)
    with pytest.raises(ToolError, match=r"(?=.*x:1)(?=.*arg1:0)(?=.*==)"):
        module.run(rng.normal(2, 3), rng.normal(4))
