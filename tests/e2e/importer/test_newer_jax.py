"""What JAX 0.11 writes gives the results of the JAX that the tests run with."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import export
from tests.e2e.importer import newer_jax
from tests.e2e.importer.newer_jax import FOLDER, X
from tests.e2e.support.tools import ToolError, assert_close

COLLECTIVES = (FOLDER / "collectives.mlir").read_text()


@pytest.mark.parametrize("name", ["running_sums", "running_sums_lowered"])
def test_running_sums_for_cuda_are_those_for_the_cpu(weir, name):
    module = weir.compile((FOLDER / f"{name}.mlir").read_text())
    found = module.run(X)
    assert_close(found, jax.jit(newer_jax.running_sums)(X), 1e-5, 1e-5)
    for_cpu = weir.compile(export(newer_jax.running_sums, X))
    assert_close(found, for_cpu.run(X))
    assert len(module.plan()["partitions"]) == 1  # So there is no loop.


def scan(op, init, reverse):
    row, whole = "tensor<16xf32>", "tensor<16x48xf32>"
    return f"""func.func @main(%x: {whole}) -> ({whole}, {row}) {{
      %init = stablehlo.constant dense<{init}> : {row}
      %y:2 = chlo.scan(%x) inits (%init) dimension=1
          attributes {{is_associative = true, is_reverse = {str(reverse).lower()}}} {{
      ^bb0(%a: {row}, %b: {row}):
        %c = stablehlo.{op} %a, %b : {row}
        stablehlo.return %c, %c : {row}, {row}
      }} : ({whole}, {row}) -> ({whole}, {row})
      return %y#0, %y#1 : {whole}, {row}
    }}"""


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("op", "init"), [("add", "0.0"), ("multiply", "1.0"), ("maximum", "0xFF800000")]
)
def test_scan_gives_its_outputs_and_its_last_carry(weir, op, init, reverse):
    x, step = X / 4 + 1, -1 if reverse else 1
    running = getattr(np, op).accumulate(x[:, ::step], 1)
    found = weir.compile(scan(op, init, reverse)).run(x)
    assert_close(found, [running[:, ::step], running[:, -1]], 1e-5, 1e-5)


def test_scan_from_another_start_uses_its_decomposition(weir):
    text = (FOLDER / "running_sums.mlir").read_text()
    found = weir.compile(text.replace("dense<0.000000e+00>", "dense<5.0>")).run(X)
    assert_close(found[:1], [jnp.cumsum(X, 1) + 5], 1e-5, 1e-5)


def with_sub_axes(text):
    """The collectives name parts of one axis of 8, in a mesh that is written in place."""
    for name, before in (("a", 1), ("b", 2), ("c", 4)):
        text = text.replace(f'<name = "{name}">', f'<name = "x", sub_axis_info = ({before})2>')
    return text.replace("mesh = @mesh_0", 'mesh = #stablehlo.mesh<axes=[<name = "x", size = 8>]>')


def with_device_ids(text):
    """The collectives name the same devices through a mesh whose axes are in the other order."""
    mesh = '<["c"=2, "b"=2, "a"=2], device_ids=[0, 4, 2, 6, 1, 5, 3, 7]>'
    return re.sub(r"@mesh_0 = .*", f"@mesh_0 = {mesh}", text)


@pytest.mark.parametrize("rewrite", [str, with_sub_axes, with_device_ids])
def test_collectives_may_name_their_groups_by_mesh_axes(weir, rewrite):
    found = weir.compile(rewrite(COLLECTIVES)).run(X)
    assert_close(found, jax.jit(newer_jax.collectives)(X), 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<name = "b">', '<name = "d">', 'the mesh has no axis "d"'),
        ('<name = "c">', '<name = "a">', "it uses an axis twice"),
        ('<name = "b">', '<name = "b", sub_axis_info = (2)2>', "does not divide"),
        ("mesh = @mesh_0", "mesh = @other", "there is no mesh @other"),
    ],
)
def test_wrong_mesh_axes_are_refused(weir, old, new, message):
    with pytest.raises(ToolError, match=f"cannot use the replica groups .*{message}"):
        weir.compile(COLLECTIVES.replace(old, new))
