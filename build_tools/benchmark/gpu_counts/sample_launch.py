"""Runs a few blocks of a launch on the CUDA test double, and prints its counts for each line.

`double.py` runs this in a process of its own, since the double ends a process at any fault. The
argument is the double's library, and the input and the output are JSON.
"""

import ctypes
import json
import sys

COUNTS = 6  # The fields of `WeirDoubleCounts`, in tests/cuda/libcuda/Control.h.


class Sample(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint32 * 3),
        ("threads", ctypes.c_uint32),
        ("dynamic_shared_bytes", ctypes.c_uint32),
        ("blocks", ctypes.c_uint32),
        ("buffer_count", ctypes.c_uint32),
        ("buffer_bytes", ctypes.POINTER(ctypes.c_uint64)),
        ("first_words", ctypes.POINTER(ctypes.c_uint32)),
    )


def main(library: str) -> None:
    ptx, grid, *figures, sizes, words = json.load(sys.stdin)
    buffers = (ctypes.c_uint64 * len(sizes))(*sizes), (ctypes.c_uint32 * len(words))(*words)
    sample = Sample(tuple(grid), *figures, len(sizes), *buffers)
    counts = (ctypes.c_uint64 * COUNTS * (ptx.count("\n") + 2))()
    ctypes.CDLL(library).weirDoubleProfile(ptx.encode(), ctypes.byref(sample), counts)
    print(json.dumps([line[:] for line in counts]))


if __name__ == "__main__":
    main(*sys.argv[1:])
