"""The targets of docs/gpu-counts.md, by the vendors' compilers and the CUDA test double."""

import sys
from functools import partial

import jax.numpy as jnp
import pytest

from build_tools.benchmark.gpu_counts import __main__ as report
from build_tools.benchmark.gpu_counts import nvidia, shapes, targets
from build_tools.benchmark.gpu_counts.compilers import Compilers
from build_tools.benchmark.gpu_counts.targets import is_attention, is_product
from tests.e2e.support.optional_tools import require
from tests.e2e.support.tools import Weir


@pytest.fixture(scope="module")
def using(pytestconfig, tmp_path_factory):
    """Gives the compilers, if the named one is here. They keep their results between tests."""
    folder = tmp_path_factory.mktemp("counts")
    compilers = Compilers(Weir(pytestconfig.option.bin.resolve(), folder), folder / "cache")

    def use(name="sm_90"):
        missing = compilers.find_missing(name)
        require(not missing, missing)
        return compilers

    return use


@pytest.mark.parametrize("name", targets.KERNEL_COUNTS)
def test_count_meets_its_target(using, name):
    count = targets.KERNEL_COUNTS[name]
    value = count.measure(using(count.compiler))
    assert count.is_met(value), f"{count.title}: {value}, expected {count.describe_target()}"


@pytest.mark.parametrize("case", ["decode", "decode_int8", "prefill", "prefill_int8", "mm_f32"])
def test_products_load_vectors_and_do_not_spill(using, case):
    """The f32 product's tile is only 8 deep, so a thread takes pairs of its left operand."""
    expected = {8, 16} if case == "mm_f32" else {16}
    products = using().sass(case, is_product)
    assert products
    for sass in products:
        loads = [it for it in sass.main_code if sass.loads_weights(it)]
        sizes = {nvidia.count_loaded_bytes(it) for it in loads}
        assert sizes in (expected, {16}), sass.kernel.name
        assert sass.spilled_bytes == 0, sass.kernel.name


@pytest.mark.parametrize(
    ("case", "wanted", "opcode"),
    [
        ("prefill", is_attention, "HMMA"),
        ("mm_i8", is_product, "IMMA"),
        ("mm_f8", is_product, "HMMA"),
    ],
)
def test_main_loop_is_on_tensor_cores_and_does_not_spill(using, case, wanted, opcode):
    (sass,) = using().sass(case, wanted)
    on_cores = [it for it in sass.main_code if it.opcode.startswith(opcode)]
    assert targets.sum_multiply_adds(on_cores) > 0.98 * targets.sum_multiply_adds(sass.code)
    assert sass.spilled_bytes == 0


@pytest.mark.parametrize("compiler", ["sm_80", "radeon", "arc"])
def test_no_kernel_of_a_model_spills(using, compiler):
    assert set(targets.list_spills(using(compiler), "gpt2_prefill", compiler)) == {0}


def test_narrow_products_that_share_a_launch_do_not_spill(using, monkeypatch):
    def multiply(weights, x):
        spread = partial(jnp.repeat, repeats=32, axis=0)
        return [
            x @ ((codes.astype(x.dtype) - spread(zeros).astype(x.dtype)) * spread(scales))
            for codes, scales, zeros in weights
        ]

    codes, zeros = shapes.array(jnp.int4, 4096, 4096), shapes.array(jnp.int8, 128, 4096)
    weights = [(codes, shapes.bf16(128, 4096), zeros)] * 3
    case = partial(shapes.Shapes, multiply, (shapes.bf16(4, 4096),), weights)
    monkeypatch.setitem(shapes.CASES, "three_products", case)
    (shader,) = using("arc").shaders("three_products", "arc", is_product)
    assert shader.spills == 0


def test_estimated_runs_add_up_to_the_products_work(using):
    (sass,) = using().sass("mm_f32", is_product)
    assert targets.sum_multiply_adds(sass.code) == pytest.approx(4096**3, rel=0.01)


def test_report_prints_kernels_and_targets(using, monkeypatch, capsys):
    compilers = using()
    words = "argmax transpose --kernels 8192 --compilers sm_90 --summary transpose_sectors"
    monkeypatch.setattr(sys, "argv", ["gpu_counts", *words.split()])
    assert report.report(compilers, report.parse_options()) == 0
    kernels, summary = capsys.readouterr().out.strip().split("\n\n")
    titles, _, cells = (line.split(" | ") for line in kernels.splitlines())
    row = dict(zip(titles, cells, strict=True))
    assert float(row["Sectors"]) == pytest.approx(2 * 8192 * 8192 * 2 / 32, rel=0.01)
    assert summary.endswith("| Share of each sector used, transpose | 1.00 | 0.90 or more | Yes |")


def test_report_fails_if_a_compiler_that_was_asked_for_is_missing(using, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpu_counts", "mm_f32", "--compilers", "arc25"])
    assert report.report(using(), report.parse_options()) == 1
    assert "arc25 needs --mesa25" in capsys.readouterr().err
