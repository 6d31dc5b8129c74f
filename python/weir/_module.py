"""Modules, and calls of their functions."""

import io
import os
import secrets
import shutil
import struct
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from weir import (
    _arrays,
    _calls,
    _dlpack,
    _held_files,
    _inputs,
    _native,
    _shards,
    _signature,
    _trees,
    _weights,
)
from weir._dims import Extent
from weir._shards import Sharding
from weir._tensor import HostCopy, Tensor

Devices: TypeAlias = str | Sequence[str] | None
PathLike: TypeAlias = str | os.PathLike[str]

# A larger module is mapped from a file, at the cost of a descriptor.
_MAX_UNMAPPED_BYTES = 16 << 20
_HOST_VALUES = (np.ndarray, np.generic, int, float)


@dataclass(frozen=True)
class Port:
    """An input or an output of a function."""

    name: str
    dtype: _arrays.Dtype
    shape: tuple[int, ...]  # Along an axis that varies, the largest size.
    device: int  # The logical device that holds the array.
    donated: bool  # An input that the call consumes, or the output that takes its memory.
    sharding: Sharding | None = None  # In a sharded module, where `device` is 0.
    extents: tuple[Extent, ...] = ()  # The axes whose sizes vary.
    state: str | None = None  # The piece of state that the port reads or writes.

    def __str__(self) -> str:
        return f"{self.name}: {self._describe_type()}"

    def _describe_type(self) -> str:
        formulas = {extent.axis: extent.formula for extent in self.extents}
        return _arrays.describe(self.dtype, [formulas.get(*each) for each in enumerate(self.shape)])

    def _widen(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """`shape`, with the largest size along each axis that varies."""
        largest = {extent.axis: self.shape[extent.axis] for extent in self.extents}
        return tuple(largest.get(*each) for each in enumerate(shape))


def _read_signatures(file: BinaryIO) -> bytes:
    """The JSON between a module file's metadata and its blobs; see runtime/schema/FileFormat.h."""
    header = struct.Struct("<24xQQ")
    metadata_bytes, blobs_offset = header.unpack(file.read(header.size))
    start = file.seek(header.size + metadata_bytes)
    return file.read(blobs_offset - start).rstrip(b"\0")


class Image:
    """A module file, before it is loaded onto any device.

    `signatures` are given for a module that was just compiled. Unlike the ones stored in the file,
    they hold the examples' own classes and static data.
    """

    def __init__(
        self,
        contents: bytes | _held_files.HeldFile,
        signatures: Mapping[str, _signature.Signature] | None = None,
    ) -> None:
        self._contents = contents
        if isinstance(contents, bytes):
            self._handle = _native.Module.parse(contents)
        else:
            try:
                self._handle = _native.Module.load(contents.path)
            except _native.Error as error:
                raise _native.Error(str(error).removeprefix(f"{contents.path}: ")) from None
        self.is_loaded = signatures is None
        with self.open() as file:
            stored, self.narrows_weights = _signature.from_json(_read_signatures(file))
        self.signatures = signatures or stored

    @property
    def handle(self) -> _native.Module:
        """The runtime's module. Raises if its mapped file has been rewritten."""
        if not isinstance(self._contents, bytes):
            self._contents.check()
        return self._handle

    def open(self) -> BinaryIO:
        contents = self._contents
        return io.BytesIO(contents) if isinstance(contents, bytes) else open(contents.path, "rb")

    def find_function(
        self, name: str | None
    ) -> tuple[int, str, tuple[Port, ...], tuple[Port, ...]]:
        """The function's index, name, inputs and outputs."""
        index, name, *sides = self.handle.find_function(name)
        inputs, outputs = (
            tuple(
                Port(
                    port,
                    _arrays.DTYPES[element],
                    shape,
                    device,
                    donated,
                    cuts and Sharding(*cuts),
                    tuple(Extent(*each) for each in extents),
                    state,
                )
                for port, (element, shape), device, donated, cuts, extents, state in side
            )
            for side in sides
        )
        return index, name, inputs, outputs

    @cached_property
    def state_readers(self) -> dict[str, tuple[str, int]]:
        """For each piece of state, a function that reads it, and the index of that input."""
        readers: dict[str, tuple[str, int]] = {}
        for name in self.handle.list_functions():
            for index, port in enumerate(self.find_function(name)[2]):
                if port.state is not None:
                    readers.setdefault(port.state, (name, index))
        return readers


def join_devices(device: Devices) -> str | None:
    return device if device is None or isinstance(device, str) else ",".join(device)


class _LazyInstance:
    """The runtime's instance of a module on its devices, which is created on first use."""

    def __init__(self, image: Image, device: Devices, weights: _weights.Weights) -> None:
        self.image, self.device, self.weights = image, join_devices(device), weights
        # Keyed by process id: a forked child has neither the threads that run its parent's
        # devices, nor a thread that may hold its parent's lock.
        self._instances: dict[int, _native.Instance] = {}
        self._locks: dict[int, threading.RLock] = {}

    @property
    def lock(self) -> "threading.RLock":
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())

    def get(self) -> _native.Instance:
        return self._instances.get(os.getpid()) or self._create(os.getpid())

    def _create(self, process: int) -> _native.Instance:
        with self.lock:
            if process not in self._instances:
                paths = self.weights.paths
                try:
                    instance = _native.Instance(self.image.handle, self.device, paths)
                except _native.Error as error:
                    raise _native.Error(
                        _held_files.relabel(str(error), self.weights.files)
                    ) from None
                self._instances[process] = instance
            return self._instances[process]


