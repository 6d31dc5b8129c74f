"""Measures samples/chat beside llama.cpp: speed, accuracy, memory, and the cost of a long cache."""

import argparse
import importlib.util
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.flax import load_file

from build_tools.benchmark import harness, limits, llama_cpp_runner
from build_tools.benchmark.llama_cpp_runner import FORMATS, LlamaCppRunner
from build_tools.benchmark.runners import SETTLE_SECONDS
from samples.chat import llama
from samples.chat.config import read_config
from samples.chat.export import describe_caches, describe_weights
from samples.chat.run import FILES
from samples.chat.session import Recipe, Session, Speed
from samples.chat.text import Text
from samples.common.checkpoints import fetch_matching
from tests.e2e.support.tools import DEFAULT_BIN, ROOT, Weir

Reply: TypeAlias = Callable[[], Speed]  # Times a prompt and its reply, from an empty cache.

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_TYPE = "f16"  # As llama.cpp's is.
SCREENING_ROUNDS = 3


@dataclass(frozen=True)
class Rates:
    """Tokens a second."""

    prefill: float
    decode: float


def median_rates(rounds: Sequence[Speed]) -> Rates:
    return Rates(
        statistics.median(speed.prefill_rate for speed in rounds),
        statistics.median(speed.decode_rate for speed in rounds),
    )


def time_replies(replies: Sequence[Reply], rounds: int) -> list[Rates]:
    def time_one(reply: Reply, _seconds: float) -> Speed:
        time.sleep(SETTLE_SECONDS)
        return reply()

    for reply in replies:
        reply()
    timers = [partial(time_one, reply) for reply in replies]
    options = argparse.Namespace(rounds=rounds, seconds=0)
    return list(map(median_rates, harness.time_interleaved(timers, options)))


def compare_logits(reference: np.ndarray, logits: np.ndarray) -> tuple[float, float]:
    """The mean KL divergence from `reference`, in nats, and the share of equal best tokens."""
    divergences = []
    for pair in zip(reference, logits, strict=True):
        shifted = np.array(pair, np.float64) - np.max(pair, axis=1, keepdims=True)
        expected, found = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        divergences.append(np.exp(expected) @ (expected - found))
    return float(np.mean(divergences)), float(np.mean(reference.argmax(1) == logits.argmax(1)))


