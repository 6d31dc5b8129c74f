"""Times one MiniLM module for any batch and length, beside static modules and ONNX Runtime."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from safetensors.numpy import save_file

from build_tools.benchmark import harness, onnx_runner
from build_tools.benchmark.runners import SETTLE_SECONDS, time_calls
from tests.e2e.cases import models
from tests.e2e.cases.case import Random, export
from tests.e2e.support.tools import Weir, assert_close

Shape: TypeAlias = tuple[int, int]  # A batch and a length.
Request: TypeAlias = list[np.ndarray]  # Tokens, their mask and their types.
Encoder: TypeAlias = Callable[[Request], np.ndarray]  # From host memory to host memory.

MAX_BATCH = 32
SIZES = "1x16,1x17,1x50,1x128,4x32,8x64,32x16,3x200,1x512"
SHORTEST_REQUEST = 8
MAX_REQUEST_TOKENS = 2048


class Program:
    """The `minilm` case at one size, or with no `shape`, at any."""

    def __init__(self, tools: Weir, size: models.TransformerSize) -> None:
        self.size, self.case = size, models.minilm(Random(), size)
        self.weights = {key: np.asarray(w) for key, w in (self.case.params or {}).items()}
        self._tools, self._weights_file = tools, tools.scratch / "weights.safetensors"
        save_file(self.weights, self._weights_file)

    def export(self, shape: Shape | None) -> Callable[[], Path]:
        """Gives a function that compiles the program, and returns the module's path."""
        longest, flags = self.size.positions, []
        sizes: Sequence[Any] | None = shape
        if sizes is None:
            sizes = jax.export.symbolic_shape("batch, length", constraints=[f"length <= {longest}"])
            flags = [f"--dim=batch=1..{MAX_BATCH}", f"--dim=length=1..{longest}"]
        inputs = [jax.ShapeDtypeStruct(sizes, np.int32)] * 3
        source = self._tools.new_folder() / "model.mlir"
        source.write_text(export(self.case.function, self.weights, *inputs))

        def compile_module() -> Path:
            module = source.with_suffix(".weir")
            flags_and_files = (*flags, "--weights", self._weights_file, "-o", module)
            self._tools.call("weir-compile", source, *flags_and_files)
            return module

        return compile_module

    def load(self, path: Path) -> Encoder:
        import weir  # From beside the tools.

        module = weir.load(path, device="cpu", weights=self._weights_file)
        return lambda request: np.asarray(module(*request).numpy())

    def make_request(self, rng: Random, shape: Shape) -> Request:
        """The first sentence has the full length, and the others at least half of it."""
        batch, length = shape
        lengths = rng.integers(batch, 1, low=(length + 1) // 2, high=length + 1)
        lengths[0] = length
        mask = (np.arange(length) < lengths).astype(np.int32)
        return [rng.integers(*shape, high=self.size.vocabulary), mask, np.zeros_like(mask)]

    def check(self, found: np.ndarray, expected: np.ndarray) -> None:
        assert_close([found], [expected], self.case.rtol, self.case.atol)


def draw_shapes(count: int, longest: int) -> list[Shape]:
    """Lengths and batches that are uniform in their logarithms, within a budget of tokens."""
    low, high = np.log([1, SHORTEST_REQUEST]), np.log([MAX_BATCH + 1, longest + 1])
    drawn = np.exp(np.random.default_rng(0).uniform(low, high, (count, 2))).astype(int).tolist()
    return [(min(batch, MAX_REQUEST_TOKENS // length), length) for batch, length in drawn]


def time_once(call: Callable[[], object], _seconds: float) -> float:
    start = time.perf_counter()
    call()
    elapsed = time.perf_counter() - start
    time.sleep(SETTLE_SECONDS)
    return 1000 * elapsed


def print_pair(
    label: str, timers: Sequence[Callable[[float], float]], options: argparse.Namespace
) -> None:
    times = harness.time_interleaved(timers, options)
    medians = (f"{statistics.median(rounds):.5g}" for rounds in times)
    harness.print_row(label, *medians, f"{harness.ratio_of_medians(*times):.2f}")


def compare_with_static(program: Program, options: argparse.Namespace) -> Encoder:
    """Returns the module whose sizes vary."""
    harness.print_titles("Work", "One module, ms", "A static module, ms", "Ratio")
    batch, length = program.size.batch, program.size.tokens
    compilers = [program.export(None), program.export((batch, length))]
    timers = [partial(time_once, compiler) for compiler in compilers]
    print_pair(f"Compiling, against {batch}x{length}", timers, options)

    varying = program.load(compilers[0]())
    for shape in options.sizes:
        static = program.load(program.export(shape)())
        request = program.make_request(Random(), shape)
        program.check(varying(request), static(request))
        timers = [partial(time_calls, partial(encode, request)) for encode in (varying, static)]
        print_pair(f"A call at {shape[0]}x{shape[1]}", timers, options)
    return varying


def compare_streams(
    program: Program, encoders: Mapping[str, Encoder], options: argparse.Namespace
) -> None:
    """`encoders` are a peer and then Weir."""
    rng, shapes = Random(), draw_shapes(options.requests, program.size.positions)
    requests = [program.make_request(rng, shape) for shape in shapes]

    def serve(encode: Encoder) -> list[np.ndarray]:
        return [encode(request) for request in requests]

    for expected, found in zip(*map(serve, encoders.values()), strict=True):
        program.check(found, expected)
    harness.print_titles("Work", *(f"{name}, ms" for name in encoders), "Speed-up")
    tokens = sum(batch * length for batch, length in shapes)
    timers = [partial(time_once, partial(serve, encode)) for encode in encoders.values()]
    print_pair(f"{len(requests)} requests, {tokens:,} tokens", timers, options)


def open_onnx_runtime(program: Program, cache: Path) -> Encoder:
    example = program.make_request(Random(), (program.size.batch, program.size.tokens))
    limits = {"batch": MAX_BATCH, "length": program.size.positions}
    path = onnx_runner.export("minilm", program.weights, example, cache, limits)
    session = onnx_runner.open_session(path)
    names = [port.name for port in session.get_inputs()]
    return lambda request: session.run(None, dict(zip(names, request, strict=True)))[0]


def parse_sizes(text: str) -> list[Shape]:
    shapes = []
    for word in filter(None, text.split(",")):
        batch, _, length = word.partition("x")
        longest = models.MINILM_L6.positions
        if not (1 <= int(batch) <= MAX_BATCH and 1 <= int(length) <= longest):
            raise argparse.ArgumentTypeError(f"{word} is not within 1x1 to {MAX_BATCH}x{longest}")
        shapes.append((int(batch), int(length)))
    return shapes


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--sizes", type=parse_sizes, default=SIZES, help="default: %(default)s")
    parser.add_argument(
        "--requests", type=int, default=48, help="in the stream (default 48); 0 needs no peer"
    )
    parser.add_argument(
        "--cache", type=Path, default=harness.DEFAULT_CACHE, help="keeps the ONNX file"
    )
    options = parser.parse_args()
    missing = [name for name in onnx_runner.PACKAGES if not any(metadata.distributions(name=name))]
    if missing and options.requests > 0:
        parser.error(
            f"the stream needs {', '.join(missing)}. Pass --requests 0, or install them:\n"
            f"  {sys.executable} -m pip install -r build_tools/benchmark/requirements.txt"
        )
    sys.path.insert(0, str(options.bin.resolve().parent / "python"))

    print(harness.conditions(options))
    with harness.scratch_tools(options) as tools:
        program = Program(tools, models.MINILM_L6)
        varying = compare_with_static(program, options)
        if options.requests > 0:
            peer = open_onnx_runtime(program, options.cache)
            compare_streams(program, {"ONNX Runtime": peer, "Weir": varying}, options)


if __name__ == "__main__":
    main()
