"""Programs on Vulkan, under the validation layer, which also validates their SPIR-V."""

import re
import subprocess
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases import kernels, programs, streams
from tests.e2e.cases.case import Case, export
from tests.e2e.ops import test_elementwise as on_any_target
from tests.e2e.programs.test_cases import ACCEPTED, CASES, exported
from tests.e2e.support import random_jax, random_symbolic
from tests.e2e.support.elementwise import TYPES
from tests.e2e.support.tools import ToolError, assert_close


@pytest.fixture
def weir(weir, monkeypatch):
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    return replace(weir, target="vulkan")


def accepted(suite):
    return [name for name in ACCEPTED if name in suite]


@pytest.mark.parametrize("name", kernels.suite)
def test_kernels_match_xla_and_are_valid(weir, name):
    module = weir.check(kernels.suite.build(name))
    files = weir.call("weir-inspect", module.path, "--extract", weir.new_folder()).split()
    assert files
    for file in files:
        if not file.endswith("matrices.spv"):  # Those need the newer tool, in their own tests.
            subprocess.run(["spirv-val", "--target-env", "vulkan1.2", file], check=True)


@pytest.mark.parametrize("name", ["rows_of_any_length", "argmax_finds_the_first_nan"])
def test_reductions_work_with_another_subgroup_size(weir, monkeypatch, name):
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", "128")  # Gives lavapipe 4 lanes, and not 8.
    weir.check(kernels.suite.build(name))


@pytest.mark.parametrize("name", accepted(programs.suite))
def test_programs_match_xla(weir, name):
    weir.check(exported(name))


@pytest.mark.parametrize("name", ["gpt2_decode", "resnet18", "mlp_train_step"])
def test_small_models_match_xla_on_a_discrete_device(weir, name):
    weir.check(exported(name), devices="vulkan:discrete=1")


@pytest.mark.parametrize("name", accepted(streams.suite))
def test_streams_match_xla_on_any_mix(weir, name):
    case, count = exported(name), CASES[name].devices
    module = weir.compile(case.text, "--target=cpu,vulkan", weights=case.weights)
    for mix in (["cpu", "vulkan"], ["vulkan:discrete=1", "cpu"], ["vulkan", "vulkan:discrete=1"]):
        results = module.run(*case.inputs, devices=",".join((mix * count)[:count]))
        assert_close(results, case.expected, case.rtol, case.atol)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_match_xla(weir, seed):
    weir.check(random_jax.generate(seed))


@pytest.mark.parametrize("seed", range(16, 19))
def test_random_symbolic_programs_match_xla(weir, seed):
    random_symbolic.generate(seed).check(weir)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("test", "name"),
    [
        (on_any_target.test_integer_ops_wrap_and_never_trap, "i8"),
        (on_any_target.test_integer_ops_wrap_and_never_trap, "ui16"),
        (on_any_target.test_integer_ops_wrap_and_never_trap, "i64"),
        (on_any_target.test_float_ops_are_correctly_rounded, "bf16"),
        (on_any_target.test_float_ops_are_correctly_rounded, "f64"),
        (on_any_target.test_every_narrow_float_widens_exactly, "f16"),
        (on_any_target.test_narrowing_rounds_once_around_every_tie, "f16"),
    ],
)
def test_elementwise_ops_match_numpy(weir, test, name):
    test(weir, TYPES[name])


def test_products_sorts_and_sums_take_64_bit_types(weir, rng):
    x = rng.integers(40, 70, high=1 << 20).astype(np.int64) * 1001
    with jax.enable_x64():
        floats = (x // 1001).astype(np.float64)
        weir.check(Case(lambda x, y: (x.sum(1), jnp.sort(x), y @ y.T), (x, floats), rtol=0, atol=0))


def test_widened_integers_compare_with_constants(weir):
    def compare(*inputs):
        bounds = np.int64([0, -1, 5, 1 << 31, -(1 << 31), 1 << 32])
        tests = [(test, bound) for test in (lax.ge, lax.gt, lax.eq) for bound in bounds]
        return [jnp.stack([test(x.astype(np.int64), b) for test, b in tests]) for x in inputs]

    x = np.int32([0, -1, 5, 6, -(1 << 31), (1 << 31) - 1])
    with jax.enable_x64():
        weir.check(Case(compare, (x, x.view(np.uint32), x.astype(np.int8))))


def test_indices_widen_for_a_huge_tensor(weir):
    def window(start):
        rows, columns = (lax.broadcasted_iota(np.int32, (1 << 17, 1 << 16), dim) for dim in (0, 1))
        cut = partial(lax.dynamic_slice, start_indices=(start, start), slice_sizes=(20, 50))
        return cut(rows).sum(1), jnp.sort(-cut(columns)), cut(columns) @ cut(rows).T

    start = np.int32(1 << 17)  # It is clamped to the far corner.
    rows, columns = np.mgrid[(1 << 17) - 20 : 1 << 17, (1 << 16) - 50 : 1 << 16].astype(np.int32)
    expected = [rows.sum(1, np.int32), np.sort(-columns), columns @ rows.T]
    assert_close(weir.compile(export(window, start)).run(start), expected)


def test_each_lane_has_a_wide_offset_in_a_tensor_of_over_4_gib(weir):
    """Its elements' numbers fit in 31 bits, but those of its bytes do not fit in 32."""
    text = export(lambda x: x[::3] + 1, jax.ShapeDtypeStruct((3 << 29,), np.float32))
    kernels = weir.compile(text, "--emit=kernel-ir").path.read_text()
    assert set(re.findall(r"getelementptr .*ptr<1>, (i\d+)\)", kernels)) == {"i64"}


def test_reaches_beyond_the_range_of_a_descriptor(weir):
    table = np.zeros((33 << 10, 1 << 10), np.float32)  # 132 MiB.
    table[-1] = np.arange(1 << 10)
    rows = np.int32([len(table) - 1, 0])
    module = weir.compile(export(lambda table, rows: table[rows], table, rows))
    assert_close(module.run(table, rows, devices="vulkan"), [table[rows]])


def test_a_loop_that_the_device_would_cut_short_is_refused(weir):
    """Subtraction is not associative, so one thread must apply all of these updates."""
    case = Case(
        lambda x, i: x.at[i].subtract(1), (np.zeros(2, np.int32), np.zeros(70_000, np.int32))
    )
    if "maxLoopIterations=65535" in weir.call("weir-topology", "--device=vulkan", "--json"):
        with pytest.raises(ToolError, match=r"lacks: maxLoopIterations>=\d+ \(it has 65535\)"):
            weir.check(case)
    else:
        weir.check(case)
