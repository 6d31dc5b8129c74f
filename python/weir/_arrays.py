"""Element types, and the conversion of other libraries' arrays."""

import re
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from weir import _dlpack, _native

Array: TypeAlias = NDArray[Any]
Dtype: TypeAlias = np.dtype[Any]


def _to_dtype(element: str) -> Dtype:
    """The NumPy type for the runtime's name of one, such as `bool`, `u8`, `bf16` or `f8e4m3fn`."""
    kinds = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}
    if parts := re.fullmatch(r"([a-z]+)(\d+)(.*)", element):
        element = kinds[parts[1]] + parts[2] + (parts[3] and "_" + parts[3])
    return np.dtype(getattr(ml_dtypes, element, element))


DTYPES = [_to_dtype(element) for element in _native.element_types]
ELEMENTS = {dtype: index for index, dtype in enumerate(DTYPES)}
# What JAX does to 64-bit arrays, unless it is told otherwise.
NARROWED: dict[Dtype, Dtype] = {
    np.dtype(np.float64): np.dtype(np.float32),
    np.dtype(np.int64): np.dtype(np.int32),
    np.dtype(np.uint64): np.dtype(np.uint32),
    np.dtype(np.complex128): np.dtype(np.complex64),
}


def describe(dtype: Dtype, shape: Sequence[int | str]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def as_bytes(array: Array) -> NDArray[np.uint8]:
    """A view if `array` is dense and row-major, and otherwise a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def unwrap_keys(value: Any) -> Any:
    """JAX's random keys as their integers, and anything else as it is."""
    if not _dlpack.is_from("jax", "Array", value):
        return value
    jax = sys.modules["jax"]
    is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(value) if is_key else value


def to_numpy(value: Any) -> Array:
    """Imports neither JAX nor PyTorch: a caller with such an array has imported it already."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # By way of bytes, since PyTorch knows of no NumPy type for bfloat16 and the like.
        dense = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        data: Array = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
        return data.view(str(value.dtype).removeprefix("torch.")).reshape(value.shape)
    if not _dlpack.is_immutable(value) and (gpu := _dlpack.find_gpu(value)) is not None:
        # Such as CuPy's arrays, which refuse `np.asarray`.
        handle = _dlpack.take(_native.Devices(f"cuda:{gpu}"), 0, value, None)
        element, shape = handle.get_type()
        array = np.empty(shape, DTYPES[element])
        handle.read(as_bytes(array))
        return array
    return np.asarray(unwrap_keys(value))


def narrow(array: Array) -> Array:
    """64-bit numbers as 32-bit ones. Floats are rounded, but integers must fit."""
    result = array.astype(NARROWED.get(array.dtype, array.dtype), copy=False)
    if result is not array and array.dtype.kind in "iu" and not np.array_equal(result, array):
        raise OverflowError(f"found a value that does not fit in {result.dtype}")
    return result


def convert(value: Any, dtype: Dtype) -> Array:
    """`value` as an array of `dtype` where JAX would make it one, and otherwise as it is."""
    if type(value) in (int, float):
        is_integer = "int" in dtype.name
        if dtype.kind != "b" and (type(value) is int or not is_integer):
            return np.asarray(value, dtype)
    array = to_numpy(value)
    return (
        narrow(array)
        if array.dtype != dtype and NARROWED.get(array.dtype, array.dtype) == dtype
        else array
    )
