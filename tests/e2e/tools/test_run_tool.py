"""What makes the tools friendly: --expect, random inputs, suggestions and progress."""

import os
import pty
import re
import subprocess

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from tests.e2e.cases.case import export
from tests.e2e.support.tools import TIMEOUT_SECONDS, ToolError, Weir, load_array, repeat_flag

FLOATS = np.float32([[1, np.nan, np.inf], [-2, 100, 0]])
WIDE = np.uint32([7, 2**32 - 1])


@pytest.fixture(scope="module")
def identity(pytestconfig, tmp_path_factory):
    weir = Weir(pytestconfig.option.bin.resolve(), tmp_path_factory.mktemp("identity"))
    return weir.compile(export(lambda a, b: (a, b), FLOATS, WIDE))


def expect(module, arrays, *flags):
    folder = module.weir.new_folder()
    files = [folder / f"{index}.npy" for index in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    arguments = module.run_arguments(FLOATS, WIDE)
    return module.weir.call("weir-run", *arguments, *repeat_flag("--expect", files), *flags)


def changed(index, value):
    array = FLOATS.copy()
    array[index] = value
    return array


def test_expect_accepts_what_is_within_the_tolerance(identity):
    assert "as expected" in expect(identity, [changed((1, 1), 100.005), WIDE])
    assert "as expected" in expect(identity, [changed((1, 1), 101), WIDE], "--rtol", 0.02)
    assert "as expected" in expect(identity, [changed((1, 2), 1), WIDE], "--atol", 1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            [changed((1, 1), 101), WIDE],
            r"1 of 6 elements differ; at \[1,1\] found 100, expected 101",
        ),
        ([changed((0, 1), 0), WIDE], r"at \[0,1\] found -?nan, expected 0"),
        ([changed((0, 0), np.inf), WIDE], "found 1, expected inf"),
        ([changed((0, 2), -np.inf), WIDE], "found inf, expected -inf"),
        ([FLOATS, WIDE - np.uint32([0, 1])], "found 4294967295, expected 4294967294"),
        ([FLOATS], "found 1 --expect file, expected 2 outputs"),
        ([FLOATS.T, WIDE], r"f32\[3,2\]"),
    ],
)
def test_expect_names_the_first_difference(identity, arrays, message):
    with pytest.raises(ToolError, match=message):
        expect(identity, arrays)


def test_random_inputs_are_small_and_varied(weir):
    floats = [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.complex64]
    inputs = [np.zeros(500, dtype) for dtype in (*floats, np.int32, bool)]
    module = weir.compile(export(lambda *xs: [jnp.float32(jnp.real(x * 1)) for x in xs], *inputs))
    files = [weir.scratch / f"{index}.npy" for index in range(len(inputs))]
    weir.call("weir-run", module.path, "--input", "random", *repeat_flag("--output", files))
    results = [load_array(file) for file in files]
    for values in results[: len(floats)]:
        assert -1 <= values.min() < -0.8
        assert 0.8 < values.max() <= 1
    assert [set(values) for values in results[len(floats) :]] == [{0, 1}, {0, 1}]


@pytest.mark.parametrize(
    ("tool", "words", "meant"),
    [
        ("weir-run", ["--devcie", "cpu"], "--device"),
        ("weir-run", ["--device", "CPU"], "cpu"),
        ("weir-run", ["--device", "cpu:thread=1"], "threads"),
        ("weir-run", ["--function", "mian"], "main"),
        ("weir-inspect", ["--disasemble"], "--disassemble"),
        ("weir-compile", ["--ouptut=m.weir"], "--output"),
        ("weir-compile", ["--target", "cpu,vulcan", "--emit", "import"], "vulkan"),
    ],
)
def test_misspelt_name_gets_a_suggestion(identity, tool, words, meant):
    command = [identity.weir.bin / tool, identity.path, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert done.returncode == (2 if meant.startswith("--") else 1)
    assert f"did you mean '{meant}'?" in done.stderr


def test_several_values_after_one_option_get_a_hint(identity):
    with pytest.raises(RuntimeError, match=r"(?s)status 2 .*b\.npy\. An option .* repeat it"):
        identity.weir.call("weir-run", identity.path, "--input", "a.npy", "b.npy")


def test_progress_shows_on_a_terminal_and_makes_way_for_errors(weir):
    """The compiler runs long enough to show progress, because it waits for standard input."""
    screen, terminal = pty.openpty()
    command = [weir.bin / "weir-compile", "-", "-o", weir.scratch / "model.weir"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal, env=environment) as tool:
        os.close(terminal)
        shown = os.read(screen, 4096)
        assert shown.startswith(b"\r\033[Kcompiling: import (")
        tool.communicate(b"nonsense", timeout=TIMEOUT_SECONDS)
    while b"error" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    # The progress line is erased, and the error starts where it stood.
    assert re.search(rb"\r\033\[K\S*:1:\d+: error", shown), shown
