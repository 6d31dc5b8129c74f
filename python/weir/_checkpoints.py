"""Safetensors checkpoints, held so that they outlive their paths.

A checkpoint is a file, an index of shards, or a folder. The compiler and the runtime read the held
files and report what is wrong in them, so a damaged file is held like any other.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from weir import _arrays, _native
from weir._scratch import HeldFile, hold, store_in_memory

# By their names in a safetensors header.
_DTYPES: dict[str, _arrays.Dtype] = {
    "BOOL": np.dtype(np.bool),
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "C64": np.dtype(np.complex64),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# What reading JSON of an unexpected form raises.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Entry(NamedTuple):
    """A tensor of a safetensors file."""

    dtype: str
    shape: Sequence[int]
    data: _arrays.Array  # Its elements, or their bytes.


def to_entry(key: str, array: _arrays.Array) -> Entry:
    if array.dtype not in _DTYPE_NAMES:
        raise TypeError(f"weight '{key}' is of {array.dtype}, which safetensors cannot hold")
    return Entry(_DTYPE_NAMES[array.dtype], array.shape, array)


def to_arrays(entries: Mapping[str, Entry]) -> dict[str, _arrays.Array]:
    """Those that NumPy has a type for."""
    try:
        return {
            key: data.view(_DTYPES[dtype]).reshape(shape)
            for key, (dtype, shape, data) in entries.items()
            if dtype in _DTYPES
        }
    except _MALFORMED as error:
        raise _native.Error(f"a tensor's bytes do not match its type: {error}") from None


def encode(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> Iterator[Any]:
    """A safetensors file, in pieces."""
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    # Wide elements come first, so that every tensor is aligned.
    keys = sorted(entries, key=lambda key: -_DTYPES.get(entries[key].dtype, np.dtype("B")).itemsize)
    end = 0
    for key in keys:
        dtype, shape, data = entries[key]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + data.nbytes]}
        end += data.nbytes
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for key in keys:
        yield _arrays.as_bytes(entries[key].data)


def _decode(file: HeldFile) -> tuple[dict[str, Entry], dict[str, str]]:
    """A file's tensors, which are mapped and not read, and its metadata."""
    try:
        contents = np.memmap(file.path, np.uint8, "r")
        start = 8 + int.from_bytes(contents[:8].tobytes(), "little")
        header = json.loads(contents[8:start].tobytes() if start <= len(contents) else "")
        metadata, entries = dict(header.pop("__metadata__", None) or {}), {}
        for key, entry in header.items():
            begin, end = entry["data_offsets"]
            data = contents[start:][begin:end]
            if len(data) != end - begin:
                raise _native.Error(f"{file.label}: tensor '{key}': the file is cut short")
            entries[key] = Entry(entry["dtype"], entry["shape"], data)
    except _MALFORMED:
        raise _native.Error(f"{file.label}: expected a safetensors file") from None
    return entries, metadata


def _read_index(path: Path) -> dict[str, Any] | None:
    """None if the file is no well-formed index."""
    with path.open("rb") as file, suppress(*_MALFORMED):
        # The length that starts a safetensors file has a zero byte; JSON has none.
        if b"\0" not in (start := file.read(8)) and start.lstrip()[:1] in b"{":
            index: dict[str, Any] = json.loads(start + file.read())
            if all(isinstance(name, str) for name in index["weight_map"].values()):
                return index
    return None


def _search_folder(folder: Path) -> list[Path]:
    """The file, the index or the shards that `weir-run` would choose."""

    def find(suffix: str) -> list[Path]:
        return sorted(folder.glob(f"[!.]*{suffix}"))

    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if index.is_file():
        shards = (_read_index(index) or {}).get("weight_map", {}).values()
        if not whole.is_file() or any(folder / name == whole for name in shards):
            return [index]
    if whole.is_file():
        return [whole]
    if len(indices := find(".safetensors.index.json")) > 1:
        raise _native.Error(
            f"found both {indices[0]} and {indices[-1]}, expected one index; name the one to use"
        )
    if found := indices or find(".safetensors"):
        return found
    raise _native.Error(f"found no .safetensors file in the folder '{folder}'")


class Checkpoint:
    """`file` is what to open: a safetensors file, or else an index of `shards`."""

    def __init__(self, file: HeldFile, shards: Sequence[HeldFile] = ()) -> None:
        self.file, self.shards = file, shards

    @property
    def files(self) -> list[HeldFile]:
        return [self.file, *self.shards]

    @property
    def path(self) -> str:
        """That of `file`. Raises if any of the files has been lost."""
        paths = [file.path for file in self.files]
        return paths[0]

    def list_keys(self) -> set[str]:
        """Those that its index lists or its files have. Raises if a file is damaged."""
        index = json.loads(Path(self.file.path).read_bytes())["weight_map"] if self.shards else {}
        # A folder's files are indexed under their own names, which are no keys.
        listed = (key for key in index if not key.endswith(".safetensors"))
        return set(listed).union(*(_decode(file)[0] for file in self.shards or [self.file]))

    def read(self) -> tuple[dict[str, Entry], dict[str, str]]:
        """Its tensors, and its metadata, which records tied weights."""
        if not self.shards:
            return _decode(self.file)
        index = json.loads(Path(self.file.path).read_bytes())
        parts = []
        for shard in self.shards:
            path = shard.path
            with suppress(_native.Error):  # A module need not use every shard.
                entries, ties = _decode(shard)
                listed = {
                    k: e for k, e in entries.items() if index["weight_map"].get(k, path) == path
                }
                parts.append((listed, ties))
        notes = index.get("metadata")
        return merge([*parts, ({}, notes if isinstance(notes, dict) else {})])


def merge(
    parts: Iterable[tuple[Mapping[str, Entry], Mapping[str, Any]]],
) -> tuple[dict[str, Entry], dict[str, str]]:
    """Tensors and metadata of several files. No module can use a key that is in two of them."""
    entries: dict[str, Entry] = {}
    metadata: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for tensors, notes in parts:
        entries |= tensors
        counts.update(tensors.keys())
        metadata |= {key: note for key, note in notes.items() if isinstance(note, str)}
    return {key: entry for key, entry in entries.items() if counts[key] == 1}, metadata


def open_checkpoint(name: str) -> Checkpoint:
    """Holds the file, the index or the folder at the path `name`."""
    try:
        path, *others = _search_folder(Path(name)) if os.path.isdir(name) else [Path(name)]
        # Keys that an index does not list are found too, so it need only name each shard once.
        index = {"weight_map": {p.name: p.name for p in (path, *others)}} if others else None
        index = index or _read_index(path)
    except OSError as error:
        raise _native.Error(f"cannot open '{error.filename}': {error.strerror}") from None
    if index is None:
        return Checkpoint(hold([str(path)])[0])
    places = {key: str(path.parent / shard) for key, shard in index["weight_map"].items()}
    readable = [
        place
        for place in dict.fromkeys(places.values())
        if os.path.isfile(place) and os.access(place, os.R_OK)
    ]
    shards = dict(zip(readable, hold(readable), strict=True))
    # A shard that cannot be read is an error only for a module that needs it.
    index["weight_map"] = {
        key: shards[place].path if place in shards else os.path.abspath(place)
        for key, place in places.items()
    }
    text = json.dumps(index, ensure_ascii=False).encode(errors="surrogateescape")
    return Checkpoint(store_in_memory(name, text), list(shards.values()))
