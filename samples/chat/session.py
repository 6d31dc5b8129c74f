"""Compiles a checkpoint's module, and talks to the C++ program that runs it."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from samples.chat.config import read_config
from samples.chat.export import export
from samples.common.commands import call

# A matrix that is cut by outputs feeds one that is cut by inputs, so a pair needs one all-reduce.
TENSOR_PARALLEL = ("*.o_proj.weight=_,model", "*.down_proj.weight=_,model", "*_proj.weight=model,_")
DEFAULT_CONTEXT = 4096


@dataclass(frozen=True)
class Recipe:
    """All that is fixed when a module is compiled."""

    checkpoint: Path
    device: str = "cpu"
    tensor_parallel: bool = False
    bits: int = 16
    context: int | None = None
    cache_type: str = "f32"
    chunk: int = 256
    top_k: int = 1

    def quantize_flags(self) -> list[str]:
        return [] if self.bits == 16 else [f"--quantize=int{self.bits}"]

    def compile(self, tools: Path, folder: Path, *flags: object) -> Path:
        """Writes the programs and their module in `folder`, and returns the module's path."""
        config = read_config(self.checkpoint)
        context = self.context or min(DEFAULT_CONTEXT, config.positions)
        if context > config.positions:
            raise ValueError(
                f"the context is {context}, but the model has only {config.positions} positions"
            )
        texts = export(self.checkpoint, config, context, self.cache_type, self.top_k)
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / f"{name}.mlir").write_text(text)

        drivers = [name.partition(":")[0] for name in self.device.split(",")]
        placement = [f"--split={len(drivers)}"] if len(drivers) > 1 else []
        if self.tensor_parallel:
            rules = (*TENSOR_PARALLEL, f"{config.head}.weight=model,_")
            placement = [f"--mesh=model={len(drivers)}", *(f"--shard={rule}" for rule in rules)]
        module = folder / "chat.weir"
        call(
            *(tools / "weir-compile", *(f"{name}={folder / name}.mlir" for name in texts)),
            *("--weights", self.checkpoint, "--dim", f"length=1..{min(self.chunk, context)}"),
            *("--target", ",".join(drivers), *placement, *self.quantize_flags(), *flags),
            *("-o", module),
        )
        return module


@dataclass(frozen=True)
class Speed:
    """A reply's first token comes from prefill, and each of the others from a step of decode."""

    prefill_tokens: int
    prefill_seconds: float
    decode_tokens: int
    decode_seconds: float

    @property
    def prefill_rate(self) -> float:
        return self.prefill_tokens / self.prefill_seconds

    @property
    def decode_rate(self) -> float:
        return self.decode_tokens / self.decode_seconds if self.decode_tokens else 0


class Session:
    """A running `sample-chat`, whose cache lasts from one prompt to the next."""

    speed: Speed  # Of the last reply that was read to its end.

    def __init__(self, tools: Path, recipe: Recipe, module: Path, flags: Iterable[object]) -> None:
        command = [tools / "sample-chat", "--module", module, "--weights", recipe.checkpoint]
        words, pipe = map(str, (*command, "--device", recipe.device, *flags)), subprocess.PIPE
        self.process = subprocess.Popen(
            list(words), stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def reply(self, prompt: list[int]) -> Iterator[int]:
        """Gives each token as it comes. `prompt` is the whole conversation so far."""
        with suppress(BrokenPipeError):  # The program has failed, and says why below.
            print(*prompt, file=self.process.stdin, flush=True)
        for line in self.process.stdout or ():
            match line.split():
                case [token]:
                    yield int(token)
                case ["end", read, prefill, steps, decode]:
                    self.speed = Speed(int(read), float(prefill), int(steps), float(decode))
                    return
        reason = self.process.communicate()[1].strip().removeprefix("error: ")
        raise ValueError(reason or f"sample-chat ended with status {self.process.returncode}")
