"""Weights as files, which is how the compiler and the runtime read them."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from weir import _arrays, _checkpoints, _native, _trees
from weir._checkpoints import Checkpoint, Contents
from weir._held_files import HeldFile, store


@dataclass(frozen=True)
class Weights:
    """Checkpoints, each with the argument that it binds, or with "" for the one that matches."""

    bindings: tuple[tuple[str, Checkpoint], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.bindings)

    @property
    def _checkpoints(self) -> list[Checkpoint]:
        return list(dict.fromkeys(checkpoint for _, checkpoint in self.bindings))

    @property
    def files(self) -> list[HeldFile]:
        return [file for checkpoint in self._checkpoints for file in checkpoint.files]

    @property
    def paths(self) -> list[str]:
        """The paths by which the runtime opens the checkpoints."""
        return [checkpoint.path for checkpoint in self._checkpoints]

    @property
    def flags(self) -> list[str]:
        """The `--weights` flags for `weir-compile`."""
        return [f"--weights={root}{root and '='}{each.path}" for root, each in self.bindings]

    @property
    def roots(self) -> list[str]:
        return [root for root, _ in self.bindings]

    def with_roots(self, roots: Sequence[str]) -> "Weights":
        """The same checkpoints, each bound to all of these arguments."""
        return Weights(tuple((root, each) for root in roots for each in self._checkpoints))

    def read(self) -> dict[str, _arrays.Array]:
        """Each tensor by its key, mapped from its file. Ties give a tensor further keys."""
        arrays, ties = _checkpoints.merge(each.read() for each in self._checkpoints)
        return {**{key: arrays[kept] for key, kept in ties.items()}, **arrays}

    def has_unusable_keys(self) -> bool:
        """Whether some key is in two files, or in a damaged or absent shard."""
        keys = [key for each in self._checkpoints for key in each.read().arrays]
        is_repeated = len(set(keys)) < len(keys)
        return is_repeated or any(each.has_unusable_keys for each in self._checkpoints)

    def check_output(self, role: str, path: str | os.PathLike[str]) -> None:
        """Raises if writing `path` would replace or hide a checkpoint that these came from."""
        origins = [each.origin for each in self._checkpoints if each.origin]
        _native.check_output(role, Path(path).absolute(), origins)

    def write(self, destination: BinaryIO) -> None:
        """Writes all the checkpoints as one safetensors file."""
        if len(self.files) == 1:
            with open(self.paths[0], "rb") as source:
                shutil.copyfileobj(source, destination)
        else:
            merged = _checkpoints.merge(each.read() for each in self._checkpoints)
            destination.writelines(_checkpoints.encode(merged))


def from_files(weights: Any) -> Weights | None:
    """Opens the checkpoints that `weights` names, each as `[ROOT=]PATH`. None for arrays."""
    names = weights if isinstance(weights, list | tuple) else [] if weights is None else [weights]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return None
    bindings, opened = [], {}
    for root, path in map(_native.split_named_path, names):
        if path not in opened:
            opened[path] = _checkpoints.open_checkpoint(path)
        bindings.append((root, opened[path]))
    return Weights(tuple(bindings))


def get_leaves(tree: Any) -> dict[str, Any]:
    """Each leaf by its key, as in `h.0.w`."""
    if _trees.is_array(tree):
        raise TypeError("found one array as the weights, expected a dictionary or another tree")
    leaves: dict[str, Any] = {}
    names: dict[str, str] = {}
    for name, leaf in _trees.flatten("weights", tree):
        if (key := _trees.get_key(name)) in leaves:
            raise ValueError(f"{names[key]} and {name} both have the key '{key}'; rename one")
        leaves[key], names[key] = leaf, name
    return leaves


def from_leaves(leaves: Mapping[str, Any], *, narrows: bool = False) -> Weights:
    """Writes arrays to a temporary file. `narrows` makes 64-bit ones 32-bit, as JAX does."""
    arrays = {}
    for key, leaf in leaves.items():
        array = _checkpoints.widen(_arrays.to_numpy(leaf))
        try:
            arrays[key] = _arrays.narrow(array) if narrows else array
        except OverflowError as error:
            raise OverflowError(f"weight '{key}': {error}") from None
    checkpoint = Checkpoint(store("the weights", _checkpoints.encode(Contents(arrays, {}))))
    return Weights((("", checkpoint),))


def prepare(weights: Any, *, narrows: bool) -> Weights:
    """Opens a path or a list of paths, or else stores a tree of arrays."""
    files = from_files(weights)
    return from_leaves(get_leaves(weights), narrows=narrows) if files is None else files
