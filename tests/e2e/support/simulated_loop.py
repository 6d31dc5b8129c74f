"""Times a warm call on the CUDA test double's clock, with the kernels running.

usage: simulated_loop.py MODULE INPUT.npy KERNEL...
Prints the call's microseconds, and those in which a kernel ran. Each kernel counts as empty.
"""

import ctypes
import sys

import numpy as np
import weir

if __name__ == "__main__":
    double = ctypes.CDLL("libcuda.so.1")
    double.weirDoubleSeconds.restype = ctypes.c_double
    double.weirDoubleSetWork.argtypes = ctypes.c_char_p, *[ctypes.c_double] * 2, ctypes.c_bool
    for kernel in sys.argv[3:]:
        double.weirDoubleSetWork(kernel.encode(), 0, 0, False)
    module = weir.load(sys.argv[1], device="cuda")
    for settings in (b"", b"clock=1"):
        double.weirDoubleConfigure(settings)
        module(np.load(sys.argv[2])).wait()
    print(*(1e6 * double.weirDoubleSeconds(total) for total in (b"now", b"computing")))
    double.weirDoubleConfigure(b"")
