"""Programs and weights as they are printed and saved, and the errors for the wrong files."""

import json
import pickle
import re
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.cases.case import Case, export
from tests.e2e.importer import older_jax
from tests.e2e.support.tools import Module, ToolError, assert_close

PARAMS, X = older_jax.ARGUMENTS
WEIGHTS = {"layers.0.w": PARAMS["layers"][0]["w"]}


def exported(**options):
    return jax.export.export(jax.jit(older_jax.function), **options)(PARAMS, X)


def lowered():
    return jax.jit(older_jax.function).lower(PARAMS, X)


def generic_syntax():
    return lowered().compiler_ir().operation.get_asm(print_generic_op_form=True)


# For each way of printing: whether the text names its arguments, and a function that gives it.
PRINTERS = {
    "export": (True, lambda: exported().mlir_module()),
    "export_for_tpu": (True, lambda: exported(platforms=["tpu"]).mlir_module()),
    "export_for_several": (True, lambda: exported(platforms=["cuda", "cpu"]).mlir_module()),
    "serialized_and_back": (
        True,
        lambda: jax.export.deserialize(exported().serialize()).mlir_module(),
    ),
    "export_by_0_4_38": (True, Path(older_jax.__file__).with_suffix(".mlir").read_text),
    "lower": (False, lambda: lowered().as_text()),
    "lower_with_debug_info": (True, lambda: lowered().as_text(debug_info=True)),
    "generic_syntax": (False, generic_syntax),
}


@pytest.fixture(scope="module")
def expected():
    return jax.tree.leaves(jax.jit(older_jax.function)(PARAMS, X))


@pytest.mark.parametrize("form", PRINTERS)
def test_every_way_that_jax_prints_a_program(weir, expected, form):
    has_names, get_text = PRINTERS[form]
    if has_names:
        found = weir.compile(get_text(), weights=WEIGHTS).run(X)
    else:
        found = weir.compile(get_text()).run(*WEIGHTS.values(), X)
    assert_close(found, expected, 1e-5, 1e-5)


def test_export_for_several_platforms_uses_one_without_custom_calls(weir):
    def solve(a):
        return jnp.linalg.solve(a + 2 * jnp.eye(4), a)

    text = jax.export.export(jax.jit(solve), platforms=["cpu", "tpu"])(X).mlir_module()
    assert_close(weir.compile(text).run(X), [solve(X)], 1e-5, 1e-5)


def test_keys_may_be_the_whole_names_of_arguments(weir):
    def model(w, state, x):
        return (x - state["mean"]) @ w

    weights = {"w": X.T.copy(), "state.mean": X[0]}
    text = jax.export.export(jax.jit(model))(X, {"mean": X[0]}, X).mlir_module()
    assert_close(weir.compile(text, weights=weights).run(X), [(X - X[0]) @ X.T], 1e-5, 1e-5)
    with pytest.raises(ToolError, match=r"found keys such as 'state/mean', expected .* 'mean'"):
        weir.compile(text, weights={"state/mean": X[0]})


def test_weights_need_the_names_of_arguments(weir):
    with pytest.raises(ToolError, match=r"(?s)no argument matches.*as_text\(debug_info=True\)"):
        weir.compile(lowered().as_text(), weights=WEIGHTS)


# The program's file.

NEGATE = """func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = stablehlo.negate %x : tensor<4x4xf32> // Négatif.
  return %0 : tensor<4x4xf32>
}
"""


def test_text_may_have_crlf_a_byte_order_mark_and_any_path(weir):
    source, module = weir.scratch / "mon modèle.mlir", weir.scratch / "mon modèle.weir"
    source.write_text(NEGATE, "utf-8-sig", newline="\r\n")
    weir.call("weir-compile", source, "-o", module, "--target", weir.target)
    assert_close(Module(weir, module).run(X), [-X])


def test_text_may_come_from_standard_input(weir):
    module = weir.scratch / "model.weir"
    command = [weir.bin / "weir-compile", "-", "-o", module, "--target", weir.target]
    subprocess.run(command, input=NEGATE.encode(), check=True)
    assert_close(Module(weir, module).run(X), [-X])


