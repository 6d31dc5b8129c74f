"""Arrays that are spread over devices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weir import _dlpack


@dataclass(frozen=True)
class Sharding:
    """Dimension `d` is padded at its end, and cut into `tiles[d]` equal pieces.

    Logical device `i` holds the tile `tile_of_device[i]`, counted in row-major order.
    """

    __module__ = "weir"

    tiles: tuple[int, ...]
    tile_of_device: tuple[int, ...]

    def __post_init__(self) -> None:
        if min(self.tiles, default=1) < 1 or set(self.tile_of_device) != set(
            range(min(math.prod(self.tiles), len(self.tile_of_device) + 1))
        ):
            raise ValueError(
                f"found the tiles {self.tile_of_device} on the devices, expected each of the "
                f"tiles of {self.tiles}, and no other"
            )

    def tile_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of every device's tile, padding included."""
        return tuple(-(-size // count) for size, count in zip(shape, self.tiles, strict=True))

    def index(self, shape: Sequence[int], device: int) -> tuple[slice, ...]:
        """The part of an array of `shape` that `device` holds."""
        place = map(int, np.unravel_index(self.tile_of_device[device], self.tiles))
        return tuple(
            slice(min(at * size, whole), min((at + 1) * size, whole))
            for at, size, whole in zip(place, self.tile_shape(shape), shape, strict=True)
        )

    def shard_shape(self, shape: Sequence[int], device: int) -> tuple[int, ...]:
        """The shape of that part."""
        return tuple(part.stop - part.start for part in self.index(shape, device))


def is_spread(value: Any) -> bool:
    """Whether `value` is a JAX array on several devices, all of them in this process."""
    return (
        _dlpack.is_from("jax", "Array", value)
        and hasattr(value, "sharding")  # A tracer has none.
        and len(value.sharding.device_set) > 1
        and value.is_fully_addressable
        and value.size > 0
    )


def deal_out(
    array: Any, gpus: Sequence[int | None], wanted: Sharding | None
) -> tuple[Sharding, list[Any]] | None:
    """One of a JAX array's shards for each logical device, or None if there are too few devices.

    A device gets a shard that is on its own GPU, and has the `wanted` tile, where there is one.
    """
    shape = array.sharding.shard_shape(array.shape)
    tiles = tuple(whole // size for whole, size in zip(array.shape, shape, strict=True))
    count = math.prod(tiles)
    if count > len(gpus):
        return None
    anywhere: dict[int, Any] = {}
    by_gpu: dict[int | None, dict[int, Any]] = {}
    for shard in array.addressable_shards:
        tile = 0
        for part, size, cuts in zip(shard.index, shape, tiles, strict=True):
            tile = tile * cuts + (part.start or 0) // size
        anywhere[tile] = by_gpu.setdefault(_dlpack.find_gpu(shard.data), {})[tile] = shard.data
    nearby = [by_gpu.get(gpu, anywhere) for gpu in gpus]
    in_turn = [device % count for device in range(len(gpus))]
    preferred = wanted.tile_of_device if wanted and wanted.tiles == tiles else in_turn
    chosen = [
        tile if tile in near else next(iter(near))
        for tile, near in zip(preferred, nearby, strict=True)
    ]
    if len(set(chosen)) < count:
        chosen = list(preferred)
    shards = [near.get(tile, anywhere[tile]) for tile, near in zip(chosen, nearby, strict=True)]
    return Sharding(tiles, tuple(chosen)), shards
