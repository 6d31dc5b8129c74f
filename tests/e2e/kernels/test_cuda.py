"""Programs on the CUDA test double, and their PTX through NVIDIA's assembler if it is here."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases import kernels, streams, tensor_cores
from tests.e2e.cases.case import Case, export
from tests.e2e.programs.test_cases import CASES, exported
from tests.e2e.project.test_samples import run_sample
from tests.e2e.support import random_symbolic
from tests.e2e.support.random_jax import generate
from tests.e2e.support.tools import TIMEOUT_SECONDS, ToolError, assert_close

needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs the CUDA toolkit")
MODELS = ["gpt2_prefill", "gpt2_decode", "resnet18"]
# The pipeline has too much arithmetic for the double.
PLACED = [
    name
    for name in streams.suite
    if CASES[name].devices > 1 and not CASES[name].refuse and name != "pipeline"
]


@pytest.fixture
def weir(weir):
    return replace(weir, target="cuda")


@cache
def tensor_core_case(name, dtype):
    return tensor_cores.suite.build(name, dtype=dtype).export()


def extract_ptx(module):
    folder = module.weir.new_folder()
    module.weir.call("weir-inspect", module.path, "--extract", folder)
    return folder / "cuda.ptx"


def assert_assembles_without_spills(module, arch):
    path = extract_ptx(module)
    command = ["ptxas", f"-arch={arch}", "--warn-on-spills", "--warning-as-error", path]
    subprocess.run(
        [*command, "-o", path.with_suffix(".cubin")], check=True, timeout=TIMEOUT_SECONDS
    )


@pytest.mark.parametrize("name", kernels.suite)
def test_kernels_match_xla(weir, cuda_double, name):
    weir.check(kernels.suite.build(name))


@pytest.mark.parametrize("name", MODELS)
def test_models_match_xla(weir, cuda_double, name):
    weir.check(exported(name))


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_match_xla(weir, cuda_double, seed):
    weir.check(generate(seed))


@pytest.mark.parametrize("seed", range(12, 16))
def test_random_symbolic_programs_match_xla(weir, cuda_double, seed):
    random_symbolic.generate(seed).check(weir)


@pytest.mark.parametrize("name", tensor_cores.suite)
@pytest.mark.parametrize(("arch", "dtype"), [("sm_80", jnp.bfloat16), ("sm_75", np.float16)])
def test_tensor_cores_match_xla(weir, cuda_double, name, arch, dtype):
    module = weir.check(tensor_core_case(name, dtype), "--cuda-arch", arch)
    text = extract_ptx(module).read_text()
    assert "mma.sync" in text
    assert ("cp.async.cg" in text) == (arch == "sm_80")


@pytest.mark.parametrize(
    ("arch", "dtype", "instruction"),
    [("sm_90", np.float16, "m16n8k16.row.col.f32.f16"), ("sm_75", jnp.bfloat16, "fma.rn.f32")],
)
def test_each_architecture_uses_what_it_has(weir, cuda_double, rng, arch, dtype, instruction):
    case = tensor_cores.product(rng, dtype, "mk,kn->mn", (40, 72), (72, 24))
    assert instruction in extract_ptx(weir.check(case, "--cuda-arch", arch)).read_text()


@pytest.mark.parametrize("name", PLACED)
def test_streams_across_gpus_and_drivers(weir, cuda_double, name):
    case = exported(name)
    module = weir.compile(case.text, "--target=cuda,cpu", weights=case.weights)
    gpus = ["cuda:0", "cuda:1", "cuda:2", "cuda:3"]
    for peers, names in [(1, gpus), (0, gpus), (1, ["cuda", "cpu", "cuda", "cuda:1"])]:
        cuda_double(peers=peers)
        devices = ",".join(f"{names[i % 4]}:stress={i}" for i in range(CASES[name].devices))
        assert_close(module.run(*case.inputs, devices=devices), case.expected, case.rtol, case.atol)


def test_kernel_with_many_operands_asks_for_a_newer_ptx(weir, cuda_double):
    """Each step has two inputs and a result."""

    def choose(conditions, values):
        steps = [values[0]]
        for condition, value in zip(conditions, values[1:], strict=True):
            steps.append(lax.select(condition, value, steps[-1]))
        return steps[1:]

    values = np.arange(181 * 3, dtype=np.int32).reshape(181, 3)
    module = weir.check(Case(choose, (list(values[1:] % 7 == 0), list(values))))
    assert extract_ptx(module).read_text().startswith(".version 8.1")


@needs_ptxas
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_large_products_assemble_without_spills(weir, arch):
    def products(*operands):
        return [jnp.tanh(x @ x.T + 1) @ x for x in operands]

    operands = [np.zeros((2048, 2048), dtype) for dtype in (np.float32, np.float16)]
    module = weir.compile(export(products, *operands), "--cuda-arch", arch)
    assert_assembles_without_spills(module, arch)


@needs_ptxas
def test_model_assembles(weir):
    case = exported("gpt2_decode")
    assert_assembles_without_spills(weir.compile(case.text, weights=case.weights), "sm_90")


@pytest.mark.parametrize(("arch", "version"), [("sm_75", 6.5), ("sm_80", 7.0), ("sm_90", 7.8)])
def test_ptx_is_as_old_as_it_can_be(weir, arch, version):
    module = weir.compile(export(jnp.negative, np.float32(1)), "--cuda-arch", arch)
    assert extract_ptx(module).read_text().startswith(f".version {version}\n.target {arch}\n")


def test_refuses_unknown_architecture(weir):
    with pytest.raises(ToolError, match="architecture 'sm_70'; expected one of sm_75, sm_80"):
        weir.compile(export(jnp.negative, np.float32(1)), "--cuda-arch", "sm_70")


def test_failures_name_their_cause_and_place(weir, cuda_double):
    module = weir.compile(export(jnp.negative, np.float32(1)))
    for settings, message in [
        ({"fail": "kernel", "error": 700}, "'cuda:3', partition 0 of 'main': .*ILLEGAL_ADDRESS"),
        ({"arch": 75}, "need sm_80, but this GPU is sm_75; compile with --cuda-arch sm_75"),
        ({"devices": 0}, "'cuda:3': cuInit gave CUDA_ERROR_NO_DEVICE"),
    ]:
        cuda_double(**settings)
        with pytest.raises(ToolError, match=message):
            module.run(np.float32(1), devices="cuda:3")


def test_trace_times_each_kernel(weir, cuda_double, rng):
    x, trace = rng.normal(40, 40), weir.scratch / "trace.json"
    module = weir.check(Case(lambda x: (x @ x) @ x, (x,), atol=1e-3))
    module.run(x, flags=("--trace", trace))
    names = re.findall(r"\.entry (\w+)", extract_ptx(module).read_text())
    events = json.loads(trace.read_text())["traceEvents"]
    assert sum(event["name"].split()[0] in names and event["dur"] > 0 for event in events) == 2


def test_extract_writes_every_target(weir):
    module = weir.compile(export(jnp.negative, np.float32(1)), "--target=cpu,vulkan,cuda")
    folder = weir.scratch / "new" / "kernels"
    listed = weir.call("weir-inspect", module.path, "--extract", folder).split()
    assert sorted(listed) == sorted(map(str, folder.iterdir()))
    starts = {path.suffix: path.read_bytes()[:4] for path in folder.iterdir()}
    assert starts == {".so": b"\x7fELF", ".spv": b"\x03\x02\x23\x07", ".ptx": b".ver"}
    with pytest.raises(ToolError, match="cannot make the folder"):
        weir.call("weir-inspect", module.path, "--extract", module.path)


def test_sample_spreads_a_model_over_all_gpus(weir, cuda_double):
    cuda_double(devices=3)
    done = run_sample(weir, "all_gpus", "--layers", 6, "--width", 40)
    assert done.returncode == 0, done.stderr
    assert "cuda:2: Weir's CUDA test double" in done.stdout
    assert float(re.search(r"difference from JAX: (\S+)", done.stdout)[1]) < 1e-4
