"""Files that are held by a descriptor, so that it does not matter what happens to any path.

Temporary ones have no names. The kernel frees such a file with its last descriptor, so none is left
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

_FOLDER = "/proc/self/fd/"
# A copy also outlives a rewrite in place, but a large one would be slow, and might not fit.
_MOST_COPIED_BYTES = 1 << 30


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
        # Above the standard streams, which a child process is given anew.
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
        """Opens the file, in this process or in a child that has been given `descriptor`."""
        self.check()
        return f"{_FOLDER}{self.descriptor}"


def hold(paths: Sequence[str]) -> list[HeldFile]:
    """Copies of the files. If they are large or there is no room, then the files themselves, which
    may be moved, replaced or removed."""
    if sum(map(os.path.getsize, paths)) <= _MOST_COPIED_BYTES:
        with suppress(_native.Error):
            return [store(path, path) for path in paths]
    files = []
    for path in paths:
        with open(path, "rb") as file:
            files.append(HeldFile(path, file))
    return files


def store_in_memory(label: str, contents: bytes) -> HeldFile:
    """For what is small. It needs no temporary folder."""
    with open(os.memfd_create("weir"), "wb") as file:
        file.write(contents)
        file.flush()
        return HeldFile(label, file)


def store(label: str, contents: str | Iterable[Any]) -> HeldFile:
    """A temporary copy of the file at the path `contents`, or else of those pieces of bytes."""
    try:
        with tempfile.TemporaryFile(prefix="weir-") as file:
            if isinstance(contents, str):
                shutil.copyfile(contents, f"{_FOLDER}{file.fileno()}")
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
    labels = {f"{_FOLDER}{file.descriptor}": file.label for file in files}
    return re.sub(rf"{_FOLDER}\d+", lambda path: labels.get(path[0], path[0]), message)
