"""What `weir-compile --explain` and `--emit kernel-ir` show."""

import re
import subprocess

import jax
import jax.numpy as jnp
import pytest

from tests.e2e.cases.case import export
from tests.e2e.devices.test_topology import AVX2, device, save

LINE = re.compile(
    r"(?P<file>.*):(?P<line>\d+):\d+: (?P<kind>\w+) (?P<kernel>\w+) on (?P<target>\w+): "
    r"(?P<emitter>\w+), tile = \[(?P<tile>[\d, ]+)\](?P<rest>[^;]*); grid (?P<grid>\d+); "
    r"(?P<operations>\d+) operations; (?P<bytes>\d+) bytes(?P<at_load>; at load)?(; or cuBLASLt)?"
    r"(; not fused with .*:(?P<producer>\d+):\d+, as (?P<reason>[^;]*))?"
    r"(; part \d+ of \d+ of one launch.*)?"
    r"(; variant \w+: [^;]*, grid \d+)*"
)


def run_explain(weir, text, *flags):
    source = weir.new_folder() / "model.mlir"
    source.write_text(text)
    command = [weir.bin / "weir-compile", source, "--explain", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True)


def explain(weir, text, *flags):
    """The fields of each line. Nothing else may be printed."""
    done = run_explain(weir, text, *flags)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    lines = [LINE.fullmatch(line) for line in done.stderr.splitlines()]
    assert all(lines), done.stderr
    return lines


def two_layers(x, w):
    y = jnp.tanh(x @ w)
    return y @ w.T


FIRST_LINE = two_layers.__code__.co_firstlineno + 1


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda"])
def test_each_dispatch_has_its_place_kind_and_work(weir, rng, target):
    m, k, n = 96, 64, 80
    text = export(two_layers, rng.matrix(m, k), rng.matrix(k, n))
    first, second = explain(weir, text, "--target", target)
    for line in (first, second):
        assert (line["kind"], line["emitter"], line["target"]) == ("contraction", "gemm", target)
        assert line["file"].endswith("test_explain.py")
        assert int(line["bytes"]) == 4 * (m * k + k * n + m * n)
    assert (int(first["line"]), int(second["line"])) == (FIRST_LINE, FIRST_LINE + 1)
    assert int(first["operations"]) == 2 * m * n * k + m * n
    assert int(second["operations"]) == 2 * m * n * k
    assert (first["producer"], int(second["producer"])) == (None, FIRST_LINE)


def test_the_grid_is_the_tiles_that_cover_the_result(weir, rng):
    text = export(jnp.matmul, rng.matrix(512, 64), rng.matrix(64, 768))
    (line,) = explain(weir, text, "--target", "cuda")
    tile_m, tile_n, _ = map(int, line["tile"].split(","))
    assert int(line["grid"]) == 512 // tile_m * (768 // tile_n)


def used_twice(x):
    y = jnp.exp(x)
    return y.sum(0), y.max(0)


@pytest.mark.parametrize(
    ("function", "kinds", "reason"),
    [
        (lambda x: x @ x @ x, ["contraction"] * 2, "each needs loops of its own"),
        (lambda x: jnp.exp(jnp.sort(x)), ["sort", "loop"], "that kind of kernel takes no epilogue"),
        (lambda x: jnp.exp(x) @ x, ["loop", "contraction"], "would be computed more than once"),
        (lambda x: (y := x @ x) + y.T, ["contraction", "loop"], "is read at other positions"),
        (used_twice, ["loop", "columns", "columns"], "its results have several readers"),
    ],
)
def test_says_why_a_producer_was_not_fused(weir, rng, function, kinds, reason):
    lines = explain(weir, export(function, rng.matrix(32, 32)))
    assert [line["kind"] for line in lines] == kinds
    assert reason in lines[-1]["reason"]


