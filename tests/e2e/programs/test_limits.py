"""Input past a stated limit is refused quickly and in little memory. Large input below it works."""

import json
import math
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import export
from tests.e2e.cases.streams import barrier
from tests.e2e.support.tools import TIMEOUT_SECONDS, Module, ToolError, assert_close

LITTLE_MEMORY = 256 << 20


def refusal(weir, tool, *arguments):
    """The tool's error message, when it runs with a small limit on its memory."""
    command = ["prlimit", f"--data={LITTLE_MEMORY}", weir.bin / tool, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert done.returncode == 1, done.stderr
    return done.stderr


def function(name, tensor, body="%y = stablehlo.negate %x : $"):
    return f"func.func @{name}(%x: $) -> $ {{\n{body}\nreturn %y : $\n}}\n".replace("$", tensor)


def calls(depth, width):
    """Each of `depth` functions calls the next one `width` times."""
    text = function(f"f{depth}", "tensor<f32>")
    for level in range(depth):
        values = ["%x", *(f"%v{index}" for index in range(width - 1)), "%y"]
        body = "\n".join(
            f"{values[index + 1]} = call @f{level + 1}({values[index]}) : ($) -> $"
            for index in range(width)
        )
        text += function(f"f{level}" if level else "main", "tensor<f32>", body)
    return text


def transfer_to(device):
    body = (
        '%y = stablehlo.composite "weir.transfer" %x {composite_attributes = '
        f"{{device = {device} : i64}}, decomposition = @f}} : ($) -> $"
    )
    return function("main", "tensor<f32>", body) + function("f", "tensor<f32>")


PROGRAMS = {
    "rank": (function("main", f"tensor<{'1x' * 33}f32>"), "32 dimensions"),
    "elements": (function("main", f"tensor<{2**40 + 1}xf32>"), f"{2**40} elements"),
    "overflow": (function("main", f"tensor<{2**32}x{2**32}xf32>"), f"{2**40} elements"),
    "nesting": ("module {" * 100_000, "200 deep"),
    "call_depth": (calls(600, 1), "500"),
    "inlined_ops": (calls(80, 2), "5000000"),
    "devices": (transfer_to(2**40), "from 0 to 1023"),
}


@pytest.mark.parametrize("limit", PROGRAMS)
def test_program_past_a_limit_is_refused(weir, limit):
    text, message = PROGRAMS[limit]
    source = weir.scratch / "model.mlir"
    source.write_text(text)
    assert message in refusal(weir, "weir-compile", source, "-o", weir.scratch / "model.weir")


def test_program_at_the_highest_rank_runs(weir):
    x = np.arange(6, dtype=np.float32).reshape(2, *[1] * 30, 3)
    module = weir.compile(function("main", f"tensor<2x{'1x' * 30}3xf32>"))
    assert_close(module.run(x), [-x])


def test_program_that_no_machine_can_hold_is_refused_at_load(weir):
    module = weir.compile(export(lambda x: jnp.full((2**20, 2**20), x), np.float32(1)))
    assert f"needs {2**42 + 4} bytes" in refusal(
        weir, "weir-run", *module.run_arguments(np.float32(1))
    )


def test_too_many_devices_are_refused(weir):
    module = weir.compile(function("main", "tensor<f32>"))
    with pytest.raises(ToolError, match=r"found 1025 .*at most 1024"):
        module.run(np.float32(1), devices=",".join(["cpu"] * 1025))


@pytest.mark.parametrize(
    ("flag", "start"),
    [
        ("--weights", (2**30).to_bytes(8, "little") + b"{"),
        ("--input", b"\x93NUMPY\x02\x00" + (2**30).to_bytes(4, "little") + b"{"),
    ],
    ids=["safetensors", "npy"],
)
def test_huge_header_is_refused(weir, flag, start):
    module, path = weir.compile(function("main", "tensor<f32>")), weir.scratch / "sparse"
    with path.open("wb") as file:
        file.write(start)
        file.truncate(2**31)
    arguments = module.run_arguments(*([] if flag == "--input" else [np.float32(1)]))
    assert f"header of {2**30} bytes, expected at most" in refusal(
        weir, "weir-run", *arguments, flag, path
    )


def save_sparse(path, shapes, tails):
    """A safetensors file of bytes, in which each tensor is zeros and then its tail."""
    header, end = {}, 0
    for key, shape in shapes.items():
        offsets = [end, end := end + math.prod(shape)]
        header[key] = {"dtype": "U8", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for key, tail in tails.items():
            file.seek(8 + len(text) + header[key]["data_offsets"][1] - len(tail))
            file.write(tail)


def compile_with_sparse_weights(weir, program, shapes, tails, *inputs):
    weights, source, path = (
        weir.scratch / name for name in ("weights", "model.mlir", "model.weir")
    )
    save_sparse(weights, shapes, tails)
    params = {key: jax.ShapeDtypeStruct(shape, np.uint8) for key, shape in shapes.items()}
    source.write_text(export(program, params, *inputs))
    weir.call("weir-compile", source, "--weights", weights, "-o", path)
    return Module(weir, path, (weights,))


def test_weight_beyond_4_gib_of_its_file_is_read(weir):
    shapes, x = {"unused": [5 << 30], "w": [3]}, np.uint8([10, 20, 30])
    module = compile_with_sparse_weights(
        weir, lambda params, x: params["w"] + x, shapes, {"w": b"\1\2\3"}, x
    )
    assert_close(module.run(x), [np.uint8([11, 22, 33])])


@pytest.mark.large
def test_tensors_of_over_2_to_the_32_elements_work(weir):
    rows, columns = 2**16 + 2, 2**16

    def program(params, step, row):
        # The barrier keeps the sum in memory.
        table = barrier(params["table"] + step)
        return (
            lax.dynamic_slice(table, (row, columns - 3), (1, 3)),
            table[jnp.stack([row, 0]), -1],
            table.max(1)[-2:],
            table.sum(dtype=jnp.uint32),
        )

    inputs = (np.uint8(1), np.int32(rows - 1))
    module = compile_with_sparse_weights(
        weir, program, {"table": [rows, columns]}, {"table": b"\1\2\3"}, *inputs
    )
    total = np.uint32((rows * columns + 6) % 2**32)
    expected = [np.uint8([[2, 3, 4]]), np.uint8([4, 1]), np.uint8([1, 4]), total]
    assert_close(module.run(*inputs, devices="cpu"), expected)
