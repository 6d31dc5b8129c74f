"""One module across processes: `weir-run --distributed`, under mpirun."""

import json
import os
import re
import signal
import subprocess
import time
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from safetensors.numpy import save_file

from tests.e2e.cases import models, sharded, streams
from tests.e2e.cases.case import Case, ExportedCase, Random, export
from tests.e2e.cases.streams import transfer
from tests.e2e.support import random_collectives, random_programs
from tests.e2e.support.processes import TRANSPORTS, WITHOUT_DNS, launch, mpirun_flags
from tests.e2e.support.tools import (
    ROOT,
    TIMEOUT_SECONDS,
    ToolError,
    assert_close,
    load_array,
    repeat_flag,
)

X = np.arange(4, dtype=np.float32)


def command(module, devices, *inputs, flags=(), function=None):
    arguments = module.run_arguments(*inputs, devices=devices, function=function)
    return [module.weir.bin / "weir-run", *arguments, "--distributed", *flags]


def check(weir, case, lists, *flags, transport="shared memory"):
    """Runs a case with one process for each list of devices, and compares with XLA."""
    case = case.export() if isinstance(case, Case) else case
    module = weir.compile(case.text, *flags, weights=case.weights)
    folders = [weir.new_folder() for _ in lists]
    names = [f"{index}.npy" for index in range(len(case.expected))]
    commands = [
        command(module, devices, *case.inputs, flags=repeat_flag("--output", paths))
        for devices, folder in zip(lists, folders, strict=True)
        for paths in [[folder / name for name in names]]
    ]
    with launch(weir, commands, transport) as processes:
        assert [process.output() for process in processes] == [""] * len(lists)
    results = [load_array(folders[0] / name) for name in names]
    assert_close(results, case.expected, case.rtol, case.atol)
    assert not any(any(folder.iterdir()) for folder in folders[1:])


def test_a_state_spans_processes(weir):
    program = weir.bin / "weir-state-across-processes"
    placed = export(lambda total, x: transfer(total, device=1) + transfer(x, device=1), X, X)
    plain = export(lambda total, x: total + x, X, X)
    for text, *flags in ([placed], [plain, "--mesh=d=2", "--shard=total=d"]):
        module = weir.compile(text, "--donate=total", *flags)
        with launch(weir, [[program, module.path]] * 2) as processes:
            assert [process.output() for process in processes] == ["4 8 12 4 12 8 "] * 2


def there_and_back(x):
    return transfer(jnp.sin(transfer(x + 1, device=1)), device=0)


def endless(x):
    return lax.while_loop(lambda x: x[0] < 2, there_and_back, x)


@pytest.fixture
def module(weir):
    return weir.compile(export(there_and_back, X))


@pytest.mark.parametrize(
    "name",
    [
        "incoming_transfer_runs_at_destination",
        "exchange",
        "fan_out_and_in",
        "pipeline",
        "transfers_in_a_loop",
        "transfer_in_a_branch",
        "donated_input_is_also_sent",
    ],
)
def test_hand_placed_programs_match_xla(weir, name):
    case = streams.suite.build(name)
    check(weir, case, [f"cpu:stress={index}" for index in range(case.devices)])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_loop_has_its_condition_in_the_second_process(weir, transport):
    def program(x):
        def step(y):
            return transfer(transfer(y, device=0) * 2, device=1)

        return lax.while_loop(lambda y: y[1] < 1000, step, transfer(x + 0.5, device=1))

    check(weir, Case(program, (X,)), ["cpu", "cpu"], transport=transport)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_large_tensors_cross_in_pieces(weir, rng, transport):
    case = Case(lambda x: transfer(x + 1, device=1) * 2, (rng.normal(3_500_001),))
    check(weir, case, ["cpu", "cpu"], transport=transport)


