"""Other libraries' arrays, taken by DLPack's protocol.

This imports none of those libraries: a caller with such an array has imported its library already.
"""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from weir import _native

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
NO_STREAM, LEGACY_STREAM = -1, 1
VERSION = (1, 1)


def is_from(library: str, class_name: str, value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), class_name, ()))


def is_immutable(value: object) -> bool:
    return is_from("jax", "Array", value) or is_from("weir", "Tensor", value)


def find_gpu(value: Any) -> int | None:
    """The ordinal of the CUDA GPU that has all of `value`, if one has."""
    try:
        kind, ordinal = value.__dlpack_device__()
    except (AttributeError, BufferError, NotImplementedError, TypeError, ValueError):
        return None  # No array, or one that DLPack cannot place.
    return int(ordinal) if kind in (CUDA, CUDA_MANAGED) else None


def choose_device(gpus: Sequence[int | None], gpu: int | None, preferred: int) -> int:
    """A logical device on `gpu`, or else `preferred`."""
    return gpus.index(gpu) if gpu is not None and gpus[preferred] != gpu in gpus else preferred


def _make_gpu_current(array: Any) -> AbstractContextManager[Any]:
    """PyTorch and CuPy order an export after the current stream of their current GPU."""
    context: AbstractContextManager[Any] = nullcontext()
    if is_from("torch", "Tensor", array) and array.is_cuda:
        context = sys.modules["torch"].cuda.device(array.device)
    elif is_from("cupy", "ndarray", array):
        context = array.device
    return context


def take(devices: _native.Devices, index: int, array: Any, copy: bool | None) -> _native.Tensor:
    """`array` on the logical device `index`, ordered after its producer's work."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"found a {type(array).__name__}, expected an array with __dlpack__")
    if is_from("weir", "Tensor", array):
        array.wait()  # DLPack carries the order of work, but not its failure.
    if is_from("torch", "Tensor", array):
        if copy is False and (array.is_conj() or array.is_neg()):
            raise BufferError("a copy is needed, but was ruled out: the tensor is a lazy view")
        array = array.detach().resolve_conj().resolve_neg()
    gpu, stream = find_gpu(array), None
    if gpu is not None:
        stream = devices.get_import_stream(index) if devices.gpus[index] == gpu else LEGACY_STREAM
    with _make_gpu_current(array):
        try:
            options = {"copy": False} if copy is False else {}
            capsule = array.__dlpack__(stream=stream, max_version=VERSION, **options)
        except TypeError:  # The producer is older than DLPack 1.
            capsule = array.__dlpack__(stream=stream)
    return devices.from_dlpack(index, capsule, stream or NO_STREAM, copy)


def hold_up_writers(
    devices: _native.Devices, arrays: Sequence[Any], results: Sequence[_native.Tensor]
) -> None:
    """Has the streams that might next write to `arrays` wait for what is computed from them."""
    streams = set()
    for array in arrays:
        gpu = find_gpu(array)
        if gpu is None or gpu not in devices.gpus or is_immutable(array):
            continue
        stream = LEGACY_STREAM
        with _make_gpu_current(array):
            if is_from("torch", "Tensor", array):
                stream = sys.modules["torch"].cuda.current_stream().cuda_stream
            elif is_from("cupy", "ndarray", array):
                stream = sys.modules["cupy"].cuda.get_current_stream().ptr
        streams.add((devices.gpus.index(gpu), stream))
    for index, stream in streams:
        for result in results:
            devices.hold_up(index, stream, result)


def check_stream(stream: object, is_on_gpu: bool) -> int:
    """The runtime's stream for the argument of `__dlpack__`."""
    if stream is None:
        return LEGACY_STREAM
    if not isinstance(stream, int) or isinstance(stream, bool):
        raise TypeError(f"found a {type(stream).__name__} as the stream, expected an int or None")
    if not is_on_gpu and stream != NO_STREAM:
        raise ValueError(f"found stream {stream} for an array in host memory, expected None")
    if stream == 0 or not NO_STREAM <= stream <= sys.maxsize:
        raise ValueError(
            f"found stream {stream}, expected a CUDA stream, 1 or 2 for the legacy or the "
            "per-thread default stream, or -1 for none"
        )
    return stream
