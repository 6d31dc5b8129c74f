"""The check for a machine with GPUs, on the CUDA test double and on a software Vulkan device."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from build_tools.gpu import archive, cases, pack, summary, timings
from tests.e2e.cases import kernels, models, programs, sharded, streams, tensor_cores
from tests.e2e.cases.case import export
from tests.e2e.support.tools import ROOT, TIMEOUT_SECONDS

CHOSEN = ["exchange", "sharded_shard_map_psum", "copy", "gpt2_decode_bf16"]
TUNED = ["product_f32", "gemv_int4", "attention_decode"]
NO_HAL_OR_PEERS = f"--only=^(case|timing ({'|'.join(CHOSEN)}) on)"


def run_pack(build, out, *arguments):
    command = [sys.executable, "-m", "build_tools.gpu.pack", f"--build={build}", f"--out={out}"]
    return subprocess.run(
        [*command, "--small", *arguments], cwd=ROOT, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def packed(pytestconfig, tmp_path_factory):
    build, out = pytestconfig.option.bin.resolve().parent, tmp_path_factory.mktemp("packed")
    if not (build / "tests" / "cuda" / "libcuda.so.1").exists():
        pytest.skip("this build has no CUDA driver")
    done = run_pack(build, out, *CHOSEN, *TUNED)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture
def folder(packed, cuda_double, tmp_path):
    """A copy that a test may damage."""
    cuda_double(devices=1)
    return shutil.copytree(packed, tmp_path / "gpu-check")


def check(folder, *flags, python=(sys.executable, "-S")):
    """The status, the output, and each step's status. With -S, Python finds no packages."""
    command = [*python, folder / "check.py", "--seconds=0.01", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert not done.stderr
    *records, last = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    assert done.stdout.endswith(last["verdict"] + "\n")
    # Only a few cases were packed, so the verdict is never "all passed".
    assert re.match(r"\d+ (passed, but this was not the whole check|failed, )", last["verdict"])
    return done.returncode, done.stdout, {record["step"]: record["status"] for record in records}


def edit_manifest(folder, change):
    manifest = json.loads((folder / archive.MANIFEST).read_text())
    change(manifest)
    (folder / archive.MANIFEST).write_text(json.dumps(manifest))


def test_passes_and_labels_what_is_not_a_gpu(folder, cuda_double):
    cuda_double(devices=2)
    status, output, steps = check(folder, NO_HAL_OR_PEERS)
    assert (status, set(steps.values())) == (0, {"passed"}), output
    double, software = "cuda:0 (test double)", "vulkan:0 (software device)"
    assert f"case sharded_shard_map_psum on {double},cuda:1 (test double) with peer=0" in steps
    assert f"cases on {double},{software}: 2 of 2 passed" in output
    assert f"timing gpt2_decode_bf16 on {software}" in steps
    assert re.search(r"timing copy on cuda:0 \(test double\): \S+ ms, \S+ GB/s", output)
    assert re.search(r"not the whole check: \d+ cases and timings were not packed", output)


@pytest.mark.parametrize(("package", "name"), [("jax", "JAX"), ("torch", "PyTorch")])
def test_times_a_peer_beside_weir(folder, package, name):
    pytest.importorskip(package)
    status, output, steps = check(folder, f"--only=in {name}", python=[sys.executable])
    assert status == 0
    for timing in [*CHOSEN[2:], "attention_decode"]:
        assert steps[f"timing {timing} in {name} on cpu"] == "passed", output


def test_times_candidates_beside_cublas_and_names_the_winner(folder, cuda_double):
    cuda_double(devices=1, cublas=1)
    only = "--only=(candidate (cuBLASLt|rank [01]) of|timing) (product_f32|gemv_int4) on cuda"
    status, output, steps = check(folder, only)
    assert (status, set(steps.values())) == (0, {"passed"}), output
    assert re.search(
        r"^product_f32 on cuda:0 \(test double\): (cuBLASLt|rank .) wins", output, re.M
    )
    assert len(set(re.findall(r"\d  rank . +(gemm, tile = .*)", output))) == 2
    assert re.search(r"^gemv_int4 on cuda:0 \(test double\): rank . wins", output, re.M)
    assert re.search(r"^product_f32 .* cuBLASLt +\d+% +\d+% +90%", output, re.M)

    cuda_double(devices=1)
    status, output, _ = check(folder, "--only=candidate cuBLASLt")
    assert status == 0
    assert "1 timings of cuBLASLt, PyTorch or JAX are missing" in output


def test_times_only_the_vulkan_variants_that_the_device_takes(folder):
    def take_any_class(manifest):
        for way in manifest["timings"]["product_f32"]["small"]["candidates"]:
            way["needs"] = [need for need in way["needs"] if not need.startswith("variants=")]

    def list_candidates():
        status, output, _ = check(folder, "--only=rank 0.* of product_f32 on vulkan")
        assert status == 0, output
        return dict(re.findall(r"\d  (rank 0(?: \w+)?) +(gemm, .*)", output))

    assert list(list_candidates()) == ["rank 0"]
    edit_manifest(folder, take_any_class)
    assert len(set(list_candidates().values())) == 2


def test_summary_compares_only_times_from_one_model_of_gpu():
    def timed(system, ms, gpu="H100", **fields):
        return {"system": system, "gpu": gpu, "median_ms": ms, "rate": 1000 / ms, **fields}

    records = [
        timed("cuda:0", 2, timing="attention_prefill"),
        timed("cuda:0", 2, tuned="attention_prefill", candidate="rank 0", config="tall"),
        timed("cuda:0", 1.25, tuned="attention_prefill", candidate="rank 1", config="wide"),
        timed("PyTorch on cuda:0", 1, timing="attention_prefill"),
        timed("vulkan:1", 1, "Radeon", timing="attention_prefill"),
        timed("cuda:0", 0.5, timing="llama_decode_int4"),
        timed("vulkan:1", 4, "Radeon", timing="llama_decode_int4"),
        timed("vulkan:1", 2, "Radeon", timing="copy"),
    ]
    lines = summary.summarize(records, {"H100": 2500}).splitlines()
    lines = [" ".join(line.split()) for line in lines]
    first = lines.index("attention_prefill on cuda:0: PyTorch on cuda:0 wins")
    assert lines[first + 3 : first + 5] == ["1.25 rank 1 wide", "2 rank 0 tall"]
    assert lines[-4:] == [
        "attention_prefill vulkan:1 PyTorch: no time - - 70%",
        "attention_prefill cuda:0 PyTorch 50% 80% 70% MISSED",
        "llama_decode_int4 cuda:0 memory at 2500 GB/s 80% - 65% met",
        "llama_decode_int4 vulkan:1 a copy at 500 GB/s 50% - 65% MISSED",
    ]


def test_fails_when_cuda_does_not_load(folder, cuda_double):
    cuda_double(devices=0)
    status, output, steps = check(folder, "--only=case exchange")
    assert (status, steps["loading cuda"]) == (1, "FAILED")
    assert "CUDA_ERROR_NO_DEVICE" in output
    assert steps["case exchange on vulkan:0 (software device)"] == "passed"
    assert check(folder, "--only=case exchange", "--require=vulkan")[0] == 0


def test_fails_when_a_kernel_faults(folder, cuda_double):
    cuda_double(devices=1, fail="kernel")
    status, _, steps = check(folder, "--only=case exchange on cuda:0 .test double.$")
    assert (status, steps["case exchange on cuda:0 (test double)"]) == (1, "FAILED")


def test_fails_when_the_timed_kernel_is_wrong_in_one_element(weir, folder):
    def negate_all_but_the_last(x):
        return jnp.negative(x).at[-1, -1].set(0)

    timing = timings.copy(small=True)
    x = np.zeros((timing.rows, timing.case.inputs[0].shape[1]), np.float32)
    module = replace(weir, target="cuda").compile(export(negate_all_but_the_last, x))
    with zipfile.ZipFile(folder / archive.ZIP_FILE, "a") as members:
        members.write(module.path, "wrong")

    def swap_module(manifest):
        manifest["files"][manifest["timings"]["copy"]["small"]["module"]] = [{"stored": "wrong"}]

    edit_manifest(folder, swap_module)
    status, output, steps = check(folder, "--only=timing copy on cuda")
    assert (status, steps["timing copy on cuda:0 (test double)"]) == (1, "FAILED")
    assert f"1 of {x.size} elements differ" in output
    records = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    (timed,) = [record for record in records if record.get("step", "").startswith("timing")]
    assert timed.keys() == {"step", "status", "text"}  # A wrong result gets no time.


def test_fails_when_a_case_is_missing_from_the_folder(folder):
    edit_manifest(folder, lambda m: m["files"].pop(m["cases"]["exchange"]["full"]["expect"][0]))
    status, output, _ = check(folder, "--only=case exchange")
    assert status == 1
    assert "FAILED: case exchange on cuda:0 (test double): cannot unpack" in output


def test_pack_fails_rather_than_drop_a_case_that_does_not_fit(weir, cuda_double):
    out = weir.scratch / "packed"
    done = run_pack(weir.bin.parent, out, "launch", "--max-mib=1")
    assert done.returncode == 1
    assert "but --max-mib is 1" in done.stderr
    done = subprocess.run([sys.executable, out / "check.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "pack.py did not finish" in done.stderr


def test_lists_every_case_that_reaches_a_device():
    for suite in (kernels.suite, models.suite, programs.suite, streams.suite):
        assert all(suite.build(name).refuse for name in set(suite) - set(cases.CASES))
    assert {f"{name}_f16" for name in tensor_cores.suite} <= set(cases.CASES)
    assert {f"sharded_{name}" for name in sharded.suite} <= set(cases.CASES)
    assert not set(cases.CASES) & set(timings.TIMINGS)


def test_deadline_ends_a_hang_and_reports_all_that_it_cut_off(folder, cuda_double):
    cuda_double(devices=1, hold=1)  # No kernel ever starts.
    status, output, steps = check(folder, "--deadline=3", NO_HAL_OR_PEERS)
    assert status == 1
    assert "cut off by the deadline" in output
    assert {state for step, state in steps.items() if "loading" not in step} == {"cut off"}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_drawn_weights_keep_their_spread(rng, dtype):
    for scale in (0.011, 0.02, 0.036, 1):
        drawn = pack.draw_like(rng.normal(300, 300, scale=scale).astype(dtype), "w").value
        assert drawn.astype(float).std() == pytest.approx(scale, rel=0.1)