class Benchmark:
    def __init__(self, tools: Weir, checkpoint: Path, options: argparse.Namespace) -> None:
        self.tools, self.checkpoint, self.options = tools, checkpoint, options
        self.config = read_config(checkpoint)
        self.tokens = Text(checkpoint).encode(options.text.read_text())[: options.tokens]
        if len(self.tokens) < max(options.tokens, options.prompt, options.held):
            sys.exit(f"error: {len(self.tokens)} tokens of {options.text} are too few")

    def make_recipe(self, bits: int, context: int) -> Recipe:
        device = f"cpu:threads={self.options.threads}"
        return Recipe(self.checkpoint, device, bits=bits, context=context, cache_type=CACHE_TYPE)

    def open_weir(self, stack: ExitStack, recipe: Recipe, module: Path, steps: int) -> Session:
        return stack.enter_context(Session(self.tools.bin, recipe, module, ["--count", steps + 1]))

    def open_peer(self, stack: ExitStack, kind: str, context: int, flash: bool) -> LlamaCppRunner:
        path = llama_cpp_runner.convert(self.checkpoint, kind, self.options.cache)
        return stack.enter_context(
            closing(LlamaCppRunner(path, context, self.options.threads, flash))
        )

    def make_reply(self, session: Session, length: int) -> Reply:
        prompt = self.tokens[:length]

        def reply() -> Speed:
            prompt[0] ^= 1  # So that nothing of the last prompt's cache is kept.
            list(session.reply(prompt))
            assert session.speed.prefill_tokens == length
            return session.speed

        return reply

    def count_device_bytes(self, module: Path) -> int:
        return int(json.loads(self.tools.call("weir-inspect", module, "--json"))["weight_bytes"][0])

    def compare_speed(self, stack: ExitStack, bits: int) -> tuple[list[str], float]:
        """A row of the table, and the bytes of weights that Weir's decode reads in a second."""
        length, steps, context = self.options.prompt, self.options.steps, self.options.context
        recipe = self.make_recipe(bits, context)
        module = recipe.compile(self.tools.bin, self.tools.new_folder())
        replies = {"Weir": self.make_reply(self.open_weir(stack, recipe, module, steps), length)}

        peers: dict[str, Reply] = {}
        for kind in FORMATS[bits]:
            for flash in (False, True):
                peer = self.open_peer(stack, kind, context, flash)
                peers[kind + ", flash" * flash] = partial(
                    peer.time_reply, self.tokens[:length], steps
                )
        screened = time_replies(list(peers.values()), min(SCREENING_ROUNDS, self.options.rounds))
        best = {}
        for phase in ("prefill", "decode"):
            best[phase] = max(zip((getattr(r, phase) for r in screened), peers, strict=True))[1]
            replies[best[phase]] = peers[best[phase]]

        timed = time_replies(list(replies.values()), self.options.rounds)
        rates, row = dict(zip(replies, timed, strict=True)), [str(bits)]
        for phase, name in best.items():
            ours, theirs = getattr(rates["Weir"], phase), getattr(rates[name], phase)
            row += [f"{ours:.0f}", f"{theirs:.0f} ({name})", f"{ours / theirs:.2f}"]
        return row, rates["Weir"].decode * self.count_device_bytes(module)

    def speed(self) -> None:
        machine = limits.measure_machine(self.tools)
        rows = []
        for bits in self.options.bits:
            with ExitStack() as stack:
                rows.append(self.compare_speed(stack, bits))
            machine = limits.measure_machine(self.tools, machine)
        harness.print_titles(
            *("Bits", "Weir's prefill", "llama.cpp's", "Ratio", "Weir's decode", "llama.cpp's"),
            *("Ratio", f"Share of {machine.bytes_per_second / 1e9:.1f} GB/s"),
        )
        for row, bytes_per_second in rows:
            harness.print_row(*row, f"{bytes_per_second / machine.bytes_per_second:.0%}")

    def score(self, params: llama.Params, tokens: jax.Array, cache_type: str) -> jax.Array:
        """The logits after each of `tokens`."""
        caches = jax.tree.map(jnp.zeros_like, describe_caches(self.config, len(tokens), cache_type))
        x, _ = llama.transform(self.config, params, tokens, jnp.int32(0), caches)
        return llama.find_logits(self.config, params, x)

    def find_reference(self) -> np.ndarray:
        def fill(folder: Path) -> None:
            params = load_file(self.checkpoint / "model.safetensors")
            np.save(folder / "logits.npy", self.score(params, jnp.array(self.tokens), "f32"))

        folder = harness.cached(self.options.cache, [self.checkpoint, self.tokens], fill)
        return np.asarray(np.load(folder / "logits.npy", mmap_mode="r"))

    def find_logits(self, bits: int) -> np.ndarray:
        tokens = np.array(self.tokens, np.int32)
        exporter = jax.export.export(jax.jit(partial(self.score, cache_type=CACHE_TYPE)))
        text = exporter(describe_weights(self.checkpoint, self.config), tokens).mlir_module()
        weights, recipe = ("--weights", self.checkpoint), self.make_recipe(bits, len(tokens))
        module = self.tools.compile(text, *weights, *recipe.quantize_flags())
        return module.run(tokens, devices=recipe.device, flags=weights)[0]

    def compare_peer(self, reference: np.ndarray, kind: str) -> list[float]:
        def fill(folder: Path) -> None:
            with ExitStack() as stack:
                peer = self.open_peer(stack, kind, len(self.tokens), flash=False)
                figures = compare_logits(reference, peer.find_logits(self.tokens))
            (folder / "figures.json").write_text(json.dumps(figures))

        key = [llama_cpp_runner.convert(self.checkpoint, kind, self.options.cache), self.tokens]
        folder = harness.cached(self.options.cache, key, fill)
        return list(json.loads((folder / "figures.json").read_text()))

    def accuracy(self) -> None:
        reference = self.find_reference()
        harness.print_titles(
            "Bits", "Weir's KL divergence", "llama.cpp's", "Weir's same best token", "llama.cpp's"
        )
        for bits in self.options.bits:
            ours = compare_logits(reference, self.find_logits(bits))
            theirs = self.compare_peer(reference, FORMATS[bits][0])
            harness.print_row(
                str(bits),
                f"{ours[0]:.3g}",
                f"{theirs[0]:.3g}",
                f"{ours[1]:.1%}",
                f"{theirs[1]:.1%}",
            )

    def memory(self) -> None:
        harness.print_titles(
            "Bits", "Weights file, MB", "On the device, MB", "Ratio", "Resident after a reply, MB"
        )
        for bits in self.options.bits:
            recipe, folder = self.make_recipe(bits, self.options.context), self.tools.new_folder()
            saved = folder / "saved.safetensors"
            module = recipe.compile(self.tools.bin, folder, "--save-weights", saved)
            with ExitStack() as stack:
                session = self.open_weir(stack, recipe, module, self.options.steps)
                self.make_reply(session, self.options.prompt)()
                status = Path(f"/proc/{session.process.pid}/status").read_text()
            resident = 1024 * int(re.findall(r"VmRSS:\s*(\d+) kB", status)[0])
            stored, held = saved.stat().st_size, self.count_device_bytes(module)
            harness.print_row(
                *(str(bits), f"{stored / 1e6:.4g}", f"{held / 1e6:.4g}", f"{held / stored:.2f}"),
                f"{resident / 1e6:.4g}",
            )

    def cache(self) -> None:
        held, contexts = self.options.held, (2 * self.options.held, 32 * self.options.held)
        harness.print_titles("Bits", "Call", *(f"Cache of {n:,}, ms" for n in contexts), "Ratio")
        for bits in self.options.bits:
            with ExitStack() as stack:
                replies = []
                for context in contexts:
                    recipe = self.make_recipe(bits, context)
                    module = recipe.compile(self.tools.bin, self.tools.new_folder())
                    session = self.open_weir(stack, recipe, module, steps=held // 4)
                    replies.append(self.make_reply(session, held))
                rates = time_replies(replies, self.options.rounds)
            calls = {
                f"Prefill of {held}": [1000 * held / rate.prefill for rate in rates],
                "Decode": [1000 / rate.decode for rate in rates],
            }
            for call, (short, long) in calls.items():
                harness.print_row(
                    str(bits), call, f"{short:.4g}", f"{long:.4g}", f"{long / short:.2f}"
                )


PARTS = ("speed", "accuracy", "memory", "cache")


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure")
    add("--bits", nargs="+", type=int, choices=FORMATS, default=list(FORMATS), help="of weights")
    add("--rounds", type=int, default=11, help="timings of each side")
    add("--threads", type=int, default=harness.CORES, help="of each side")
    add("--prompt", type=int, default=128, help="tokens that prefill reads")
    add("--steps", type=int, default=128, help="of decode, after the prompt")
    add("--context", type=int, default=1024, help="the cache's size, for speed and memory")
    add("--held", type=int, default=128, help="tokens in caches 2 and 32 times that size")
    add("--text", type=Path, default=ROOT / "LICENSE", help="gives all prompts")
    add("--tokens", type=int, default=2000, help="of the text, for accuracy")
    add("--cache", type=Path, default=harness.DEFAULT_CACHE, help="keeps GGUF files and logits")
    options = parser.parse_args(arguments)
    packages = llama_cpp_runner.PACKAGES
    missing = [name for module, name in packages.items() if not importlib.util.find_spec(module)]
    if missing and {"speed", "accuracy"} & set(options.parts):
        parser.error(
            "speed and accuracy need llama.cpp. Choose other --parts, or install it:\n"
            f"  {sys.executable} -m pip install {' '.join(missing)}"
        )
    return options


def main() -> None:
    options = parse_options()
    checkpoint = fetch_matching(CHECKPOINT, *FILES)
    print(f"{harness.processor()}, {options.threads} threads. Medians of {options.rounds} rounds.")
    with harness.scratch_tools(options) as tools:
        benchmark = Benchmark(tools, checkpoint, options)
        for part in options.parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    main()
