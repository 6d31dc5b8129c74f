"""The benchmark compares like with like, and reports only right results."""

import argparse
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from jax import lax
from safetensors.numpy import save_file

from build_tools.benchmark import harness, limits, report, varying, workload
from build_tools.benchmark.runners import WeirRunner
from tests.e2e.cases import models
from tests.e2e.cases.case import Case
from tests.e2e.support.tools import ROOT, TIMEOUT_SECONDS


@pytest.fixture
def folder(tmp_path):
    """A case on disk that has weights, inputs and donations."""
    case = models.suite.build("gpt2_decode", size=models.SMALL_TRANSFORMER).export()
    folder = tmp_path / "decode"
    folder.mkdir()
    (folder / "model.mlir").write_text(case.text)
    (folder / "case.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
    save_file(case.weights, folder / "weights.safetensors")
    for stem, arrays in {"input": case.inputs, "expected": case.expected}.items():
        for index, array in enumerate(arrays):
            np.save(folder / f"{stem}_{index}.npy", array)
    return folder


def compare(weir, folder, *flags):
    command = [sys.executable, "-m", "build_tools.benchmark.compare", "--rounds=2", "--seconds=.01"]
    command += ["--bin", weir.bin, "--folder", folder, "--peers=xla", *flags]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


def test_signature_pairs_donated_inputs_with_their_results(folder):
    inputs = [a for a in workload.load(folder).arguments if not a.weight_key]
    assert [argument.donated_to for argument in inputs] == [None, None, 1, 2]


def test_report_has_times_limits_compile_times_and_a_chart(weir, folder):
    chart = folder.with_name("chart.svg")
    done = compare(weir, folder.rename(folder.with_name("gpt2_decode")), "--chart", chart)
    assert done.returncode == 0, done.stderr
    for row in ("N | N | N", "N | N | N | arithmetic | N% | N%", "N | N"):
        pattern = re.escape(f"| gpt2_decode | {row} |\n").replace("N", r"[\d.,e-]+")
        assert re.search(pattern, done.stdout), row
    assert re.search(r"gpt2_decode_bf16 [\d.]+ times as fast as gpt2_decode", done.stdout)
    assert {"Weir", "XLA", "gpt2_decode"} <= set(ElementTree.parse(chart).getroot().itertext())


def test_wrong_result_fails_the_run(weir, folder):
    np.save(folder / "expected_0.npy", np.load(folder / "expected_0.npy") + 1)
    done = compare(weir, folder)
    assert done.returncode == 1
    assert "| decode | failed | failed |" in done.stdout
    assert "result 0" in done.stderr


def test_speed_up_divides_the_printed_times_of_the_fastest_peer_and_weir():
    times = {"Weir": [1, 10, 2], "XLA": [3, 30, 6], "IREE": [2, 20, 3]}
    result = report.Result("case", limits.Cost(0, 0), times)
    assert (result.ms("Weir"), result.ms("IREE"), result.speed_up()) == (2, 3, 1.5)


def test_cost_counts_products_in_loops_and_parts_of_tables(rng):
    def layers(table, ids, stack):
        return lax.scan(lambda x, w: (jax.nn.relu(x @ w), None), table[ids], stack)[0]

    inputs = (rng.normal(100, 7), rng.integers(3, high=100), rng.normal(5, 7, 7))
    cost = limits.count(workload.read_signature(Case(layers, inputs).export()))
    assert cost == limits.Cost(flops=5 * 2 * 3 * 7 * 7, bytes_read=4 * (3 * 7 + 3 + 5 * 7 * 7))


def test_cost_counts_a_grouped_convolution(rng):
    def convolve(x, kernel):
        return lax.conv_general_dilated(x, kernel, (2, 2), "VALID", feature_group_count=2)

    case = Case(convolve, (rng.normal(1, 8, 9, 9), rng.normal(6, 4, 3, 3))).export()
    assert limits.count(workload.read_signature(case)).flops == 2 * (6 * 4 * 4) * (4 * 3 * 3)


def test_memory_sets_the_limit_only_for_data_beyond_the_cache():
    machine = limits.Machine(flops_per_second=1000, bytes_per_second=10, cache_bytes=50)
    assert machine.limit_ms(limits.Cost(flops=2, bytes_read=50)) == (2, "arithmetic")
    assert machine.limit_ms(limits.Cost(flops=2, bytes_read=60)) == (6000, "memory")


def test_bf16_variant_is_the_same_model_with_rounded_matrices(rng):
    case = models.tiny_mlp(rng)
    narrow = workload.with_bf16_weights(workload.read_signature(case.export()))
    weights = narrow.case.weights
    assert {(w.ndim, w.dtype.name) for w in weights.values()} == {(1, "float32"), (2, "bfloat16")}
    rounded = {name: w.astype(np.float32) for name, w in weights.items()}
    expected = models.mlp(rounded, *case.inputs)
    np.testing.assert_allclose(narrow.case.expected[0], expected, rtol=1e-5, atol=1e-5)


def test_peak_memory_is_that_of_weir_run_alone(weir, rng):
    table = rng.normal(4096, 2048)
    case = Case(lambda params, x: x @ params["w"], (rng.normal(1, 4096),), {"w": table}, atol=1e-3)
    runner = WeirRunner(workload.read_signature(case.export()), weir, "cpu")
    assert table.nbytes < runner.peak_resident_bytes() < 3 * table.nbytes


def test_cache_keeps_finished_entries_only(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        harness.cached(tmp_path, ["key"], fail)
    entry = harness.cached(tmp_path, ["key"], lambda folder: (folder / "whole").touch())
    assert harness.cached(tmp_path, ["key"], fail) == entry
    assert [file.name for file in entry.iterdir()] == ["whole"]


def test_varying_benchmark_reports_ratios_of_results_that_agree(weir, capsys):
    options = argparse.Namespace(rounds=1, seconds=0.001, sizes=[(3, 17)], requests=2)
    program = varying.Program(weir, models.SMALL_TRANSFORMER)
    encode = varying.compare_with_static(program, options)
    function = jax.jit(program.case.function)

    def xla(request):
        return np.asarray(function(program.weights, *request))

    varying.compare_streams(program, {"XLA": xla, "Weir": encode}, options)
    rows = re.findall(
        r"^\| (.*) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", capsys.readouterr().out, re.M
    )
    labels = ["Compiling, against 2x19", "A call at 3x17", "2 requests, 116 tokens"]
    assert [row[0] for row in rows] == labels
    for _, first, second, ratio in rows:
        assert float(ratio) == pytest.approx(float(first) / float(second), rel=1e-3, abs=0.006)

    with pytest.raises(AssertionError, match="result 0"):
        varying.compare_streams(program, {"XLA": lambda r: xla(r) + 1, "Weir": encode}, options)


def test_experts_benchmark_reports_both_forms(weir):
    command = [sys.executable, "-m", "build_tools.benchmark.experts", "--bin", weir.bin]
    command += ["--rounds=1", "--seconds=.001", "--width=16", "--tokens=1"]
    done = subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    rows = re.findall(r"^\| `(.*)` \| 1 \|(?: [\d.e-]+ \|){4}$", done.stdout, re.M)
    assert rows == ["ragged_dot", "w[experts]"], done.stderr
