"""The packed GEMV on Vulkan, under the validation layer, and on the CUDA test double."""

import re
from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.gemv import einsum, suite
from tests.e2e.cases.kernels import whole
from tests.e2e.cases.narrow_products import draw, export_narrow
from tests.e2e.kernels.test_cuda import extract_ptx
from tests.e2e.support.symbolic import export_case


@cache
def exported(name):
    return suite.build(name).export()


def list_emitters(weir, text, *flags):
    program = weir.compile(text, *flags, "--emit=configure").path.read_text()
    return set(re.findall(r"contraction.*?#codegen\.gpu<(\w+)", program))


@pytest.mark.parametrize("name", suite)
def test_products_match_xla(each_gpu, name):
    each_gpu.check(exported(name))
    assert list_emitters(each_gpu, exported(name).text) == {"packed_gemv"}


@pytest.mark.parametrize("seed", range(3))
def test_any_configuration_matches_xla(weir, cuda_double, monkeypatch, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    replace(weir, target="cuda").check(exported("gemv_in_both_layouts"))


def test_the_padding_of_varying_sizes_is_never_summed(weir, cuda_double):
    def build(rng, m, k, n):
        def multiply(x, w):
            return einsum("mk,nk", x, 1 / w), einsum("mk,kn", x, 1 / w.T)

        return Case(multiply, (whole(rng, m, k), 2.0 ** whole(rng, n, k)), rtol=0, atol=0)

    case = export_case(build, {"m": (1, 3, 2), "k": (1, 4400, 1027), "n": (1, 40, 7)}, None)
    cuda = replace(weir, target="cuda")
    case.check(cuda)
    assert list_emitters(cuda, case.text, *case.flags) == {"packed_gemv"}


@pytest.mark.parametrize("rounds", [False, True])
def test_an_infinite_activation_gives_the_programs_infinities(each_gpu, rng, rounds):
    x, w = whole(rng, 3, 128), draw(rng, (64, 128), "ui4", 1, (1, 32), rounds=rounds)
    x[0, 5], x[1, 127], x[2, 64] = np.inf, -np.inf, np.nan
    # With bytes, a thread or a scale has only a part of a block of activations.
    ws = [w, *(draw(rng, (64, 128), "ui8", 1, (1, k), rounds=rounds) for k in (32, 4))]
    case = export_narrow(Case(lambda x, ws: [x @ w.T for w in ws], (x, ws)))
    assert {"inf", "-inf", "nan"} == set(map(str, case.expected[0][0]))
    each_gpu.check(case)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8, jnp.float8_e4m3fn])
def test_both_layouts_are_loaded_in_vectors_of_16_bytes(weir, dtype):
    def multiply(x, w):
        return x @ w.astype(x.dtype), x @ w.astype(x.dtype).T

    text = export(multiply, np.zeros((1, 1024), np.float32), np.zeros((1024, 1024), dtype))
    ptx = extract_ptx(weir.compile(text, "--target=cuda")).read_text()
    assert set(re.findall(r"ld\.global\.nc\.(\S+)", ptx)) <= {"v4.b32", "v2.b64"}
