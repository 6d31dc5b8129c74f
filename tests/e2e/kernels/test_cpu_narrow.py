"""The CPU's products of narrow weights: from codes as floats, and by integer dot products."""

import re
from dataclasses import replace
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Case, Random
from tests.e2e.cases.kernels import each
from tests.e2e.cases.narrow_products import draw, export_narrow, suite
from tests.e2e.kernels.test_cpu_kernels import CPUS
from tests.e2e.support.disassembly import disassemble_cpu_kernels
from tests.e2e.support.tools import assert_close


def bind(case):
    """Makes weights of the words, scales and zeros, so that they are prepacked."""
    bound = {i for i, x in enumerate(case.inputs) if x.dtype.name in ("uint32", "float16", "uint8")}
    text = re.sub(r"%x(\d+): tensor<\w+>", r'\g<0> loc("x\1")', case.text)
    inputs = [x for i, x in enumerate(case.inputs) if i not in bound]
    return replace(case, text=text, inputs=inputs, weights={f"x{i}": case.inputs[i] for i in bound})


def symmetric(rng, shape, code, axis, blocks):
    """As `--quantize` makes a weight: with one zero for all blocks."""
    weight = draw(rng, shape, code, axis, blocks, rounds=True)
    _, scales, zeros = weight.operands
    zero = 2 ** (int(code[2:]) - 1)
    shift = np.kron((zeros - np.float32(zero)) * scales, np.ones(blocks, np.float32))
    zeros[...] = zero
    return replace(weight, values=weight.values + shift[tuple(map(slice, shape))])


def export_symmetric(case):
    """Makes the zeros constants."""
    case = export_narrow(case)
    text = case.text
    for i, x in enumerate(case.inputs):
        if x.dtype == np.uint8:
            kind = f"tensor<{'x'.join(map(str, x.shape))}xui8>"
            zero = f"%z{i} = stablehlo.constant dense<{x.flat[0]}> : {kind}"
            text = re.sub(rf"(.* = weir.dequantize .*)%x{i} code", rf"{zero}\n\1%z{i} code", text)
    return replace(case, text=text)


@cache
def exported(name):
    return suite[name](Random())


@pytest.mark.parametrize("name", [name for name in suite if "rounded" not in name])
def test_exact_products_match_xla(weir, name):
    for cpu in CPUS:
        weir.check(bind(exported(name)), "--cpu", cpu)


@pytest.mark.parametrize(("name", "seed"), [("narrow_gemv", 1), ("narrow_views", 2)])
def test_any_configuration_of_exact_products(weir, monkeypatch, name, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    weir.check(bind(exported(name)))


@cache
def rounded_products():
    """Each run of activations is whole 127ths of its largest, so 8 bits hold it exactly."""
    rng = Random()

    def case(equation, left, weight):
        x = rng.integers(*left, low=-127, high=128).astype(np.float32)
        x[..., ::8] = 127
        x[..., 32:64] = 0
        x[..., 64:96] *= 4
        return Case(partial(jnp.einsum, equation), (x / 127, weight))

    weight = partial(symmetric, rng)
    cases = [
        case("mk,nk->mn", (1, 2080), weight((37, 2080), "ui4", 1, (1, 32))),
        case("mk,nk->mn", (71, 96), weight((50, 96), "ui8", 1, (1, 32))),
        case("mk,kn->nm", (7, 208), weight((208, 19), "ui4", 0, (64, 1))),
        case("mk,khd->mhd", (2, 72), weight((72, 3, 5), "ui8", 0, (72, 1, 1))),
        case("emk,enk->emn", (2, 5, 192), weight((2, 9, 192), "ui2", 2, (1, 4, 64))),
    ]
    return export_symmetric(each(cases))


@pytest.mark.parametrize(("prepacks", "seed"), [(True, None), (False, None), (True, 3)])
def test_integer_products_match_xla(weir, monkeypatch, prepacks, seed):
    if seed:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    case = bind(rounded_products()) if prepacks else rounded_products()
    for cpu in CPUS:
        module = weir.compile(case.text, "--cpu", cpu, weights=case.weights)
        for found, wanted in zip(module.run(*case.inputs), case.expected, strict=True):
            # Where activations keep 16 bits, they move by up to 2^-16 of their largest.
            assert_close([found], [wanted], atol=5e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("code", ["ui4", "ui8"])
def test_extreme_codes_do_not_overflow_and_nan_stays(weir, rng, code):
    weight = symmetric(rng, (16, 64), code, 1, (1, 32))
    words, scales, zeros = weight.operands
    words[...] = 2**32 - 1
    values = np.repeat(scales * (zeros - np.float32(1)), 32, axis=1)
    x = np.float32([[1], [-1e20], [1], [1]]) * np.ones((4, 64), np.float32)
    x[2, 40] = np.nan
    case = export_symmetric(Case(lambda x, w: x @ w.T, (x, replace(weight, values=values))))
    assert_close(weir.compile(case.text).run(*case.inputs), case.expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("cpu", "instructions"),
    [
        ("x86-64-v3", {"vpmaddubsw", "vpmaddwd"}),
        ("x86-64-v4", {"vpmaddubsw", "vpmaddwd"}),
        ("alderlake", {"vpdpbusd"}),
        ("znver4", {"vpdpbusd"}),
        ("neoverse-n1", {"sdot"}),
        ("cortex-a72", set()),
    ],
)
def test_each_processor_gets_its_dot_product(weir, rng, cpu, instructions):
    weights = [symmetric(rng, (32, 64), code, 1, (1, 32)) for code in ("ui4", "ui8")]
    case = Case(lambda x, ws: [x @ w.T for w in ws], (rng.normal(1, 64), weights))
    case = bind(export_symmetric(case))
    module = weir.compile(case.text, "--cpu", cpu, "--target=cpu", weights=case.weights)
    is_arm = "aarch64" in module.requirements()["cpu"]
    kernels = disassemble_cpu_kernels(module, "elf64-littleaarch64" if is_arm else "elf64-x86-64")
    text = "\n".join(line for code in kernels.values() for _, line in code)
    assert set(re.findall(r"\b(vpmaddubsw|vpmaddwd|vpdpbusd|sdot)\b", text)) == instructions
