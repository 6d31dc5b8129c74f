"""Weights as files, which is how the compiler and the runtime read them."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from weir import _arrays, _trees


class Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="weir-")
        self.path = Path(self._folder.name)

    def __del__(self) -> None:
        self._folder.cleanup()


@dataclass(frozen=True)
class Weights:
    flags: tuple[str, ...] = ()  # As `weir-compile --weights` takes them.
    scratch: Scratch | None = None  # Holds the file, if they came as arrays.

    @property
    def paths(self) -> list[str]:
        """Without any `ROOT=`."""
        return [
            flag
            if os.path.exists(flag) or "/" in flag.partition("=")[0]
            else flag.split("=", 1)[-1]
            for flag in self.flags
        ]


def from_arrays(arrays: dict[str, _arrays.Array], root: str = "") -> Weights:
    scratch = Scratch()
    path = scratch.path / "weights.safetensors"
    save_file({key: np.asarray(array, order="C") for key, array in arrays.items()}, path)
    return Weights((f"{root}={path}" if root else str(path),), scratch)


def find_files(weights: Any) -> Weights | None:
    """The file or files that `weights` names. None if it holds arrays."""
    files = weights if isinstance(weights, list | tuple) else [] if weights is None else [weights]
    if all(isinstance(file, str | os.PathLike) for file in files):
        return Weights(tuple(os.fspath(file) for file in files))
    return None


def get_arrays(tree: Any) -> dict[str, _arrays.Array]:
    """Each leaf by its key, as in `h.0.w`."""
    if _trees.is_array(tree):
        raise TypeError("found one array as the weights, expected a dictionary or another tree")
    return {
        ".".join(map(str, _trees.get_steps(name))): _arrays.to_numpy(leaf)
        for name, leaf in _trees.flatten("", tree)
    }


def prepare(weights: Any) -> Weights:
    """From a path, a list of paths, or a tree of arrays."""
    return find_files(weights) or from_arrays(get_arrays(weights))
