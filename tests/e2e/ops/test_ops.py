"""The ops that import rewrites into others, against XLA and NumPy, on every target.

Small functions are compiled several to a program, since each program costs two compilers' time.
For the same reason a test makes one answer and one module, and runs that on each target.
"""

import itertools
import random
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.extend.backend import get_backend, get_compile_options

from build_tools.list_ops import make_page
from tests.e2e.cases.case import export
from tests.e2e.support.elementwise import TYPES
from tests.e2e.support.tools import ROOT, ToolError, assert_close


def read_functions(name):
    """Each function in that file, as a program of its own."""
    found = re.findall(
        r"^func.func @(\w+)(.*?^})", Path(__file__).with_name(name).read_text(), re.M | re.S
    )
    return {name: f"func.func @main{rest}" for name, rest in found}


FUNCTIONS, BEYOND_XLA = read_functions("rare_ops.mlir"), read_functions("beyond_xla.mlir")
DTYPES = TYPES | {"complex<f32>": np.dtype(np.complex64), "complex<f64>": np.dtype(np.complex128)}


@pytest.fixture(autouse=True)
def _wide_types():
    with jax.enable_x64():
        yield


@pytest.fixture
def run(weir, request):
    """Gives a function that compiles a program, and returns its results on each target."""
    targets = ["cpu", "vulkan"]
    if (weir.bin.parent / "tests" / "cuda").exists():
        request.getfixturevalue("cuda_double")
        targets.append("cuda")

    def run_everywhere(text, *inputs):
        module = weir.compile(text, "--target", ",".join(targets))
        return {t: module.run(*inputs, devices=replace(weir, target=t).devices(1)) for t in targets}

    return run_everywhere


def assert_all_close(results, expected, tolerance=0):
    for target, found in results.items():
        pairs = zip(found, expected, strict=True)
        found = [y.view(e.dtype) if y.dtype == "V1" else y for y, e in pairs]
        try:
            assert_close(found, expected, tolerance, tolerance)
        except AssertionError as error:
            error.add_note(f"on {target}")
            raise


def draw(dtype, *shape, seed=0):
    generator, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "biu" or dtype.name.startswith(("int", "uint")):
        return generator.integers(-2, 6, shape).astype(dtype)
    real, imaginary = generator.normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def check(run, function, *inputs, tolerance=1e-5, platform="cpu"):
    """Compares with XLA on the text of `lower`, which keeps the CHLO ops that `export` expands."""
    traced = jax.jit(function, keep_unused=True).trace(*inputs)
    expected = [np.asarray(y) for y in jax.tree.leaves(traced.lower().compile()(*inputs))]
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert_all_close(run(text, *inputs), expected, tolerance)


def tolerance_of(dtype):
    return 200 * float(ml_dtypes.finfo(dtype).eps)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_text_that_jax_does_not_write(run, name):
    text = FUNCTIONS[name]
    types = re.findall(r"tensor<((?:\d+x)*)(complex<\w+>|\w+)>", text.split("->")[0])
    inputs = [
        draw(DTYPES[element], *map(int, sizes.split("x")[:-1]), seed=index)
        for index, (sizes, element) in enumerate(types)
    ]
    backend = get_backend()
    executable = backend.compile_and_load(text, backend.devices()[:1], get_compile_options(1, 1))
    expected = [np.asarray(y) for y in executable.execute(jax.device_put(inputs))]
    assert_all_close(run(text, *inputs), expected, 1e-5)


def test_shapes_as_operands(run):
    text = BEYOND_XLA["shapes_as_operands"]
    x, at = np.arange(12, dtype=np.float32).reshape(2, 6), np.int32([1, 2])
    y, padded = x.reshape(3, 4), np.zeros((3, 10), np.float32)
    padded[1:, ::2] = x[:, 1:]
    products = sum(np.correlate(np.pad(row, (2, 1)), row) for row in x).reshape(1, 1, 4)
    iota = np.tile(np.arange(4, dtype=np.int32), (3, 1))
    expected = [y, iota, padded, y[1:, 1::2], x[1:, 2:5], y[at], products]
    assert_all_close(run(text, x, at), expected)


def test_convolution_may_crop_its_dilated_input(run):
    x, k = draw("f4", 2, 1, 7), draw("f4", 1, 1, 4)
    convolve = partial(
        lax.conv_general_dilated, window_strides=[3], padding=[(-1, 2)], lhs_dilation=[2]
    )
    spread = np.zeros((2, 15), np.float32)
    spread[:, :13:2] = x[:, 0]
    expected = np.stack([np.correlate(row[1:], k[0, 0])[None, ::3] for row in spread])
    assert_all_close(run(export(convolve, x, k), x, k), [expected], 1e-6)


def test_reduction_may_widen_its_input_and_adds_its_initial_value_once(run):
    text = BEYOND_XLA["widening_sum"]
    for found in run(text, np.full(30000, 100, np.int8), np.int8(-1)).values():
        assert found == [2999999]