def test_attention_is_one_dispatch(weir, rng):
    text = export(lambda q, k, v: jax.nn.softmax(q @ k.T) @ v, *[rng.matrix(64, 32)] * 3)
    kinds = [(line["target"], line["kind"]) for line in explain(weir, text, "--target=cpu,cuda")]
    assert kinds == [("cpu", "attention"), ("cuda", "attention")]
    assert explain(weir, text)[0]["reason"] is None


def test_a_gather_counts_only_the_rows_that_it_reads(weir, rng):
    def embed(table, ids):
        return (table * 2).at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False)

    (line,) = explain(weir, export(embed, rng.matrix(2000, 64), rng.integers(4, high=2000)))
    assert (int(line["operations"]), int(line["bytes"])) == (4 * 64, 4 * (2 * 4 * 64 + 4))


def test_a_launch_of_split_k_is_still_a_contraction(weir, rng):
    text = export(jnp.matmul, rng.matrix(48, 1024), rng.matrix(1024, 128))
    lines = explain(weir, text, "--target", "cuda")
    assert [line["kind"] for line in lines] == ["contraction", "columns"]
    assert "split_k = 4" in lines[0]["rest"]


def test_a_topology_describes_the_machine(weir, rng):
    def count_workgroups(driver, capabilities):
        topology = save(weir, [device(driver, capabilities)])
        return int(explain(weir, text, "--topology", topology)[0]["grid"])

    text = export(jnp.matmul, *[rng.matrix(512, 512).astype(jnp.bfloat16)] * 2)
    few, many = (count_workgroups("cuda", ["sm_80", f"multiprocessors={n}"]) for n in (4, 128))
    assert few == 16  # The largest tile, 128 by 128, with no split-K.
    assert many >= 128
    text = export(jnp.tanh, rng.matrix(4096, 4096))
    assert [count_workgroups("cpu", [*AVX2, f"cores={n}"]) for n in (1, 4)] == [32, 128]


def test_tiles_fit_the_shared_memory_of_a_topology(weir, rng):
    def shared_bytes(module):
        (limit,) = [word for word in module.requirements()["vulkan"] if "SharedMemory" in word]
        return int(limit.split(">=")[1])

    text = export(jnp.matmul, *[rng.matrix(2048, 2048)] * 2)
    usual = weir.compile(text, "--target=vulkan")
    has = [word.replace(">=", "=") for word in usual.requirements()["vulkan"]]
    topology = save(weir, [device("vulkan", ["maxComputeSharedMemorySize=16384", *has])])
    assert shared_bytes(weir.compile(text, "--topology", topology)) <= 16384 < shared_bytes(usual)


def test_control_characters_in_a_file_name_stay_text(weir):
    (line,) = explain(
        weir,
        """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
          %y = stablehlo.tanh %x : tensor<4xf32> loc("a\\0Ab\\1B.py":3:1)
          return %y : tensor<4xf32>
        }""",
    )
    assert line["file"] == r"a\x0ab\x1b.py"


def test_explaining_changes_nothing_and_needs_kernels(weir, rng):
    text = export(two_layers, rng.matrix(8, 8), rng.matrix(8, 8))
    explained, plain = weir.compile(text, "--explain"), weir.compile(text)
    assert explained.path.read_bytes() == plain.path.read_bytes()
    done = run_explain(weir, text, "--emit", "simplify")
    assert done.returncode == 2
    assert "--emit simplify stops before there are kernels" in done.stderr


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda"])
def test_kernel_ir_has_a_function_for_each_kernel(weir, rng, target):
    text = export(two_layers, rng.matrix(96, 64), rng.matrix(64, 80))
    done = run_explain(weir, text, "--target", target, "--emit", "kernel-ir")
    kernels = [LINE.fullmatch(line)["kernel"] for line in done.stderr.splitlines()]
    assert re.findall(r"llvm\.func @(\w+)\(", done.stdout) == kernels
    assert len(kernels) == 2
    assert "math.fma" in done.stdout
