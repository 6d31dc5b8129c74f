"""A small array library on the CUDA test double, which makes and takes DLPack capsules itself."""

import ctypes as c
import threading
from contextlib import contextmanager

import numpy as np

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2
CODES = {"i": 0, "u": 1, "f": 2}
NOT_READY = 600

driver = c.CDLL("libcuda.so.1")
driver.weirDoubleCount.restype = c.c_uint64
python = c.pythonapi
python.PyCapsule_New.restype = c.py_object
python.PyCapsule_GetName.restype = c.c_char_p
python.PyCapsule_GetPointer.restype = c.c_void_p
Callback = c.CFUNCTYPE(None, c.c_void_p)
USED = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}
kept = []  # What C may still point to.


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_uint64),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class Legacy(c.Structure):
    _fields_ = (("array", DLTensor), ("context", c.c_void_p), ("deleter", Callback))


class Versioned(c.Structure):
    _fields_ = (
        ("version", c.c_uint32 * 2),
        ("context", c.c_void_p),
        ("deleter", Callback),
        ("flags", c.c_uint64),
        ("array", DLTensor),
    )


def cu(name, *arguments):
    result = getattr(driver, "cu" + name)(
        *(c.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    )
    assert result in (0, NOT_READY), f"cu{name} gave {result}"
    return result


def create(name, *arguments):
    handle = c.c_uint64()
    cu(name, c.byref(handle), *arguments)
    return handle.value


def count(*names):
    return sum(driver.weirDoubleCount(name.encode()) for name in names)


def count_copies():
    return count("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpyDtoDAsync", "cuMemcpyPeerAsync")


@contextmanager
def kernels_held():
    driver.weirDoubleConfigure(b"hold=1")
    try:
        yield
    finally:
        driver.weirDoubleConfigure(b"")


@contextmanager
def on_gpu(gpu):
    cu("Init", 0)
    cu("CtxPushCurrent_v2", create("DevicePrimaryCtxRetain", gpu))
    yield
    create("CtxPopCurrent_v2")


class Stream:
    def __init__(self, gpu=0, handle=None):
        self.gpu = gpu
        with on_gpu(gpu):
            self.handle = handle or create("StreamCreate", 1)

    def queue(self, name, *arguments):
        with on_gpu(self.gpu):
            cu(name, *arguments, self.handle)

    def record(self):
        with on_gpu(self.gpu):
            event = create("EventCreate", 2)
        self.queue("EventRecord", event)
        return event

    def finish(self):
        with on_gpu(self.gpu):
            cu("EventSynchronize", self.record())

    def reaches_its_end(self, seconds=0.2):
        """The time matters only to a stream that is rightly held up."""
        event = self.record()
        threading.Event().wait(seconds)
        with on_gpu(self.gpu):
            return cu("EventQuery", event) != NOT_READY

    @contextmanager
    def held(self):
        opened = threading.Event()
        kept.append(Callback(lambda _: opened.wait() and None))
        with on_gpu(self.gpu):
            cu("LaunchHostFunc", self.handle, kept[-1], None)
        try:
            yield
        finally:
            opened.set()

    def pin(self, size):
        with on_gpu(self.gpu):
            address = create("MemHostAlloc", max(size, 1), 1)
        return np.frombuffer((c.c_uint8 * size).from_address(address), np.uint8)


class Array:
    """A producer: `view` of `values`, which are copied to a GPU in the order of `stream`."""

    def __init__(self, values, stream=None, view=lambda x: x, allocator=("MemAlloc_v2",)):
        self.stream = stream or Stream(handle=1)
        with on_gpu(self.stream.gpu):
            self.base = create(allocator[0], max(values.nbytes, 1), *allocator[1:])
        self.write(values)
        self.expected = view(values)
        self.shape = self.expected.shape
        self.offset = self.expected.ctypes.data - values.ctypes.data if self.expected.size else 0
        self.device, self.version = (CUDA, self.stream.gpu), (1, 0)
        self.loans = 0

    def write(self, values):
        staged = self.stream.pin(values.nbytes)
        staged[:] = values.reshape(-1).view(np.uint8)
        if values.size:
            self.stream.queue("MemcpyHtoDAsync_v2", self.base, staged.ctypes.data, values.nbytes)

    def read(self):
        return Consumed(self, Stream(self.stream.gpu)).read()

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream, max_version=None, dl_device=None, copy=None):
        assert stream not in (0, -1)
        with on_gpu(self.stream.gpu):
            cu("StreamWaitEvent", stream or 1, self.stream.record(), 0)
        like, size = self.expected, self.expected.itemsize
        shape, strides = (
            (c.c_int64 * like.ndim)(*numbers)
            for numbers in (like.shape, [stride // size for stride in like.strides])
        )
        dtype = CODES[like.dtype.kind], 8 * size, 1
        array = DLTensor(self.base, self.device, like.ndim, *dtype, shape, strides, self.offset)
        deleter = Callback(self._take_back)
        managed, name = Legacy(array, None, deleter), b"dltensor"
        if max_version:
            managed, name = Versioned(self.version, None, deleter, 0, array), b"dltensor_versioned"
        kept.append((managed, deleter, shape, strides))
        self.loans += 1
        return python.PyCapsule_New(c.byref(managed), name, None)

    def _take_back(self, _):
        self.loans -= 1


class OldArray(Array):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class Consumed:
    """A consumer: takes `producer`'s array over, for work on `stream`."""

    def __init__(self, producer, stream, /, **options):
        self.stream = stream
        capsule = c.py_object(producer.__dlpack__(**{"stream": stream.handle} | options))
        self.name = python.PyCapsule_GetName(capsule)
        form = Legacy if self.name == b"dltensor" else Versioned
        self.managed = form.from_address(python.PyCapsule_GetPointer(capsule, self.name))
        python.PyCapsule_SetName(capsule, USED[self.name])
        array = self.array = self.managed.array
        self.address, self.device = array.data + array.byte_offset, tuple(array.device)

    def start_reading(self):
        """The result is valid once the stream has finished."""
        array = self.array
        kind = next(kind for kind, code in CODES.items() if code == array.code)
        dtype = np.dtype(f"{kind}{array.bits // 8}")
        shape = array.shape[: array.ndim]
        strides = [stride * dtype.itemsize for stride in array.strides[: array.ndim]]
        if 0 in shape:
            return np.empty(shape, dtype)
        staged = self.stream.pin(int(np.dot(np.subtract(shape, 1), strides)) + dtype.itemsize)
        self.stream.queue("MemcpyDtoHAsync_v2", staged.ctypes.data, self.address, staged.size)
        return np.ndarray(shape, dtype, staged, 0, strides)

    def read(self):
        values = self.start_reading()
        self.stream.finish()
        self.release()
        return values

    def release(self):
        self.managed.deleter(c.addressof(self.managed))
