"""Times a module's `main` on the CUDA test double's clock, and prints the totals as JSON.

`simulated.py` runs this in a process of its own, which has the double in libcuda's place.
"""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import weir

TOTALS = ("now", "computing", "communicating", "overlapped")
SETTINGS = b"dry=1,megabytes=40960"
WARM_CALLS, TIMED_CALLS = 3, 2


def flatten(tree: Any) -> list[weir.Tensor]:
    if isinstance(tree, weir.Tensor):
        return [tree]
    return [leaf for branch in tree for leaf in flatten(branch)]


def main(path: str, devices: str, table: str) -> None:
    double = ctypes.CDLL("libcuda.so.1")
    double.weirDoubleSeconds.restype = ctypes.c_double
    double.weirDoubleSetWork.argtypes = ctypes.c_char_p, *[ctypes.c_double] * 2, ctypes.c_bool
    for name, work in json.loads(Path(table).read_text()).items():
        double.weirDoubleSetWork(name.encode(), *work)
    double.weirDoubleConfigure(SETTINGS)
    module = weir.load(path, device=devices)
    inputs = flatten(module["fill"](np.float32(0)))

    def run(calls: int) -> list[float]:
        for _ in range(calls):
            results = [result.wait() for result in flatten(module["main"](*inputs))]
            inputs[: len(results)] = results
        return [double.weirDoubleSeconds(total.encode()) for total in TOTALS]

    run(WARM_CALLS)
    double.weirDoubleConfigure(SETTINGS + b",clock=1")
    before, after = run(0), run(TIMED_CALLS)
    double.weirDoubleConfigure(SETTINGS)
    seconds = [(end - start) / TIMED_CALLS for start, end in zip(before, after, strict=True)]
    print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