def test_rng_has_the_distribution_asked_for(run):
    def sample(low, high):
        draw = partial(lax.rng_uniform, shape=(40_000,))
        return draw(low, high), draw(low, high), draw(low.astype(np.int32), high.astype(np.int32))

    inputs = np.float32(-3), np.float32(5)
    text = jax.jit(sample).lower(*inputs).as_text().replace("UNIFORM", "NORMAL", 1)
    for normal, uniform, whole in run(text, *inputs).values():
        within_one = (abs(normal + 3) < 5).mean()
        np.testing.assert_allclose([normal.mean(), normal.std(), within_one], [-3, 5, 0.683], 0.03)
        assert abs(np.corrcoef(normal, uniform)[0, 1]) < 0.02
        for values in (np.floor(uniform), whole):
            found, counts = np.unique(values, return_counts=True)
            assert found.tolist() == list(range(-3, 5))
            np.testing.assert_allclose(counts, 5000, 0.06)


@pytest.mark.parametrize("algorithm", ["RNG_THREE_FRY", "RNG_PHILOX", "RNG_DEFAULT"])
def test_random_bits_are_those_of_xla(run, algorithm):
    kinds = [((), "u4"), ((5, 7), "u4"), ((3, 4), "u1"), ((9,), "u2"), ((3, 3), "u8"), ((0,), "u4")]
    algorithm = lax.RandomAlgorithm[algorithm]

    def function(key):
        return [lax.rng_bit_generator(key, *kind, algorithm=algorithm) for kind in kinds]

    check(run, function, np.uint32([7, 0x9E3779B9, 2**32 - 2, 2**32 - 1]))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 1), "f4"), ((2, 15), "f8"), ((2, 360), "f4"), ((67,), "f8"), ((2, 4, 5, 6), "f4")],
)
def test_fourier_transforms(run, shape, dtype):
    lengths = shape[-3:] if len(shape) > 2 else shape[-1:]

    def function(x, z):
        half = z[..., : shape[-1] // 2 + 1]
        kinds = zip((z, z, x, half), ("FFT", "IFFT", "RFFT", "IRFFT"), strict=True)
        return [lax.fft(signal, kind, lengths) for signal, kind in kinds]

    inputs = draw(dtype, *shape), draw(np.result_type(dtype, 1j), *shape)
    check(run, function, *inputs, tolerance=tolerance_of(dtype))


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_triangular_systems_in_every_orientation(run, dtype):
    names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
    options = [(a, b, c, a != b, b != c) for a, b, c in itertools.product((False, True), repeat=3)]

    def function(a, b):
        solve = partial(lax.linalg.triangular_solve, a + 4 * jnp.eye(5, dtype=dtype))
        return [solve(b if o[0] else b.mT, **dict(zip(names, o, strict=True))) for o in options]

    inputs = draw(dtype, 2, 5, 5), draw(dtype, 2, 5, 3)
    check(run, function, *inputs, tolerance=tolerance_of(dtype), platform="tpu")


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_factors_match_lapack(run, dtype):
    def function(a, b):
        positive = a @ a.mT.conj() + jnp.eye(6, dtype=dtype)
        factors = jnp.linalg.cholesky(positive), jnp.linalg.cholesky(positive.at[0, 3, 3].set(-1))
        singular = a.at[..., 2].set(0)
        return factors, [lax.linalg.lu(m) for m in (b, b.mT, singular)], jnp.linalg.solve(a, b)

    inputs = draw(dtype, 2, 6, 6), draw(dtype, 2, 6, 3)
    check(run, function, *inputs, tolerance=tolerance_of(dtype), platform="tpu")


def test_cholesky_reads_and_writes_the_triangle_asked_for(run):
    text = BEYOND_XLA["both_triangles"]
    factor = np.tril(draw("f8", 4, 4), -1) + 2 * np.eye(4)
    a = np.where(np.tri(4), factor @ factor.T, np.nan)
    assert_all_close(run(text, a, a.T), [factor, factor.T], 1e-14)


def test_approximate_top_k_is_exact(run):
    check(run, lambda x: (lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, 0)), draw("f4", 5, 40))


COMPLEX_FUNCTIONS = (
    "abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 log log1p logistic neg rsqrt "
    "sign sin sinh sqrt square tan tanh"
)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions(run, dtype):
    def function(z, w):
        binary = (lax.mul, lax.div, lax.pow, lax.max, lax.min, lax.eq, lax.ne)
        return [getattr(lax, f)(z) for f in COMPLEX_FUNCTIONS.split()], [f(z, w) for f in binary]

    z = draw(dtype, 4, 50) * np.array([[1e-3], [0.5], [1], [4]], dtype)
    check(run, function, z, draw(dtype, 4, 50, seed=1), tolerance=tolerance_of(dtype))


