"""Temporary files without names.

The kernel frees such a file with its last descriptor. So none is left behind, however a process
ends, and a forked child cannot take one away from its parent.
"""

import fcntl
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterable
from typing import Any

from weir import _native

_FOLDER = "/proc/self/fd/"


def _identify(descriptor: int) -> tuple[int, ...] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _close(descriptor: int, identity: tuple[int, ...] | None) -> None:
    if _identify(descriptor) == identity:
        os.close(descriptor)


class Scratch:
    """A file that lasts as long as this object, and never changes.

    It holds a copy of the file at the path `contents`, or else those pieces of bytes. `label` is
    what messages call it.
    """

    def __init__(self, label: str, contents: str | Iterable[Any]) -> None:
        self.label = label
        try:
            with tempfile.TemporaryFile(prefix="weir-") as file:
                if isinstance(contents, str):
                    shutil.copyfile(contents, f"{_FOLDER}{file.fileno()}")
                else:
                    file.writelines(iter(contents))
                    file.flush()
                # A later file may get the same descriptor and inode, but not this nanosecond.
                os.utime(file.fileno(), ns=(0, time.time_ns()))
                # Above the standard streams, which a child process is given anew.
                self.descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)
        except OSError as error:
            raise _native.Error(
                f"cannot copy {label} to a temporary file in {tempfile.gettempdir()}: "
                f"{error.strerror or error}"
            ) from None
        self._identity = _identify(self.descriptor)
        weakref.finalize(self, _close, self.descriptor, self._identity).atexit = False

    @property
    def path(self) -> str:
        """Opens the file, in this process or in a child that has been given `descriptor`."""
        if _identify(self.descriptor) != self._identity:
            raise _native.Error(
                f"the program has closed descriptor {self.descriptor}, which held {self.label}; "
                "load or compile the module again"
            )
        return f"{_FOLDER}{self.descriptor}"


def relabel(message: str, files: Iterable[Scratch]) -> str:
    """Puts the labels of `files` in place of their paths."""
    labels = {f"{_FOLDER}{file.descriptor}": file.label for file in files}
    return re.sub(rf"{_FOLDER}\d+", lambda path: labels.get(path[0], path[0]), message)
