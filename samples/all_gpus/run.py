"""Finds all the GPUs in this machine, and spreads a model over them by their memory."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import save_file

from samples.common.commands import BUILD, call, make_parser
from samples.pipeline.run import model


def find_gpus(tools: Path) -> list[dict[str, Any]]:
    """The devices of the first driver that has any."""
    causes = ""
    for driver in ("cuda", "vulkan"):
        command = [str(tools / "weir-topology"), "--device", f"{driver}:all", "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0:
            return list(json.loads(done.stdout)["processes"][0]["devices"])
        causes += done.stderr
    sys.exit(f"{causes}found no GPU")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--layers", type=int, default=16, help="the model's depth")
    parser.add_argument("--width", type=int, default=512, help="the model's width")
    parser.add_argument("--out", type=Path, default=BUILD / "all_gpus", help="where files go")
    options = parser.parse_args()
    gpus = find_gpus(options.bin)
    for gpu in gpus:
        print(f"{gpu['name']}: {gpu['model']}, {gpu['memory_bytes'] / 2**30:.1f} GiB")

    out, width = options.out, options.width
    rng = np.random.default_rng(0)
    params = {
        f"layers.{layer}.weight": rng.standard_normal((width, width), np.float32) * width**-0.5
        for layer in range(options.layers)
    }
    x = rng.standard_normal((32, width), np.float32)
    out.mkdir(parents=True, exist_ok=True)
    source, module, weights = out / "model.mlir", out / "model.weir", out / "model.safetensors"
    source.write_text(jax.export.export(jax.jit(model))(params, x).mlir_module())
    save_file(params, weights)
    np.save(out / "x.npy", x)

    driver = gpus[0]["driver"]
    flags = ["--target", driver]
    if driver == "cuda":
        oldest = min(int(gpu["capabilities"][0].removeprefix("sm_")) for gpu in gpus)
        flags += ["--cuda-arch", "sm_80" if oldest >= 80 else "sm_75"]
    if len(gpus) > 1:
        flags += ["--split", ",".join(str(gpu["memory_bytes"]) for gpu in gpus)]
    call(options.bin / "weir-compile", source, "--weights", weights, *flags, "-o", module)
    call(
        *(options.bin / "weir-run", module, "--weights", weights, "--device", f"{driver}:all"),
        *("--input", out / "x.npy", "--output", out / "y.npy"),
    )
    difference = np.abs(np.load(out / "y.npy") - jax.jit(model)(params, x)).max()
    print(f"largest difference from JAX: {difference:.1e}")


if __name__ == "__main__":
    main()
