"""Programs that are exported once with symbolic shapes, and called at several sizes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.e2e.cases.case import Case, Random
from tests.e2e.support.tools import Module, Weir, assert_close, repeat_flag

Sizes = dict[str, int]
Ranges = Mapping[str, tuple[int, int]]


@dataclass(frozen=True)
class Call:
    sizes: Sizes
    inputs: list[np.ndarray]
    expected: list[np.ndarray]


@dataclass(frozen=True)
class SymbolicCase:
    """A program's text, the range of each of its dimensions, and calls with the right results."""

    text: str
    ranges: Ranges
    weights: dict[str, np.ndarray]
    calls: list[Call]
    rtol: float
    atol: float

    @property
    def flags(self) -> list[object]:
        return repeat_flag(
            "--dim", (f"{n}={low}..{high}" for n, (low, high) in self.ranges.items())
        )

    def check(self, weir: Weir, *flags: object) -> Module:
        """Compiles once, and asserts that each call gives the right results."""
        module = weir.compile(self.text, *self.flags, *flags, weights=self.weights)
        for call in self.calls:
            try:
                assert_close(module.run(*call.inputs), call.expected, self.rtol, self.atol)
            except Exception as error:
                error.add_note(f"with the sizes {call.sizes}")
                raise
        return module


class _Abstract(Random):
    """Gives tracers, so that shapes may be symbolic."""

    def normal(self, *shape: Any, **_: float) -> Any:
        return jnp.zeros(shape, np.float32)

    uniform = normal

    def integers(self, *shape: Any, **_: Any) -> Any:
        return jnp.zeros(shape, np.int32)


def export_case(
    build: Callable[..., Case],
    sizes: Mapping[str, Sequence[int]],
    platforms: Sequence[str] | None = None,
) -> SymbolicCase:
    """Exports `build(rng, **sizes)`, and runs it under XLA with each column of `sizes`.

    A dimension's range is from the least of its sizes to the greatest. Weights must be drawn first.
    """
    calls = []
    for column in zip(*sizes.values(), strict=True):
        values = dict(zip(sizes, column, strict=True))
        case = build(Random(), **values)
        weights = () if case.params is None else (case.params,)
        lowered = jax.jit(case.function).lower(*weights, *case.inputs)
        results = lowered.compile({"xla_backend_optimization_level": 0})(*weights, *case.inputs)
        inputs, expected = (
            [np.asarray(x) for x in jax.tree.leaves(t)] for t in (case.inputs, results)
        )
        calls.append(Call(values, inputs, expected))

    ranges = {name: (min(values), max(values)) for name, values in sizes.items()}
    constraints = [f"{name} >= {low}" for name, (low, _) in ranges.items() if low > 1]
    symbols = jax.export.symbolic_shape(", ".join(sizes), constraints=constraints)
    shapes = jax.eval_shape(
        lambda: build(_Abstract(), **dict(zip(sizes, symbols, strict=True))).inputs
    )
    jitted = jax.jit(case.function, donate_argnums=case.donate, keep_unused=True)
    text = jax.export.export(jitted, platforms=platforms)(*weights, *shapes).mlir_module()
    arrays = {name: np.asarray(array) for name, array in (case.params or {}).items()}
    return SymbolicCase(text, ranges, arrays, calls, case.rtol, case.atol)
