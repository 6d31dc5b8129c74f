"""The sizes that a module's dimensions may have."""

import operator
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

Dims: TypeAlias = Mapping[str, int | range | Sequence[int] | Set[int]]
# A range with a step of 1, or choices in rising order. Never empty.
Sizes: TypeAlias = range | list[int]

_FORMS = "a size, a range, a tuple (lowest, highest) or a set of choices"


@dataclass(frozen=True)
class Extent:
    """An axis of a port whose size varies."""

    __module__ = "weir"

    axis: int
    formula: str  # In terms of the function's dimensions, as in "2*n + 1".
    min: int
    max: int


def _to_size(value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"found {value!r}, expected {_FORMS}")
    if not 0 <= (size := operator.index(value)) < 2**31:
        raise ValueError(f"found {size}, expected a size from 0 to {2**31 - 1}")
    return size


def _to_sizes(value: Any) -> Sizes:
    sizes: Sizes
    if isinstance(value, tuple) and len(value) == 2:
        sizes = range(_to_size(value[0]), _to_size(value[1]) + 1)
    elif isinstance(value, range) and value and value.step == 1:
        sizes = range(_to_size(value[0]), _to_size(value[-1]) + 1)
    elif isinstance(value, list) and len(value) == 2:
        raise ValueError(
            f"{value} is ambiguous; write {tuple(value)} for a range, or "
            f"{{{value[0]}, {value[1]}}} for two choices"
        )
    elif isinstance(value, list | range | Set):
        sizes = sorted(set(map(_to_size, value)))
    else:
        sizes = [_to_size(value)]
    if not sizes:
        raise ValueError(f"found {value!r}, which allows no size")
    return sizes


def parse(dims: Dims | None) -> dict[str, Sizes]:
    if dims is not None and not isinstance(dims, Mapping):
        raise TypeError(f"dims: found a {type(dims).__name__}, expected a dictionary by name")
    parsed = {}
    for name, value in (dims or {}).items():
        try:
            parsed[str(name)] = _to_sizes(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"dims[{name!r}]: {error}") from None
    return parsed


def to_flag(name: str, sizes: Sizes) -> str:
    is_range = isinstance(sizes, range)
    return f"--dim={name}=" + (
        f"{sizes[0]}..{sizes[-1]}" if is_range else ",".join(map(str, sizes))
    )
