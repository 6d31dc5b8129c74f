"""The seeded random JAX programs, with symbolic dimensions in random ranges.

A program is traced twice with the same choices: first to learn its arguments, and then on them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim

from tests.e2e.support.random_jax import (
    MAX_EXACT,
    OP_WEIGHTS,
    SIZES,
    SMALL,
    XLA_OPTIONS,
    Generator,
    Shape,
    Value,
    evaluate,
    get_ranges,
    least,
    most,
)
from tests.e2e.support.symbolic import Call, SymbolicCase

CAPACITIES = (*(size for size in SIZES if size > 1), 4, 8, 16, 32, 64, 128, 256, 4096, 4999, 70_000)


@dataclass(frozen=True)
class Argument:
    shape: Shape
    dtype: Any
    low: Any = -SMALL
    high: Any = SMALL

    def draw(self, numbers: np.random.Generator, sizes: dict[str, int]) -> np.ndarray:
        shape = [evaluate(size, sizes) for size in self.shape]
        return numbers.integers(self.low, evaluate(self.high, sizes) + 1, shape).astype(self.dtype)


class SymbolicGenerator(Generator):
    def __init__(self, seed: int, tracers: Iterator[Any] | None = None) -> None:
        super().__init__(seed)
        self.tracers = tracers
        self.arguments: list[Argument] = []
        names = []
        for letter in "abc"[: self.choice((1, 2, 2, 3))]:
            limit = 20 if names and self._maybe(0.7) else self.max_elements ** self.uniform(0.4, 1)
            high = self.choice([size for size in CAPACITIES if size <= limit][-12:])
            names.append(f"{letter}_{min(self.choice((1, 1, 1, 2, 3, 5)), high - 1)}_{high}")
        self.ranges = get_ranges(names)
        self.symbols: Sequence[Any] = ()

    def make_symbols(self) -> Sequence[Any]:
        constraints = [f"{name} >= {low}" for name, (low, _) in self.ranges.items() if low > 1]
        return jax.export.symbolic_shape(", ".join(self.ranges), constraints=constraints)

    # Shapes and operands.

    def _size(self, limit: float) -> Any:
        a, b = self.choice(self.symbols), self.choice(self.symbols)
        size = self.choice((a, a, a, a, a, a, b, b, 2 * a, a + b, a + 3, (a + 1) // 2, a * b))
        return size if most(size) <= limit and self._maybe(0.8) else self._fixed_size(limit)

    def _part(self, size: Any) -> Any:
        if isinstance(size, int) or self._maybe(0.4):
            return super()._part(size)
        other = self.choice((self._fixed_size(most(size)), self.choice(self.symbols)))
        return self.choice(((size + 1) // 2, min_dim(size, other), max_dim(size - 2, 1)))

    def _factors(self, sizes: Sequence[Any]) -> list[Any]:
        varying = [size for size in sizes if not isinstance(size, int)]
        return super()._factors([size for size in sizes if isinstance(size, int)]) + 2 * varying

    def _take(self, argument: Argument) -> Any:
        self.arguments.append(argument)
        return next(self.tracers) if self.tracers else jnp.zeros(argument.shape, argument.dtype)

    def _argument(self, shape: Sequence[Any], dtype: Any) -> Value:
        return Value(self._take(Argument(tuple(shape), dtype)), SMALL)

    def _index_argument(self, shape: Sequence[Any], count: Any) -> Any:
        return self._take(Argument(tuple(shape), np.int32, -1, count))

    # Ops that take a size.

    def _pick_dim(self, x: Value) -> int:
        varying = [d for d, size in enumerate(x.shape) if not isinstance(size, int)]
        return self.choice(varying or range(x.rank))

    def cut(self, x: Value) -> Value:
        d = self._pick_dim(x)
        part, step = self._part(x.shape[d]), self.choice((2, 3, -1, -2))
        where = self.choice((np.s_[:part], np.s_[-part:], np.s_[::step], np.s_[-1], np.s_[1:]))
        if isinstance(where, slice) and where.start == 1 and least(x.shape[d]) == 1:
            # Nothing may be left, which few ops can take.
            rest = x.array[(*[np.s_[:]] * d, where)]
            return x.holding(lax.concatenate(self._shuffled([rest, x.array]), d))
        return x.holding(x.array[(*[np.s_[:]] * d, where)])

    def extend(self, x: Value) -> Value:
        config = [(0, 0, 0)] * x.rank
        d = self._pick_dim(x)
        room = self.max_elements * most(x.shape[d]) / x.capacity
        low, high = (self.choice((0, 1, self._size(room), -x.shape[d] % 4)) for _ in range(2))
        config[d] = (low, high, self.choice((0, 0, 1)))
        filler = self._operand((), x.dtype)
        return Value(lax.pad(x.array, filler.array, config), max(x.bound, filler.bound))

    def add_size(self, x: Value) -> Value:
        size = x.shape[self._pick_dim(x)]
        x = x.to(np.int32).within(MAX_EXACT["int32"] // 2)
        return Value(x.array + jnp.int32(size), x.bound + most(size))

    def scan(self, x: Value) -> Value:
        if most(x.shape[0]) > 70 or self.depth > 0:
            return self.cumulate(x)
        x = x.to(np.float32).summable(most(x.shape[0]))

        def step(total: Any, row: Any) -> Any:
            return total + row, total

        zeros = jnp.zeros(x.shape[1:], x.dtype)
        results = lax.scan(step, zeros, x.array, reverse=self._maybe(0.3))
        return Value(self.choice(results), x.bound * most(x.shape[0]))

    def pull_back(self, x: Value) -> Value:
        """The gradient of an op that is linear in `x`."""
        op, made = self.choice(LINEAR_OPS), []

        def forward(array: Any) -> Any:
            made.append(op(self, Value(array, 1)))
            return made[0].array

        _, pull = jax.vjp(forward, x.to(np.float32).array)
        y = self._operand(made[0].shape, np.float32).within(SMALL)
        # Terms of either sign cancel, so the sums stay far below the larger bound.
        bound = min(SMALL * made[0].bound * made[0].capacity, MAX_EXACT["float32"])
        try:
            return Value(pull(y.array)[0], bound)
        except ValueError as error:
            if "padding argument" not in str(error):  # JAX's convolutions take no symbolic one.
                raise
            return y

    # Whole programs.

    def _choose_op(self, x: Value) -> Callable[[Any, Value], Value]:
        ops = OP_WEIGHTS | SYMBOLIC_OP_WEIGHTS
        op = self.choices(list(ops), list(ops.values()))[0]

        def attempt(_: Any, x: Value) -> Value:
            state = self.values, self.depth
            try:
                return op(self, x)
            except jax.errors.InconclusiveDimensionOperation:  # JAX cannot compare two sizes.
                self.values, self.depth = state
                return self.arithmetic(x)

        return op if op in (Generator.loop, Generator.branch) and self.depth > 1 else attempt

    def _rounded(self, x: Value) -> Any:
        try:
            return super()._rounded(x)
        except jax.errors.InconclusiveDimensionOperation:
            return x.array

    def _body(self, x: Value, array: Any) -> Any:
        """Ends in a sum over all that the ops gave, if that does not have the size of `array`."""
        outer, self.values = self.values, [*self.values, x.holding(array)]
        self.depth += 1
        self._extend(self.randint(1, 2))
        y = self.values[-1]
        if y.size == x.size:
            y = y.holding(y.array.reshape(x.shape))
        else:
            y = y.to(np.float32).summable(2 * y.capacity)
            y = Value(y.array.sum() + lax.convert_element_type(array, np.float32), 2**24)
        self.depth -= 1
        self.values = outer
        return y.to(x.dtype).within(SMALL).array

    def trace(self, symbols: Sequence[Any]) -> list[Any]:
        self.symbols = symbols
        shape = [self.choice([size for size in symbols if most(size) <= self.max_elements])]
        rank = self.choice((0, 1, 1, 2, 2, 3))
        shape += self._shape(rank, self.max_elements / most(shape[0]))
        results = self._program(self._shuffled(shape))
        # JAX finds each symbol's value in an argument's shape.
        for symbol in symbols:
            if not any(symbol in argument.shape for argument in self.arguments):
                self._argument([symbol], np.int32)
        return results


SYMBOLIC_OP_WEIGHTS: dict[Any, int] = {
    SymbolicGenerator.cut: 6,
    SymbolicGenerator.extend: 2,
    SymbolicGenerator.add_size: 1,
    SymbolicGenerator.scan: 1,
    SymbolicGenerator.pull_back: 6,
    Generator.sort: 2,
    Generator.top_k: 2,
    Generator.cumulate: 3,
}
LINEAR_OPS = (
    SymbolicGenerator.cut,
    Generator.slice,
    Generator.pad,
    Generator.concatenate,
    Generator.dynamic_slice,
    Generator.update_slice,
    Generator.gather,
    Generator.dot,
    Generator.convolve,
    Generator.convolve,
)


def generate(seed: int) -> SymbolicCase:
    """One call has each size at an end of its range, and the others lean toward small sizes."""
    first = SymbolicGenerator(seed)
    symbols = first.make_symbols()

    def function(params: Any, kept: Any, donated: Any) -> Any:
        given = params | kept | donated
        return SymbolicGenerator(seed, (given[name] for name in sorted(given))).trace(symbols)

    with jax.enable_x64():
        jax.eval_shape(lambda: first.trace(symbols))
        groups: list[dict[str, Argument]] = [{}, {}, {}]
        for index, argument in enumerate(first.arguments):
            is_fixed = not get_ranges(argument)
            first.choices(groups, (5 * is_fixed, 5, 2))[0][f"x{index:03}"] = argument
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), groups)
        exported = jax.export.export(jax.jit(function, donate_argnums=2, keep_unused=True))(*shapes)

        weights = {name: x.draw(first.numbers, {}) for name, x in groups[0].items()}
        calls = []
        for pick in (
            lambda low, high: first.choice((low, high, high)),
            lambda low, high: first.randint(low, high),
            lambda low, high: math.floor(low * (high / low) ** first.random() ** 2),
        ):
            sizes = {name: pick(*ends) for name, ends in first.ranges.items()}
            inputs = jax.tree.map(lambda x, at=sizes: x.draw(first.numbers, at), groups[1:])
            compiled = jax.jit(exported.call).lower(weights, *inputs).compile(XLA_OPTIONS)
            expected = [np.asarray(y) for y in compiled(weights, *inputs)]
            calls.append(Call(sizes, jax.tree.leaves(inputs), expected))
    return SymbolicCase(exported.mlir_module(), first.ranges, weights, calls, 0, 1e-5)
