"""DLPack on the CUDA test double, for test_python_dlpack.py: `FILE SCENARIO`.

Runs without JAX, in a folder with `double.weir`, `increment.weir`, which is donated its argument,
and `columns.weir`, which doubles an array whose columns are on two devices.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace
from unittest import TestCase

import numpy as np
import weir
from numpy.testing import assert_array_equal

SCENARIOS: dict[str, Callable[[], None]] = {}
X = np.arange(30, dtype=np.float32).reshape(6, 5)
V1 = {"max_version": (1, 0)}
raises = TestCase().assertRaisesRegex


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def load(name="double", device="cuda"):
    """A module that has made its first call, and so has its buffers."""
    module = weir.load(f"{name}.weir", device=device)
    module(X).wait()
    return module


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def address_of(tensor):
    view = cuda.Consumed(tensor, cuda.Stream(handle=-1))
    view.release()
    return view.address


def assert_pending(tensor):
    with raises(TimeoutError, "not ready"):
        tensor.wait(0.2)


@contextmanager
def held_briefly(hold):
    """For a body that rightly blocks until another thread has ended the hold."""
    hold.__enter__()
    timer = threading.Timer(0.3, hold.__exit__, [None] * 3)
    timer.start()
    yield
    timer.join()


@scenario
def export_holds_up_the_stream_and_not_the_host():
    module = load(device="cuda:1")
    x = module.put(X)
    for handle, options in [(None, {}), (1, {}), (1, {"stream": None}), (2, {})]:
        stream = cuda.Stream(1, handle)
        with cuda.kernels_held():
            result, copies = module(module(x)), cuda.count_copies()
            view = cuda.Consumed(result, stream, **V1, **options)
            assert cuda.count_copies() == copies
            values = view.start_reading()
            assert not stream.reaches_its_end()
        stream.finish()
        assert_array_equal(values, 4 * X)
        assert result.__dlpack_device__() == view.device == (cuda.CUDA, 1)
        assert (view.managed.version[0], view.managed.flags) == (1, cuda.READ_ONLY)
        view.release()


@scenario
def export_follows_its_options():
    module, stream = load(), cuda.Stream()
    x = module.put(X)
    with cuda.kernels_held():
        result = module(x)
        unordered = cuda.Consumed(result, cuda.Stream(handle=-1))
        cuda.Stream(handle=1).finish()  # Would hang if the default stream had been held up.
        copy = cuda.Consumed(result, stream, copy=True, **V1)
    assert copy.address != unordered.address == address_of(result)
    assert (copy.managed.flags, copy.device) == (cuda.IS_COPIED, (cuda.CUDA, 0))
    assert_array_equal(copy.read(), 2 * X)
    for version in (None, (0, 8)):
        legacy = cuda.Consumed(result, stream, max_version=version, copy=False, dl_device=(2, 0))
        assert (legacy.name, legacy.address) == (b"dltensor", unordered.address)
        assert_array_equal(legacy.read(), 2 * X)

    on_host = np.from_dlpack(result, device="cpu")
    assert on_host.flags.writeable
    assert_array_equal(on_host, 2 * X)
    assert_array_equal(np.asarray(result), 2 * X)
    for error, text, options in [
        (BufferError, "host cannot read cuda", {"dl_device": (1, 0), "copy": False}),
        (BufferError, r"found DLPack device \(2, 1\)", {"dl_device": (2, 1)}),
        (ValueError, "found stream 0", {"stream": 0}),
        (ValueError, "found stream -2", {"stream": -2}),
        (ValueError, "host memory", {"stream": 1, "dl_device": (1, 0)}),
        (TypeError, "as the stream", {"stream": stream}),
    ]:
        with raises(error, text):
            result.__dlpack__(**options)
    result.__dlpack__()  # A capsule that nobody takes frees its view.


@scenario
def exported_memory_is_kept_while_any_stream_may_read_it():
    module, named, other = load(), cuda.Stream(), cuda.Stream()
    view = cuda.Consumed(module(X).wait(), named)
    view.stream = other
    with other.held():
        values, address = view.start_reading(), view.address
        view.release()
        for _ in range(8):
            assert_array_equal(module(-X).numpy(), -2 * X)
    other.finish()
    assert_array_equal(values, 2 * X)
    results = []
    wait_until(lambda: results.append(module(X)) or address_of(results[-1]) == address)


@scenario
def donation_spares_exported_and_imported_memory():
    module = load("increment")
    first = module(X)
    view = cuda.Consumed(first, cuda.Stream())
    assert_array_equal(module(first).numpy(), X + 2)
    assert_array_equal(view.read(), X + 1)
    array = cuda.Array(X)
    for argument in (array, module.from_dlpack(array, copy=False)):
        assert_array_equal(module(argument).numpy(), X + 1)
        assert_array_equal(array.read(), X)


@scenario
def argument_is_read_in_place_after_its_producer():
    module, stream = load(device="cuda:2"), cuda.Stream(2)
    for kind in (cuda.Array, cuda.OldArray):
        with stream.held():
            array = kind(X, stream)
            copies, launches = cuda.count_copies(), cuda.count("cuLaunchKernel")
            result = module(array)
            assert cuda.count("cuLaunchKernel") == launches + 1
            assert_pending(result)
            assert array.loans == 1
        result.wait()
        assert cuda.count_copies() == copies
        assert_array_equal(result.numpy(), 2 * X)
        wait_until(lambda array=array: array.loans == 0)


@scenario
def argument_may_be_overwritten_once_the_call_returns():
    module, array = load(), cuda.Array(X)
    with cuda.kernels_held():
        result = module(array)
        array.write(-X)
        assert not array.stream.reaches_its_end()
        assert array.loans == 1
    assert_array_equal(result.numpy(), 2 * X)


@scenario
def pytorch_and_cupy_are_ordered_on_their_current_streams():
    module, stream = load(), cuda.Stream()

    class Lookalike(cuda.Array):
        is_cuda, device = True, None

        def __dlpack_device__(self):
            return cuda.CUDA, 0

        def __dlpack__(self, **options):
            self.device = cuda.CUDA, 0
            capsule = super().__dlpack__(**options)
            self.device = nullcontext()
            return capsule

        detach = resolve_conj = resolve_neg = lambda self: self

    current = SimpleNamespace(cuda_stream=stream.handle, ptr=stream.handle)
    for library, class_name in (("torch", "Tensor"), ("cupy", "ndarray")):
        sys.modules[library] = fake = ModuleType(library)
        setattr(fake, class_name, Lookalike)
        fake.cuda = SimpleNamespace(
            device=nullcontext, current_stream=lambda: current, get_current_stream=lambda: current
        )
        array = Lookalike(X, stream)
        array.device = nullcontext()
        with cuda.kernels_held():
            result = module(array)
            array.write(-X)
            assert not stream.reaches_its_end()
        assert_array_equal(result.numpy(), 2 * X)
        del sys.modules[library]


@scenario
def import_shares_or_copies_as_it_is_told():
    module, array = load(), cuda.Array(X)
    shared = module.from_dlpack(array)
    assert address_of(shared) == array.base
    copies = [module.from_dlpack(array, copy=True), module.put(array)]
    array.write(-X)
    array.stream.finish()
    for copy in copies:
        assert_array_equal(copy.numpy(), X)
    del shared
    wait_until(lambda: array.loans == 0)
    assert address_of(load("increment").from_dlpack(copies[0], copy=False)) == address_of(copies[0])


@scenario
def awkward_arrays_are_copied_on_the_gpu():
    module, stream = load(device="cuda:0,cuda:1"), cuda.Stream()
    block = np.arange(4 * 6 * 8).reshape(4, 6, 8)
    views = [
        ("not dense", lambda x: x.T),
        ("not dense", lambda x: x[::-1, 1::2, ::-3]),
        ("not dense", lambda x: x[:, 1:4]),
        ("not dense", lambda x: np.broadcast_to(x[1, :, 2:3], (3, 6, 2))),
        ("not aligned to 16", lambda x: x.reshape(-1)[1:]),
    ]
    for dtype in (np.uint8, np.float16, np.int32, np.float64):
        for reason, view in views:
            with stream.held():
                array = cuda.Array(block.astype(dtype), stream, view)
                visits = cuda.count("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync")
                tensor = module.from_dlpack(array)
            tensor.wait()
            assert cuda.count("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync") == visits
            assert_array_equal(tensor.numpy(), array.expected, strict=True)
            with raises(BufferError, reason):
                module.from_dlpack(array, copy=False)
            wait_until(lambda array=array: array.loans == 0)

    managed = cuda.Array(X, allocator=("MemAllocManaged", 1))
    managed.device = cuda.MANAGED, 0
    pooled = cuda.Array(X, allocator=("MemAllocAsync", 1))
    for array, reason in [
        (managed, "managed memory"),
        (pooled, "other GPUs may not read"),
        (cuda.Array(X, cuda.Stream(5)), "is on cuda:5, and not on device 0"),
    ]:
        assert_array_equal(module(array).numpy(), 2 * X)
        with raises(BufferError, reason):
            module.from_dlpack(array, copy=False)
    with raises(BufferError, "other GPUs may not read"):
        load().from_dlpack(pooled, copy=False)  # Another module could read it from a peer.
    cuda.driver.weirDoubleConfigure(b"peers=0")
    assert address_of(load().from_dlpack(pooled, copy=False)) == pooled.base

    offset = cuda.Array(block.astype(np.int32), view=lambda x: x[1:])
    assert address_of(module.from_dlpack(offset, copy=False)) == offset.base + 6 * 8 * 4
    empty = module.from_dlpack(cuda.Array(X[:0]), copy=False)
    assert cuda.Consumed(empty, stream).read().shape == empty.shape == (0, 5)


@scenario
def arrays_reach_any_device_and_type():
    on_second = cuda.Array(X, cuda.Stream(1))
    for device in ("cpu", "cuda:0", "cuda:0,cuda:1", "cuda:0:peer=0,cuda:1"):
        module = load(device=device)
        assert_array_equal(module(on_second).numpy(), 2 * X)
        assert_array_equal(module.from_dlpack(on_second, 0).numpy(), X)
        assert_array_equal(module(cuda.Array(X.astype(np.float64))).numpy(), 2 * X)
        with raises(TypeError, r"found int32\[6,5\], expected float32\[6,5\]"):
            module(cuda.Array(X.astype(np.int32)))
    with raises(BufferError, "in host memory, and not on device 0"):
        load().from_dlpack(X, copy=False)


@scenario
def bad_arrays_are_refused_and_handed_back():
    module = load()
    for text, changes in [
        ("found DLPack version 2.0", {"version": (2, 0)}),
        ("last byte is in no GPU's memory", {"offset": 16}),
        ("byte is in no GPU's memory", {"base": X.ctypes.data}),
        ("is on cuda:3, but DLPack says", {"base": cuda.Array(X, cuda.Stream(3)).base}),
        ("found DLPack device type 10", {"device": (10, 0)}),
    ]:
        array = cuda.Array(X)
        vars(array).update(changes)
        with raises(weir.Error, text):
            module.from_dlpack(array)
        if "device" not in changes:
            with raises(weir.Error, f"input x of main: .*{text}"):
                module(array)
        wait_until(lambda array=array: array.loans == 0)


@scenario
def shards_enter_and_leave_on_their_own_gpus():
    module = load("columns", "cuda:2,cuda:3")
    sharding = module["main"].inputs[0].sharding
    streams = [cuda.Stream(2), cuda.Stream(3)]
    padded = np.pad(X, [(0, 0), (0, 1)])
    with streams[1].held():
        arrays = [cuda.Array(padded[:, 3 * i : 3 * i + 3].copy(), streams[i]) for i in (0, 1)]
        copies = cuda.count_copies()
        tensor = module.from_shards(arrays, X.shape, sharding, copy=False)
        result = module(tensor)
        views = [cuda.Consumed(*pair) for pair in zip(result.shards, streams, strict=True)]
        assert_pending(result)
    result.wait()
    assert cuda.count_copies() == copies
    assert [address_of(shard) for shard in tensor.shards] == [array.base for array in arrays]
    assert [view.device for view in views] == [(cuda.CUDA, 2), (cuda.CUDA, 3)]
    for view, part in zip(views, np.split(2 * X, [3], axis=1), strict=True):
        assert_array_equal(view.read(), part, strict=True)

    arrays[1] = cuda.Array(X[:, 3:].copy(), streams[1])
    assert_array_equal(module(module.from_shards(arrays, X.shape, sharding)).numpy(), 2 * X)
    with raises(BufferError, r"shard 1: .* lacks the padding"):
        module.from_shards(arrays, X.shape, sharding, copy=False)
    assert result.__dlpack_device__() == (cuda.CPU, 0)


@scenario
def warm_resharding_stays_on_the_gpus_and_allocates_nothing():
    names = "cuMemAlloc", "cuModuleLoadDataEx", "cuGraphCreate", "cuMemcpyDtoHAsync"
    module, array = load("columns", "cuda:0,cuda:1"), cuda.Array(X, cuda.Stream(1))
    assert_array_equal(module(array).numpy(), 2 * X)
    for _ in range(3):
        module(array).wait()
    before = cuda.count(*names)
    for _ in range(3):
        module(array).wait()
    assert cuda.count(*names) == before


@scenario
def a_fault_reaches_the_result_and_hands_the_array_back():
    module, array = load(), cuda.Array(X)
    with array.stream.held():
        result = module(array)
        view = cuda.Consumed(result, cuda.Stream())
        cuda.driver.weirDoubleConfigure(b"fail=kernel")
    for use in (result.wait, result.__dlpack__):
        with raises(weir.Error, "CUDA_ERROR_LAUNCH_FAILED"):
            use()
    view.release()
    wait_until(lambda: array.loans == 0)


@scenario
def arrays_are_handed_back_after_their_module_is_gone():
    module, stream = load(), cuda.Stream()
    with stream.held():
        array = cuda.Array(X, stream)
        result = module(module.from_dlpack(array))
        del module
        assert array.loans == 1
    assert_array_equal(result.numpy(), 2 * X)
    wait_until(lambda: array.loans == 0)


@scenario
def a_tensor_that_is_taken_back_in_keeps_its_failure():
    one, two = load(device="cuda:0"), load("columns", "cuda:0,cuda:1")
    sharding = two["main"].inputs[0].sharding
    routes = [
        lambda shards: one.put(shards[0]),
        lambda shards: one.from_dlpack(shards[0]),
        lambda shards: two.from_shards([shards[0], shards[0]], (6, 6), sharding),
    ]
    failures = []

    def attempt(route, shards):
        with raises(weir.Error, "CUDA_ERROR_LAUNCH_FAILED"):
            route(shards).wait()
        failures.append(route)

    with cuda.kernels_held():
        shards = two(X).shards
        threads = [threading.Thread(target=attempt, args=(route, shards)) for route in routes]
        for thread in threads:
            thread.start()
        assert_pending(shards[0])
        cuda.driver.weirDoubleConfigure(b"fail=kernel,device=1")
        for thread in threads:
            thread.join()
    assert len(failures) == len(routes)


@scenario
def put_has_copied_when_it_returns():
    module, array = load(), cuda.Array(X, cuda.Stream())
    with held_briefly(array.stream.held()):
        tensor = module.put(array)
        assert array.loans == 0
        tensor.wait(0)
    assert_array_equal(tensor.numpy(), X)


@scenario
def an_argument_is_handed_back_when_the_wait_returns():
    for module in (load(), load("columns", "cuda:0,cuda:1")):
        for array in (cuda.Array(X), cuda.Array(X.T.copy(), view=lambda x: x.T)):
            for _ in range(50):
                module(array).wait()
                assert array.loans == 0


@scenario
def a_pending_copy_does_not_hold_up_the_release_of_its_module():
    module, stream = load(), cuda.Stream()
    with stream.held():
        tensor = module.from_dlpack(cuda.Array(X, stream, lambda x: x.T))
        assert_pending(tensor)
        del module
    assert_array_equal(tensor.numpy(), X.T)


@scenario
def exported_memory_is_kept_through_a_stream_capture():
    module, stream = load(), cuda.Stream()
    view = cuda.Consumed(module(X).wait(), stream)
    with stream.held():
        values, tries = view.start_reading(), cuda.count("cuCtxSynchronize")
        # The error is CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED.
        cuda.driver.weirDoubleConfigure(b"fail=cuCtxSynchronize,error=900")
        view.release()
        wait_until(lambda: cuda.count("cuCtxSynchronize") == tries + 2)
        for _ in range(8):
            module(-X).wait()
    stream.finish()
    assert_array_equal(values, 2 * X)


@scenario
def copies_wait_for_memory_that_is_on_its_way_back():
    module, stream = load(device="cuda:0:memory=2500K"), cuda.Stream()
    megabyte = np.arange(1 << 18, dtype=np.float32)
    tensor, array = module.put(megabyte), cuda.Array(megabyte, stream)
    with held_briefly(stream.held()):
        for _ in range(3):
            module.from_dlpack(array, copy=True)
    with held_briefly(cuda.Stream().held()):
        for _ in range(10):
            assert_array_equal(cuda.Consumed(tensor, stream, copy=True).read(), megabyte)


@scenario
def ctrl_c_ends_the_wait_for_an_array_on_another_gpu():
    module, stream = load(device="cuda:0"), cuda.Stream(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with stream.held(), raises(KeyboardInterrupt, ""):
        array = cuda.Array(X, stream)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        module(array)
    assert_array_equal(module(array).numpy(), 2 * X)
    wait_until(lambda: array.loans == 0)


@scenario
def exit_with_arrays_in_flight():
    module = load()
    cuda.kept.extend([module.from_dlpack(cuda.Array(X)), module(X).__dlpack__()])
    for _ in range(20):
        module(cuda.Array(X))


if __name__ == "__main__":
    import cuda_library as cuda

    SCENARIOS[sys.argv[1]]()
