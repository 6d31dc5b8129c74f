"""Collectives that are queued ahead on the CUDA test double, and what fails in their midst."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, shard_map
from jax.sharding import PartitionSpec as P

from tests.e2e.cases import node
from tests.e2e.cases.case import Random, export
from tests.e2e.cases.sharded import make_mesh
from tests.e2e.devices.test_distributed import command
from tests.e2e.support.processes import launch
from tests.e2e.support.python_package import weir as package
from tests.e2e.support.tools import Weir

NCCL, OWN = "", ":nccl=0"


@pytest.fixture(autouse=True)
def needs_nccl(weir, cuda_double):
    if not (weir.bin.parent / "tests" / "cuda" / "libnccl.so.2").exists():
        pytest.skip("this build has no NCCL")


def sum_over(devices):
    mesh = make_mesh(x=devices)
    return shard_map(lambda x: lax.psum(x, "x"), mesh=mesh, in_specs=P("x"), out_specs=P())


def grow(x):
    """Sums over eight devices until the total is large, which from zeros is never."""
    return lax.while_loop(lambda x: x[0] < 1000, lambda x: x + sum_over(8)(x), x)


def mix(x, w):
    """On a 2x4 mesh, every kind of collective, each beside products that do not need it."""
    y = x
    for exchange in (
        lambda x: lax.psum(x, "rows"),
        lambda x: lax.psum_scatter(lax.all_gather(x, "columns", tiled=True), "columns", tiled=True),
        lambda x: lax.all_to_all(x, "rows", 0, 0, tiled=True),
        lambda x: lax.ppermute(x, "columns", [(i, (i + 1) % 4) for i in range(4)]),
        lambda x: lax.psum(x, "columns"),
        lambda x: lax.psum(x, "rows"),
    ):
        x, y = jnp.tanh(y @ w) @ w + exchange(x), jnp.tanh(x @ w) @ w
    return x, y


@pytest.fixture(scope="module")
def folder(pytestconfig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    tools, rng = Weir(pytestconfig.option.bin, folder, target="cuda"), Random()

    def save(name, text, function, arguments):
        np.savez(folder / name, *jax.tree.leaves((arguments, function(*arguments))))
        module = tools.compile(text)
        plan = module.plan()
        module.path.rename(folder / f"{name}.weir")
        return plan

    def make_array(leaf):
        return rng.normal(*leaf.shape, scale=0.2) if leaf.shape else np.int32(2)

    for name, layers in (("token", 32), ("short", 3)):
        step = node.decode(replace(node.TINY_DECODER, layers=layers), 8)
        save(name, step.export(), step.function, jax.tree.map(make_array, step.arguments))
    x = np.ones(8, np.float32)
    save("loop", export(grow, x), jax.jit(grow), (x,))

    spread, mesh = P(("rows", "columns")), make_mesh(rows=2, columns=4)
    grid = shard_map(mix, mesh=mesh, in_specs=(spread, P()), out_specs=spread, check_vma=False)
    arguments = rng.normal(16, 8, scale=0.1), rng.matrix(8, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEIR_STRESS_CONFIGS", "1")  # Small collectives may then overlap work too.
        plan = save("grid", export(grid, *arguments), jax.jit(grid), arguments)
    assert {partition["queue"] for partition in plan["partitions"]} == {"compute", "transfer"}
    return folder


def run_scenario(folder, name, options, *arguments):
    script = Path(__file__).with_name("collective_scenarios.py")
    done = subprocess.run(
        ["timeout", "--signal=KILL", "200", sys.executable, script, name, options, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(package.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("options", [NCCL, OWN, OWN + ":peer=0"])
def test_a_token_is_queued_whole_while_kernels_are_held(folder, options):
    output = run_scenario(folder, "queues_a_whole_call_while_kernels_are_held", options, "token")
    graphs, kernels, all_reduces = map(int, output.split())
    # Each of 8 devices has 64 reductions, and work before, between and after them.
    assert graphs + kernels + all_reduces >= 8 * (64 + 65)
    assert all_reduces == (8 * 64 if options == NCCL else 0)


@pytest.mark.parametrize("options", [NCCL, OWN])
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("queues_a_whole_call_while_kernels_are_held", "grid"),
        ("survives_a_failed_launch_and_a_failed_input", "short"),
        ("survives_a_failed_launch_and_a_failed_input", "grid"),
        ("shares_gpus_between_two_modules_on_two_threads", "short"),
        ("shares_gpus_between_two_modules_on_two_threads", "grid"),
        ("survives_ctrl_c_with_collectives_queued", "loop"),
        ("exits_with_collectives_queued", "loop"),
    ],
)
def test_scenario(folder, name, model, options):
    run_scenario(folder, name, options, model)


@pytest.mark.parametrize("model", ["short", "grid"])
@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (NCCL, "fail=kernel,error=700", "CUDA"),
        (OWN, "fail=kernel,error=700", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        (OWN + ":peer=0", "fail=kernel,error=700", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        (NCCL, "fail=ncclKernel,error=700", "CUDA"),
        (NCCL, "fail=ncclAllReduce,error=2", "ncclAllReduce gave"),
        (NCCL, "fail=network,error=6", "gave 'a remote or network error'"),
    ],
)
def test_a_fault_in_one_rank_ends_all_ranks(folder, model, options, settings, message):
    run_scenario(folder, "is_loaded_again_after_a_fault", options, model, settings, message)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
@pytest.mark.parametrize("when", ["joining", "before", "during"])
def test_a_lost_process_is_named_by_the_one_that_waits_for_it(weir, when, how):
    x = np.ones(2, np.float32)
    module = weir.compile(export(sum_over(2), x), "--target=cuda")
    first, second = (command(module, f"cuda:{gpu}", x, flags=["--timeout", 3]) for gpu in (0, 1))
    # The second process gets no further than that point, where it has this thread.
    settings, thread = {
        "joining": ("fail=ncclJoin", "weir-nccl"),
        "before": ("fail=stall", "weir-settler"),
        "during": ("hold=1", "weir-settler"),
    }[when]
    with launch(weir, [first, ["env", f"WEIR_CUDA_DOUBLE={settings}", *second]]) as (waiting, lost):
        lost.wait_for_thread(thread)
        lost.signal(how)
        try:
            assert "process 1" in waiting.error()
        finally:
            if how == signal.SIGSTOP:
                lost.signal(signal.SIGKILL)
