"""Tensors on a module's devices, made of other libraries' arrays without a copy where it can be."""

from collections.abc import Sequence
from typing import Any

from weir import _arrays, _dlpack, _native, _shards
from weir._shards import Sharding
from weir._tensor import HostCopy, Tensor


def upload(devices: _native.Devices, device: int, array: Any) -> _native.Tensor:
    """A copy, by way of the host."""
    host = _arrays.to_numpy(array)
    if host.dtype not in _arrays.ELEMENTS:
        raise TypeError(f"found an array of {host.dtype}, expected one of numbers")
    return devices.put(device, _arrays.ELEMENTS[host.dtype], host.shape, _arrays.as_bytes(host))


def take(devices: _native.Devices, device: int, array: Any, copy: bool | None) -> _native.Tensor:
    if copy is not False and devices.gpus[device] is None and _dlpack.find_gpu(array) is not None:
        return upload(devices, device, array)  # The array's library needs no CUDA driver of Weir's.
    try:
        return _dlpack.take(devices, device, array, copy)
    except (BufferError, RuntimeError):
        # NumPy and JAX have types that they cannot export, and JAX says so by a RuntimeError.
        is_readable = _dlpack.is_immutable(array) or _dlpack.is_from("numpy", "ndarray", array)
        if copy is False or not is_readable:
            raise
        return upload(devices, device, array)


def assemble(
    devices: _native.Devices,
    shards: Sequence[Any],
    shape: Sequence[int],
    sharding: Sharding,
    copy: bool | None,
) -> _native.Tensor:
    if len(shards) != len(devices.gpus):
        raise ValueError(
            f"found {len(shards)} shards, expected one for each of {len(devices.gpus)} devices"
        )
    if (len(sharding.tiles), len(sharding.tile_of_device)) != (len(shape), len(shards)):
        raise ValueError(
            f"found {sharding}, expected one of rank {len(shape)} for {len(shards)} devices"
        )
    handles = []
    for device, shard in enumerate(shards):
        if isinstance(shard, Tensor) and not isinstance(shard._handle, HostCopy):
            # A shard of a result still has its padding, so that need not be added again.
            fits = shard._padded_shape == shard.shape or (
                shard._padded_shape == sharding.tile_shape(shape)
                and shard.shape == sharding.shard_shape(shape, device)
            )
            if fits and devices.holds(device, shard._handle):
                if copy or (copy is None and shard._padded_shape != sharding.tile_shape(shape)):
                    shard.wait()  # The runtime's own wait, before it copies, ignores Ctrl-C.
                handles.append(shard._handle)
                continue
        handles.append(take(devices, device, shard, False if copy is False else None))
    element, _ = handles[0].get_type()
    return devices.assemble(element, shape, sharding.tiles, sharding.tile_of_device, handles, copy)


def take_anywhere(
    devices: _native.Devices,
    array: Any,
    device: int,
    sharding: Sharding | None,
    copy: bool | None,
    *,
    copies_host_shards: bool = False,
) -> _native.Tensor:
    """`array` on whichever devices it lies, or else on `device` or in `sharding`."""
    array = _arrays.unwrap_keys(array)
    if not _shards.is_spread(array):
        gpu = _dlpack.find_gpu(array)
        return take(devices, _dlpack.choose_device(devices.gpus, gpu, device), array, copy)
    if dealt := _shards.deal_out(array, devices.gpus, sharding):
        tiling, shards = dealt
        for index, shard in enumerate(shards):
            if copies_host_shards and _dlpack.find_gpu(shard) is None:
                shards[index] = wrap(take(devices, index, shard, True))
        return assemble(devices, shards, array.shape, tiling, copy)
    if copy is False:
        raise BufferError(
            "a copy is needed, but was ruled out: the array has more tiles than there are devices"
        )
    return upload(devices, device, array)


def wrap(handle: _native.Tensor) -> Tensor:
    element, shape = handle.get_type()
    return Tensor(handle, _arrays.DTYPES[element], shape)
