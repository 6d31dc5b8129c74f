"""`--quantize` and `--save-weights`.

The reference is JAX on the weights that the saved file decodes to, by the format in the docs. It
does not round activations, which moves a product by about 0.5% of its typical size.
"""

import subprocess
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from safetensors.numpy import load_file, save_file

from tests.e2e.cases.case import Array, Params, Random, Tree, export
from tests.e2e.support.quantized import Quantized, quantize
from tests.e2e.support.tools import ToolError, Weir


def check(
    weir: Weir, function: Callable[..., Tree], params: Params, x: Array, *flags: object
) -> Quantized:
    made = quantize(weir, export(function, params, x), params, *flags)
    expected = jax.tree.leaves(jax.jit(function)(made.decoded, x))
    for found, wanted in zip(made.module.run(x), expected, strict=True):
        found, wanted = np.asarray(found, np.float32), np.asarray(wanted, np.float32)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=0.02 * np.abs(wanted).max())
    return made


def product(p: Params, x: Array) -> Array:
    return x @ p["w"]


def get_error(found: Array, wanted: Array) -> float:
    return float(np.linalg.norm(np.float64(found) - wanted) / np.linalg.norm(np.float64(wanted)))


@pytest.mark.parametrize("bits", [4, 8])
def test_odd_shapes_and_every_type_of_checkpoint(each_target, rng, bits):
    def model(p: Params, x: Array) -> Tree:
        a, b, c = (p[key].astype(jnp.float32) for key in "abc")
        return x @ a, x @ b.T, jnp.einsum("thd,hdn->tn", x.reshape(-1, 3, 35), c)

    params = {
        "a": rng.matrix(105, 157),
        "b": rng.matrix(161, 105).astype(ml_dtypes.bfloat16),
        "c": rng.matrix(3, 35, 159).astype(np.float16),
    }
    x = rng.normal(3, 105)
    made = check(each_target, model, params, x, "--quantize", f"int{bits}")
    assert made.formats == {"a": f"int{bits}:0", "b": f"int{bits}:1", "c": f"int{bits}:1"}
    assert all(get_error(made.decoded[key], w) < 1.5 / 2**bits for key, w in params.items())
    from_saved = replace(made.module, weights=(made.saved,))
    np.testing.assert_array_equal(from_saved.run(x)[1], made.module.run(x)[1])


@pytest.mark.parametrize("bits", [4, 8])
def test_the_search_beats_a_scale_from_the_largest_element(weir, rng, bits):
    w = rng.matrix(1024, 192)
    made = check(weir, product, {"w": w}, rng.normal(1, 1024), f"--quantize=int{bits}")
    blocks, limit = w.reshape(-1, 32, 192), 2 ** (bits - 1)
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1)
    plain = np.clip(np.round(blocks / peaks * -limit), -limit, limit - 1) * peaks / -limit
    assert get_error(made.decoded["w"], w) < 0.96 * get_error(plain, blocks)
    assert made.module.report["weight_bytes"][0] <= 1.05 * w.size * (bits + 0.5) / 8
    assert made.saved.stat().st_size <= w.size * (bits + 0.5) / 8 + 256


@pytest.mark.parametrize("size", [1e-30, 3e-4, 1e8])
def test_weights_of_any_size_keep_their_precision(weir, rng, size):
    w = rng.normal(128, 128, scale=size)
    w[:, 0] = 0
    made = check(weir, product, {"w": w}, rng.normal(1, 128), "--quantize=int8")
    assert get_error(made.decoded["w"], w) < 0.006


def language_model(p: Params, tokens: Array) -> Array:
    x = p["embed"][tokens] * p["gain"]
    x = x @ jnp.concatenate([p["q"], p["k"]], 1) @ p["down"] + x @ p["small"] @ p["small"].T
    return x @ (p["masked"] * (p["masked"] > 0)) @ p["embed"].T


def make_language_model(rng: Random) -> Params:
    shapes = {"embed": (192, 128), "down": (256, 128), "small": (128, 8)}
    shapes |= dict.fromkeys(["q", "k", "masked"], (128, 128))
    return {"gain": rng.normal(128), **{key: rng.matrix(*shape) for key, shape in shapes.items()}}


@pytest.mark.parametrize(
    ("rules", "formats"),
    [
        (["int4"], {"embed": "int8:1", "q": "int4:0", "k": "int4:0", "down": "int4:0"}),
        (["int8", "?=none", "emb*=int4"], {"embed": "int4:1", "down": "int8:0"}),
        (["*a*=int4", "p['small']=int8"], {"small": "int8:0"}),
    ],
)
def test_rules_choose_formats(weir, rng, rules, formats):
    params, tokens = make_language_model(rng), rng.integers(3, high=192)
    made = check(weir, language_model, params, tokens, *(f"--quantize={rule}" for rule in rules))
    assert made.formats == formats


