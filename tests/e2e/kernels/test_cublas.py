"""Large products on the CUDA test double, through its stand-in for cuBLASLt and without it."""

import json
import re
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.kernels import each, whole
from tests.e2e.kernels.test_cuda import extract_ptx
from tests.e2e.support.tools import ToolError, assert_close

BF16 = jnp.bfloat16


@pytest.fixture
def weir(weir, cuda_double):
    if not (weir.bin.parent / "tests" / "cuda" / "libcublasLt.so.13").exists():
        pytest.skip("this build has no cuBLASLt")
    return replace(weir, target="cuda")


@pytest.fixture
def small_gpu(weir):
    """Flags for a GPU with one multiprocessor, to which small products are large."""
    gpu = {
        "driver": "cuda",
        "memory_bytes": 1 << 30,
        "capabilities": ["sm_80", "multiprocessors=1"],
    }
    process = {"host": "a", "boot_id": "b", "devices": [gpu]}
    path = weir.scratch / "topology.json"
    path.write_text(json.dumps({"format_version": 1, "processes": [process]}))
    return ("--topology", path)


def list_products(module):
    return re.findall(r"^// product \w+ (.*)", extract_ptx(module).read_text(), re.M)


@pytest.fixture
def check(weir, cuda_double, small_gpu):
    """Compares with XLA, with the library and without. Gives the products' descriptions."""

    def check(case, *flags, calls):
        exported = case.export()
        module = weir.compile(exported.text, *small_gpu, *flags, weights=exported.weights)

        def run(use, *flags):
            devices = f"cuda:stress=1:cublas={use}"
            results = module.run(*exported.inputs, devices=devices, flags=flags)
            assert_close(results, exported.expected, case.rtol, case.atol)

        # A fault in the library's kernel shows how many of those run.
        cuda_double(cublas=1, fail="cublasKernel", after=calls)
        run(2)
        run("2:capture=0")
        run(2, "--trace", weir.scratch / "trace.json")
        cuda_double(cublas=1, fail="cublasKernel", after=calls - 1)
        with pytest.raises(ToolError, match="LAUNCH_FAILED"):
            run(1)
        cuda_double(cublas=1, fail="cublasKernel")
        run(0)
        return list_products(module)

    return check


def einsum(rng, equation, left, right, dtype=np.float32, result=None):
    def product(x, y):
        return jnp.einsum(equation, x, y, preferred_element_type=result)

    return Case(product, (whole(rng, *left).astype(dtype), whole(rng, *right).astype(dtype)))


def test_every_layout(check, rng):
    def parts(x, y):
        return x[3:68, 1:71] @ y[:, 5:77].T.T

    cases = [
        einsum(rng, "mk,kn->mn", (65, 70), (70, 72)),
        einsum(rng, "mk,nk->mn", (66, 70), (72, 70)),
        einsum(rng, "km,kn->mn", (70, 67), (70, 72)),
        einsum(rng, "km,nk->nm", (70, 68), (72, 70)),
        einsum(rng, "mhk,nhk->hmn", (64, 3, 66), (65, 3, 66)),
        einsum(rng, "btij,ijn->btn", (2, 33, 5, 14), (5, 14, 64)),
        Case(parts, (whole(rng, 69, 75), whole(rng, 70, 79))),
    ]
    assert len(check(each(cases), calls=7)) == 7


def test_every_type(check, rng):
    def widened(x, y):
        return x.astype(np.float32) @ y.astype(np.float32).T

    shapes = ("mk,nk->mn", (128, 256), (136, 256))
    cases = [
        *(einsum(rng, *shapes, t, r) for t in (BF16, np.float16) for r in (t, np.float32)),
        einsum(rng, "mk,nk->mn", (128, 512), (136, 512), np.int8, np.int32),
        einsum(rng, "mk,kn->mn", (64, 65), (65, 66), np.float64),
        Case(widened, einsum(rng, "", (130, 256), (128, 256), BF16).inputs),
    ]
    with jax.enable_x64(True):
        types = sorted(product.split()[0] for product in check(each(cases), calls=7))
    assert " ".join(types) == "bf16->bf16 bf16->f32 bf16->f32 f16->f16 f16->f32 f64->f64 i8->i32"


def test_f32_is_rounded_to_tf32_only_when_asked(weir, cuda_double, small_gpu):
    cuda_double(cublas=1)
    x = np.full((256, 256), 1 + 2**-12, np.float32)  # As TF32, this is 1.
    identity = np.eye(256, dtype=np.float32)
    for flags, types, expected in [((), "f32->", x), (("--tf32",), "tf32->", np.ones_like(x))]:
        module = weir.compile(export(jnp.dot, x, identity), *small_gpu, *flags)
        assert list_products(module)[0].startswith(types)
        assert_close(module.run(x, identity, devices="cuda:cublas=2"), [expected])


