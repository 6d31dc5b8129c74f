"""weir-compile's command line, and what it does to its output file."""

import re
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Array, Case, Random, Tree, export
from tests.e2e.support.tools import ROOT, ToolError, Weir


@pytest.fixture
def source(tmp_path: Path, rng: Random) -> Path:
    path = tmp_path / "model.mlir"
    path.write_text(export(lambda x: jnp.tanh(x @ x), rng.matrix(8, 8)))
    return path


def test_help_shows_an_example_and_exactly_the_documented_options(weir: Weir) -> None:
    text = weir.call("weir-compile", "--help")
    assert "weir-compile model.mlir" in text
    manual = (ROOT / "docs" / "tools.md").read_text().split("## weir-compile")[1].split("\n## ")[0]
    rows = "".join(re.findall(r"^\| `.*?\|", manual, re.M))
    options = re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.M)
    assert set(options) == {*re.findall(r"--[\w-]+", rows), "--help", "--version"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "-o is required"),
        (["-o", "out", "--fast"], "--fast"),
        (["--emit", "poetry"], "poetry"),
        (["-o", "out", "--split", "0"], "expected positive numbers, found 0"),
        (["-o", "out", "--split", "2.5"], "expected a whole number of devices"),
        (["-o", "out", "--split", "two"], "found 'two', expected a count"),
        (["-o", "out", "--split", ",".join(["1"] * 1025)], "up to 1024, found 1025"),
    ],
)
def test_wrong_usage_has_status_2(weir: Weir, source: Path, flags: list[str], message: str) -> None:
    command = [str(weir.bin / "weir-compile"), str(source), *flags]
    done = subprocess.run(command, capture_output=True, text=True, cwd=source.parent)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--target=cpu,tpu", "unknown target 'tpu'; expected cpu"), ("--cpu=abacus", "abacus")],
)
def test_unknown_machine_is_refused_by_name(
    weir: Weir, source: Path, flag: str, message: str
) -> None:
    with pytest.raises(ToolError, match=message):
        weir.call("weir-compile", source, "-o", source.with_name("out"), flag)


def test_missing_input_is_named(weir: Weir, tmp_path: Path) -> None:
    with pytest.raises(ToolError, match=r"absent\.mlir"):
        weir.call("weir-compile", tmp_path / "absent.mlir", "-o", tmp_path / "out")


def test_output_that_cannot_be_written_is_named(weir: Weir, source: Path) -> None:
    with pytest.raises(ToolError, match=r"cannot write '.*absent/out': No such file"):
        weir.call("weir-compile", source, "-o", source.parent / "absent" / "out")


def test_failed_compile_leaves_the_output_as_it_was(weir: Weir, source: Path) -> None:
    output = source.with_name("out")
    output.write_text("old")
    source.write_text(source.read_text().replace("stablehlo.tanh", "stablehlo.nonsense"))
    with pytest.raises(ToolError, match="nonsense"):
        weir.call("weir-compile", source, "-o", output)
    assert output.read_text() == "old"
    assert sorted(path.name for path in source.parent.iterdir()) == ["model.mlir", "out"]


def test_output_goes_through_a_link_and_keeps_its_mode(weir: Weir, source: Path) -> None:
    output, link = source.with_name("v3.weir"), source.with_name("latest.weir")
    output.touch(0o600)
    link.symlink_to(output)
    weir.call("weir-compile", source, "-o", link)
    assert link.is_symlink()
    assert output.read_bytes().startswith(b"WEIR")
    assert output.stat().st_mode & 0o777 == 0o600


def test_output_may_not_be_an_input(weir: Weir, source: Path) -> None:
    text = source.read_text()
    done = subprocess.run([weir.bin / "weir-compile", source, "-o", source], capture_output=True)
    assert b"is also an input" in done.stderr
    assert source.read_text() == text


def test_path_may_hold_an_equals_sign(weir: Weir, source: Path) -> None:
    renamed = source.rename(source.with_name("lr=0.1.mlir"))
    assert "function main" in weir.call("weir-compile", renamed, "--emit", "commands")
    assert "function f" in weir.call("weir-compile", f"f={renamed}", "--emit", "commands")


@pytest.mark.parametrize(
    ("stage", "word"),
    [
        ("import", "stablehlo.dot_general"),
        ("form-partitions", "stream.partition"),
        ("kernels", "fusion.dispatch"),
        ("commands", "-> output0[0:256]"),
    ],
)
def test_emit_prints_a_stage(weir: Weir, source: Path, stage: str, word: str) -> None:
    assert word in weir.call("weir-compile", "--emit", stage, source)


def test_same_input_gives_the_same_bytes(weir: Weir, source: Path) -> None:
    outputs = [source.with_name(name) for name in ("first", "second")]
    for output in outputs:
        weir.call("weir-compile", source, "-o", output)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()


def test_constant_of_two_functions_is_stored_once(weir: Weir, rng: Random) -> None:
    table = rng.normal(64, 64)
    texts = {"add": export(lambda x: x + table, table), "mul": export(lambda x: x * table, table)}
    assert weir.compile(texts).path.read_bytes().count(table.tobytes()) == 1


def test_constants_of_small_types_take_a_byte_each(weir: Weir, rng: Random) -> None:
    mask = rng.normal(37) > 0
    nibbles = jnp.asarray(rng.integers(37, low=-8, high=8), jnp.int4)

    def function(x: Array) -> Tree:
        return jnp.where(mask, x, 0), mask, (x.astype(jnp.int4) + nibbles).astype(np.int32)

    weir.check(Case(function, (rng.integers(37, high=4),)))
