"""The variants of Vulkan kernels, on lavapipe: a software device, with matrices of 8 x 8 x 8."""

import re
import subprocess
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases import kernels
from tests.e2e.cases.case import Case, export
from tests.e2e.cases.kernels import each, whole
from tests.e2e.cases.narrow_products import draw, export_narrow
from tests.e2e.cases.tensor_cores import draw_bytes, product
from tests.e2e.support.optional_tools import find_lavapipe, find_spirv_tool
from tests.e2e.support.tools import ToolError, assert_close
from tests.e2e.support.variants import assert_took, check_variant, extract, play_class

# Lavapipe takes seconds to compile each kernel with matrices, so these are few and small.


def test_f16_takes_odd_sizes_and_columns(weir, monkeypatch, rng):
    case = each([product(rng, np.float16, "km,nk->mn", (67, 35), (20, 67))])
    check_variant(weir, monkeypatch, case, "matrices")


def test_f16_keeps_subnormals_with_intels_subgroups(weir, monkeypatch):
    tiny = np.arange(1024, dtype=np.uint16).view(np.float16).reshape(32, 32)
    case = Case(jnp.dot, (tiny, np.eye(32, dtype=np.float16)), rtol=0, atol=0)
    check_variant(weir, monkeypatch, case, "intel_matrices")


def test_f16_takes_reversed_rows_in_varying_batches(weir, monkeypatch, rng):
    """Offsets are unsigned, but a reversed operand's have negative parts."""

    def function(x, y):
        return x[:, ::-1] @ y[:, ::-1]

    batch, n = jax.export.symbolic_shape("batch, n")
    shapes = [jax.ShapeDtypeStruct(s, np.float16) for s in [(batch, 19, 40), (batch, 40, n)]]
    folder = play_class(weir, monkeypatch, "matrices")
    flags = "--target=vulkan", "--dim=batch=1..3", "--dim=n=1..72"
    module = weir.compile(export(function, *shapes), *flags)
    x, y = whole(rng, 2, 19, 40).astype(np.float16), whole(rng, 2, 40, 37).astype(np.float16)
    assert_close(module.run(x, y, devices="vulkan:variants=matrices"), [function(x, y)])
    assert_took(module, "matrices", folder)


def test_warps_are_the_devices_subgroups(weir):
    """Vulkan does not promise that neighbouring threads share a subgroup."""
    x = np.zeros((64, 64), np.float16)
    files = extract(weir.compile(export(jnp.dot, x, x), "--target=vulkan"))
    (file,) = [file for file in files if file.name.endswith(".matrices.spv")]
    assert b"BuiltIn SubgroupId" in subprocess.check_output([find_spirv_tool("spirv-dis"), file])


def test_bf16_keeps_its_range_in_a_convolution_on_the_double(weir, monkeypatch, rng):
    convolve = partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        preferred_element_type=np.float32,
    )
    operands = whole(rng, 2, 5, 6, 8) * 2.0**40, whole(rng, 3, 3, 8, 24) * 2.0**-40
    case = Case(lambda x, w: convolve(x, w) + 1, tuple(x.astype(jnp.bfloat16) for x in operands))
    check_variant(weir, monkeypatch, each([case]), "matrices")


def test_signed_bytes_are_summed_exactly(weir, monkeypatch, rng):
    operands = draw_bytes(rng, np.int8, 40, 144), draw_bytes(rng, np.int8, 144, 72)
    case = Case(partial(jnp.dot, preferred_element_type=np.int32), operands)
    check_variant(weir, monkeypatch, case, "matrices")


def test_narrow_weights_are_decoded_to_f16(weir, monkeypatch, rng):
    x, w = whole(rng, 24, 96).astype(np.float16), draw(rng, (40, 96), "ui4", 1, (1, 32), np.float16)
    multiply = partial(jnp.einsum, "mk,nk->mn", preferred_element_type=np.float32)
    check_variant(weir, monkeypatch, export_narrow(Case(multiply, (x, w))), "matrices")


@pytest.mark.parametrize("name", ["tiled_products", "convolutions_in_any_layout"])
def test_kernel_cases_match_xla_with_intels_tiles(weir, monkeypatch, name):
    monkeypatch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
    check_variant(weir, monkeypatch, kernels.suite.build(name), "intel")


@pytest.mark.parametrize("option", ["auto", "none", "matrices"])
def test_a_device_that_lacks_what_a_variant_needs_takes_none(weir, monkeypatch, rng, option):
    """Debian 12's lavapipe has no matrices, and no lavapipe is of a class by itself."""
    folder = play_class(weir, monkeypatch, "none")
    if option == "auto":
        monkeypatch.setenv("VK_DRIVER_FILES", str(find_lavapipe()))
    device = f"vulkan:variants={option}"
    if option == "matrices" and "cooperativeMatrix" in weir.call(
        "weir-topology", "--device", device, "--json"
    ):
        pytest.skip("the default device has matrices")
    x = whole(rng, 24, 24).astype(np.float16)
    module = weir.compile(export(jnp.dot, x, x), "--target=vulkan")
    assert not any("Matrix" in need for need in module.requirements()["vulkan"])
    assert_close(module.run(x, x, devices=device), [x @ x])
    (own,) = [file for file in extract(module) if file.suffixes == [".spv"]]
    assert [file.read_bytes() for file in folder.iterdir()] == [own.read_bytes()]


def test_a_variant_that_fails_to_compile_is_passed_over(weir, monkeypatch, rng):
    folder = play_class(weir, monkeypatch, "intel")
    x, y = whole(rng, 256, 8), whole(rng, 8, 256)
    module = weir.compile(export(jnp.dot, x, y), "--target=vulkan")
    monkeypatch.setenv("WEIR_VULKAN_DOUBLE_FAILURES", "1")
    assert_close(module.run(x, y, devices="vulkan:variants=intel"), [x @ y])
    (own,) = [file for file in extract(module) if file.suffixes == [".spv"]]
    assert [file.read_bytes() for file in folder.iterdir()] == [own.read_bytes()]
    monkeypatch.setenv("WEIR_VULKAN_DOUBLE_FAILURES", "2")
    with pytest.raises(ToolError, match="cannot compile kernel 'dot"):
        module.run(x, y, devices="vulkan:variants=intel")


@pytest.mark.parametrize(
    ("dtype", "rows", "expected"),
    [
        (np.float16, 256, ["intel", "intel_matrices", "matrices"]),
        (np.float32, 256, ["intel"]),
        (np.uint8, 256, ["intel"]),
        (np.float16, 1, []),
    ],
)
def test_only_kernels_that_gain_have_variants(weir, dtype, rows, expected):
    text = export(jnp.dot, np.zeros((rows, 64), dtype), np.zeros((64, 256), dtype))
    module = weir.compile(text, "--target=vulkan")
    listing = weir.call("weir-inspect", module.path, "--disassemble")
    assert sorted(re.findall(r"variant (\w+) of", listing)) == expected
    assert len(extract(module)) == 1 + len(expected)