def test_bias_and_residual_are_added_before_the_one_rounding(check, rng):
    def layer(x, w, bias, residual):
        return (residual + (jnp.dot(x, w, preferred_element_type=np.float32) + bias)).astype(BF16)

    # These sums need more than bf16's 8 bits.
    arrays = (9 * whole(rng, 2, 64, 256), whole(rng, 256, 136), whole(rng, 136))
    inputs = tuple(x.astype(BF16) for x in (*arrays, whole(rng, 2, 64, 136)))
    (product,) = check(Case(layer, inputs, rtol=0, atol=0, donate=(3,)), calls=1)
    assert re.match(r"bf16->bf16 .* residual=\d .* bias=\d", product)


def test_epilogues_and_slices_are_cut_off_where_that_is_cheap(check, rng):
    def gated(x, w, bias, gate):
        return jnp.maximum(x @ w + bias, 0) * gate

    def kept(x, w):
        y = x @ w
        return y, jnp.abs(y), y > 0

    def layer(x, stack, index):
        return x @ stack[index]

    x, w = whole(rng, 64, 1024), whole(rng, 1024, 128)
    cases = [
        Case(gated, (x, w, whole(rng, 128), whole(rng, 64, 128))),
        Case(kept, (x, w)),
        Case(layer, (whole(rng, 1536, 64), whole(rng, 3, 64, 64), np.int32(2))),
        Case(kept, (whole(rng, 128, 64), whole(rng, 64, 128))),  # Its K is too short to pay.
    ]
    assert len(check(each(cases), calls=3)) == 3


def test_an_epilogue_that_is_cut_off_joins_its_reader(weir, check, small_gpu, rng):
    def layer(x, gate, up, down, residual):
        y = residual + (jnp.maximum(x @ gate, 0) * (x @ up)) @ down
        return y / jnp.abs(y).max(-1, keepdims=True)

    weights = (rng.matrix(1024, 1024), rng.matrix(1024, 1024), rng.matrix(1024, 128))
    case = Case(layer, (rng.normal(64, 1024), *weights, rng.normal(64, 128)))
    assert len(check(case, calls=3)) == 2  # The gate and the up projection share a kernel.
    module = weir.compile(export(layer, *case.inputs), *small_gpu)
    assert extract_ptx(module).read_text().count(".entry loop") == 1


def test_the_ranges_of_a_long_sum_are_batches(check, rng):
    (product,) = check(each([einsum(rng, "km,nk->mn", (16384, 64), (64, 16384))]), calls=1)
    assert product.startswith("f32->f32 batches=2 m=64 n=64 k=8192")


def test_products_in_a_while_loop(weir, cuda_double, small_gpu, rng):
    def iterate(x, w, count):
        return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] @ w), (0, x))[1]

    case = Case(iterate, (rng.normal(64, 72), rng.matrix(72, 72), np.int32(11)), atol=1e-4)
    # Mode 3 gives nodes that no conditional node may hold.
    for mode, use in [(1, 2), (3, 1)]:
        cuda_double(cublas=mode)
        assert list_products(weir.check(case, *small_gpu, devices=f"cuda:stress=1:cublas={use}"))


def test_warm_calls_capture_nothing(weir, cuda_double, small_gpu, rng):
    x = rng.normal(64, 64)
    module = weir.compile(export(lambda x: x @ x @ x, x), *small_gpu)
    # Each product may be captured for a second buffer of results.
    cuda_double(cublas=1, fail="cuStreamBeginCapture", after=4)
    arguments = module.run_arguments(x, devices="cuda:cublas=2")
    assert json.loads(weir.call("weir-run", *arguments, "--benchmark", 0.2))["runs"] > 2


def test_what_the_library_would_change_or_not_speed_up_is_left_alone(weir, small_gpu):
    def count(function, *arguments, flags=small_gpu):
        return len(list_products(weir.compile(export(function, *arguments), *flags)))

    x, narrow = np.zeros((128, 128), np.float32), np.zeros((256, 256), np.int8)
    varying = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), 128), np.float32)
    assert count(jnp.dot, x, x) == 1
    assert count(jnp.dot, x, x, flags=()) == 0
    assert count(jnp.dot, x[:32], x) == 0
    assert count(jnp.dot, varying, x, flags=(*small_gpu, "--dim", "n=1..128")) == 0
    assert count(lambda x: x @ x.T, narrow) == 0  # Its sums wrap at 8 bits.


def test_a_required_library_that_is_missing_is_an_error(weir, small_gpu):
    x = np.ones((64, 64), np.float32)
    module = weir.compile(export(jnp.dot, x, x), *small_gpu)
    assert_close(module.run(x, x), [x @ x])
    with pytest.raises(ToolError, match=r"cuBLASLt cannot run kernel 'dot_general_64x64_0'"):
        module.run(x, x, devices="cuda:cublas=2")
