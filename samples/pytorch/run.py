"""Exports a PyTorch model, compiles and runs it, and compares the result with PyTorch's."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
import weir
from huggingface_hub import hf_hub_download

from samples.common.commands import BUILD, call, make_parser
from samples.pytorch.models import RECIPES, Positional, Recipe

TOLERANCE = 1e-4  # Of the largest magnitude in the result.


def write_case(recipe: Recipe, folder: Path) -> None:
    """Writes the program, its inputs and PyTorch's result, in the form that the benchmark reads."""
    torch.manual_seed(0)
    named = recipe.make_inputs()
    model, inputs = Positional(recipe, list(named)).eval(), list(named.values())
    weights = hf_hub_download(recipe.checkpoint, "model.safetensors")
    with torch.no_grad():
        expected = model(*inputs).numpy()

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.mlir").write_text(weir.export(model, *inputs, weights=weights))
    (folder / "weights.safetensors").unlink(missing_ok=True)
    (folder / "weights.safetensors").symlink_to(weights)
    for index, tensor in enumerate(inputs):
        np.save(folder / f"input_{index}.npy", tensor.numpy())
    np.save(folder / "expected_0.npy", expected)
    case = {"devices": 1, "rtol": 0, "atol": TOLERANCE * float(abs(expected).max())}
    (folder / "case.json").write_text(json.dumps(case) + "\n")


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("--device", default="cpu", help="the device to run on")
    parser.add_argument("--out", type=Path, default=BUILD / "pytorch", help="where the files go")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    folder = options.out / options.model
    write_case(RECIPES[options.model], folder)

    module, output = folder / "model.weir", folder / "output_0.npy"
    weights = ("--weights", folder / "weights.safetensors")
    target = ("--target", options.device.split(":")[0])
    inputs = [word for path in sorted(folder.glob("input_*.npy")) for word in ("--input", path)]
    call(options.bin / "weir-compile", folder / "model.mlir", *weights, *target, "-o", module)
    run = (module, "--device", options.device, *weights, *inputs, "--output", output)
    call(options.bin / "weir-run", *run)

    expected = np.load(folder / "expected_0.npy")
    error = abs(np.load(output) - expected).max() / abs(expected).max()
    print(f"largest difference from PyTorch: {error:.1e} of the largest result")
    if not error <= TOLERANCE:
        sys.exit(f"expected at most {TOLERANCE}")


if __name__ == "__main__":
    main()