def elided():
    module = jax.jit(lambda x: x + X).lower(X).compiler_ir()
    return module.operation.get_asm(large_elements_limit=4).encode()


def in_vhlo():
    return b'"vhlo.func_v1"() <{sym_name = #vhlo.string_v1<"main">}> ({}) : () -> ()'


def symbolic():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), np.float32)
    return jax.export.export(jax.jit(jnp.sum))(x).mlir_module().encode()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
ONNX_MODEL = b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x02\x0a\x00"
WRONG_PROGRAMS = {
    "serialized": (lambda: bytes(exported().serialize()), r"serialized.*\.mlir_module\(\)"),
    "portable_artifact": (lambda: exported().mlir_module_serialized, "stablehlo-translate"),
    "vhlo_text": (in_vhlo, "stablehlo-translate --deserialize"),
    "elided": (elided, "was elided.*without a limit"),
    "symbolic": (symbolic, r"'n' is dynamic.*add --dim n=LO\.\.HI"),
    "hlo": (lambda: lowered().as_text("hlo").encode(), "found HLO"),
    "utf_16": (lambda: NEGATE.encode("utf-16"), "save it as UTF-8"),
    "empty": (lambda: b"", "found an empty file"),
    "lfs": (lambda: LFS_POINTER, "found a Git LFS pointer"),
    "onnx": (lambda: ONNX_MODEL, "an ONNX file"),
    "pickle": (lambda: pickle.dumps(WEIGHTS), "found a Python pickle"),
}


@pytest.mark.parametrize("kind", WRONG_PROGRAMS)
def test_wrong_program_is_named_for_what_it_is(weir, kind):
    get_bytes, message = WRONG_PROGRAMS[kind]
    source = weir.scratch / "model.mlir"
    source.write_bytes(get_bytes())
    with pytest.raises(ToolError, match=f"(?s){message}"):
        weir.call("weir-compile", source, "-o", weir.scratch / "model.weir")


def test_unsupported_calls_are_reported_at_the_lines_of_python(weir):
    def function(x):
        q, _ = jnp.linalg.qr(x)
        return jnp.linalg.eigh(q)

    with pytest.raises(ToolError) as error:
        weir.compile(export(function, X))
    first = function.__code__.co_firstlineno
    found = re.findall(r"test_import.py:(\d+):\d+: error: custom call '(\w+)'", str(error.value))
    lines = {name: int(line) - first for line, name in found}
    assert lines == {"lapack_sgeqrf_ffi": 1, "lapack_sorgqr_ffi": 1, "lapack_ssyevd_ffi": 2}


# Constants.


def test_constants_of_every_width_keep_their_values(weir, rng):
    # Of these sizes, JAX prints the first as numbers, and the last is decoded outside the parser.
    tables = [
        rng.uniform(size, low=-7, high=7).astype(dtype)
        for dtype in (np.complex64, np.float32, ml_dtypes.bfloat16, ml_dtypes.int4, np.int8)
        for size in (37, 301, 2**20 + 1)
    ]
    tables += [rng.normal(size) > 0 for size in (37, 301, 2**20 + 1)]

    def function(index):
        return [jnp.asarray(table)[index].astype(np.complex64) for table in tables]

    weir.check(Case(function, (rng.integers(500, low=-300, high=2**20),)))


def write_lookup(path, table, as_resource):
    """A program that picks one element of the constant `table`."""
    whole = f"tensor<{table.size}xi32>"
    before = "func.func @main(%i: tensor<i32>) -> tensor<1xi32> {\n%0 = stablehlo.constant dense"
    after = f""" : {whole}
      %1 = stablehlo.dynamic_slice %0, %i, sizes = [1] : ({whole}, tensor<i32>) -> tensor<1xi32>
      return %1 : tensor<1xi32>
    }}"""
    if as_resource:
        before += "_resource<t>" + after + '{-# dialect_resources: {builtin: {t: "0x04000000'
    with path.open("w") as file:
        file.write(before if as_resource else before + '<"0x')
        file.writelines(part.tobytes().hex() for part in np.array_split(table, 64))
        file.write('"}} #-}' if as_resource else '">' + after)


