"""Modules, and calls of their functions."""

import os
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from weir import _arrays, _native, _trees, _weights
from weir._arrays import Tensor

Devices: TypeAlias = str | Sequence[str] | None
PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Port:
    """An input or an output of a function."""

    name: str
    dtype: _arrays.Dtype
    shape: tuple[int, ...]
    device: int  # The logical device that it lives on.
    donated: bool  # An input that the call consumes, or the output that takes its memory.

    def __str__(self) -> str:
        return f"{self.name}: {_arrays.describe(self.dtype, self.shape)}"


@dataclass(frozen=True)
class Convention:
    """What a Python function says about its arguments and results, and a module file does not."""

    # In order: for each keyword, how its ports' names start. None if the program ignores it.
    parameters: Mapping[str, str | None]
    rebuild: _trees.Rebuild


@dataclass(frozen=True)
class Image:
    """A module before it is on any device."""

    handle: _native.Module
    source: Path | bytes
    conventions: Mapping[str, Convention] = field(default_factory=dict)
    scratch: _weights.Scratch | None = None  # Holds `source`.


def join_devices(device: Devices) -> str | None:
    return device if device is None or isinstance(device, str) else ",".join(device)


class _Placement:
    """Puts a module on its devices when that is first needed."""

    def __init__(self, image: Image, device: Devices, weights: _weights.Weights) -> None:
        self.image, self.device, self.weights = image, join_devices(device), weights
        self._instance: _native.Instance | None = None
        self._lock = threading.Lock()

    def get(self) -> _native.Instance:
        with self._lock:
            if self._instance is None:
                handle, paths = self.image.handle, self.weights.paths
                self._instance = _native.Instance(handle, self.device, paths)
            return self._instance


class Function:
    """A function of a module. Weights are not among its inputs."""

    def __init__(self, placement: _Placement, name: str | None) -> None:
        self._placement = placement
        self._index, self.name, *ports = placement.image.handle.find_function(name)
        self.inputs, self.outputs = (
            tuple(
                Port(name, _arrays.DTYPES[element], shape, device, donated)
                for name, (element, shape), device, donated in side
            )
            for side in ports
        )
        roots = (_trees.get_root(port.name) for port in self.inputs)
        convention = placement.image.conventions.get(self.name) or Convention(
            {root: root for root in roots},
            _trees.infer_structure([port.name for port in self.outputs]),
        )
        self._rebuild = convention.rebuild
        # A parameter that is used, and yet has no port, holds weights.
        self._parameters = {
            keyword: prefix
            for keyword, prefix in convention.parameters.items()
            if prefix is None or any(_trees.is_under(port.name, prefix) for port in self.inputs)
        }

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Queues a call, and gives its results at once, as `Tensor`s.

        Arguments are arrays of NumPy, JAX or PyTorch, numbers, earlier results, or trees of those.
        Arrays are copied before this returns.
        """
        is_flat = not kwargs and len(args) == len(self.inputs) and all(map(_trees.is_array, args))
        values = args if is_flat else self._bind(args, kwargs)
        instance = self._placement.get()
        handles = [self._prepare(instance, index, value) for index, value in enumerate(values)]
        results = zip(instance.call(self._index, handles), self.outputs, strict=True)
        return self._rebuild([Tensor(handle, port.dtype, port.shape) for handle, port in results])

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<weir.Function {self.name}({inputs}) -> ({outputs})>"

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The value for each input."""
        usage = f"{self.name}({', '.join(self._parameters)})"
        if len(args) > len(self._parameters):
            advice = "; weights are not passed to a call" if self._placement.weights.flags else ""
            raise TypeError(f"found {len(args)} arguments, expected {usage}{advice}")
        given = dict(zip(self._parameters, args, strict=False))
        for keyword in kwargs:
            if keyword in given:
                raise TypeError(f"found two values for '{keyword}' of {usage}")
            if keyword not in self._parameters:
                raise TypeError(f"found an argument '{keyword}', expected {usage}")
        leaves: dict[str, Any] = {}
        for keyword, value in (given | dict(kwargs)).items():
            if prefix := self._parameters[keyword]:
                leaves.update(_trees.flatten(prefix, value))
        if missing := [str(port) for port in self.inputs if port.name not in leaves]:
            raise TypeError(f"{usage} lacks an array for {', '.join(missing)}")
        return [leaves[port.name] for port in self.inputs]

    def _prepare(self, instance: _native.Instance, index: int, value: Any) -> _native.Tensor:
        port = self.inputs[index]
        try:
            array = value if isinstance(value, Tensor) else _arrays.convert(value, port.dtype)
        except OverflowError as error:
            raise OverflowError(f"input {port.name} of {self.name}: {error}") from None
        if array.dtype != port.dtype or array.shape != port.shape:
            raise TypeError(
                f"input {port.name} of {self.name}: "
                f"found {_arrays.describe(array.dtype, array.shape)}, "
                f"expected {_arrays.describe(port.dtype, port.shape)}"
            )
        if isinstance(array, Tensor):
            return array._handle
        return instance.put_input(self._index, index, _arrays.as_bytes(array))


