"""Continues a prompt with GPT-2 on the devices named: exports, compiles, and generates."""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

from samples.common.checkpoints import fetch
from samples.common.commands import BUILD, call, make_parser
from samples.gpt2.export import export

FILES = ("config.json", "tokenizer.json", "model.safetensors")

# A matrix that is cut by columns feeds one that is cut by rows, so each pair needs one all-reduce.
TENSOR_PARALLEL = (
    "*.c_attn.weight=_,model",
    "*.c_fc.weight=_,model",
    "*.c_proj.weight=model,_",
    "wte.weight=model,_",
)


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--count", type=int, default=32, help="tokens to generate")
    parser.add_argument("--device", default="cpu", help="the layers are spread over these")
    parser.add_argument("--tensor-parallel", action="store_true", help="shard each layer instead")
    parser.add_argument("--checkpoint", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--max-prompt", type=int, default=128, help="the longest prompt, in tokens")
    parser.add_argument("--context", type=int, default=256, help="the cache's size, in tokens")
    parser.add_argument("--out", type=Path, default=BUILD / "gpt2", help="where the module goes")
    return parser.parse_args()


def build(options: argparse.Namespace, checkpoint: Path) -> Path:
    """Compiles for the kinds of device that were named, with a part of the model for each."""
    drivers = [name.partition(":")[0] for name in options.device.split(",")]
    stages, flags = len(drivers), []
    if options.tensor_parallel:
        flags = [f"--mesh=model={stages}", *(f"--shard={rule}" for rule in TENSOR_PARALLEL)]
        stages = 1
    try:
        texts = export(checkpoint, options.max_prompt, options.context, stages)
    except ValueError as error:
        sys.exit(f"error: {error}")
    options.out.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (options.out / f"{name}.mlir").write_text(text)
    module: Path = options.out / "gpt2.weir"
    call(
        options.bin / "weir-compile",
        *(f"{name}={options.out / name}.mlir" for name in texts),
        *("--weights", checkpoint / "model.safetensors", "--target", ",".join(drivers)),
        *(*flags, "-o", module),
    )
    return module


def generate(*command: object) -> Iterator[int]:
    """Gives each token as it comes. The program's report waits until the text is complete."""
    words, pipe = [str(word) for word in command], subprocess.PIPE
    with subprocess.Popen(words, stdout=pipe, stderr=pipe, text=True) as process:
        yield from map(int, process.stdout or ())
        report = process.communicate()[1]
    print(flush=True)
    print(report, end="", file=sys.stderr)
    if process.returncode:
        sys.exit(process.returncode)


def main() -> None:
    options = parse_options()
    checkpoint = fetch(options.checkpoint, *FILES)
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).compile()
    tokens = list(tokenizer.encode(options.prompt).ids)
    if not tokens:
        sys.exit("error: the prompt is empty")

    shown = ""
    for token in generate(
        options.bin / "sample-gpt2",
        *("--module", build(options, checkpoint), "--weights", checkpoint / "model.safetensors"),
        *("--device", options.device, "--count", options.count, *tokens),
    ):
        tokens.append(token)
        # A token may end in the middle of a character.
        text = tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[len(shown) :], end="", flush=True)
        shown = text


if __name__ == "__main__":
    main()
