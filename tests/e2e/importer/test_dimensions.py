"""What the compiler refuses of `--dim`, and of programs whose sizes vary."""

import random
import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import export
from tests.e2e.devices.test_topology import AVX2, device, save
from tests.e2e.ops.test_ops import INVALID_IR, mutate
from tests.e2e.ops.test_varying import center, symbolic
from tests.e2e.support.tools import ToolError, repeat_flag

SYNTAX = r"expected NAME=LO\.\.HI, NAME=N or NAME=A,B,C"


@pytest.fixture(scope="module")
def text():
    return export(center, symbolic("batch, length", constraints=["length >= 4", "length <= 64"]))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ([], r"(?s)'batch' is dynamic.*add --dim batch=LO\.\.HI"),
        (["bacth=1..8"], "--dim names 'bacth'.*did you mean 'batch'"),
        (["batch=8", "x=2"], "(?s)--dim names 'x'.*the dynamic dimensions are batch, length"),
        (["batch=2", "batch=3"], "'batch' is given twice"),
        (["batch=8..1"], r"--dim batch=8\.\.1: the range is empty"),
        (["batch=-1..4"], "expected sizes from 0 to"),
        (["batch=1..4000000000"], "expected sizes from 0 to"),
        (["batch=0"], "'batch' to be at least 1, so --dim leaves it no size"),
        (["batch=8", "length=65..99"], "'length' to be at most 64, so --dim leaves it no size"),
        (["batch=8", "length=2,128"], "'length' .* leaves it no size"),
        *(([flag], SYNTAX) for flag in ("batch", "=4", "batch=", "batch=1..", "batch=1..2..3")),
        *(([flag], SYNTAX) for flag in ("batch=1,,2", "batch=1..2,4", "batch=many", "batch=1.5")),
    ],
)
def test_wrong_flags_are_refused(weir, text, dims, message):
    with pytest.raises(ToolError, match=message):
        weir.compile(text, *repeat_flag("--dim", dims))


def test_flag_for_a_static_program_is_refused(weir):
    with pytest.raises(ToolError, match=r"(?s)--dim names 'n'.*shapes are static"):
        weir.compile(export(jnp.negative, np.ones(3, np.float32)), "--dim", "n=1..4")


def test_ranges_that_break_a_constraint_are_refused(weir):
    text = export(center, symbolic("a, b", constraints=["a >= b"]))
    with pytest.raises(ToolError, match=r"needs a.* >= .*no allowed size"):
        weir.compile(text, "--dim", "a=1..4", "--dim", "b=8..9")


@pytest.mark.parametrize(
    "function",
    [lambda x: x[:, :, None] * x[:, None], lambda x: x.reshape(-1)],
    ids=["too_many_elements", "size_overflows"],
)
def test_capacity_that_cannot_be_held_names_the_costliest_dimension(weir, function):
    text = export(function, symbolic("batch, length"))
    with pytest.raises(ToolError, match=r"(?s)too large.*costs most is length, up to 9000000;"):
        weir.compile(text, "--dim", "batch=1..1000", "--dim", "length=1..9000000")


def test_capacity_beyond_a_topology_names_the_costliest_dimension(weir):
    text = export(lambda x: jnp.sort(x[:, :, None] * x[:, None]), symbolic("batch, length"))
    flags = ("--topology", save(weir, [device("cpu", AVX2)]), "--dim", "batch=256..512")
    with pytest.raises(ToolError, match=r"has 1.* GiB.*--dim of 'length' \(up to 2000\)"):
        weir.compile(text, *flags, "--dim", "length=1..2000")
    weir.compile(text, *flags, "--dim", "length=1..100")


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("set_dimension_size", "%x, %n, dim = 0 : (tensor<8xf32>, tensor<i32>)"),
        ("dynamic_iota", "%v, dim = 0 : (tensor<1xi32>)"),
        ("dynamic_reshape", "%x, %v : (tensor<8xf32>, tensor<1xi32>)"),
        ("dynamic_broadcast_in_dim", "%x, %v, dims = [0] : (tensor<8xf32>, tensor<1xi32>)"),
    ],
)
def test_shape_that_depends_on_data_is_refused_by_the_ops_name(weir, name, rest):
    text = f"""
        func.func @main(%x: tensor<8xf32>, %n: tensor<i32>, %v: tensor<1xi32>) -> tensor<?xf32> {{
          %y = stablehlo.{name} {rest} -> tensor<?xf32>
          return %y : tensor<?xf32>
        }}"""
    with pytest.raises(
        ToolError, match=f":3:.*'stablehlo.{name}' has a shape that depends on data"
    ):
        weir.compile(text)


def test_fft_of_a_varying_length_is_refused(weir):
    text = """
        !x = tensor<?xcomplex<f32>>
        func.func @main(%x: !x) -> !x {
          %y = stablehlo.fft %x, type = FFT, length = [8] : (!x) -> !x
          return %y : !x
        }"""
    with pytest.raises(ToolError, match=r"'stablehlo\.fft' needs a fixed size"):
        weir.compile(text, "--dim", "arg0:0=1..8")


def test_weight_needs_a_fixed_shape(weir):
    text = export(lambda params: -params["w"], {"w": symbolic("n")})
    weights = {"w": np.ones(4, np.float32)}
    with pytest.raises(ToolError, match=r"weight params\['w'\] has the dynamic size n.*--dim n=N"):
        weir.compile(text, "--dim", "n=1..4", weights=weights)
    assert weir.compile(text, "--dim", "n=4", weights=weights).run()[0].tolist() == [-1] * 4


TO_DAMAGE = {
    "moves": lambda x: jnp.pad(jnp.concatenate([x[::-2], x]), 1).reshape(-1),
    "indexes": lambda x: x.at[x[0].astype(int)].add(x[x[0].astype(int)]),
    "reduces": lambda x: (lax.top_k(jnp.cumsum(x @ x.T, 0), 1), jnp.sort(x).argmax(1)),
    "slides": lambda x: lax.conv(x[None], x[None], [2], "SAME"),
    "loops": lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x),
}


@pytest.mark.parametrize("name", TO_DAMAGE)
def test_damaged_program_is_refused_or_compiled(weir, pytestconfig, name):
    text = export(TO_DAMAGE[name], symbolic("a, b"))
    text = re.sub(r' loc\(#loc\d*\)|#loc.*|error_message = "[^"]*", ', "", text)
    generator = random.Random(name)
    for _ in range(pytestconfig.option.mutations):
        try:
            weir.compile(mutate(text, generator.choice), "--dim", "a=1..5", "--dim", "b=1..9")
        except ToolError as error:
            message = str(error)
            assert "error: " in message
            assert INVALID_IR not in message