@pytest.mark.parametrize("as_resource", [False, True])
@pytest.mark.parametrize("megabytes", [0, 100, pytest.param(500, marks=pytest.mark.large)])
def test_large_constant_is_held_once(weir, megabytes, as_resource):
    source, module = weir.scratch / "model.mlir", weir.scratch / "model.weir"
    table = np.arange(megabytes * 250_000 + 64, dtype=np.int32)
    write_lookup(source, table, as_resource)
    # A process that was started by this large one would be charged with its memory.
    words = (weir.bin / "weir-compile", source, "-o", module, "--target", weir.target)
    done = subprocess.run(["time", "-f", "%M", *words], capture_output=True, text=True, check=True)
    assert int(done.stderr) * 1024 < table.nbytes + 150e6
    assert Module(weir, module).run(table[-2]) == [table[-2]]


def test_large_constant_of_the_wrong_size_is_refused(weir):
    source = weir.scratch / "model.mlir"
    write_lookup(source, np.arange(2**19, dtype=np.int32), as_resource=False)
    with pytest.raises(ToolError, match=r":2:\d+: error: found 2097152 bytes.*, expected 400"):
        weir.compile(source.read_text().replace(str(2**19), "100"))


# Weights.


def scale(params, x):
    return params["model"]["a"] * x + params["model"]["b"]


HALVES = {"a": X.astype(np.float16), "b": X.T.astype(ml_dtypes.bfloat16, order="C")}


def run_with_weights(weir, path, *flags, root=""):
    source, module = weir.scratch / "model.mlir", weir.scratch / "model.weir"
    source.write_text(export(scale, {"model": HALVES}, X))
    weights = ("--weights", f"{root}={path}" if root else path)
    weir.call("weir-compile", source, "-o", module, "--target", weir.target, *weights, *flags)
    assert_close(Module(weir, module, (path,)).run(X), [scale({"model": HALVES}, X)], 1e-6, 1e-6)


def with_prefix(prefix):
    return {prefix + key: array for key, array in HALVES.items()}


def test_safetensors_may_have_metadata_and_unaligned_data(weir):
    path = weir.scratch / "weights.safetensors"
    save_file(with_prefix("model."), path, metadata={"format": "pt", "note": '"{é}"'})
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    path.write_bytes((end - 7).to_bytes(8, "little") + data[8:end] + b" " + data[end:])
    run_with_weights(weir, path)


def test_checkpoint_may_be_in_several_files(weir):
    files = {key: f"model-{key[-1]}.safetensors" for key in with_prefix("model.")}
    for key, array in with_prefix("model.").items():
        save_file({key: array}, weir.scratch / files[key])
    index = weir.scratch / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": 64}, "weight_map": files}))
    run_with_weights(weir, index)


def test_keys_with_an_extra_prefix_get_the_option_that_handles_them(weir):
    path = weir.scratch / "weights.safetensors"
    save_file(with_prefix("transformer.model."), path)
    with pytest.raises(ToolError, match=r"a prefix; pass --weights-prefix transformer\.\n"):
        run_with_weights(weir, path)
    run_with_weights(weir, path, "--weights-prefix", "transformer.")


def test_keys_that_lack_a_prefix_get_the_option_that_handles_them(weir):
    path = weir.scratch / "weights.safetensors"
    save_file(HALVES, path)
    with pytest.raises(ToolError, match=f"a prefix; pass --weights params.model={path}"):
        run_with_weights(weir, path)
    run_with_weights(weir, path, root="params.model")


@pytest.mark.parametrize("kind", ["empty", "lfs", "onnx", "pickle"])
def test_wrong_weights_file_is_named_for_what_it_is(weir, kind):
    get_bytes, message = WRONG_PROGRAMS[kind]
    path = weir.scratch / "weights.safetensors"
    path.write_bytes(get_bytes())
    with pytest.raises(ToolError, match=f"weights.safetensors: .*{message}"):
        run_with_weights(weir, path)


def test_complex_weight_is_bound_by_its_own_type(weir):
    weir.check(Case(lambda params, x: params["z"] * x, (X,), {"z": X + 1j * X.T}))
