"""A run that never ends can be stopped, and a write that fails leaves no partial file."""

import signal
import subprocess
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import export
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import TIMEOUT_SECONDS, ToolError

ZERO = np.float32(0)
ENDLESS = {
    "tested": lambda x: lax.while_loop(lambda y: y < 1, jnp.sin, x),
    "counted": lambda x: lax.fori_loop(0, 2**31 - 1, lambda _, y: jnp.sin(y), x),
    "on_two_devices": lambda x: lax.while_loop(
        lambda y: y < 1, lambda y: transfer(jnp.sin(transfer(y, device=1)), device=0), x
    ),
}


@pytest.mark.parametrize("loop", ENDLESS)
def test_timeout_stops_an_endless_loop(weir, loop):
    module = weir.compile(export(ENDLESS[loop], ZERO))
    with pytest.raises(ToolError, match="--timeout"):
        module.run(ZERO, flags=["--timeout", 0.1])


def test_ctrl_c_stops_an_endless_loop_and_leaves_no_output(weir):
    module, folder = weir.compile(export(ENDLESS["tested"], ZERO)), weir.new_folder()
    command = [weir.bin / "weir-run", *module.run_arguments(ZERO), "--output", folder / "y.npy"]
    # A shell's background job ignores the signal, and its children would too.
    with subprocess.Popen(["env", "--default-signal=INT", *command]) as process:
        try:
            while (
                process.poll() is None
                and len(list(Path(f"/proc/{process.pid}/task").iterdir())) < 2
            ):
                time.sleep(0.01)  # Until the device's threads are up.
            process.send_signal(signal.SIGINT)
            assert process.wait(TIMEOUT_SECONDS) == -signal.SIGINT
        finally:
            process.kill()
    assert not list(folder.iterdir())


@pytest.mark.parametrize("disposition", ["--ignore-signal=XFSZ", "--default-signal=XFSZ"])
@pytest.mark.parametrize("tool", ["weir-compile", "weir-run"])
def test_output_is_whole_or_absent(weir, rng, tool, disposition):
    """A limit on file size fails the write as a full disk does, or kills the tool mid-write."""
    table = rng.normal(512, 512)
    module = weir.compile(export(lambda x: x + table, ZERO))
    arguments = {
        "weir-compile": [module.path.with_name("model.mlir"), "-o"],
        "weir-run": [*module.run_arguments(ZERO), "--output"],
    }
    output = weir.new_folder() / "output"
    output.write_text("old")
    limited = ["prlimit", f"--fsize={table.nbytes // 2}", "--core=0", "env", disposition]
    done = subprocess.run(
        [*limited, weir.bin / tool, *arguments[tool], output],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    is_ignored = disposition.startswith("--ignore")
    assert done.returncode == (1 if is_ignored else -signal.SIGXFSZ)
    assert output.read_text() == "old"
    if is_ignored:
        assert f"{output}" in done.stderr
        assert "File too large" in done.stderr
        assert list(output.parent.iterdir()) == [output]
