"""Safetensors checkpoints, held open so that they outlive their paths.

A checkpoint is a file, an index of shards, or a folder. The runtime (runtime/io/Safetensors.h)
chooses its files, parses them and encodes new headers.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from weir import _arrays, _native
from weir._held_files import HeldFile, hold, store_in_memory


class Contents(NamedTuple):
    arrays: Mapping[str, _arrays.Array]
    ties: Mapping[str, str]  # For each tied weight, the key that its array is stored under.


@dataclass(frozen=True, eq=False)
class Checkpoint:
    file: HeldFile  # A safetensors file, or else an index of `shards`.
    shards: Sequence[HeldFile] = ()
    has_unusable_keys: bool = False  # As when a shard is absent, or two shards have one key.
    origin: str | None = None  # The absolute path that the caller gave, if any.

    @property
    def files(self) -> list[HeldFile]:
        return [self.file, *self.shards]

    @property
    def path(self) -> str:
        """The path to open the checkpoint by. Raises if any of its files has been lost."""
        for shard in self.shards:
            shard.check()
        return self.file.path

    def read(self) -> Contents:
        """The arrays are mapped from the files, and not copied."""
        opened = _native.Checkpoint.open(self.path)
        arrays = {
            key: data.view(_arrays.DTYPES[element]).reshape(shape)
            for key, (element, shape, data) in opened.tensors.items()
        }
        return Contents(arrays, opened.ties)


def open_checkpoint(name: str) -> Checkpoint:
    """Holds the file, the index or the folder at the path `name`."""
    if os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name):
        raise _native.Error(f"{name}: found a pipe or a device, expected a file or a folder")
    original = _native.Checkpoint.open(name)
    facts = original.has_unusable_keys, os.fspath(Path(name).absolute())
    if len(original.files) == 1:
        return Checkpoint(hold(original.files)[0], (), *facts)
    # The held shards have new paths, so they need a new index. For a folder that has no index, a
    # placeholder key names each shard: the runtime also finds the keys that an index omits.
    weight_map = original.weight_map or {path: path for path in original.files}
    # A shard that cannot be read is an error only for a module that needs it.
    paths = dict.fromkeys(weight_map.values())
    readable = [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]
    shards = dict(zip(readable, hold(readable), strict=True))
    index = {
        "metadata": original.ties,
        "weight_map": {
            key: shards[path].path if path in shards else os.path.abspath(path)
            for key, path in weight_map.items()
        },
    }
    text = json.dumps(index, ensure_ascii=False).encode(errors="surrogateescape")
    return Checkpoint(store_in_memory(name, text), [*shards.values()], *facts)


def merge(parts: Iterable[Contents]) -> Contents:
    """Leaves out any key that is in two parts, since no module can use such a key."""
    arrays: dict[str, _arrays.Array] = {}
    ties: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for part in parts:
        arrays |= part.arrays
        ties |= part.ties
        counts.update(part.arrays.keys())
    arrays = {key: array for key, array in arrays.items() if counts[key] == 1}
    return Contents(arrays, {key: kept for key, kept in ties.items() if kept in arrays})


def widen(array: _arrays.Array) -> _arrays.Array:
    """`array` in the type that the compiler reads it from, if safetensors lacks its narrow one."""
    element = _arrays.ELEMENTS.get(array.dtype)
    if element is None or array.itemsize > 1 or _native.safetensors_can_hold(element):
        return array
    return array.astype({"i": "int8", "u": "uint8", "f": "bfloat16"}[array.dtype.name[0]])


def encode(contents: Contents) -> Iterator[Any]:
    """The pieces of a safetensors file. Raises `TypeError` for a type that the format lacks."""
    # Wide elements come first, so that every tensor is aligned.
    arrays = sorted(contents.arrays.items(), key=lambda item: -item[1].itemsize)
    types = []
    for key, array in arrays:
        element = _arrays.ELEMENTS.get(array.dtype)
        if element is None or not _native.safetensors_can_hold(element):
            raise TypeError(f"weight '{key}' is of {array.dtype}, which safetensors cannot hold")
        types.append((key, element, array.shape))
    yield _native.encode_safetensors_header(types, dict(contents.ties))
    for _, array in arrays:
        yield _arrays.as_bytes(array)