def moves_and_reductions(x, index):
    """Every core op that is not elementwise, as far as it takes any type."""
    zero = np.zeros((), x.dtype)
    return (
        lax.pad(x.T[::-1, 1:], zero, [(1, -1, 1), (0, 2, 0)]),
        jnp.concatenate([x[index], lax.dynamic_slice_in_dim(x, index[0], 2)]),
        lax.dynamic_update_slice_in_dim(x, x[:2], index[1], 0),
        x.at[index].set(x[:3]),
        lax.reduce(x, zero, lax.max, [1]),
        lax.reduce_window(x, zero, lax.max, (2, 3), (1, 2), "SAME"),
        lax.sort((x, lax.broadcasted_iota(np.int32, x.shape, 1)), is_stable=True),
        lax.dot(x[:, :2], x[:2]),
        lax.fori_loop(0, index[0], lambda _, y: y[::-1], x),
    )


# The random programs cover the common types.
@pytest.mark.parametrize(
    "name", ["i1", "i4", "ui4", "ui64", "f8E4M3FN", "f8E5M2FNUZ", "complex<f32>"]
)
def test_other_ops_take_rare_types(run, name):
    x = (draw("i4", 5, 19) % 2 if name[0] == "f" else draw(DTYPES[name], 5, 19)).astype(
        DTYPES[name]
    )
    check(run, moves_and_reductions, x, np.int32([3, 0, 4]))


def test_bitcast_between_widths(run):
    def function(x, y):
        narrow = [lax.bitcast_convert_type(x, to) for to in (np.uint8, np.int16, jnp.int4)]
        return narrow, [lax.bitcast_convert_type(y, np.int32), lax.bitcast_convert_type(x, "u8")]

    check(run, function, draw("f4", 3, 2), draw("i1", 5, 4))


def test_products_of_mixed_types(run):
    pairs = [("i1", "i4"), ("u1", "u4"), ("i1", "f4"), ("f2", "f4"), ("f4", "f8"), ("f4", "c8")]

    def function(x):
        return [lax.dot(x.astype(a), x.T.astype(a), preferred_element_type=b) for a, b in pairs]

    check(run, function, draw("i4", 7, 40) * 20)


def test_empty_tensors_pass_through_every_kind_of_op(run):
    def function(x, none, index):
        return (
            none.sum(0),
            none.sum(1),
            none.T @ none,
            jnp.concatenate([none, x, none]),
            lax.pad(none, np.float32(2), [(1, 1, 1), (0, 0, 0)]),
            x[index],
            x.at[index].add(none),
            jnp.sort(none),
            lax.top_k(x, 0),
            lax.reduce_window(x, np.float32(0), lax.add, (3, 1), (1, 1), "VALID"),
            lax.reduce_window(none, np.float32(1), lax.max, (1, 1), (1, 1), [(1, 1), (0, 0)]),
            lax.conv(none.T[None], jnp.ones((2, 3, 1), np.float32), [1], [(1, 1)]),
            lax.scan(lambda total, row: (total + row, row), x[0], none),
        )

    check(run, function, draw("f4", 2, 3), draw("f4", 0, 3), draw("i4", 0))


def test_branch_in_a_reduction(run):
    def larger_magnitude(a, b):
        return lax.cond(abs(a) > abs(b), lambda: a, lambda: b)

    check(run, lambda x: lax.reduce(x, np.float32(0), larger_magnitude, [1]), draw("f4", 4, 37))


INVALID_IR = "left the program invalid"


def mutate(text, choose):
    """Swaps a number, a type, a value or an op for another: in one place, or in all."""
    pattern, others = choose(
        [
            (r"(?<![a-z%#])-?\d+", ["0", "1", "2", "-1", "7", str(2**31), str(2**63 - 1)]),
            (r"(?<=[x<])(?:complex<f\d+>|u?i\d+|f\d+)(?=>)", [*DTYPES, "f8E8M0FNU", "f4E2M1FN"]),
            (r"tensor<\w*(?:<\w+>)?>", ["tensor<f32>", "tensor<0xi32>", "tuple<>"]),
            (r"%\w+", []),
            (r"(?<![#\w])(?:stablehlo|chlo)\.\w+", []),
        ]
    )
    matches = list(re.finditer(pattern, text))
    old, new = choose(matches), choose(others + [match[0] for match in matches[:9]])
    if choose([False, True]):
        return re.sub(pattern, lambda match: new if match[0] == old[0] else match[0], text)
    return text[: old.start()] + new + text[old.end() :]


@pytest.mark.parametrize("name", FUNCTIONS | BEYOND_XLA)
def test_damaged_program_is_refused_or_compiled(weir, pytestconfig, name):
    """A refusal must name a place in the program, and must not be a verifier's, after a pass."""
    assert INVALID_IR.encode() in (weir.bin / "weir-compile").read_bytes(), "the message changed"
    generator = random.Random(name)
    for _ in range(pytestconfig.option.mutations):
        try:
            weir.compile(mutate((FUNCTIONS | BEYOND_XLA)[name], generator.choice))
        except ToolError as error:
            message = str(error)
            assert re.match(r"\S*model\.mlir:\d+:\d+: error: ", message), message
            assert INVALID_IR not in message


def test_table_of_ops_and_types_is_current(weir):
    assert (ROOT / "docs" / "ops.md").read_text() == make_page(weir.bin) + "\n"
