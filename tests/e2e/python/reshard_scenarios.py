"""Every sharding into every port, for test_python_shards.py: `FILE DEVICES`.

Runs without JAX, in a folder with a module `N.weir` for each of `PORTS`, which returns `ARRAYS`.
With `FILE DEVICES LIBRARY` it is one of several processes, and calls that library's C API.
"""

import ctypes as c
import sys

import numpy as np
import weir
from numpy.testing import assert_array_equal

SHAPE = (5, 3, 7)  # No cut is even, and of 4 tiles along the middle one is all padding.
ARRAYS = [
    np.random.default_rng(0).integers(1, 99, SHAPE).astype(dtype)
    for dtype in (np.int8, np.float16, np.float32, np.complex64)
]
PORTS = ["_,_,a+b", "a,b,_", "_,b,_"]
SOURCES = [
    weir.Sharding((4, 1, 1), (0, 1, 2, 3)),
    weir.Sharding((1, 4, 1), (3, 2, 1, 0)),
    weir.Sharding((2, 1, 2), (2, 0, 3, 1)),
    weir.Sharding((1, 1, 2), (0, 0, 1, 1)),
    weir.Sharding((1, 1, 1), (0, 0, 0, 0)),
]


def cut(array, sharding):
    """The shards, by NumPy alone."""
    tiles = [array]
    for axis, count in enumerate(sharding.tiles):
        size = -(-array.shape[axis] // count)
        ends = [size * i for i in range(1, count)]
        tiles = [part for tile in tiles for part in np.split(tile, ends, axis)]
    return [tiles[tile].copy() for tile in sharding.tile_of_device]


def check(results):
    for result, array in zip(results, ARRAYS, strict=True):
        assert_array_equal(result.numpy(), array, strict=True)
        for shard, part in zip(result.shards, cut(array, result.tiling), strict=True):
            assert_array_equal(shard.numpy(), part, strict=True)


def run_alone(devices):
    modules = [weir.load(f"{index}.weir", device=devices) for index in range(len(PORTS))]
    results = modules[-1](*ARRAYS)
    for module in modules:
        for sharding in SOURCES:
            check(module(*(module.from_shards(cut(x, sharding), SHAPE, sharding) for x in ARRAYS)))
        check(module(*(module.put(x, device) for device, x in enumerate(ARRAYS))))
        check(results := module(*results))  # These are on another module's devices.


class Type(c.Structure):
    _fields_ = (("element", c.c_int), ("rank", c.c_size_t), ("shape", c.POINTER(c.c_int64)))


class Sharding(c.Structure):
    _fields_ = (
        ("tiles", c.POINTER(c.c_int64)),
        ("device_count", c.c_size_t),
        ("tile_of_device", c.POINTER(c.c_uint32)),
    )


def run_joined(names, path):
    library = c.CDLL(path)
    library.weir_error_get_message.restype = c.c_char_p
    library.weir_devices_get_topology.restype = c.POINTER(c.c_size_t)

    def call(name, *arguments):
        function = getattr(library, "weir_" + name)
        function.restype = c.c_void_p
        if error := function(*(c.c_size_t(x) if isinstance(x, int) else x for x in arguments)):
            raise RuntimeError(library.weir_error_get_message(c.c_void_p(error)).decode())

    def make(name, *arguments):
        call(name, *arguments, c.byref(handle := c.c_void_p()))
        return handle

    def describe(array):
        element = weir._arrays.ELEMENTS[array.dtype]
        return c.byref(Type(element, 3, (c.c_int64 * 3)(*array.shape)))

    def assemble(array, sharding):
        shards = (c.c_void_p * 4)()  # Null for the other process's devices.
        for device in own:
            part = cut(array, sharding)[device]
            data = part.ctypes.data
            shards[device] = make(
                "tensor_create", devices, device, describe(part), data, part.nbytes
            )
        lists = (c.c_int64 * 3)(*sharding.tiles), 4, (c.c_uint32 * 4)(*sharding.tile_of_device)
        return make(
            "tensor_assemble", devices, describe(array), c.byref(Sharding(*lists)), shards, 0
        )

    devices = make("devices_join", names.encode(), None, None)
    process = library.weir_devices_get_topology(devices)[0]
    own = [2 * process, 2 * process + 1]
    for index in range(len(PORTS)):
        module = make("module_load", f"{index}.weir".encode())
        instance = make("instance_create", module, devices, None)
        function = make("module_find_function", module, None)
        for sharding in SOURCES:
            inputs = (c.c_void_p * 4)(*(assemble(x, sharding) for x in ARRAYS))
            call("instance_call", instance, function, inputs, 4, 4, outputs := (c.c_void_p * 4)())
            for output, array in zip(outputs, ARRAYS, strict=True):
                found = np.empty_like(array)
                call("tensor_gather", devices, output, 2**64 - 1, found.nbytes, found.ctypes.data)
                assert_array_equal(found, array)
    make("tensor_get_shard", outputs[0], own[0])
    try:
        make("tensor_get_shard", outputs[0], 3 - own[0])
    except RuntimeError as error:
        print(error)
    call("devices_leave", devices)


if __name__ == "__main__":
    (run_alone if len(sys.argv) == 2 else run_joined)(*sys.argv[1:])
