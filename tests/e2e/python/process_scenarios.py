"""Things that a whole process does, for test_python_process.py: `FILE SCENARIO DEVICE`.

Runs without JAX, in a folder with `double.weir`, `negate.weir` and `endless.weir`. The last one
loops while its argument is under 1, which is for ever if it starts at 0.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import weir

SCENARIOS: dict[str, Callable[[], None]] = {}
DEVICE = sys.argv[-1]
X = np.arange(1 << 19, dtype=np.float32)  # Enough for a CPU device to use its threads.
kept: list[object] = []  # Objects that must live until the interpreter exits.


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def load(name):
    return weir.load(f"{name}.weir", device=DEVICE)


def expect(result, wanted):
    assert np.array_equal(result.numpy(), wanted)


@contextmanager
def refused_in_child(refused=True):
    try:
        yield
    except weir.Error as error:
        if not refused or "forked child" not in str(error):
            raise
    else:
        assert not refused


def in_child(work):
    """The child ends as a script does, with the interpreter's whole shutdown."""
    if (child := os.fork()) == 0:
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


@scenario
def fork_before_a_first_call():
    double = weir.load("double.weir")
    in_child(lambda: expect(double.to(DEVICE)(X), 2 * X))
    expect(double.to(DEVICE)(X), 2 * X)


@scenario
def fork_after_a_first_call():
    held = {"double": load("double"), "endless": load("endless")}
    held |= {"ready": held["double"](X).wait(), "never": held["endless"](0.0)}
    held["view"] = np.asarray(held["ready"])
    on_gpu = not DEVICE.startswith("cpu")

    def use():
        with refused_in_child():
            held["never"].wait()
        with refused_in_child(on_gpu):
            expect(held["ready"], 2 * X)
        with refused_in_child(on_gpu):
            expect(held["double"](X), 2 * X)
        with refused_in_child():
            held["double"](held["ready"])

    def drop_and_start_anew():
        held.clear()
        gc.collect()
        with refused_in_child(on_gpu):
            expect(load("negate")(X), -X)
        expect(weir.load("negate.weir", device="cpu")(X), -X)

    for work in (lambda: None, use, drop_and_start_anew):
        in_child(work)
    expect(held["double"](held["ready"]), 4 * X)


def sum_doubled(scale):
    return kept[0](scale * X).numpy()[3]


@scenario
def pool_of_forked_workers():
    kept.append(load("double"))
    assert sum_doubled(1) == 6
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(sum_doubled, range(4)) == [0, 6, 12, 18]


def repeat_in_daemon(work):
    started = threading.Event()

    def repeat():
        while True:
            started.set()
            work()

    threading.Thread(target=repeat, daemon=True).start()
    started.wait()


@scenario
def fork_beside_busy_threads():
    double = load("double")
    repeat_in_daemon(lambda: double(X).wait())
    repeat_in_daemon(partial(load, "negate"))
    for _ in range(10):
        in_child(lambda: expect(double(X), 2 * X))


@scenario
def closed_descriptors():
    double = load("double")
    os.closerange(3, 1024)
    negate = load("negate")
    expect(negate(X), -X)
    expect(double(X), 2 * X)
    files = [os.open(os.devnull, os.O_RDONLY) for _ in range(8)]
    del double, negate
    gc.collect()
    for file in files:
        os.fstat(file)  # Still open.


@scenario
def daemon_threads_at_exit():
    double, endless = load("double"), load("endless")
    repeat_in_daemon(lambda: double(X).numpy())
    repeat_in_daemon(lambda: endless(0.0).wait())
    repeat_in_daemon(lambda: kept.append(endless(0.0)))
    repeat_in_daemon(partial(load, "negate"))


@scenario
def calls_in_flight_at_exit():
    double = load("double")
    kept.extend([load("endless")(0.0), double(double(X))])
    load("negate")(X)


@scenario
def endless_calls_whose_results_are_dropped():
    first, second = load("endless"), load("endless")
    for _ in range(10):
        first(0.0)
        first(first(0.0))
        second(first(0.0))
    assert (float(first(2.0)), float(second(3.0))) == (2, 3)


@scenario
def ctrl_c_while_an_upload_waits_for_memory():
    endless = weir.load("endless.weir", device=f"{DEVICE}:memory=3M")
    kept.extend([endless.put(X), endless(0.0)])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        endless.put(X)
        raise AssertionError("two copies do not fit")
    assert float(endless(2.0)) == 2


if __name__ == "__main__":
    SCENARIOS[sys.argv[1]]()
