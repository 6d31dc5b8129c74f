"""Embeds sentences with all-MiniLM-L6-v2 on the device named: exports, compiles, and runs."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from samples.common.checkpoints import fetch
from samples.common.commands import BUILD, call, make_parser
from samples.sentences.export import export

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
MAX_BATCH = 32


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("sentences", nargs="*", help="if none, the lines of standard input")
    parser.add_argument(
        "--print",
        choices=("similarities", "embeddings", "tokens"),
        default="similarities",
        help="a similarity is to the first sentence",
    )
    parser.add_argument("--truncate", type=int, help="cut longer sentences to this many tokens")
    parser.add_argument("--device", default="cpu", help="the module is compiled for it")
    parser.add_argument("--checkpoint", default=CHECKPOINT, help="a name or a folder")
    parser.add_argument("--out", type=Path, default=BUILD / "sentences", help="where files go")
    return parser.parse_args()


def build(options: argparse.Namespace, checkpoint: Path) -> Path:
    try:
        text, positions = export(checkpoint)
    except ValueError as error:
        sys.exit(f"error: {error}")
    options.out.mkdir(parents=True, exist_ok=True)
    source: Path = options.out / "model.mlir"
    source.write_text(text)
    module = source.with_suffix(".weir")
    call(
        *(options.bin / "weir-compile", source, "--weights", checkpoint / "model.safetensors"),
        *("--dim", f"batch=1..{MAX_BATCH}", "--dim", f"length=1..{positions}"),
        *("--target", options.device.partition(":")[0], "-o", module),
    )
    return module


def main() -> int:
    options = parse_options()
    program = options.bin / "sample-sentences"
    if not program.exists():
        sys.exit(f"error: found no {program}; it needs utf8proc, so run build_tools/setup.sh")
    checkpoint = fetch(options.checkpoint, "config.json", "vocab.txt", "model.safetensors")
    command = [
        *(program, "--module", build(options, checkpoint), "--device", options.device),
        *("--weights", checkpoint / "model.safetensors", "--vocabulary", checkpoint / "vocab.txt"),
        *("--print", options.print),
        *(() if options.truncate is None else ("--truncate", options.truncate)),
    ]
    lines = os.fsencode("".join(text.replace("\n", " ") + "\n" for text in options.sentences))
    return subprocess.run([str(word) for word in command], input=lines or None).returncode


if __name__ == "__main__":
    sys.exit(main())
