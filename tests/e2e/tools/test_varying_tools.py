"""weir-run and weir-inspect on modules whose sizes vary."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.support.processes import launch
from tests.e2e.support.tools import ToolError, Weir, assert_close, load_array


def export(function, *shapes, constraints=(), **options):
    scope = jax.export.SymbolicScope(constraints)
    shapes = [jax.export.symbolic_shape(shape, scope=scope) for shape in shapes]
    examples = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.export.export(jax.jit(function, **options))(*examples).mlir_module()


def update(x, y):
    return x + y.sum(), jnp.concatenate([x[:, 0], y])


@pytest.fixture(scope="module")
def module(pytestconfig, tmp_path_factory):
    weir = Weir(pytestconfig.option.bin.resolve(), tmp_path_factory.mktemp("update"), 1)
    text = export(update, "rows, 3", "2*n", constraints=["rows >= n"], donate_argnums=0)
    return weir.compile(text, "--dim", "rows=1..6", "--dim", "n=1,4,8")


def summarize(module, *flags):
    return module.weir.call("weir-run", module.path, *flags)


def save(weir, array):
    np.save(path := weir.new_folder() / "array.npy", array)
    return path


def test_results_have_the_true_size(module, rng):
    for rows, n in [(1, 1), (6, 4), (4, 1)]:
        x, y = rng.normal(rows, 3), rng.normal(2 * n)
        assert_close(module.run(x, y), update(x, y), 1e-5, 1e-5)
    files = [save(module.weir, array) for array in update(x, y)]
    module.run(x, y, flags=["--expect", files[0], "--expect", files[1]])
    with pytest.raises(ToolError, match=r"found f32\[6\], expected f32\[4,3\]"):
        module.run(x, y, flags=["--expect", files[1], "--expect", files[1]])
    with pytest.raises(ToolError, match=r"dimension 'rows' 7, expected 1\.\.6"):
        module.run(rng.normal(7, 3), y)
    with pytest.raises(ToolError, match=r"x: f32\[rows,3\]\n  y: f32\[2\*n\]"):
        module.run(x)


def test_random_inputs_are_the_largest_that_flags_files_and_constraints_allow(module, rng):
    assert "f32[14]" in summarize(module, "--input", "random")
    assert "f32[4]" in summarize(module, "--input", "random", "--dim", "rows=2")
    files = "--input", "random", "--input", save(module.weir, rng.normal(2))
    assert "f32[8]" in summarize(module, *files)
    for flag, text in [
        ("row=2", "no dimension 'row'; did you mean 'rows'"),
        ("rows=7", r"found 7 for dimension 'rows', expected 1\.\.6"),
        ("rows=1..2", "expected NAME=N"),
        ("n=4", r"--dim n=4, but input 1 \('y'\) of 'main' makes it 1"),
    ]:
        with pytest.raises(ToolError, match=text):
            summarize(module, *files, "--dim", flag)


def test_a_benchmark_feeds_back_and_traces(module, tmp_path):
    flags = "--input", "random", "--dim", "rows=2", "--benchmark", 0.01
    assert json.loads(summarize(module, *flags, "--trace", tmp_path / "trace.json"))["runs"] > 0
    text = (tmp_path / "trace.json").read_text()
    assert '"operations"' in text
    assert "per_second" not in text  # The amounts are those of the largest sizes.


def test_inspect_shows_ranges_formulas_and_constraints(module):
    plan = module.plan()
    assert sorted(plan["dimensions"], key=str) == [
        {"name": "n", "min": 1, "max": 8, "choices": [1, 4, 8]},
        {"name": "rows", "min": 1, "max": 6},
    ]
    (constraint,) = plan["constraints"]
    port = plan["inputs"][1]
    assert (port["type"], port["shape"]) == ("f32[2*n]", [16])
    assert port["extents"] == [{"axis": 0, "formula": "2*n", "min": 2, "max": 16}]
    summary = module.weir.call("weir-inspect", module.path)
    for line in ["dimension n: 1,4,8", f"constraint {constraint}", "on device 0; axis 0 is 2..16"]:
        assert line in summary
    listing = module.weir.call("weir-inspect", module.path, "--disassemble")
    for line in ["= axis 0 of input1", f"// {constraint}", "// 2*n", "the sizes of each call"]:
        assert line in listing


def test_processes_agree_on_sizes(weir, rng):
    flags = "--dim", "a=1..8", "--dim", "b=1..5", "--mesh", "d=2", "--shard", "x=d,_"
    module = weir.compile(export(lambda x: x - x.sum(1, keepdims=True), "a, b"), *flags)
    x, output = rng.normal(5, 3), weir.new_folder() / "y.npy"

    def command(array):
        arguments = module.run_arguments(array, devices="cpu:stress=1")
        return [weir.bin / "weir-run", *arguments, "--distributed", "--output", output]

    with launch(weir, [command(x)] * 2) as processes:
        assert [process.output() for process in processes] == ["", ""]
    assert_close([load_array(output)], [x - x.sum(1, keepdims=True)], 1e-5, 1e-5)
    with launch(weir, [command(x), command(x[:4])]) as processes:
        assert all("with other sizes" in process.error() for process in processes)