@pytest.mark.parametrize(
    "name",
    [
        "fsdp_train_step",
        "gpt2_on_2d_mesh",
        "permuted_device_order",
        "shard_map_all_to_all",
        "shard_map_ppermute",
        "shard_map_psum_scatter",
        "shard_map_devices_take_their_own_paths",
        "while_until_converged",
    ],
)
def test_sharded_programs_match_xla_on_unequal_processes(weir, name):
    program = sharded.suite[name](Random())
    case, _ = program.export()
    check(weir, case, [weir.devices(count) for count in (program.mesh.size - 1, 1)])


def test_a_reduction_crosses_four_processes_over_tcp(weir):
    program = sharded.suite["data_parallel_train_step"](Random())
    lists = [weir.devices(program.mesh.size // 4)] * 4
    check(weir, program.export()[0], lists, transport="tcp")


def test_a_split_model_runs_on_unequal_processes(weir):
    case = models.suite.build("gpt2_decode", size=models.SMALL_SIZES["gpt2_decode"])
    check(weir, case, [weir.devices(1), "none", weir.devices(3)], "--split", 4)


@pytest.mark.parametrize("device", ["vulkan", "vulkan:discrete=1"])
def test_a_cpu_process_works_with_a_vulkan_one(weir, device):
    case = streams.suite.build("transfers_in_a_loop")
    check(weir, case, ["cpu", device], "--target", "cpu,vulkan")


def test_a_process_reads_only_its_own_weights(weir, rng):
    weights = {"first": rng.matrix(4, 4), "second": rng.matrix(4, 4)}

    def program(params, x):
        return transfer(x @ params["first"], device=1) @ params["second"]

    case = Case(program, (X,), weights).export()
    module = weir.compile(case.text, weights=case.weights)
    output = weir.scratch / "y.npy"
    commands = []
    for key in weights:
        save_file({key: weights[key]}, own := weir.scratch / f"{key}.safetensors")
        commands.append(
            command(replace(module, weights=(own,)), "cpu", X, flags=["--output", output])
        )
    with launch(weir, commands) as processes:
        assert [process.output() for process in processes] == ["", ""]
    assert_close([load_array(output)], case.expected, case.rtol, case.atol)


def test_devices_are_assigned_by_default_and_the_first_process_reports(weir, module):
    trace = weir.scratch / "trace.json"
    words = [weir.bin / "weir-run", module.path, "--distributed", "--input", "random"]
    with launch(weir, [[*words, "--benchmark", 0.1, "--trace", trace]] * 2) as (first, second):
        assert json.loads(first.output())["runs"] >= 1
        assert second.output() == ""
    for path in (trace, weir.scratch / "trace.1.json"):
        assert json.loads(path.read_text())["traceEvents"]


def test_a_process_alone_needs_no_mpi(module, tmp_path, monkeypatch):
    (tmp_path / "libmpi.so.40").touch()  # Hides the system's library.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert_close(module.run(X, flags=["--distributed"]), [np.sin(X + 1)], atol=1e-6)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(ToolError, match="cannot open Open MPI"):
        module.run(X, flags=["--distributed"])


def assert_all_fail(weir, commands, pattern):
    with launch(weir, commands) as processes:
        for process in processes:
            assert re.search(pattern, process.error())


def test_different_modules_stop_all(weir, module):
    other = weir.compile(export(lambda x: there_and_back(-x), X))
    commands = [command(module, "cpu", X), command(other, "cpu", X)]
    assert_all_fail(weir, commands, "the processes differ in their modules")


def test_the_wrong_total_of_devices_stops_all(weir, module):
    commands = [command(module, "cpu", X), command(module, "cpu,cpu", X)]
    assert_all_fail(weir, commands, r"found 3 devices in all processes \(1 \+ 2\), expected 2")


def test_a_bad_device_in_one_process_stops_all(weir, module):
    commands = [command(module, "cpu", X), command(module, "cpu:7", X)]
    assert_all_fail(weir, commands, "device 'cpu:7': found ordinal 7")


def test_a_bad_input_in_one_process_stops_all(weir, module):
    with launch(weir, [command(module, "cpu", X), command(module, "cpu", X[:3])]) as processes:
        own_error = processes[1].error().removeprefix("weir-run: error: ")
        assert re.match(r"input 0 .*found f32\[3\], expected f32\[4\]", own_error)
        assert processes[0].error() == f"weir-run: error: in process 1: {own_error}"


def test_calls_of_different_functions_stop_all(weir):
    texts = {"a": export(there_and_back, X), "b": export(lambda x: there_and_back(-x), X)}
    module = weir.compile(texts)
    commands = [command(module, "cpu", X, function=name) for name in texts]
    assert_all_fail(weir, commands, "calls another function")


def delayed(seconds, words):
    return ["sh", "-c", f'sleep {seconds}; exec "$@"', "sh", *words]


def test_a_late_process_is_waited_for(weir, module):
    words = command(module, "cpu", X)
    with launch(weir, [words, delayed(1, words)]) as (first, second):
        assert "f32[4]" in first.output()
        assert second.output() == ""


def test_a_process_that_is_too_late_is_given_up(weir, module):
    words = command(module, "cpu", X, flags=["--timeout", 1])
    with launch(weir, [words, delayed(4, words)]) as (first, second):
        assert "some process has not started" in first.error()
    assert not second.has_succeeded()  # Open MPI may kill it before it reports an error.


def test_a_killed_process_is_named(weir):
    words = command(weir.compile(export(endless, X)), "cpu", X, flags=["--timeout", 3])
    with launch(weir, [words, words]) as (first, second):
        second.wait_until_joined()
        second.signal(signal.SIGKILL)
        assert "process 1" in first.error()


def test_a_stopped_process_is_named_and_costs_no_core(weir):
    words = command(weir.compile(export(endless, X)), "cpu", X, flags=["--timeout", 3])
    with launch(weir, [words, words]) as (first, second):
        second.wait_until_joined()
        second.signal(signal.SIGSTOP)
        try:
            before = first.cpu_seconds()
            time.sleep(2)
            assert first.cpu_seconds() - before < 0.3
            assert first.error().endswith(
                "process 1 does not answer, and may be stopped, dead or unreachable\n"
            )
        finally:
            second.signal(signal.SIGCONT)
        assert "timed out" in second.error()


def test_a_process_that_is_stuck_is_named(weir, module):
    os.mkfifo(pipe := weir.scratch / "pipe.npy")
    words = [weir.bin / "weir-run", module.path, "--distributed", "--timeout", 3, "--input"]
    with launch(weir, [[*words, "random"], [*words, pipe]]) as (first, second):
        assert "process 1 has stalled" in first.error()
        pipe.write_bytes(b"")
        second.error()


def test_the_sample_computes_its_formula(weir):
    done = subprocess.run(
        [*WITHOUT_DNS, ROOT / "samples" / "processes" / "run.sh", *mpirun_flags()],
        env=os.environ | {"WEIR_BIN": str(weir.bin)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=TIMEOUT_SECONDS,
    )
    for replica in (0, 1):
        x = X.reshape(2, 2) + replica + 1
        total = (x @ x - x + x * x).sum()
        assert f"replica {replica}: the sum of the result is {total:g}" in done.stdout
        assert re.search(f"replica {replica}: device 0 is cpu on .*, remote", done.stdout)


@pytest.mark.parametrize("seed", range(1, 4))
def test_collectives_on_the_transfer_queue_cross_processes(weir, monkeypatch, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    check(weir, random_collectives.generate(seed), [weir.devices(2)] * 2)


@pytest.mark.parametrize("seed", range(1, 4))
def test_transfers_on_the_transfer_queue_cross_processes(weir, monkeypatch, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    program = random_programs.generate(seed, lambda block: block.grow(30), devices=4)
    case = ExportedCase(program.text, random_programs.WEIGHTS, program.inputs, program.expected)
    check(weir, case, [weir.devices(2)] * 2)
