"""Arrays on devices, which calls give and take."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weir import _dlpack, _native
from weir._arrays import ELEMENTS, Array, Dtype, as_bytes, describe
from weir._shards import Sharding

DLPACK_CPU = (_dlpack.CPU, 0)


class HostCopy:
    """The contents of a `Tensor` that was unpickled or copied, and so is on no device."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def wait(self, seconds: float | None) -> bool:
        return True

    def read(self, into: NDArray[np.uint8]) -> None:
        into[:] = as_bytes(self.array)

    def view_bytes(self) -> NDArray[np.uint8]:
        view = as_bytes(self.array)
        view.flags.writeable = False
        return view

    def find_gpu(self) -> None:
        return None

    def get_sharding(self) -> None:
        return None

    def to_cpu_device(self) -> _native.Tensor:
        """An export goes through the runtime, as NumPy exports none of the types of `ml_dtypes`."""
        array = self.array
        return _native.Devices("cpu:threads=1").put(
            0, ELEMENTS[array.dtype], array.shape, as_bytes(array)
        )


def _from_numpy(array: Array) -> "Tensor":
    """Rebuilds a pickled tensor. Stored pickles refer to this function, so keep its name."""
    return Tensor(HostCopy(np.require(array, requirements=["C", "W"])), array.dtype, array.shape)


def _as_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method that waits for the tensor, and applies `function` to its contents."""
    return lambda tensor, *arguments: function(np.asarray(tensor), *arguments)


class Tensor:
    """An array on a device, which may not have been computed yet.

    Pass a tensor to another call, or read it with `numpy()`, `np.asarray` or any library's
    `from_dlpack`. A tensor is immutable, but donating it to a call consumes it.

    Comparing, formatting, indexing and converting wait for the contents, and then work as in NumPy.
    """

    __module__ = "weir"
    __slots__ = ("_handle", "_padded_shape", "dtype", "shape")

    def __init__(
        self, handle: _native.Tensor | HostCopy, dtype: Dtype, shape: tuple[int, ...]
    ) -> None:
        self._handle = handle
        self.dtype = dtype
        # What the handle holds, which is more than `shape` for some shards.
        self._padded_shape = self.shape = shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def tiling(self) -> Sharding | None:
        """None for a tensor on one device. JAX would take a `sharding` for one of its own."""
        parts = self._handle.get_sharding()
        return Sharding(*parts) if parts else None

    @property
    def shards(self) -> list["Tensor"]:
        """What each logical device holds, less its padding. Neither waits nor copies.

        `tiling.index` says which part a shard is. A tensor on one device is its only shard.
        """
        sharding = self.tiling
        if sharding is None or isinstance(self._handle, HostCopy):
            return [self]
        shards = []
        for device in range(len(sharding.tile_of_device)):
            shard = Tensor(
                self._handle.get_shard(device), self.dtype, sharding.tile_shape(self.shape)
            )
            shard.shape = sharding.shard_shape(self.shape, device)
            shards.append(shard)
        return shards

    def _drop_padding(self, array: Array) -> Array:
        return array if array.shape == self.shape else array[tuple(map(slice, self.shape))]

    def wait(self, timeout: float | None = None) -> Self:
        """Blocks until the tensor is computed, or raises TimeoutError after `timeout` seconds."""
        if not self._handle.wait(timeout):
            raise TimeoutError(f"the result was not ready after {timeout} s; the call goes on")
        return self

    def numpy(self) -> Array:
        """Waits, and gives a copy. `np.asarray` gives a read-only view where it can."""
        array = np.empty(self._padded_shape, self.dtype)
        self._handle.read(as_bytes(array))
        return np.asarray(self._drop_padding(array), order="C")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        has_view = not re.match(r"u?int[24]$|float[46]_", self.dtype.name)
        if copy or not has_view:
            return np.asarray(self.numpy(), dtype)
        view = self._handle.view_bytes().view(self.dtype).reshape(self._padded_shape)
        return np.asarray(self._drop_padding(view), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        own = self.__dlpack_device__()
        wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if wanted not in (own, DLPACK_CPU):
            raise BufferError(
                f"found DLPack device {wanted}, expected the tensor's {own} or the host's"
            )
        is_on_gpu = wanted != DLPACK_CPU
        handle = self._handle
        if isinstance(handle, HostCopy):
            if copy is False:
                raise BufferError("a copy is needed, but was ruled out: the tensor is on no device")
            handle = handle.to_cpu_device()
        return handle.to_dlpack(
            self.shape,
            stream=_dlpack.check_stream(stream, is_on_gpu),
            copy=None if copy is None else bool(copy),
            to_host=not is_on_gpu,
            is_versioned=max_version is not None and max_version[0] >= 1,
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._handle.find_gpu()
        return DLPACK_CPU if gpu is None else (_dlpack.CUDA, gpu)

    __eq__ = _as_numpy(operator.eq)
    __ne__ = _as_numpy(operator.ne)
    __lt__ = _as_numpy(operator.lt)
    __le__ = _as_numpy(operator.le)
    __gt__ = _as_numpy(operator.gt)
    __ge__ = _as_numpy(operator.ge)
    __bool__ = _as_numpy(bool)
    __int__ = _as_numpy(int)
    __float__ = _as_numpy(float)
    __complex__ = _as_numpy(complex)
    __index__ = _as_numpy(operator.index)
    __bytes__ = _as_numpy(np.ndarray.tobytes)
    __str__ = _as_numpy(str)
    __format__ = _as_numpy(format)
    __iter__ = _as_numpy(iter)
    __contains__ = _as_numpy(operator.contains)
    __getitem__ = _as_numpy(operator.getitem)
    item = _as_numpy(np.ndarray.item)
    tobytes = _as_numpy(np.ndarray.tobytes)
    tolist = _as_numpy(np.ndarray.tolist)

    def astype(self, dtype: DTypeLike) -> Array:
        return np.asarray(self).astype(dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        """Serves `pickle` and `copy`. A copy is on the host, so it outlives a donation."""
        return _from_numpy, (self.numpy(),)

    def __repr__(self) -> str:
        try:
            contents = np.array2string(self.numpy()) if self._handle.wait(1) else "not ready"
        except _native.Error as error:
            contents = str(error)
        separator = "\n" if "\n" in contents else " "
        return f"<weir.Tensor {describe(self.dtype, self.shape)}:{separator}{contents}>"