class Function:
    """A function of a module. Weights are not among its inputs, nor is state if a `State` gave it.

    `dims` has the sizes that each dimension may have, and `constraints` what else must hold.
    """

    def __init__(
        self,
        instance: _LazyInstance,
        name: str | None,
        state: _native.State | None = None,
        pieces: Collection[str] = (),
    ) -> None:
        self._instance, self._state, image = instance, state, instance.image
        self._index, self.name, inputs, outputs = image.find_function(name)
        self._input_indices = [i for i, port in enumerate(inputs) if port.state not in pieces]
        self.inputs = tuple(inputs[index] for index in self._input_indices)
        self.outputs = tuple(port for port in outputs if port.state not in pieces)
        dimensions, self.constraints = image.handle.get_dimensions(self._index)
        self.dims = {
            dimension: set(choices) or range(lowest, highest + 1)
            for dimension, lowest, highest, choices in dimensions
        }
        self._varies = any(port.extents for port in self.inputs + self.outputs)
        names, has_weights = [port.name for port in self.inputs], bool(instance.weights)
        held_inputs = {port.name for port in inputs if port.state in pieces}
        is_held = [port.state in pieces for port in outputs]
        if signature := image.signatures.get(self.name):
            # An export drops an argument that the function only overwrites.
            signature = (
                signature.omit_state(
                    lambda leaf: (
                        leaf.name in held_inputs
                        or (leaf.is_ignored and _trees.get_key(f".{leaf.name}") in pieces)
                    ),
                    is_held,
                )
                if pieces
                else signature
            )
            self._convention: _calls.Convention = _calls.CheckedConvention(
                self.name,
                names,
                [port.name for port in self.outputs],
                has_weights,
                signature,
                takes_flat=image.is_loaded,
            )
        else:
            held = {index for index, each in enumerate(is_held) if each}
            self._convention = _calls.Convention(
                self.name, names, [port.name for port in outputs], has_weights, held
            )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Queues a call, and gives its results at once, as `Tensor`s.

        Arguments are arrays of NumPy, JAX or PyTorch, numbers, earlier results, or trees of those.
        Arrays in host memory are copied before this returns. CUDA arrays are read where they lie:
        write to them only on their library's current stream, or once the results are ready.
        """
        values = self._convention.bind(args, kwargs)
        shared: list[Any] = []
        inputs = [self._prepare(index, value, shared) for index, value in enumerate(values)]
        instance = self._instance.get()
        # Under a memory limit, two threads' uploads could leave room for neither of their calls.
        with self._instance.lock:
            handles = instance.call(
                self._index,
                [self._upload(instance, index, each) for index, each in enumerate(inputs)],
                self._state,
            )
        if shared:
            _dlpack.hold_up_writers(instance, shared, handles)
        if self._varies:
            return self._convention.rebuild(list(map(_inputs.wrap, handles)))
        results = zip(handles, self.outputs, strict=True)
        tensors = [Tensor(handle, port.dtype, port.shape) for handle, port in results]
        return self._convention.rebuild(tensors)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<weir.Function {self.name}({inputs}) -> ({outputs})>"

    def _upload(
        self, instance: _native.Instance, index: int, value: _native.Tensor | _arrays.Array
    ) -> _native.Tensor:
        if not isinstance(value, np.ndarray):
            return value
        shape = value.shape if self._varies else None
        return instance.put_input(
            self._index, self._input_indices[index], _arrays.as_bytes(value), shape
        )

    def _share(self, port: Port, value: Any, shared: list[Any]) -> Any:
        """A tensor of `value`'s own memory, if the devices can use that, or else `value`."""
        if not isinstance(value, Tensor):
            if _shards.is_spread(value):
                is_usable = port.sharding is not None or value.is_fully_replicated
            else:
                is_usable = _dlpack.find_gpu(value) is not None and any(
                    gpu is not None for gpu in self._instance.get().gpus
                )
            if not is_usable:
                return value
        shared.append(value)
        instance = self._instance.get()
        try:
            tensor = _inputs.wrap(
                _inputs.take_anywhere(
                    instance, value, port.device, port.sharding, None, copies_host_shards=True
                )
            )
        except (BufferError, _native.Error) as error:
            raise type(error)(f"input {port.name} of {self.name}: {error}") from None
        # Narrowing checks each integer, which is done on the host.
        return tensor.numpy() if _arrays.NARROWED.get(tensor.dtype) == port.dtype else tensor

    def _prepare(self, index: int, value: Any, shared: list[Any]) -> _native.Tensor | _arrays.Array:
        """Adds to `shared` an array that the call will read where it lies."""
        port = self.inputs[index]
        if isinstance(value, Tensor):
            if value.shape != value._padded_shape:
                value = self._share(port, value, shared)
        elif not isinstance(value, _HOST_VALUES):
            value = self._share(port, value, shared)
        try:
            array = value if isinstance(value, Tensor) else _arrays.convert(value, port.dtype)
        except OverflowError as error:
            raise OverflowError(f"input {port.name} of {self.name}: {error}") from None
        # The runtime checks the sizes that vary, since they depend on each other.
        if array.dtype != port.dtype or (
            array.shape != port.shape and port._widen(array.shape) != port.shape
        ):
            raise TypeError(
                f"input {port.name} of {self.name}: "
                f"found {_arrays.describe(array.dtype, array.shape)}, "
                f"expected {port._describe_type()}"
            )
        if not isinstance(array, Tensor):
            return array
        return array._handle.array if isinstance(array._handle, HostCopy) else array._handle


