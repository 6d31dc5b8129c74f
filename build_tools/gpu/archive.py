"""The files of a packed check: modules, weights, inputs and expected results.

Whole models would not fit in a small folder, so the manifest gives each file as a list of parts.
A part is a dictionary that names the source of its bytes, and then perhaps a change to them:

    stored     A member of the zip file
    drawn      The arguments of `draw`
    xor        A member that is nearly all zeros, and so flips a few bits
    repeat_to  A size in bytes, which the part is repeated to fill
"""

from __future__ import annotations

import json
import random
import threading
import zipfile
from pathlib import Path
from typing import Any

MANIFEST, ZIP_FILE = "manifest.json", "data.zip"
_PIECE_BYTES = 1 << 24


def draw(seed: int, size_bytes: int, item_bytes: int, top_bytes: str) -> bytes:
    """Random floats, the same with any Python.

    A float's top byte holds its sign and most of its exponent. That byte is picked from the 256
    that `top_bytes` gives in hexadecimal, which sets the distribution. All other bits are random.
    """
    generator, data = random.Random(seed), bytearray()
    while count := min(_PIECE_BYTES, size_bytes - len(data)):
        data += generator.getrandbits(8 * count).to_bytes(count, "little")
    top = slice(item_bytes - 1, None, item_bytes)
    data[top] = data[top].translate(bytes.fromhex(top_bytes))
    return bytes(data)


def xor(left: bytes, right: bytes) -> bytes:
    bits = int.from_bytes(left, "little") ^ int.from_bytes(right, "little")
    return bits.to_bytes(len(left), "little")


class Archive:
    """Unpacks each file into `scratch` when it is first asked for, from any thread."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_text())
        self.scratch = scratch
        self._zip = zipfile.ZipFile(folder / ZIP_FILE)
        self._lock = threading.Lock()

    def unpack(self, name: str) -> Path:
        path, unfinished = self.scratch / name, self.scratch / "unfinished"
        with self._lock:
            if not path.exists():
                with unfinished.open("wb") as file:
                    file.writelines(map(self._read, self.manifest["files"][name]))
                unfinished.rename(path)
        return path

    def _read(self, part: dict[str, Any]) -> bytes:
        data = draw(**part["drawn"]) if "drawn" in part else self._zip.read(part["stored"])
        if "xor" in part:
            data = xor(data, self._zip.read(part["xor"]))
        if "repeat_to" in part:
            copies, rest = divmod(part["repeat_to"], len(data))
            data = data * copies + data[:rest]
        return data
