"""Files that are held by a descriptor, so that it does not matter what happens to any path.

Temporary files have no names. The kernel frees one with its last descriptor, so none is left
behind, however a process ends, and a forked child cannot take one away from its parent.
"""

import fcntl
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any

from weir import _native

_DESCRIPTOR_FOLDER = "/proc/self/fd/"
# A copy also survives a rewrite of the original in place, but a large one is slow and may not fit.
_MAX_COPIED_BYTES = 1 << 30


def _identify(descriptor: int) -> tuple[int, ...] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _close(descriptor: int, identity: tuple[int, ...] | None) -> None:
    if _identify(descriptor) == identity:
        os.close(descriptor)


class HeldFile:
    """An open file, which must not change. `label` is what messages call it."""

    def __init__(self, label: str, file: IO[bytes]) -> None:
        self.label = label
        # The descriptor must be above 2, since a child process gets its own standard streams.
        self.descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)
        self._identity = _identify(self.descriptor)
        weakref.finalize(self, _close, self.descriptor, self._identity).atexit = False

    def check(self) -> None:
        if _identify(self.descriptor) != self._identity:
            raise _native.Error(
                f"the program has closed descriptor {self.descriptor}, which held {self.label}, or "
                "that file was rewritten in place; load or compile the module again"
            )

    @property
    def path(self) -> str:
        """A path to the file, valid in this process and in a child that inherits `descriptor`."""
        self.check()
        return f"{_DESCRIPTOR_FOLDER}{self.descriptor}"


def hold(paths: Sequence[str]) -> list[HeldFile]:
    """Holds temporary copies of the files, or the originals if they are large or do not fit.

    An original may then be moved, replaced or removed, but not rewritten in place.
    """
    if sum(map(os.path.getsize, paths)) <= _MAX_COPIED_BYTES:
        with suppress(_native.Error):
            return [store(path, path) for path in paths]
    files = []
    for path in paths:
        with open(path, "rb") as file:
            files.append(HeldFile(path, file))
    return files


def store_in_memory(label: str, contents: bytes) -> HeldFile:
    """Holds small `contents` in a memfd, which needs no temporary folder."""
    with open(os.memfd_create("weir"), "wb") as file:
        file.write(contents)
        file.flush()
        return HeldFile(label, file)


def store(label: str, contents: str | Iterable[Any]) -> HeldFile:
    """A temporary copy of the file at the path `contents`, or else of a sequence of buffers."""
    try:
        with tempfile.TemporaryFile(prefix="weir-") as file:
            if isinstance(contents, str):
                shutil.copyfile(contents, f"{_DESCRIPTOR_FOLDER}{file.fileno()}")
            else:
                file.writelines(iter(contents))
                file.flush()
            # A later file may get the same descriptor and inode, but not this nanosecond.
            os.utime(file.fileno(), ns=(0, time.time_ns()))
            return HeldFile(label, file)
    except OSError as error:
        raise _native.Error(
            f"cannot copy {label} to a temporary file in {tempfile.tempdir or 'TMPDIR'}: "
            f"{error.strerror or error}"
        ) from None


def relabel(message: str, files: Iterable[HeldFile]) -> str:
    """Puts the labels of `files` in place of their paths."""
    labels = {f"{_DESCRIPTOR_FOLDER}{file.descriptor}": file.label for file in files}
    return re.sub(rf"{_DESCRIPTOR_FOLDER}\d+", lambda path: labels.get(path[0], path[0]), message)