class State:
    """What a module's functions carry from call to call, such as one conversation's caches.

    Call it, or `state["name"]`, as the module, but without the arguments that are state. None takes
    the place of the results that are. Each piece starts as zeros, and stays on its devices.
    """

    def __init__(self, instance: _LazyInstance) -> None:
        self._instance, self._handle = instance, instance.get().make_state()
        self._functions: dict[str | None, Function] = {}
        self._readers = instance.image.state_readers

    @property
    def pieces(self) -> list[str]:
        """The name of each piece, such as `cache.0.k` for the argument `cache[0]["k"]`."""
        return list(self._readers)

    def __getitem__(self, name: str | None) -> Function:
        if name not in self._functions:
            self._functions[name] = Function(self._instance, name, self._handle, self._readers)
        return self._functions[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self[None](*args, **kwargs)

    def __repr__(self) -> str:
        return f"<weir.State of {len(self._readers)} pieces>"

    def reset(self) -> None:
        """Makes each piece zeros again, which also clears the failure of a call."""
        self._handle.reset()

    def get(self, piece: str) -> Tensor:
        """The piece as it is now. While the tensor lives, the next update copies the piece."""
        return _inputs.wrap(self._handle.get(piece))

    def set(self, piece: str, array: Any) -> None:
        """Replaces a piece by any array that a call would take for it."""
        if piece not in self._readers:
            raise _native.Error(f"the module has no piece of state '{piece}'")
        name, index = self._readers[piece]
        function, instance = Function(self._instance, name), self._instance.get()
        shared: list[Any] = []
        value = function._prepare(index, array, shared)
        if shared and not isinstance(array, Tensor):  # Its owner may write to it later.
            value = function._prepare(index, _arrays.to_numpy(array), [])
        self._handle.set(piece, function._upload(instance, index, value))

    def copy(self) -> "State":
        """A state that goes its own way from here. A piece is copied when either updates it."""
        other = State(self._instance)
        for piece in self._readers:
            other._handle.set(piece, self._handle.get(piece))
        return other


@contextmanager
def _atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A temporary file that is renamed to `path` once it is complete."""
    draft = Path(path).absolute().with_name(f".weir-{secrets.token_hex(8)}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            yield file
        draft.replace(draft.with_name(Path(path).name))
    finally:
        draft.unlink(missing_ok=True)


class Module:
    """What `compile` and `load` give: functions that share weights and devices.

    Calling a module calls its only function, or else `main`; `module["name"]` is another. Devices
    that were not named are chosen and opened at the first call. Any thread may call a module.
    """

    def __init__(self, image: Image, device: Devices, weights: _weights.Weights) -> None:
        self._instance = _LazyInstance(image, device, weights)
        self._functions: dict[str | None, Function] = {}
        if device is not None:
            self._instance.get()

    @property
    def functions(self) -> list[str]:
        return self._instance.image.handle.list_functions()

    @property
    def device_count(self) -> int:
        """How many logical devices the module was compiled for."""
        return self._instance.image.handle.count_devices()

    @property
    def devices(self) -> list[str]:
        """The physical device for each logical one. Opens the devices."""
        return self._instance.get().names

    def __getitem__(self, name: str | None) -> Function:
        if name not in self._functions:
            self._functions[name] = Function(self._instance, name)
        return self._functions[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self[None](*args, **kwargs)

    def __repr__(self) -> str:
        return f"<weir.Module {', '.join(self.functions)}>"

    def new_state(self) -> State:
        """A holder for the donated arguments, apart from any other. Opens the devices."""
        return State(self._instance)

    def put(self, array: Any, device: int = 0) -> Tensor:
        """Copies an array to a logical device once, for many calls. Its type is kept as it is."""
        instance = self._instance.get()
        if self._find_gpu(device) is not None and _dlpack.find_gpu(array) is not None:
            return self.from_dlpack(array, device, copy=True).wait()
        return _inputs.wrap(_inputs.upload(instance, device, array))

    def from_dlpack(
        self, array: Any, device: int | None = None, *, copy: bool | None = None
    ) -> Tensor:
        """A tensor that shares an array's memory. Do not write to that while the tensor is in use.

        By default the tensor is on a logical device of the array's GPU, or else on device 0, and a
        JAX array keeps its shards. With `copy=None` the array is copied only if the device cannot
        use it as it lies; `copy=False` raises BufferError instead.
        """
        instance = self._instance.get()
        if device is None:
            handle = _inputs.take_anywhere(instance, array, 0, None, copy)
        else:
            self._find_gpu(device)  # Checks the index.
            handle = _inputs.take(instance, device, _arrays.unwrap_keys(array), copy)
        _dlpack.hold_up_writers(instance, [array] if copy else [], [handle])
        return _inputs.wrap(handle)

    def from_shards(
        self,
        shards: Sequence[Any],
        shape: Sequence[int],
        sharding: Sharding,
        *,
        copy: bool | None = None,
    ) -> Tensor:
        """A sharded tensor of `shape`, from a tensor or an array for each logical device.

        The shards are shared as by `from_dlpack`. One that lacks its tile's padding is copied.
        """
        instance = self._instance.get()
        handle = _inputs.assemble(instance, shards, shape, sharding, copy)
        _dlpack.hold_up_writers(instance, shards if copy else [], [handle])
        return _inputs.wrap(handle)

    def _find_gpu(self, device: int) -> int | None:
        gpus = self._instance.get().gpus
        if not 0 <= device < len(gpus):
            raise _native.Error(f"found device index {device}, expected one below {len(gpus)}")
        return gpus[device]

    def to(self, device: Devices = None, *, weights: Any = None) -> "Module":
        """The same module on other devices, or with other weights. This one stays as it is."""
        old = self._instance
        narrows = old.image.narrows_weights
        return Module(
            old.image,
            old.device if device is None else device,
            old.weights if weights is None else _weights.prepare(weights, narrows=narrows),
        )

    def save(self, path: PathLike, *, weights: PathLike | None = None) -> None:
        """Writes the module file, which holds no weights. `weights` names a file for those."""
        if weights is not None and not self._instance.weights:
            raise ValueError(f"the module has no weights to write to {weights}")
        if weights is not None and os.path.realpath(weights) == os.path.realpath(path):
            raise ValueError(
                f"found {path} for both the module and its weights, expected two files"
            )
        self._instance.weights.check_output("the module", path)
        # A checkpoint that is one file is written back as it was read.
        if weights is not None and len(self._instance.weights.files) > 1:
            self._instance.weights.check_output("weights", weights)
        if weights is not None and self._instance.weights.has_unusable_keys():
            self._instance.get()  # The runtime raises if the module needs what cannot be read.
        with _atomic_write(path) as file, self._instance.image.open() as contents:
            shutil.copyfileobj(contents, file)
            if weights is not None:
                with _atomic_write(weights) as checkpoint:
                    self._instance.weights.write(checkpoint)


def load(source: PathLike | bytes, *, device: Devices = None, weights: Any = None) -> Module:
    """Loads a module from a file or its bytes. A module holds native code: load only trusted ones.

    `device` and `weights` are as for `compile`. The files may change once this has returned.
    """
    if isinstance(source, bytes):
        image = Image(source)
    else:
        try:
            is_small = os.path.getsize(source) <= _MAX_UNMAPPED_BYTES
            image = Image(
                Path(source).read_bytes() if is_small else _held_files.hold([os.fspath(source)])[0]
            )
        except OSError as error:
            raise _native.Error(f"cannot open '{source}': {error.strerror}") from None
        except _native.Error as error:
            raise _native.Error(f"{source}: {error}") from None
    return Module(image, device, _weights.prepare(weights, narrows=image.narrows_weights))
