"""The tensor cores' other factors, on the CUDA test double: bytes, narrow weights and TF32."""

from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from safetensors.numpy import load_file

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.kernels import whole
from tests.e2e.cases.narrow import unpack
from tests.e2e.cases.tensor_cores import draw_bytes, of_bytes
from tests.e2e.kernels.test_cuda import assert_assembles_without_spills, extract_ptx, needs_ptxas
from tests.e2e.support.tools import assert_close

Preset = lax.DotAlgorithmPreset


@pytest.fixture
def weir(weir, cuda_double):
    return replace(weir, target="cuda")


@cache
def exported(name):
    return of_bytes.build(name).export()


@pytest.mark.parametrize(
    ("name", "arch", "instruction"),
    [
        ("integer_factors", "sm_80", "m16n8k32.row.col.s32.s8.u8"),
        ("integer_factors", "sm_75", "m8n8k16.row.col.s32.u8.s8"),
        ("widened_factors", "sm_80", "m16n8k16.row.col.f32.f16"),
    ],
)
def test_products_of_bytes_match_xla(weir, name, arch, instruction):
    module = weir.check(exported(name), "--cuda-arch", arch)
    assert instruction in extract_ptx(module).read_text()


@pytest.mark.parametrize(
    ("dtype", "pairs"), [(jnp.bfloat16, "fma.rn.bf16x2"), (np.float16, "mul.rn.f16x2")]
)
def test_narrow_weights_are_rounded_once(weir, rng, dtype, pairs):
    """Rows of an identity pick single weights, from words that run along K and across it."""
    k, n = 72, 24
    params = {
        "signed": draw_bytes(rng, np.int8, n, k),
        "unsigned": draw_bytes(rng, np.uint8, k, n),
        "nibbles": draw_bytes(rng, np.uint8, n, k // 2),
        "scales": rng.normal(n).astype(dtype),
    }
    x = np.eye(k, dtype=dtype)

    def decode(p):
        codes = [p["signed"].T, p["unsigned"], unpack(p["nibbles"]).astype(np.int8).T - 8]
        return [each.astype(dtype) * p["scales"] for each in codes]

    def products(params, x):
        return [jnp.dot(x, w, preferred_element_type=np.float32) for w in decode(params)]

    module = weir.compile(export(products, params, x), weights=params)
    assert_close(module.run(x), [np.asarray(w, np.float32) for w in decode(params)])
    assert pairs in extract_ptx(module).read_text()


def test_f8_weights_take_their_scales_in_f32(weir, rng):
    codes = rng.normal(2, 48, 48, scale=9).astype(jnp.float8_e4m3fn)
    params = {"nk": codes[0], "kn": codes[1], "scales": rng.normal(48)}

    def products(params, x):
        both = [w.astype(np.float32) * params["scales"] for w in (params["nk"].T, params["kn"])]
        return [x @ w.astype(x.dtype) for w in both]

    weir.check(Case(products, (np.eye(48, dtype=jnp.bfloat16),), params, rtol=0, atol=0))


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_weights_are_rounded_to_bf16(weir, rng, tmp_path, bits):
    params, x = {"w": rng.normal(24, 64).astype(jnp.bfloat16)}, np.eye(64, dtype=jnp.bfloat16)
    text = export(
        lambda params, x: jnp.dot(x, params["w"].T, preferred_element_type="f"), params, x
    )
    saved = tmp_path / "saved.safetensors"
    module = weir.compile(text, f"--quantize=w=int{bits}", "--save-weights", saved, weights=params)
    words, scales = (load_file(saved)[f"w:int{bits}:1:{part}"] for part in ("words", "scales"))
    codes = (words[..., None] >> np.arange(0, 32, bits)).reshape(24, 64) % 2**bits
    exact = (codes - 2 ** (bits - 1)) * np.repeat(scales, 32, 1).astype(np.float64)
    (found,) = module.run(x)
    half_ulp = np.ldexp(1.0, np.frexp(exact)[1] - 9)
    assert np.all(np.abs(found.T - exact) <= half_ulp * (1 if bits == 4 else 1.01))


def to_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def draw_long(rng, *shape):
    """Whole numbers of up to 13 bits, whose sums are exact. TF32 has 11, so there are ties."""
    return rng.integers(*shape, low=-8191, high=8192).astype(np.float32)


def test_flag_rounds_each_kind_of_product_to_tf32(weir, rng):
    def products(long, short):
        return [
            long[0] @ short[0],
            (short[1].T @ long[1].T).T,
            jnp.einsum("km,kn->mn", short[2], long[2]),
            lax.conv(long[3], short[3], (1, 1), "SAME"),
            lax.conv(long[3], short[4], (1, 1), "SAME"),
            lax.ragged_dot(long[0], short[5], jnp.array([25, 15])),
        ]

    long = [draw_long(rng, *s) for s in [(40, 72), (33, 35), (600, 24), (1, 8, 9, 10)]]
    shapes = [(72, 24), (35, 20), (600, 16), (12, 8, 3, 3), (12, 8, 1, 1), (2, 72, 16)]
    short = [whole(rng, *shape) for shape in shapes]
    module = weir.compile(export(products, long, short), "--tf32")
    assert_close(module.run(*long, *short), jax.jit(products)(list(map(to_tf32, long)), short))


@pytest.mark.parametrize("flags", [(), ("--tf32",), ("--mesh=a=2", "--shard=x=_,a")])
def test_a_products_own_precision_overrides_the_flag(weir, rng, flags):
    def rounded(dtype):
        return lambda x: x.astype(dtype).astype(np.float32)

    by_default = to_tf32 if "--tf32" in flags else np.asarray
    roundings = {
        "default": by_default,
        "high": by_default,
        "highest": np.asarray,
        Preset.TF32_TF32_F32: to_tf32,
        Preset.BF16_BF16_F32: rounded(jnp.bfloat16),
        Preset.F16_F16_F32: rounded(np.float16),
        Preset.TF32_TF32_F32_X3: np.asarray,
        Preset.F32_F32_F32: np.asarray,
    }

    def products(x, y):
        filters = y.T[..., None].repeat(2, 2)
        exact = lax.conv(x.T[None], filters, (1,), "VALID", precision="highest")
        return [*(jnp.dot(x, y, precision=precision) for precision in roundings), exact]

    x, y = draw_long(rng, 24, 32), whole(rng, 32, 16)
    text = jax.export.export(jax.jit(products), platforms=["cuda"])(x, y).mlir_module()
    expected = [
        *(rounding(x) @ y for rounding in roundings.values()),
        ((x[1:] + x[:-1]) @ y).T[None],
    ]
    assert_close(weir.compile(text, *flags).run(x, y), expected)


def test_flag_leaves_weirs_own_products_alone(weir, rng):
    text = export(partial(jnp.fft.rfft, axis=1), rng.normal(64, 256))
    configured = weir.compile(text, "--tf32", "--emit=configure").path.read_text()
    assert "dot_general" in configured
    assert "tensor_cores" not in configured


@pytest.mark.parametrize("target", ["cuda", "vulkan"])
def test_groups_of_tiles_cover_any_size(weir, rng, target):
    m, n = jax.export.symbolic_shape("m, n")
    operands = [jax.ShapeDtypeStruct(shape, np.float16) for shape in [(m, 8), (8, n)]]
    module = replace(weir, target=target).compile(
        export(jnp.dot, *operands), "--dim=m=1..2400", "--dim=n=1..400"
    )
    for rows, columns in [(2300, 140), (300, 400)]:
        x, y = whole(rng, rows, 8).astype(np.float16), whole(rng, 8, columns).astype(np.float16)
        assert_close(module.run(x, y), [x @ y])


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
def test_padding_past_a_varying_k_does_not_count(weir, rng, arch):
    """A quotient's padding may be NaN. K ends inside a vector, and before a range of split-K."""
    (k,) = jax.export.symbolic_shape("k")

    def products(x, y):
        results = []
        for dtype in (np.float16, jnp.float8_e4m3fn, np.int8, np.float32):
            a, b = lax.optimization_barrier([(v * v / v).astype(dtype) for v in (x, y)])
            sums = np.int32 if dtype == np.int8 else np.float32
            results += [
                jnp.dot(a, b, preferred_element_type=sums),
                jnp.dot(a[::-1], a.T, preferred_element_type=sums),
            ]
        return results

    operands = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(24, k), (k, 16)]]
    module = weir.compile(
        export(products, *operands), "--dim=k=1..640", "--tf32", "--cuda-arch", arch
    )
    assert "mma.sync" in extract_ptx(module).read_text()
    for size in (333, 3):
        x, y = (rng.integers(*s, low=1, high=8).astype("f") for s in [(24, size), (size, 16)])
        found = [np.asarray(each, np.float32) for each in module.run(x, y)]
        assert_close(found, [x @ y, x[::-1] @ x.T] * 4)


@needs_ptxas
def test_large_products_of_each_factor_assemble_without_spills(weir):
    def products(*operands):
        return [
            jnp.dot(x, x, preferred_element_type=t) for x, t in zip(operands, "iff", strict=True)
        ]

    types = (np.int8, jnp.float8_e4m3fn, np.float32)
    text = export(products, *(jax.ShapeDtypeStruct((2048, 2048), dtype) for dtype in types))
    module = weir.compile(text, "--tf32")
    for arch in ("sm_80", "sm_90"):
        assert_assembles_without_spills(module, arch)
