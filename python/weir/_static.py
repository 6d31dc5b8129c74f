"""The parts of a tree that are not arrays, as JSON: keys, classes, static fields and constants.

Every value has a description, by which another process can recognise it. Plain data can also be
made again from its description. Classes and functions are looked up by name among the modules that
are already imported: nothing is imported, evaluated or unpickled.
"""

import contextlib
import copy
import dataclasses
import enum
import functools
import hashlib
import json
import re
import sys
import types
import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from weir import _arrays

# How far a description follows the attributes of objects, which may form cycles.
_MAX_DEPTH = 4
# The classes that this process has described. A class defined in a function has no global name.
_CLASSES: weakref.WeakValueDictionary[tuple[str, str], type] = weakref.WeakValueDictionary()
_UNKNOWN = object()


def _look_up(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _list_contents(value: Any) -> Any:
    """The state that distinguishes an object, other than plain data, from others of its class."""
    match value:
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names
        case types.FunctionType():
            cells = [cell for cell in value.__closure__ or () if cell != types.CellType()]
            return value.__code__, value.__defaults__, [cell.cell_contents for cell in cells]
        case types.MethodType():
            return value.__func__, value.__self__
        case functools.partial():
            return value.func, value.args, value.keywords
        case types.ModuleType():
            return value.__name__
        case _ if hasattr(type(value), "__array__") and hasattr(value, "shape"):
            array = _arrays.to_numpy(value)
            return array.dtype, array.shape, hashlib.sha1(array.tobytes()).digest()
        case Mapping():
            return dict(value)
    cls: Any = type(value)
    if cls.__repr__ is object.__repr__:
        return object.__getstate__(value)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def describe(value: Any, depth: int = 0) -> Any:
    def describe_all(values: Any) -> list[Any]:
        return [describe(each, depth) for each in values]

    cls = type(value)
    if isinstance(value, enum.Enum):
        return {"enum": [describe(cls), describe(value.value, depth)]}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.number | np.bool) and value.itemsize <= 8:
        return describe(value.item())
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.dtype):
        return {"dtype": value.name}
    if isinstance(value, type):
        _CLASSES[value.__module__, value.__qualname__] = value
        return {"class": value.__qualname__, "module": value.__module__}
    if cls in (tuple, list):
        return {cls.__name__: describe_all(value)}
    if cls in (set, frozenset):
        return {cls.__name__: sorted(describe_all(value), key=_fingerprint)}
    if cls is dict:
        return {"dict": describe_all(value.items())}
    name = [getattr(value, "__module__", None), getattr(value, "__qualname__", None)]
    name[1] = name[1] or getattr(value, "__name__", None)
    if all(isinstance(part, str) for part in name) and _look_up(*map(str, name)) is value:
        return {"global": name}
    if depth == _MAX_DEPTH:
        return {"object": [describe(cls)]}
    if dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
    elif not (isinstance(value, tuple) and (fields := getattr(value, "_fields", []))):
        text = _fingerprint(describe(_list_contents(value), depth + 1))
        return {"object": [describe(cls), hashlib.sha1(text.encode()).hexdigest()]}
    contents = {field: describe(getattr(value, field, None), depth + 1) for field in fields}
    return {"record": [describe(cls), list(contents.items())]}


def restore(description: Any) -> Any:
    """The value that was described. Raises LookupError if this process cannot make or find it."""
    found: Any = None
    match description:
        case None | int() | float() | str():
            return description
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"dtype": name} if name in np.sctypeDict:
            return np.dtype(name)
        case {"tuple": items}:
            return tuple(map(restore, items))
        case {"list": items}:
            return list(map(restore, items))
        case {"set": items}:
            return set(map(restore, items))
        case {"frozenset": items}:
            return frozenset(map(restore, items))
        case {"dict": items}:
            return dict(map(restore, items))
        case {"global": [module, name]}:
            found = _look_up(module, name)
        case {"class": name, "module": module}:
            # A script may define the class that the saving process imported.
            places = (
                _look_up(module, name),
                _CLASSES.get((module, name)),
                _look_up("__main__", name),
            )
            found = next((each for each in places if isinstance(each, type)), None)
        case {"enum": [name, value]} if issubclass(cls := restore(name), enum.Enum):
            with contextlib.suppress(ValueError):
                found = cls(restore(value))
        case {"record": [name, fields]}:
            cls = restore(name)
            if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
                with contextlib.suppress(TypeError):  # The class's fields have changed since.
                    found = cls(**{field: restore(value) for field, value in fields})
    if found is None:
        raise LookupError(description)
    return found


def _fingerprint(description: Any) -> str:
    """Leaves out where classes are defined: `__main__` in one process is a module in another."""
    return re.sub(r', "module": "[^"]*"', "", json.dumps(description))


class Static:
    """A value that a program was compiled for, and that a call must give again."""

    def __init__(self, description: Any) -> None:
        self.description = description
        self.fingerprint = _fingerprint(description)
        self._value: Any = _UNKNOWN
        self._snapshot: Any = _UNKNOWN  # A deep copy, in case `_value` is mutated.
        self.is_original = False

    @classmethod
    def of(cls, value: Any) -> Self:
        static = cls(describe(value))
        static._remember(value)
        static.is_original = True
        return static

    def _remember(self, value: Any) -> None:
        self._value = self._snapshot = value
        # Not everything can be copied, or equals its copy.
        with contextlib.suppress(Exception):
            if (snapshot := copy.deepcopy(value)) == value:
                self._snapshot = snapshot

    def get(self) -> Any:
        """The value, or the last that matched it. Raises LookupError as `restore` does."""
        if self._value is _UNKNOWN:
            self._remember(restore(self.description))
        return self._value

    def is_described_by(self, value: Any) -> bool:
        """Unlike `==`, this tells 1 from 1.0, and finds NaN the same as NaN."""
        return _fingerprint(describe(value)) == self.fingerprint

    def matches(self, value: Any) -> bool:
        """Compares as JAX does. After loading, there may be only the description to go by."""
        with contextlib.suppress(ValueError):  # `==` on arrays has no single truth value.
            if value is self._snapshot or value == self._snapshot:
                return True
        if self.is_original or not self.is_described_by(value):
            return False
        self._remember(value)
        return True

    def __str__(self) -> str:
        try:
            self.get()
            return repr(self._snapshot)
        except LookupError:
            return self.fingerprint
