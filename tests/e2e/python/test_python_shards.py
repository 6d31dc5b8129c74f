"""Shards that enter and leave on their own devices, and arguments that must be resharded."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.e2e.support import python_package
from tests.e2e.support.processes import launch
from tests.e2e.support.python_package import run_script

package = python_package.weir
# This imports `weir`, so it must follow the import above, which skips a build without that.
scenarios = importlib.import_module("tests.e2e.python.reshard_scenarios")
PACKAGE_FOLDER = Path(package.__file__).parents[1]
X = np.arange(30, dtype=np.float32).reshape(6, 5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    for index, port in enumerate(scenarios.PORTS):
        # The last module's sizes vary, so its buffers are larger than the arrays.
        varies = port == scenarios.PORTS[-1]
        shape = jax.export.symbolic_shape("i, j, 7") if varies else scenarios.SHAPE
        package.compile(
            lambda w, x, y, z: (w, x, y, z),
            *(jax.ShapeDtypeStruct(shape, array.dtype) for array in scenarios.ARRAYS),
            dims={"i": (1, 9), "j": (1, 8)} if varies else None,
            target="cpu,vulkan,cuda",
            mesh={"a": 2, "b": 2},
            shard=dict.fromkeys("wxyz", port),
        ).save(folder / f"{index}.weir")
    return folder


@pytest.fixture(scope="module")
def columns():
    increment = jax.jit(lambda x: x + 1, donate_argnums=0)
    return package.compile(increment, X, mesh={"d": 2}, shard={"x": "_,d"}, device="cpu,cpu")


@pytest.mark.parametrize(
    "devices",
    [
        "cpu,cpu:stress=1,cpu:threads=1,cpu:stress=2",
        "vulkan,vulkan,vulkan:discrete=1,vulkan:discrete=1:stress=1",
        "cuda:0,cuda:1,cuda:2:peer=0,cuda:0:stress=1",
        "cuda,cpu,vulkan:discrete=1,vulkan",
    ],
)
def test_any_sharding_reaches_any_port(request, folder, devices):
    if "cuda" in devices:
        request.getfixturevalue("cuda_double")
    done = subprocess.run(
        ["timeout", "--signal=KILL", "240", sys.executable, scenarios.__file__, devices],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(PACKAGE_FOLDER), "XDG_RUNTIME_DIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("lists", [["cpu,cpu"] * 2, ["cuda:0,cpu", "vulkan:discrete=1,cuda:1"]])
def test_any_sharding_reaches_any_port_across_processes(weir, cuda_double, folder, lists):
    library = weir.bin.parent / "lib" / "libweir.so"
    start = [
        "env",
        "-C",
        folder,
        f"PYTHONPATH={PACKAGE_FOLDER}",
        sys.executable,
        scenarios.__file__,
    ]
    with launch(weir, [[*start, devices, library] for devices in lists]) as processes:
        for index, process in enumerate(processes):
            assert process.output().startswith(f"the data is in process {1 - index}")


def test_a_tile_of_several_pieces_is_uploaded_in_a_few_copies(cuda_double):
    script = """
        import numpy as np, weir
        from tests.e2e.python.cuda_library import count
        x = np.arange(1100 * 2051, dtype=np.float32).reshape(1100, 2051)
        identity = weir.compile(
            lambda x: x, x, mesh={"d": 2}, shard={"x": "_,d"}, device="cpu,cuda"
        )
        before = count("cuMemcpyHtoDAsync")
        result = identity(x).wait()
        print(count("cuMemcpyHtoDAsync") - before < 10, np.array_equal(result, x))"""
    assert run_script(script) == "True True\n"


def test_shards_are_shared_both_ways_and_outlive_a_donation(columns):
    sharding = columns["main"].inputs[0].sharding
    assert sharding == package.Sharding(tiles=(1, 2), tile_of_device=(0, 1))
    arrays = [part.copy() for part in np.split(np.pad(X, [(0, 0), (0, 1)]), 2, axis=1)]
    tensor = columns.from_shards(arrays, X.shape, sharding, copy=False)
    assert all(map(np.shares_memory, tensor.shards, arrays))

    result = columns(tensor)
    shards = result.shards
    again = columns.from_shards(shards, X.shape, result.tiling, copy=False)
    assert all(map(np.shares_memory, again.shards, shards))
    for argument in (result, again):
        np.testing.assert_array_equal(columns(argument), X + 2)
    for device, shard in enumerate(shards):
        part = X[sharding.index(X.shape, device)]
        np.testing.assert_array_equal(np.from_dlpack(shard, copy=False), part + 1, strict=True)
        np.testing.assert_array_equal(arrays[device][:, : part.shape[1]], part)


def test_a_shard_with_padding_is_an_argument_like_any_other(columns):
    shard = columns(X).shards[1]
    np.testing.assert_array_equal(package.compile(lambda x: -x, shard)(shard), -1 - X[:, 3:])


def test_jax_takes_a_sharded_result_and_a_padded_shard_as_arrays(columns):
    result = columns(X)
    np.testing.assert_array_equal(jax.numpy.zeros_like(result), np.zeros_like(X), strict=True)
    np.testing.assert_array_equal(jax.numpy.asarray(result.shards[1]), X[:, 3:] + 1)


def test_a_call_copies_shards_in_host_memory():
    script = """
        import jax, numpy as np, weir
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        block = np.zeros(48, np.float32)
        host = block[-block.ctypes.data % 64 // 4 :][:32]  # JAX shares what is aligned.
        array = jax.device_put(host, NamedSharding(Mesh(jax.devices(), ("a",)), P()))
        assert array.addressable_shards[0].data.unsafe_buffer_pointer() == host.ctypes.data
        def late(x, count):
            return x + jax.lax.fori_loop(0, count, lambda _, y: jax.numpy.sin(y), 0.0)
        result = weir.compile(late, host, 1)(array.block_until_ready(), 100_000)
        host[:] = 1
        print(result.numpy().max())"""
    assert run_script(script, XLA_FLAGS="--xla_force_host_platform_device_count=2") == "0.0\n"


def test_wrong_shards_are_refused(columns):
    left, right, sharding = X[:, :3], X[:, 3:], package.Sharding((1, 2), (0, 1))
    for shards, error, text in [
        ([left], ValueError, "found 1 shards, expected one for each of 2"),
        ([right, left], package.Error, r"shard 0: found .*6.2.*, expected .*6.3"),
        ([left, right.astype(np.int32)], package.Error, "shard 1: found .*i32.*or with padding"),
        ([left, None], TypeError, "found a NoneType"),
    ]:
        with pytest.raises(error, match=text):
            columns.from_shards(shards, X.shape, sharding)
    with pytest.raises(ValueError, match="expected one of rank 2 for 2 devices"):
        columns.from_shards([left, right], X.shape, package.Sharding((2,), (0, 1)))
    for tiles, tile_of_device in [((2, 1), (0, 0)), ((0, 1), (0, 0)), ((1, 1), (0, 1))]:
        with pytest.raises(ValueError, match="expected each of the tiles"):
            package.Sharding(tiles, tile_of_device)


def test_sharded_jax_arrays_enter_by_their_shards():
    script = """
        import jax, numpy as np, weir
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        x = np.arange(64, dtype=np.float32).reshape(8, 8)
        mesh = Mesh(np.array(jax.devices()[::-1]).reshape(2, 4), ("a", "b"))
        model = weir.compile(lambda x: x * 2, x, mesh={"d": 4}, shard={"x": "_,d"})
        plain = weir.compile(lambda x: x * 2, x)
        for spec in [P(None, "b"), P("b"), P(None, "a"), P(), P("a", "b")]:
            array = jax.device_put(x, NamedSharding(mesh, spec))
            assert (model(array) == 2 * x).all() and (plain(array) == 2 * x).all()
            tensor = model.from_dlpack(array)
            theirs = {shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards}
            ours = {np.asarray(shard).ctypes.data for shard in tensor.shards}
            print(tensor.tiling and tensor.tiling.tiles, ours <= theirs)"""
    printed = run_script(script, XLA_FLAGS="--xla_force_host_platform_device_count=8")
    # The last array has more tiles than the model has devices.
    assert printed == "(1, 4) True\n(4, 1) True\n(1, 2) True\n(1, 1) True\nNone False\n"
