"""What a process does with the double's GPUs: `FILE SCENARIO OPTIONS NAME ARGUMENT...`.

Runs without JAX, for test_collective_faults.py, in a folder that has modules and their arrays.
Each device gets the options. A scenario that hangs is ended from outside.
"""

import ctypes
import gc
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import weir

SCENARIOS: dict[str, Callable[..., None]] = {}
LAUNCHES = ("cuGraphLaunch", "cuLaunchKernel", "cuMemcpyPeerAsync", "cuMemcpyHtoDAsync")
kept: list[object] = []  # Objects that must live until the interpreter exits.

double = ctypes.CDLL("libcuda.so.1")
double.weirDoubleCount.restype = ctypes.c_uint64


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def configure(settings=""):
    double.weirDoubleConfigure(settings.encode())


def count(*names):
    return np.array([double.weirDoubleCount(name.encode()) for name in names])


def flatten(tree):
    return [tree] if isinstance(tree, weir.Tensor) else [x for part in tree for x in flatten(part)]


class Model:
    """The module NAME.weir, with the inputs and the expected results in NAME.npz."""

    def __init__(self, gpus=range(8)):
        name = sys.argv[3]
        devices = [f"cuda:{gpu}{sys.argv[2]}" for gpu in gpus]
        self.module = weir.load(f"{name}.weir", device=devices)
        arrays = list(np.load(f"{name}.npz").values())
        split = len(self.module["main"].inputs)
        self.inputs, self.expected = arrays[:split], arrays[split:]

    def call(self, first=None):
        inputs = self.inputs if first is None else [first, *self.inputs[1:]]
        return flatten(self.module(*inputs))

    def check(self, results=None):
        for found, wanted in zip(results or self.call(), self.expected, strict=True):
            np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-4, atol=1e-4)


@contextmanager
def fails_with(text):
    try:
        yield
    except weir.Error as error:
        if text not in str(error):
            raise
    else:
        raise AssertionError(f"no error said '{text}'")


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.01)


def check_all_has_ended(aborts):
    """The double ends a rank only once it has no kernel left, and a context only without leaks."""
    gc.collect()

    def count_contexts():
        return count("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease") @ [1, -1]

    wait_until(lambda: count_contexts() == 0)
    made, destroyed, aborted = count("ncclCommInitRankConfig", "ncclCommDestroy", "ncclCommAbort")
    assert (count_contexts(), made, aborted > 0) == (0, destroyed + aborted, aborts)


@scenario
def queues_a_whole_call_while_kernels_are_held():
    model, names = Model(), (*LAUNCHES, "ncclAllReduce", "kernel", "ncclKernel")
    model.check()
    before = count(*names)
    results = [result.wait() for result in model.call()]
    after = count(*names)
    wanted = after + (after - before) * [*[1] * (len(names) - 2), 0, 0]
    configure("hold=1")
    results = model.call()
    wait_until(lambda: (count(*names) == wanted).all())
    found = count(*names)
    configure()
    assert (found == wanted).all(), (names, found - after, wanted - after)
    model.check(results)
    print(*(found - after)[[0, 1, 4]])
    del model, results
    check_all_has_ended(aborts=False)


@scenario
def survives_a_failed_launch_and_a_failed_input():
    model = Model()
    model.check()
    for after in (0, 2, 4):
        configure(f"fail=cuGraphLaunch,device=3,after={after}")
        failed = model.call()
        with fails_with("cuGraphLaunch gave CUDA_ERROR_LAUNCH_FAILED"):
            failed[0].numpy()
        configure()
        with fails_with("cuGraphLaunch gave CUDA_ERROR_LAUNCH_FAILED"):
            model.call(failed[0])[0].numpy()
        model.check()
    del model, failed
    check_all_has_ended(aborts=False)


@scenario
def is_loaded_again_after_a_fault(settings, message):
    for warm_calls, after in ((0, 0), (1, 2)):
        model = Model()
        for _ in range(warm_calls):
            model.check()
        configure(f"{settings},device=3,after={after}")
        for _ in range(2):
            with fails_with(message):
                model.check()
        del model
        check_all_has_ended(aborts="nccl=0" not in sys.argv[2])
        configure()
    Model().check()


@scenario
def survives_ctrl_c_with_collectives_queued():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    model = Model()
    for settings in ("hold=1", ""):
        model.check()
        configure(settings)
        endless = model.call(np.zeros_like(model.inputs[0]))
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            endless[0].wait()
        configure()
        with fails_with("cancelled"):
            endless[0].numpy()
    model.check()
    del model, endless
    check_all_has_ended(aborts=False)


@scenario
def shares_gpus_between_two_modules_on_two_threads():
    def serve(gpus):
        model = Model(gpus)
        for results in [model.call() for _ in range(6)]:
            model.check(results)

    with ThreadPoolExecutor() as pool:
        list(pool.map(serve, [range(8), range(7, -1, -1)]))
    check_all_has_ended(aborts=False)


@scenario
def exits_with_collectives_queued():
    model = Model()
    kept.extend(model.call(np.zeros_like(model.inputs[0])))
    wait_until(lambda: count("kernel") > 100)


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]](*sys.argv[4:])