def test_explains_each_choice(weir, rng):
    params = make_language_model(rng)
    module = weir.compile(export(language_model, params, np.arange(3)), weights=params)
    command = [weir.bin / "weir-compile", module.path.with_suffix(".mlir"), "--explain"]
    command += ["--weights", *module.weights, "--quantize=int4"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert {
        "weight embed f32[192,128]: int8 along dimension 1, with f16 scales, as it is both looked "
        "up and multiplied",
        "weight gain f32[128]: left wide, as no product or gather reads its rows or columns",
        "weight small f32[128,8]: left wide, as it has under 16384 elements",
    } <= set(lines)


def test_compiles_from_the_saved_file(weir, rng):
    params, tokens = make_language_model(rng), rng.integers(3, high=192)
    text = export(language_model, params, tokens)
    made = quantize(weir, text, params, "--quantize=int4")
    stored = load_file(made.saved)
    again = weir.compile(text, "--quantize=int4", weights=stored)
    np.testing.assert_array_equal(again.run(tokens), made.module.run(tokens))
    # With no flag, activations are not rounded.
    (exact,) = weir.compile(text, weights=stored).run(tokens)
    np.testing.assert_allclose(exact, language_model(made.decoded, tokens), atol=1e-5)
    with pytest.raises(ToolError, match="have 'down' only as int4; use the original checkpoint"):
        weir.compile(text, "--quantize=int8", weights=stored)


def scan(p: Params, x: Array) -> Array:
    return lax.scan(lambda x, w: (x @ w.T, None), x, p["w"])[0]


def unrolled(p: Params, x: Array) -> Array:
    for w in p["w"].astype(jnp.bfloat16):
        x = jnp.dot(x.astype(jnp.bfloat16), w.T, preferred_element_type=jnp.float32)
    return x


def experts(p: Params, x: Array) -> Array:
    return jnp.einsum("tk,tenk->ten", x, p["w"][lax.top_k(x[:, :4], 2)[1]])


@pytest.mark.parametrize(
    ("function", "flags", "share"),
    [
        (scan, [], 1),
        (experts, [], 1),
        (unrolled, ["--split=2"], 1 / 2),
        (scan, ["--mesh=model=2", "--shard=w=_,_,model"], 1 / 2),
        (scan, ["--mesh=a=2,b=4", "--shard=p.w=_,a,b"], 1 / 6),  # Two blocks cover 1.5.
        (unrolled, ["--mesh=model=5", "--shard=w=_,_,model"], 1 / 2),
    ],
)
def test_a_device_holds_its_part_of_a_stack(weir, rng, function, flags, share):
    params = {"w": rng.matrix(4, 192, 192)}
    module = check(weir, function, params, rng.normal(1, 192), "--quantize=int4", *flags).module
    narrow_bytes = params["w"].size * 4.5 / 8 * share
    assert max(module.report["weight_bytes"]) <= 1.05 * narrow_bytes
    assert max(module.plan()["peak_bytes"]) < 1.5 * narrow_bytes


def test_follows_the_shardings_of_the_export(weir, rng):
    mesh = jax.make_mesh((2,), ("model",), (jax.sharding.AxisType.Auto,))
    params, x = {"w": rng.matrix(128, 384)}, rng.normal(2, 128)
    rows = NamedSharding(mesh, PartitionSpec("model"))
    text = export(product, params, x, in_shardings=({"w": rows}, None))
    made = quantize(weir, text, params, "--quantize=int8")
    assert get_error(made.module.run(x)[0], x @ made.decoded["w"]) < 0.01
    assert max(made.module.report["weight_bytes"]) <= 1.05 * params["w"].size * 8.5 / 16


def test_refuses_other_weights_that_its_scales_would_lose(weir, rng, tmp_path):
    params, x = {"w": rng.matrix(128, 128)}, rng.normal(1, 128)
    module = weir.compile(export(product, params, x), "--quantize=int4", weights=params)
    save_file({"w": params["w"] * 1e-8}, tmp_path / "tiny.safetensors")
    with pytest.raises(ToolError, match=r"'w'.* too small for scales of f16"):
        replace(module, weights=(tmp_path / "tiny.safetensors",)).run(x)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "has a NaN or an infinity"), (-np.inf, "has a NaN or an inf"), (1e9, "is too large")],
)
def test_refuses_what_cannot_be_rounded_by_name(weir, rng, tmp_path, value, message):
    params, x = {"w": rng.matrix(130, 128)}, rng.normal(1, 130)
    text = export(product, params, x)
    module = weir.compile(text, "--quantize=int4", weights=params)
    params["w"][129, 77] = value
    save_file(params, tmp_path / "bad.safetensors")
    with pytest.raises(ToolError, match=f"weight 'w' {message}"):
        replace(module, weights=(tmp_path / "bad.safetensors",)).run(x)
    if not np.isfinite(value):
        with pytest.raises(ToolError, match=f"weight 'w' {message}"):
            weir.compile(text, "--quantize=int8", weights=params)


def test_refuses_bad_rules(weir, rng):
    params = {"w": rng.matrix(128, 128)}
    text = export(product, params, rng.normal(1, 128))
    for rules, message in [
        (["int4", "v*=int8"], r"(?s)'v\*=int8': the glob matches no weight.*the weights are w"),
        (["w=int3"], "found the format 'int3', expected int8, int4 or none"),
        (["int4", "int8"], "'int4' is already the format of all large weights"),
    ]:
        with pytest.raises(ToolError, match=message):
            weir.compile(text, *(f"--quantize={rule}" for rule in rules), weights=params)
    with pytest.raises(ToolError, match="the program has no weights"):
        weir.compile(text, "--quantize=int8")


def test_from_python(rng, tmp_path):
    weir = pytest.importorskip("weir", reason="the build has no WEIR_BUILD_PYTHON")
    params, tokens = make_language_model(rng), rng.integers(3, high=192)
    saved, rules = tmp_path / "saved.safetensors", {"*": "int8", "q": "none"}
    options = {"weights": params, "quantize": rules, "save_weights": saved}
    module = weir.compile(language_model, params, tokens, **options)
    assert {"q", "k:int8:0:words"} <= load_file(saved).keys()
    found = np.asarray(module(tokens))
    assert get_error(found, np.asarray(language_model(params, tokens))) < 0.03
    np.testing.assert_array_equal(module.to(weights=saved)(tokens), found)
    again = weir.compile(language_model, params, tokens, weights=saved, quantize=rules)
    np.testing.assert_array_equal(again(tokens), found)
