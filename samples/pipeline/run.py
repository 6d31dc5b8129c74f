"""Splits a model over all the devices named, and streams micro-batches through them."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save_file

from samples.common.commands import BUILD, call, make_parser


def model(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    """A stack of residual layers, which says nothing about devices."""
    for layer in range(len(params)):
        x = x + jnp.tanh(x @ params[f"layers.{layer}.weight"])
    return x


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--device", default="cpu:threads=1,cpu:threads=1", help="one for a stage")
    parser.add_argument("--layers", type=int, default=8, help="the model's depth")
    parser.add_argument("--width", type=int, default=1024, help="the model's width")
    parser.add_argument("--rows", type=int, default=64, help="rows in a micro-batch")
    parser.add_argument("--batches", type=int, default=100, help="micro-batches in the stream")
    parser.add_argument("--out", type=Path, default=BUILD / "pipeline", help="where files go")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    out, width = options.out, options.width
    rng = np.random.default_rng(0)
    params = {
        f"layers.{layer}.weight": rng.standard_normal((width, width), np.float32) * width**-0.5
        for layer in range(options.layers)
    }
    batches = rng.standard_normal((options.batches, options.rows, width), np.float32)

    out.mkdir(parents=True, exist_ok=True)
    source, module, weights = out / "model.mlir", out / "model.weir", out / "model.safetensors"
    source.write_text(jax.export.export(jax.jit(model))(params, batches[0]).mlir_module())
    save_file(params, weights)
    batches.tofile(out / "input.bin")

    stages = len(options.device.split(","))
    call(
        options.bin / "weir-compile", source, "--weights", weights, "--split", stages, "-o", module
    )
    rates = call(
        options.bin / "sample-pipeline",
        *("--module", module, "--weights", weights, "--device", options.device),
        *("--input", out / "input.bin", "--output", out / "output.bin"),
    )
    results = np.fromfile(out / "output.bin", np.float32).reshape(batches.shape)
    difference = np.abs(results - jax.jit(model)(params, batches)).max()
    print(f"{rates}largest difference from JAX: {difference:.1e}")


if __name__ == "__main__":
    main()
