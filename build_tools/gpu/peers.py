#!/usr/bin/env python3
"""peers.py ORDINAL SIZE SECONDS: prints a GPU's peak GB/s, and cuBLAS's TFLOP/s, as JSON."""

from __future__ import annotations

import ctypes
import json
import os
import statistics
import sys
import time
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from typing import Any

# From cuda.h, library_types.h and cublas_api.h.
MEMORY_CLOCK_KHZ, MEMORY_BUS_BITS = 36, 37
TYPES = {"f32": (0, 4), "bf16": (14, 2)}  # Each with its size.
COMPUTE_32F, DEFAULT_ALGORITHM = 68, -1  # That is true f32, as in Weir, and not TF32.


def call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        raise RuntimeError(f"{function.__name__} gave {status}")


def open_cublas() -> ctypes.CDLL | None:
    for folder in ("", "/usr/local/cuda/lib64/"):
        for version in (13, 12, 11):
            try:
                return ctypes.CDLL(f"{folder}libcublas.so.{version}")
            except OSError:
                continue
    return None


def upload_random(cuda: ctypes.CDLL, count: int, item_bytes: int) -> c_void_p:
    """Numbers near 1 and -1. On zeros, a GPU draws less power and runs faster."""
    data = bytearray(os.urandom(count * item_bytes))
    top = slice(item_bytes - 1, None, item_bytes)
    data[top] = data[top].translate(bytes(byte & 0x80 | 0x3F for byte in range(256)))
    address = c_void_p()
    call(cuda.cuMemAlloc_v2, byref(address), c_size_t(len(data)))
    call(cuda.cuMemcpyHtoD_v2, address, bytes(data), c_size_t(len(data)))
    return address


def time_products(cuda: ctypes.CDLL, size: int, seconds: float) -> dict[str, float]:
    cublas, handle = open_cublas(), c_void_p()
    if not cublas or cublas.cublasCreate_v2(byref(handle)):
        return {}
    one, zero, rates = c_float(1), c_float(0), {}
    for name, (kind, item_bytes) in TYPES.items():
        a, b, c = ((upload_random(cuda, size * size, item_bytes), kind, size) for _ in range(3))
        times: list[float] = []
        while sum(times[1:]) < seconds:  # The first call loads the kernel.
            start = time.perf_counter()
            call(
                *(cublas.cublasGemmEx, handle, 0, 0, size, size, size),
                *(byref(one), *a, *b, byref(zero), *c, COMPUTE_32F, DEFAULT_ALGORITHM),
            )
            call(cuda.cuCtxSynchronize)
            times.append(time.perf_counter() - start)
        rates[name] = 2 * size**3 / 1e12 / statistics.median(times[1:])
    return rates


def main() -> None:
    ordinal, size, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    cuda = ctypes.CDLL("libcuda.so.1")
    device, context, clock, width = c_int(), c_void_p(), c_int(), c_int()
    call(cuda.cuInit, 0)
    call(cuda.cuDeviceGet, byref(device), ordinal)
    call(cuda.cuDeviceGetAttribute, byref(clock), MEMORY_CLOCK_KHZ, device)
    call(cuda.cuDeviceGetAttribute, byref(width), MEMORY_BUS_BITS, device)
    call(cuda.cuDevicePrimaryCtxRetain, byref(context), device)
    call(cuda.cuCtxPushCurrent_v2, context)
    peak = 2 * clock.value * 1e3 * width.value / 8 / 1e9  # Two transfers in a cycle.
    print(json.dumps({**({"copy": peak} if peak else {}), **time_products(cuda, size, seconds)}))


if __name__ == "__main__":
    main()