def _replace(path: PathLike, source: Path | bytes) -> None:
    """A module that has the old file mapped keeps it."""
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        copy = Path(folder, "copy")
        if isinstance(source, bytes):
            copy.write_bytes(source)
        else:
            shutil.copyfile(source, copy)
        copy.replace(path)


class Module:
    """What `compile` and `load` give: functions that share weights and devices.

    Calling it calls its only function, or else `main`; `module["name"]` is another. Devices that
    were not named are chosen and opened at the first call. Any thread may call it.
    """

    def __init__(self, image: Image, device: Devices, weights: _weights.Weights) -> None:
        self._placement = _Placement(image, device, weights)
        self._functions: dict[str | None, Function] = {}
        if device is not None:
            self._placement.get()

    @property
    def functions(self) -> list[str]:
        return self._placement.image.handle.list_functions()

    @property
    def device_count(self) -> int:
        """How many logical devices it was compiled for."""
        return self._placement.image.handle.count_devices()

    @property
    def devices(self) -> list[str]:
        """The device that plays each logical one. Opens them."""
        return self._placement.get().list_devices()

    def __getitem__(self, name: str | None) -> Function:
        if name not in self._functions:
            self._functions[name] = Function(self._placement, name)
        return self._functions[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self[None](*args, **kwargs)

    def __repr__(self) -> str:
        return f"<weir.Module {', '.join(self.functions)}>"

    def put(self, array: Any, device: int = 0) -> Tensor:
        """Copies an array to a logical device once, for many calls. Its type is kept as it is."""
        host = _arrays.to_numpy(array)
        if host.dtype not in _arrays.ELEMENTS:
            raise TypeError(f"found an array of {host.dtype}, expected one of numbers")
        element, data = _arrays.ELEMENTS[host.dtype], _arrays.as_bytes(host)
        handle = self._placement.get().put(device, element, host.shape, data)
        return Tensor(handle, host.dtype, host.shape)

    def to(self, device: Devices = None, *, weights: Any = None) -> "Module":
        """The same module on other devices, or with other weights. This one stays as it is."""
        old = self._placement
        return Module(
            old.image,
            old.device if device is None else device,
            old.weights if weights is None else _weights.prepare(weights),
        )

    def save(self, path: PathLike, *, weights: PathLike | None = None) -> None:
        """Writes the module. It holds no weights: `weights` names a safetensors file for them."""
        paths = self._placement.weights.paths
        if weights is not None:
            if len(paths) != 1:
                raise ValueError(f"the module has {len(paths)} weights files, expected one to copy")
            _replace(weights, Path(paths[0]))
        _replace(path, self._placement.image.source)


def load(source: PathLike | bytes, *, device: Devices = None, weights: Any = None) -> Module:
    """Loads a module from a file, or from a file's bytes. It holds native code, so trust it first.

    `device` and `weights` are as for `compile`.
    """
    if isinstance(source, bytes):
        image = Image(_native.Module.parse(source), source)
    else:
        image = Image(_native.Module.load(os.fspath(source)), Path(source).resolve())
    return Module(image, device, _weights.prepare(weights))
