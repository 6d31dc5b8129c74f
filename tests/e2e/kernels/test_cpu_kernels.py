"""The CPU's special forms of products and convolutions fire on their patterns, and are right."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, export
from tests.e2e.programs.test_cases import HOST_HAS_AVX512
from tests.e2e.support.disassembly import disassemble_cpu_kernels

CPUS = ["native", "x86-64-v3"] if HOST_HAS_AVX512 else ["native"]
CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


def check(weir, case):
    """Checks the case at each vector width, and returns its dispatches as text."""
    exported = case.export()
    for cpu in CPUS:
        weir.check(exported, "--cpu", cpu)
    return weir.compile(
        exported.text, "--emit", "kernels", weights=exported.weights
    ).path.read_text()


def attend(q, k, v):
    return jax.nn.softmax(q @ k.swapaxes(-1, -2) * 0.25) @ v


@pytest.mark.parametrize(
    ("shape", "features", "padding", "window"),
    [
        ((2, 22, 19, 40), 72, "SAME", 6),
        ((1, 31, 30, 33), 50, "VALID", 6),
        ((1, 7, 7, 64), 32, ((2, 0), (0, 2)), 4),
    ],
)
def test_winograd_convolution(weir, rng, shape, features, padding, window):
    def layer(params, x):
        y = lax.conv_general_dilated(x, params["w"], (1, 1), padding, None, None, CHANNELS_LAST)
        return y, jax.nn.relu(y + params["b"])

    w = rng.normal(3, 3, shape[-1], features, scale=(9 * shape[-1]) ** -0.5)
    text = check(weir, Case(layer, (rng.normal(*shape),), {"w": w, "b": rng.normal(features)}))
    assert f"window = {window}>>" in text


def test_filters_that_have_another_use_are_also_kept_untransformed(weir, rng):
    def layer(params, x):
        convolve = partial(lax.conv_general_dilated, dimension_numbers=CHANNELS_LAST)
        return [convolve(x, params["w"], (stride, stride), "SAME") for stride in (1, 2)]

    params = {"w": rng.normal(3, 3, 32, 32, scale=0.06)}
    text = check(weir, Case(layer, (rng.normal(1, 24, 24, 32),), params))
    assert re.findall(r"cpu<(winograd|implicit_gemm),", text) == ["winograd", "implicit_gemm"]


def test_a_network_of_planes_runs_with_channels_last(weir, rng):
    def network(params, x):
        def convolve(x, name, stride=1, groups=1):
            y = lax.conv_general_dilated(
                x, params[name], (stride, stride), "SAME", feature_group_count=groups
            )
            return jnp.tanh(y + params["bias"][:, None, None])

        x = convolve(x, "stem")
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 1), "SAME")
        y = convolve(jnp.pad(x, ((0, 0), (0, 0), (1, 0), (0, 2))), "depthwise", groups=20)
        y = jnp.concatenate([x, y[:, :, 1:, :-2]], 1)
        return convolve(y, "pointwise", stride=2).mean((2, 3))

    params = {
        "stem": rng.normal(20, 3, 3, 3, scale=0.2),
        "depthwise": rng.normal(20, 1, 3, 3, scale=0.3),
        "pointwise": rng.normal(20, 40, 1, 1, scale=0.2),
        "bias": rng.normal(20),
    }
    text = check(weir, Case(network, (rng.normal(2, 3, 17, 13),), params))
    shapes = {tuple(dims.split("x")) for dims in re.findall(r"tensor<(2x[\dx]+)xf32>", text)}
    concatenated = {shape for shape in shapes if sorted(shape) == sorted(("2", "9", "13", "40"))}
    assert concatenated == {("2", "9", "13", "40")}


def test_transposed_convolutions_skip_their_zeros(weir, rng):
    def upsample(x, w):
        return [
            lax.conv_transpose(x, w, (2, 2), "SAME"),
            lax.conv_transpose(x, w[:2], (3, 1), "VALID"),
            lax.conv_general_dilated(x, w, (1, 1), ((-1, 3), (0, -2)), (2, 4), None, CHANNELS_LAST),
        ]

    text = check(weir, Case(upsample, (rng.normal(2, 5, 6, 7), rng.normal(4, 3, 7, 9))))
    sizes = re.findall(r"stablehlo.convolution.* : \(tensor<2x(\d+)x(\d+)x7xf32>", text)
    # Each convolution reads the input, or a crop of it, and never a padded copy.
    assert len(sizes) == text.count("stablehlo.convolution")
    assert np.int32(sizes).max(0).tolist() == [5, 6]


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8])
def test_a_few_rows_times_a_transposed_matrix(weir, rng, dtype):
    def products(x, a):
        wide = a.astype(np.float32)
        return wide @ x[0], x @ wide.T, x[:, :16] @ wide[:5, :16].T

    x, a = rng.integers(3, 83, low=-9, high=9), rng.integers(70, 83, low=-9, high=9)
    check(weir, Case(products, (x.astype(np.float32), a.astype(dtype)), rtol=0, atol=0))


def innermost_loops(code):
    """The instructions of each x86 loop that has no other jump in it."""
    for end, text in code:
        if jump := re.match(r"j\w+\s+0x(\w+)", text):
            body = [text for at, text in code if int(jump[1], 16) <= at < end]
            if not any(text.startswith("j") for text in body):
                yield body


@pytest.mark.parametrize("cpu", ["x86-64-v3", "znver3", "x86-64-v4"])
@pytest.mark.parametrize("activation", [jax.nn.gelu, jax.nn.silu, jnp.tanh])
def test_consumers_leave_the_registers_to_a_product(weir, rng, activation, cpu):
    def layer(params, x):
        return activation(x @ params["w"] + params["b"])

    params = {"w": rng.matrix(768, 384), "b": rng.normal(384)}
    case = Case(layer, (rng.normal(120, 768),), params).export()
    module = weir.compile(case.text, "--cpu", cpu, weights=params)
    kernels = disassemble_cpu_kernels(module, "elf64-x86-64").values()
    loops = ["\n".join(loop) for code in kernels for loop in innermost_loops(code)]
    (product,) = [loop for loop in loops if "prefetch" in loop and "vfmadd" in loop]
    # A spill would be addressed from the stack pointer, %rsp.
    bases = re.findall(r"\((%\w+)", product)
    assert re.fullmatch(r"(%r([abcd]x|[sd]i|bp|\d+) )+", " ".join(bases) + " "), product


AARCH64_CONTRACTIONS = {
    "matrix_product": (jnp.matmul, (96, 128), (128, 80)),
    "matrix_vector_product": (jnp.matmul, (96, 128), (128,)),
    "convolution": (
        partial(lax.conv, window_strides=(1, 1), padding="SAME"),
        (1, 16, 20, 20),
        (32, 16, 3, 3),
    ),
    "attention": (attend, (2, 40, 32), (2, 64, 32), (2, 64, 32)),
}


@pytest.mark.parametrize("name", AARCH64_CONTRACTIONS)
def test_aarch64_microkernels_use_neon_multiply_adds(weir, rng, name):
    function, *shapes = AARCH64_CONTRACTIONS[name]
    text = export(function, *(rng.normal(*shape) for shape in shapes))
    module = weir.compile(text, "--cpu", "neoverse-n1", "--target=cpu")
    accumulators = [
        {found[1] for _, text in code if (found := re.match(r"fmla\s+(v\d+)\.4s", text))}
        for code in disassemble_cpu_kernels(module, "elf64-littleaarch64").values()
    ]
    # Fewer independent sums could not hide the latency of a multiply-add.
    assert max(map(len, accumulators)) >= 4


TRANSPOSES = {
    "alone": (lambda x: x.T, (131, 70)),
    "with_itself": (lambda x: (x + x.T, x * x.T), (83, 83)),
    "channels_first": (lambda x: jnp.tanh(x.transpose(0, 3, 1, 2)) + 1, (2, 3, 17, 65)),
    "between_views": (lambda x: (x[1:, ::-1] * 2).T.reshape(-1) - 1, (40, 128)),
    "narrow": (lambda x: x.astype(jnp.bfloat16).T.astype(jnp.float32) > 0, (33, 129)),
    "also_sliced": (lambda x: (lambda t: t[1:] - t[:-1])(x.T), (64, 65)),
}


@pytest.mark.parametrize(("function", "shape"), TRANSPOSES.values(), ids=TRANSPOSES)
def test_transposes_in_squares(weir, rng, function, shape):
    check(weir, Case(function, (rng.normal(*shape),)))


@pytest.mark.parametrize("shape", [(7, 128), (1500, 203)])
def test_wide_reductions_down_columns(weir, rng, shape):
    check(weir, Case(lambda x: ((x * x).mean(0), x.argmax(0)), (rng.normal(*shape),)))
