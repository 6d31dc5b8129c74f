"""A case: a JAX function, its arguments, and how close to XLA's results Weir's must be."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
Params: TypeAlias = dict[str, Array]
Tree: TypeAlias = Any
Builder: TypeAlias = Callable[..., "Case"]
B = TypeVar("B", bound=Builder)


def configure_jax() -> None:
    """Asks for the CPU and for path-free locations. Call before JAX computes anything."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_hlo_source_file_canonicalization_regex", r".*[/\\]")


def export(function: Callable[..., Tree], *arguments: Tree, **jit_options: Any) -> str:
    """The StableHLO text of `function`, as a user would export it."""
    return jax.export.export(jax.jit(function, **jit_options))(*arguments).mlir_module()


class Random:
    """Seeded float32 and int32 arrays."""

    def __init__(self, seed: int = 0) -> None:
        self._generator = np.random.default_rng(seed)

    def normal(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> np.ndarray:
        values = self._generator.standard_normal(shape, np.float32)
        return np.asarray(values * scale + mean, np.float32)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self._generator.uniform(low, high, shape).astype(np.float32)

    def integers(self, *shape: int, low: int = 0, high: int) -> np.ndarray:
        return self._generator.integers(low, high, shape, np.int32)

    def matrix(self, *shape: int) -> np.ndarray:
        """A right-hand matrix, or a stack of them, that keeps its input's variance."""
        return self.normal(*shape, scale=shape[-2] ** -0.5)


@dataclass(frozen=True)
class ExportedCase:
    """A program's text, its flat arguments and the right results."""

    text: str
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    inputs: list[np.ndarray] = field(default_factory=list)
    expected: list[np.ndarray] = field(default_factory=list)
    rtol: float = 0
    atol: float = 0


@dataclass(frozen=True)
class Case:
    """`function(params, *inputs)`, or `function(*inputs)` when there are no weights."""

    function: Callable[..., Tree]
    inputs: tuple[Tree, ...]
    params: Params | None = None
    rtol: float = 1e-5
    atol: float = 1e-5
    donate: tuple[int, ...] = ()
    keep_unused: bool = False
    devices: int = 1  # How many devices the program places work on.
    refuse: tuple[str, ...] = ()  # If set, compiling must fail with all these words.
    schedule: dict[str, Any] = field(default_factory=dict)  # See streams.py.

    def export(self) -> ExportedCase:
        """Exports the function and, unless it is to be refused, runs it under XLA."""
        arguments = self.inputs if self.params is None else (self.params, *self.inputs)
        jitted = jax.jit(self.function, donate_argnums=self.donate, keep_unused=self.keep_unused)
        exported = jax.export.export(jitted)(*arguments)
        if self.refuse:
            return ExportedCase(exported.mlir_module())

        # Inputs that jit dropped are left out. Unused weights stay, as they do in checkpoints.
        weights = {name: np.asarray(array) for name, array in (self.params or {}).items()}
        numbered = enumerate(jax.tree.leaves(self.inputs), start=len(weights))
        inputs = [np.asarray(x) for index, x in numbered if index in exported.module_kept_var_idx]
        results = jitted(*jax.tree.map(np.array, arguments))  # Copies, since XLA may donate them.
        expected = [np.asarray(result) for result in jax.tree.leaves(results)]
        return ExportedCase(exported.mlir_module(), weights, inputs, expected, self.rtol, self.atol)


class Suite(dict[str, Builder]):
    """Cases by name. Nothing is allocated until one is built."""

    def add(self, builder: B) -> B:
        self[builder.__name__] = builder
        return builder

    def build(self, name: str, **options: Any) -> Case:
        return self[name](Random(), **options)
