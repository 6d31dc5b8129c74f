"""What the samples' scripts share: finding Weir's programs, and running them."""

import argparse
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).resolve().parents[2] / "build"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--bin", type=Path, default=BUILD / "bin", help="where the tools are")
    return parser


def call(*command: object) -> str:
    """Returns the program's output. If it fails it has said why, and this script ends too."""
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout
