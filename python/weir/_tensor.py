"""Arrays on devices, which calls give and take."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weir import _native
from weir._arrays import ELEMENTS, Array, Dtype, as_bytes, describe

DLPACK_CPU = (1, 0)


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

    def to_dlpack(self) -> object:
        """Goes through the runtime, since NumPy exports none of the types of `ml_dtypes`."""
        array = self.array
        return _native.Tensor.on_cpu(
            ELEMENTS[array.dtype], array.shape, as_bytes(array)
        ).to_dlpack()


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
    __slots__ = ("_handle", "dtype", "shape")

    def __init__(
        self, handle: _native.Tensor | HostCopy, dtype: Dtype, shape: tuple[int, ...]
    ) -> None:
        self._handle = handle
        self.dtype = dtype
        self.shape = shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def wait(self, timeout: float | None = None) -> Self:
        """Blocks until the tensor is computed, or raises TimeoutError after `timeout` seconds."""
        if not self._handle.wait(timeout):
            raise TimeoutError(f"the result was not ready after {timeout} s; the call goes on")
        return self

    def numpy(self) -> Array:
        """Waits, and gives a copy. `np.asarray` gives a read-only view where it can."""
        array = np.empty(self.shape, self.dtype)
        self._handle.read(as_bytes(array))
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        has_view = not re.match(r"u?int[24]$|float[46]_", self.dtype.name)
        if copy or not has_view:
            return np.asarray(self.numpy(), dtype)
        view = self._handle.view_bytes().view(self.dtype).reshape(self.shape)
        return np.asarray(view, dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device not in (None, DLPACK_CPU):
            raise BufferError(f"found DLPack device {dl_device}, expected the host's {DLPACK_CPU}")
        return (HostCopy(self.numpy()) if copy else self._handle).to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU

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
