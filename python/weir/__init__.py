"""Compiles JAX, PyTorch and StableHLO programs, and runs them on any mix of CPUs and GPUs.

model = weir.compile(predict, params, x, weights=params)
y = model(x).numpy()
"""

from typing import TypeVar

from weir import _native
from weir._compile import CompileError, compile, export
from weir._dims import Extent
from weir._module import Function, Module, Port, State, load
from weir._native import Error
from weir._shards import Sharding
from weir._tensor import Tensor

__all__ = [
    "CompileError",
    "Error",
    "Extent",
    "Function",
    "Module",
    "Port",
    "Sharding",
    "State",
    "Tensor",
    "barrier",
    "compile",
    "devices",
    "export",
    "load",
    "transfer",
]
__version__: str = _native.version

_Tree = TypeVar("_Tree")


def devices() -> list[str]:
    """The name of each device on this machine, as in `["cpu:0", "cuda:0"]`."""
    return _native.list_devices()


def transfer(x: _Tree, device: int, *, source: int = 0) -> _Tree:
    """In a JAX function: moves an array, or a tree of them, to a logical device.

    Under plain JAX it does nothing. Its gradient is sent back to device `source`, which should be
    where `x` is.
    """
    from weir import _placement

    return _placement.transfer(x, device, source)


def barrier(x: _Tree) -> _Tree:
    """In a JAX function: ends the partition that makes an array, or each of a tree of them.

    Under plain JAX it does nothing. Its gradient gets a barrier too.
    """
    from weir import _placement

    return _placement.barrier(x)
