"""Bad input gets status 1, and a message with what was found and what was expected."""

import re
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.cases.case import Case, Random
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import ToolError, Weir

HOST_FLAGS = Path("/proc/cpuinfo").read_text().split()


def two_layers(params, x, y):
    return transfer(jnp.tanh(x @ params["first"] + y), device=1) @ params["second"]


@pytest.fixture(scope="module")
def case():
    rng = Random()
    params = {"first": rng.matrix(8, 16), "second": rng.matrix(16, 4)}
    return Case(two_layers, (rng.normal(2, 8), rng.normal(16)), params).export()


@pytest.fixture(scope="module")
def compiled(case, pytestconfig, tmp_path_factory):
    weir = Weir(pytestconfig.option.bin.resolve(), tmp_path_factory.mktemp("compiled"))
    return weir.compile(case.text, weights=case.weights)


def test_every_unsupported_op_is_reported_with_its_line(weir, rng):
    def program(x):
        y = jax.ffi.ffi_call("first_unknown", x)(x)
        return jax.ffi.ffi_call("second_unknown", x)(y)

    with pytest.raises(ToolError) as error:
        weir.compile(jax.jit(program).lower(rng.normal(4)).as_text(debug_info=True))
    first = program.__code__.co_firstlineno
    for line, name in ((first + 1, "first_unknown"), (first + 2, "second_unknown")):
        assert re.search(rf"test_bad_input\.py:{line}:\d+: .*{name}", str(error.value))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = stablehlo.negate %x :", r"model\.mlir:\d:\d+: error: expected"),
        ("%y = stablehlo.negate %z : tensor<4xf32>", r"model\.mlir:2:\d+: error: .*undeclared"),
        (
            "%y = stablehlo.reshape %x : (tensor<6xf32>) -> tensor<4xf32>",
            r"model\.mlir:2:\d+: error: (?=.*6)(?=.*4)",
        ),
    ],
)
def test_malformed_program_is_refused_at_its_line(weir, body, message):
    header = "func.func @main(%x: tensor<6xf32>) -> tensor<4xf32> {"
    with pytest.raises(ToolError, match=message):
        weir.compile(f"{header}\n{body}\nreturn %y : tensor<4xf32>\n}}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: [x], "found 1 --input file, expected 2 inputs"),
        (lambda x, y: [x, y, y], "found 3 --input files, expected 2 inputs"),
        (lambda x, y: [x.T, y], r"input 0 \('x'\).*found f32\[8,2\], expected f32\[2,8\]"),
        (lambda x, y: [x, np.int32(y)], r"input 1 \('y'\).*found i32\[16\], expected f32\[16\]"),
    ],
)
def test_wrong_inputs_are_refused(compiled, case, change, message):
    with pytest.raises(ToolError, match=message):
        compiled.run(*change(*case.inputs))


WRONG_WEIGHTS = [
    (lambda w: {"first": w["first"]}, "second"),
    (lambda w: w | {"first": w["first"].T.copy()}, r"first.*f32\[16,8\].*f32\[8,16\]"),
    (lambda w: w | {"second": np.float16(w["second"])}, r"second.*f16\[16,4\].*f32\[16,4\]"),
]


@pytest.mark.parametrize(("change", "message"), WRONG_WEIGHTS)
def test_wrong_weights_are_refused_by_the_compiler(weir, case, change, message):
    with pytest.raises(ToolError, match=message):
        weir.compile(case.text, weights=change(case.weights))


@pytest.mark.parametrize(("change", "message"), WRONG_WEIGHTS)
def test_wrong_weights_are_refused_at_load(compiled, case, tmp_path, change, message):
    save_file(change(case.weights), tmp_path / "other.safetensors")
    with pytest.raises(ToolError, match=message):
        replace(compiled, weights=(tmp_path / "other.safetensors",)).run(*case.inputs)


@pytest.mark.parametrize("count", [1, 3])
def test_wrong_number_of_devices_is_refused_before_weights_and_inputs(compiled, count):
    with pytest.raises(ToolError, match=f"found {count} devices?, expected 2 devices"):
        replace(compiled, weights=()).run(devices=",".join(["cpu"] * count))


@pytest.mark.skipif("sse2" not in HOST_FLAGS, reason="names x86-64 processors")
@pytest.mark.parametrize(
    ("cpu", "message"),
    [("neoverse-n1", "(?=.*aarch64)(?=.*x86_64)"), ("x86-64-v4", "(?s)(?=.*avx512f)(?=.*avx2)")],
)
def test_module_for_another_processor_is_refused(weir, case, cpu, message):
    if cpu == "x86-64-v4" and "avx512f" in HOST_FLAGS:
        pytest.skip("this processor has AVX-512")
    module = weir.compile(case.text, "--cpu", cpu, weights=case.weights)
    with pytest.raises(ToolError, match=message):
        module.run(*case.inputs)


def test_module_over_the_memory_limit_is_refused_until_it_is_split(weir, rng):
    def layers(params, x):
        for weight in params.values():
            x = jnp.tanh(x @ weight)
        return x

    params = {f"w{index}": rng.matrix(128, 128) for index in range(8)}
    case = Case(layers, (rng.normal(1, 128),), params).export()
    whole = weir.compile(case.text, weights=params)
    (peak,) = whole.plan()["peak_bytes"]
    with pytest.raises(ToolError, match=f"needs {peak} bytes .* limited to 409600; .*--split"):
        whole.run(*case.inputs, devices="cpu:memory=400K")
    weir.check(case, "--split", 2, devices="cpu:memory=400K,cpu:memory=400K")
