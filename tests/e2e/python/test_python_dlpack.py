"""DLPack: with NumPy and JAX in host memory, and with a library of our own on the CUDA double."""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import time
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from tests.e2e.support.python_package import run_script, weir

# This imports `weir`, so it must follow the import above, which skips a build without that.
scenarios = importlib.import_module("tests.e2e.python.cuda_scenarios")
X = scenarios.X


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    for name, function, options in [
        ("double", lambda x: x * 2, {}),
        ("increment", jax.jit(lambda x: x + 1, donate_argnums=0), {}),
        ("columns", lambda x: x * 2, {"mesh": {"d": 2}, "shard": {"x": "_,d"}}),
    ]:
        weir.compile(function, X, target="cpu,cuda", **options).save(folder / f"{name}.weir")
    return folder


@pytest.fixture
def increment(folder):
    return weir.load(folder / "increment.weir", device="cpu")


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
def test_on_cuda(cuda_double, folder, name):
    done = subprocess.run(
        ["timeout", "--signal=KILL", "120", sys.executable, scenarios.__file__, name],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(weir.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert done.stderr == ""


def test_jax_without_cuda_takes_a_cuda_result_by_asarray(cuda_double, folder):
    script = """
        import jax.numpy as jnp, numpy as np, weir
        result = weir.load("double.weir", device="cuda")(np.ones((6, 5), np.float32))
        try:
            jnp.from_dlpack(result)
        except (BufferError, RuntimeError, TypeError):
            print(result.__dlpack_device__(), jnp.asarray(result).sum())"""
    assert run_script(script, cwd=folder) == "(2, 0) 60.0\n"


def test_a_view_is_read_only_and_a_copy_is_the_consumers_own(increment):
    result = increment(X)
    view, copy = np.from_dlpack(result, copy=False), np.from_dlpack(result, copy=True)
    assert np.shares_memory(view, np.asarray(result))
    assert not view.flags.writeable
    copy += 1
    np.testing.assert_array_equal(copy, X + 2)
    np.testing.assert_array_equal(result, X + 1)


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (None, "dltensor"),
        ((0, 8), "dltensor"),
        ((1, 0), "dltensor_versioned"),
        ((2, 0), "dltensor_versioned"),
    ],
)
def test_the_capsule_is_the_newest_that_both_know(increment, version, name):
    assert f'"{name}"' in repr(increment(X).__dlpack__(max_version=version))


def test_exports_that_cannot_be_made_say_why(increment, folder):
    result, sharded = increment(X), weir.load(folder / "columns.weir", device="cpu,cpu")(X)
    for tensor, options, error, text in [
        (result, {"stream": 1}, ValueError, "host memory, expected None"),
        (result, {"dl_device": (2, 0)}, BufferError, r"found DLPack device \(2, 0\)"),
        (sharded, {"copy": False}, BufferError, "is in shards"),
        (pickle.loads(pickle.dumps(result)), {"copy": False}, BufferError, "on no device"),
        (increment.put(np.ones(2, ml_dtypes.int4)), {}, BufferError, "cannot describe"),
    ]:
        with pytest.raises(error, match=text):
            tensor.__dlpack__(**options)


def test_donation_is_in_place_again_once_the_views_are_gone(increment):
    first = increment(X)
    address = np.from_dlpack(first).ctypes.data
    assert np.from_dlpack(increment(first)).ctypes.data == address


@pytest.mark.parametrize("make", [np.array, jnp.array])
def test_import_shares_memory_that_no_donation_writes(increment, make):
    array = make(X)
    tensor = increment.from_dlpack(array, copy=False)
    assert np.shares_memory(tensor, array)
    assert not np.shares_memory(increment.from_dlpack(array, copy=True), array)
    np.testing.assert_array_equal(increment(tensor), X + 1)
    np.testing.assert_array_equal(array, X)


def test_import_is_handed_back_when_its_last_call_ends(increment):
    array = X.copy()
    alive, result = weakref.ref(array), increment(increment.from_dlpack(array))
    del array
    np.testing.assert_array_equal(result, X + 1)
    deadline = time.monotonic() + 60
    while alive() is not None:
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.001)


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (X.T, "not dense"),
        (X[::-2, 1:], "not dense"),
        (np.broadcast_to(X[0], (3, 5)), "not dense"),
        (np.frombuffer(bytearray(range(9)), np.int32, offset=1), "not aligned"),
        (X.astype(ml_dtypes.bfloat16), "DLPack only supports"),
    ],
)
def test_import_copies_what_it_cannot_share(increment, array, text):
    np.testing.assert_array_equal(increment.from_dlpack(array).numpy(), array, strict=True)
    with pytest.raises(BufferError, match=text):
        increment.from_dlpack(array, copy=False)


def test_import_refuses_what_is_no_array_or_no_device(increment):
    with pytest.raises(TypeError, match="found a list"):
        increment.from_dlpack([1.0])
    with pytest.raises(weir.Error, match="found device index 1"):
        increment.from_dlpack(X, 1)
