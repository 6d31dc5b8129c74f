"""Seeded random JAX programs, with XLA's results, to find faults in fusion and in kernels.

Every value is a whole number, small enough for its type to hold any partial sum. So results do not
depend on the order of operations, and comparisons, sorts and indices can follow any other op. Only
the last op of a result may round. A size may be symbolic: see random_symbolic.py.
"""

import itertools
import math
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from tests.e2e.cases.case import ExportedCase

Shape = tuple[Any, ...]

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 33, 48, 64, 70, 129, 260, 1031)
MAX_RANK = 5
# The magnitude up to which each type holds every integer.
MAX_EXACT = {
    "float32": 2**24,
    "int32": 2**30,
    "float64": 2**30,
    "int64": 2**30,
    "float16": 2**11,
    "bfloat16": 2**8,
    "int16": 2**15 - 1,
    "int8": 2**7 - 1,
}
TYPE_WEIGHTS = (24, 6, 1, 1, 1, 2, 1, 1)
SMALL = 4  # The largest magnitude in an argument.
# With YNNPACK, XLA gets some products with a broadcast constant wrong.
XLA_OPTIONS = {"xla_backend_optimization_level": 0, "xla_cpu_experimental_ynn_fusion_type": ""}


def get_ranges(size: Any) -> dict[str, tuple[int, int]]:
    """The symbols in `size`. Each is named after its range, as `a_2_40` is."""
    found = re.findall(r"([a-z]_(\d+)_(\d+))", str(size))
    return {name: (int(low), int(high)) for name, low, high in found}


def evaluate(size: Any, symbols: dict[str, int]) -> int:
    functions = {"floordiv": int.__floordiv__, "mod": int.__mod__}
    return int(eval(str(size).replace("^", "**"), functions | symbols))


@cache
def _get_extremes(size: str) -> list[int]:
    ranges = get_ranges(size)
    corners = itertools.product(*ranges.values())
    return [evaluate(size, dict(zip(ranges, corner, strict=True))) for corner in corners]


def least(size: Any) -> int:
    return min(_get_extremes(str(size)))


def most(size: Any) -> int:
    return max(_get_extremes(str(size)))


def capacity(shape: Any) -> int:
    return math.prod(map(most, shape))


@dataclass(frozen=True, eq=False)
class Value:
    array: Any
    bound: int  # No element has a larger magnitude.

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.array.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def capacity(self) -> int:
        return capacity(self.shape)

    def holding(self, array: Any) -> "Value":
        """`array` with this value's bound, for an op that only moves or picks elements."""
        return Value(array, self.bound)

    def to(self, dtype: Any) -> "Value":
        x = self.within(MAX_EXACT[np.dtype(dtype).name])
        return x.holding(lax.convert_element_type(x.array, dtype))

    def within(self, bound: int) -> "Value":
        """This value, or else its low bits, which still depend on every element."""
        if self.bound <= bound:
            return self
        low = (lax.convert_element_type(self.array, np.int32) & 7) - SMALL
        return Value(lax.convert_element_type(low, self.dtype), SMALL)

    def summable(self, terms: int) -> "Value":
        """This value, made smaller or wider so that a sum of that many elements is exact."""
        x = self if terms * SMALL <= MAX_EXACT[self.dtype.name] else self.to(np.float32)
        return x.within(MAX_EXACT[x.dtype.name] // max(terms, 1))


class Generator(random.Random):
    """Each public method adds an op on `x`. NumPy arrays become the program's arguments."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.max_elements = self.choices((200, 5_000, 150_000), (3, 6, 1))[0]
        self.values: list[Value] = []
        self.depth = 0

    # Shapes and operands.

    def _maybe(self, odds: float = 0.5) -> bool:
        return self.random() < odds

    def _fixed_size(self, limit: float) -> int:
        return self.choice([size for size in SIZES if size <= max(limit, 1)])

    def _size(self, limit: float) -> Any:
        return self._fixed_size(limit)

    def _part(self, size: Any) -> Any:
        return self.randint(1, least(size))

    def _factors(self, sizes: Sequence[Any]) -> list[Any]:
        merged = math.prod(sizes)
        return [f for f in range(1, min(least(merged), 70) + 1) if merged % f == 0]

    def _shape(self, rank: int, max_elements: float) -> Shape:
        sizes: list[int] = []
        for _ in range(rank):
            sizes.append(self._size(max_elements / capacity(sizes)))
        return tuple(self._shuffled(sizes))

    def _shuffled(self, items: Any) -> list[Any]:
        return self.sample(list(items), len(items))

    def _some(self, items: Any, fewest: int = 0) -> list[int]:
        return sorted(self.sample(list(items), self.randint(min(fewest, len(items)), len(items))))

    def _dtype(self) -> np.dtype:
        return jnp.dtype(self.choices(list(MAX_EXACT), TYPE_WEIGHTS)[0])

    def _argument(self, shape: Sequence[int], dtype: Any) -> Value:
        return Value(self.numbers.integers(-SMALL, SMALL + 1, shape).astype(dtype), SMALL)

    def _index_argument(self, shape: Sequence[int], count: int) -> Any:
        # A scalar from NumPy would be written into the program, so it is cut from a vector.
        numbers = self.numbers.integers(-1, count + 1, math.prod(shape), np.int32)
        return lax.reshape(numbers, tuple(shape))

    def _operand(self, shape: Sequence[int], dtype: Any) -> Value:
        """An earlier value, made to fit by views, or else a new one."""
        shape, size = tuple(shape), math.prod(shape)
        if fitting := [x for x in self.values if x.size == size and self._maybe(0.7)]:
            x = self.choice(fitting)
            x = self.transpose(x) if self._maybe(0.3) else x
            return x.holding(lax.reshape(x.array, shape)).to(dtype)
        if larger := [x for x in self.values if least(x.size) > most(size) and self._maybe(0.1)]:
            x = self.choice(larger)
            start = self.randint(0, least(x.size) - most(size))
            return x.holding(x.array.reshape(-1)[start : start + size].reshape(shape)).to(dtype)
        if shape and self._maybe(0.25):
            dims = self._some(range(len(shape)))
            x = self._operand([shape[d] for d in dims], dtype)
            return x.holding(lax.broadcast_in_dim(x.array, shape, dims))
        if shape and self._maybe(0.1):
            dim = self.randrange(len(shape))
            return Value(lax.broadcasted_iota(np.int32, shape, dim), most(shape[dim])).to(dtype)
        if len(shape) > 1 and self._maybe(0.2):
            order = self._shuffled(range(len(shape)))
            x = self._argument([shape[d] for d in order], dtype)
            return x.holding(lax.transpose(x.array, np.argsort(order)))
        x = self._argument(shape, dtype)
        return x.holding(jnp.asarray(x.array))

    def _indices(self, shape: Sequence[int], count: int) -> Any:
        """Mostly below `count`, but some are negative or too large."""
        if self._maybe(0.3):
            return self._operand(shape, np.int32).array
        return self._index_argument(shape, count)

    # Elementwise ops and views.

    def arithmetic(self, x: Value) -> Value:
        y = self._operand(x.shape, x.dtype)
        x, y = self._shuffled([x, y])
        limit = MAX_EXACT[x.dtype.name]
        if self._maybe(0.3):
            x, y = x.within(math.isqrt(limit)), y.within(math.isqrt(limit))
            return Value(lax.mul(x.array, y.array), x.bound * y.bound)
        x, y = x.within(limit // 2), y.within(limit // 2)
        op = self.choice((lax.add, lax.add, lax.sub, lax.max, lax.min))
        return Value(op(x.array, y.array), x.bound + y.bound)

    def select(self, x: Value) -> Value:
        y, z = self._operand(x.shape, x.dtype), self._operand(x.shape, x.dtype)
        condition = self.choice((lax.lt, lax.ge, lax.ne))(x.array, y.array)
        return Value(lax.select(condition, lax.neg(x.array), z.array), max(x.bound, z.bound))

    def convert(self, x: Value) -> Value:
        return x.to(self._dtype())

    def transpose(self, x: Value) -> Value:
        return x.holding(lax.transpose(x.array, self._shuffled(range(x.rank))))

    def reshape(self, x: Value) -> Value:
        sizes = list(x.shape)
        for _ in range(self.randint(1, 2)):
            d = self.randrange(len(sizes)) if sizes else 0
            width = self.randint(1, 2)
            merged = math.prod(sizes[d : d + width])
            factor = self.choice(self._factors(sizes[d : d + width]))
            splits = len(sizes) < MAX_RANK and self._maybe(0.7)
            sizes[d : d + width] = (
                self._shuffled([factor, merged // factor]) if splits else [merged]
            )
        return x.holding(lax.reshape(x.array, sizes))

    def slice(self, x: Value) -> Value:
        starts = [self.randrange(-(-least(n) // 3)) * self._maybe() for n in x.shape]
        limits = [n - self.randrange(-(-least(n) // 3)) * self._maybe() for n in x.shape]
        strides = [self.choice((1, 1, 1, 2, 3)) for _ in x.shape]
        return x.holding(lax.slice(x.array, starts, limits, strides))

    def reverse(self, x: Value) -> Value:
        return x.holding(lax.rev(x.array, self._some(range(x.rank), 1)))

    def broadcast(self, x: Value) -> Value:
        if x.rank >= MAX_RANK:
            return self.reduce(x)
        d, size = self.randint(0, x.rank), self._size(self.max_elements / x.capacity)
        shape = (*x.shape[:d], size, *x.shape[d:])
        dims = [i for i in range(len(shape)) if i != d]
        return x.holding(lax.broadcast_in_dim(x.array, shape, dims))

    # Moving elements.

    def pad(self, x: Value) -> Value:
        config = [(0, 0, 0)] * x.rank
        for d in self._some(range(x.rank), 1)[:2]:
            low, high = (self.randint(-min((least(x.shape[d]) - 1) // 2, 2), 4) for _ in range(2))
            config[d] = (low, high, self.choice((0, 0, 0, 1, 2)))
        filler = self._operand((), x.dtype)
        return Value(lax.pad(x.array, filler.array, config), max(x.bound, filler.bound))

    def concatenate(self, x: Value) -> Value:
        d, parts = self.randrange(x.rank), [x]
        for _ in range(self.choice((1, 1, 2, 4))):
            size = self.choice((x.shape[d], self._size(most(x.shape[d]))))
            parts.append(self._operand((*x.shape[:d], size, *x.shape[d + 1 :]), x.dtype))
        arrays = [part.array for part in self._shuffled(parts)]
        return Value(lax.concatenate(arrays, d), max(part.bound for part in parts))

    def _window(self, x: Value) -> tuple[list[int], list[Any]]:
        sizes = [self.choice((n, self._part(n))) for n in x.shape]
        return sizes, [self._indices((), n) if self._maybe(0.7) else np.int32(1) for n in x.shape]

    def dynamic_slice(self, x: Value) -> Value:
        sizes, starts = self._window(x)
        return x.holding(lax.dynamic_slice(x.array, starts, sizes))

    def update_slice(self, x: Value) -> Value:
        sizes, starts = self._window(x)
        y = self._operand(sizes, x.dtype)
        return Value(lax.dynamic_update_slice(x.array, y.array, starts), max(x.bound, y.bound))

    def _indexing(self, x: Value) -> tuple[Any, list[int], Shape, tuple[Shape, ...]]:
        """Indices, the window's sizes, the shape of all windows, and the dimension numbers."""
        indexed = self._shuffled(self._some(range(x.rank), 1))[:2]
        batching = [d for d in range(x.rank) if d not in indexed and self._maybe(0.25)]
        collapsed = sorted(d for d in indexed if self._maybe(0.75))
        sizes = [n if self._maybe(0.7) else self._part(n) for n in x.shape]
        sizes = [1 if d in collapsed + batching else n for d, n in enumerate(sizes)]
        window = [n for d, n in enumerate(sizes) if d not in collapsed + batching]
        batch = [x.shape[d] for d in batching]
        room = self.max_elements / capacity(window + batch)
        batch += self._shape(self.randint(0, 2 if x.rank < 4 else 1), room)
        rank = len(batch) + len(window)
        window_dims = sorted(self.sample(range(rank), len(window)))
        if self._maybe(0.7):
            window_dims = list(range(len(batch), rank))
        indices = self._indices((*batch, len(indexed)), x.shape[indexed[0]])
        shape = tuple((window if d in window_dims else batch).pop(0) for d in range(rank))
        numbers = (window_dims, collapsed, indexed, batching, range(len(batching)))
        return indices, sizes, shape, tuple(map(tuple, numbers))

    def gather(self, x: Value) -> Value:
        indices, sizes, _, numbers = self._indexing(x)
        dims = lax.GatherDimensionNumbers(*numbers)
        mode = self.choice(("clip", "clip", "fill"))
        return x.holding(lax.gather(x.array, indices, dims, sizes, mode=mode, fill_value=0))

    def scatter(self, x: Value) -> Value:
        indices, _, shape, numbers = self._indexing(x)
        terms = capacity(indices.shape[:-1]) + 1
        x = x.summable(terms)
        y = self._operand(shape, x.dtype).summable(terms)
        op = self.choice((lax.scatter_add, lax.scatter_add, lax.scatter_max, lax.scatter_min))
        result = op(x.array, indices, y.array, lax.ScatterDimensionNumbers(*numbers), mode="drop")
        return Value(result, x.bound + (terms - 1) * y.bound)

    def sort(self, x: Value) -> Value:
        y = self._operand(x.shape, self._dtype())
        _, moved = lax.sort((x.array, y.array), self.randrange(x.rank), is_stable=True)
        return y.holding(moved)

    def top_k(self, x: Value) -> Value:
        n = x.shape[-1]
        k = self._fixed_size(n) if isinstance(n, int) else self._part(n)
        values, indices = lax.top_k(x.array, k)
        # Among floats, -0 ranks below 0, and compilers differ in which of them they make.
        return Value(indices, most(n)) if x.dtype.kind == "i" else x.holding(values)

    # Reductions and products.

    def _reduced(self, x: Value, dims: Sequence[int]) -> Value:
        if self._maybe(0.4):
            return x.holding(self.choice((lax.reduce_max, lax.reduce_min))(x.array, dims))
        terms = capacity(x.shape[d] for d in dims)
        x = x.summable(terms)
        return Value(lax.reduce_sum(x.array, dims), x.bound * terms)

    def reduce(self, x: Value) -> Value:
        return self._reduced(x, self._some(range(x.rank), 1)[: self.randint(1, 3)])

    def center(self, x: Value) -> Value:
        """Uses a reduction beside its input, as a softmax or a layer norm does."""
        dims = [x.rank - 1] if self._maybe(0.6) else self._some(range(x.rank), 1)
        x, y = (
            v.within(MAX_EXACT[x.dtype.name] // 2) for v in (x, self._reduced(x, dims).to(x.dtype))
        )
        return Value(x.array - lax.expand_dims(y.array, dims), x.bound + y.bound)

    def argmax(self, x: Value) -> Value:
        d = self.randrange(x.rank)
        op = self.choice((lax.argmax, lax.argmin))
        return Value(op(x.array, d, np.int32), most(x.shape[d]))

    def cumulate(self, x: Value) -> Value:
        d = self.randrange(x.rank)
        x, op = x.summable(most(x.shape[d])), self.choice((lax.cumsum, lax.cumsum, lax.cummax))
        return Value(op(x.array, d, self._maybe(0.3)), x.bound * most(x.shape[d]))

    def _sliding(self, sizes: Sequence[int]) -> tuple[list[Any], ...]:
        """A window's sizes, strides, padding, input dilations and own dilations."""
        rows = []
        for n in map(least, sizes):
            low, high = (self.choice((0, 0, 1, 1, 2, -1 if n > 2 else 0)) for _ in range(2))
            spread, dilation = (self.choice((1, 1, 1, 1, 2)) for _ in range(2))
            reach = (n - 1) * spread + low + high
            size = self.randint(1, min(reach // dilation + 1, 5))
            # With negative padding, XLA aborts on some windows and gets some convolutions wrong.
            rows.append((size, self.choice((1, 1, 2, 3)), (abs(low), abs(high)), spread, dilation))
        return tuple(map(list, zip(*rows, strict=True)))

    def pool(self, x: Value) -> Value:
        window = self._sliding(x.shape)
        for d in self._shuffled(range(x.rank))[self.randint(1, 2) :]:
            for column, plain in zip(window, (1, 1, (0, 0), 1, 1), strict=True):
                column[d] = plain
        terms = math.prod(window[0])
        x = x.summable(terms)
        if self._maybe():
            zero = np.zeros((), x.dtype)
            return Value(lax.reduce_window(x.array, zero, lax.add, *window), x.bound * terms)
        lowest = np.array(-x.bound, x.dtype)
        return x.holding(lax.reduce_window(x.array, lowest, lax.max, *window))

    def unpool(self, x: Value) -> Value:
        """The gradient of a max pool, which is a select_and_scatter."""
        sizes = [self.randint(1, min(least(n), 3)) for n in x.shape]
        strides = [self.randint(1, 2) for _ in x.shape]
        padding = self.choice(("SAME", "VALID"))
        pooled, pull = jax.vjp(
            lambda a: lax.reduce_window(a, -np.inf, lax.max, sizes, strides, padding),
            x.to(np.float32).array,
        )
        y = self._operand(pooled.shape, np.float32).summable(math.prod(sizes))
        return Value(pull(y.array)[0], y.bound * math.prod(sizes))

    def _product(self, x: Value, shape: Sequence[int], terms: int, op: Callable[..., Any]) -> Value:
        y = self._operand(shape, x.dtype)
        wide = x.dtype if x.dtype.itemsize >= 4 else "int32" if x.dtype.kind == "i" else "float32"
        limit = math.isqrt(MAX_EXACT[np.dtype(wide).name] // terms)
        x, y = x.within(limit), y.within(limit)
        result = op(x.array, y.array, preferred_element_type=np.dtype(wide))
        return Value(result, x.bound * y.bound * terms)

    def dot(self, x: Value) -> Value:
        dims = self._shuffled(range(x.rank)) if self._maybe() else list(range(x.rank))[::-1]
        summed = [dims.pop(0) for _ in range(min(self.choice((0, 1, 1, 1, 1, 2)), x.rank))]
        batch = [dims.pop() for _ in range(min(self.choice((0, 0, 1, 2)), len(dims)))]
        terms = capacity(x.shape[d] for d in summed)
        room = self.max_elements / max(x.capacity / terms, terms / 4)
        free = self._shape(min(self.choice((0, 1, 1, 1, 2)), max(4 - len(dims), 0)), room)
        sizes = [x.shape[d] for d in batch + summed] + list(free)
        order = self._shuffled(range(len(sizes))) if self._maybe() else list(range(len(sizes)))
        places = [order.index(i) for i in range(len(batch + summed))]
        numbers = ((summed, places[len(batch) :]), (batch, places[: len(batch)]))
        swaps = self._maybe(0.3)

        def op(a: Any, b: Any, **options: Any) -> Any:
            if swaps:
                return lax.dot_general(b, a, tuple(pair[::-1] for pair in numbers), **options)
            return lax.dot_general(a, b, numbers, **options)

        return self._product(x, [sizes[i] for i in order], terms, op)

    def convolve(self, x: Value) -> Value:
        while x.rank < 3:
            x = self.broadcast(x)
        rank = x.rank
        usual = self.choice((list(range(rank)), [0, rank - 1, *range(1, rank - 1)]))
        lhs, rhs, out = (self._shuffled(usual) if self._maybe(0.3) else usual for _ in range(3))
        batch, features, *spatial = (x.shape[d] for d in lhs)
        sizes, strides, padding, spread, dilation = self._sliding(spatial)
        splits_batch = self._maybe(0.1)
        whole = batch if splits_batch else features
        whole = whole if isinstance(whole, int) else 1
        groups = self.choice([1, 1, whole, *(g for g in (2, 3, 4) if whole % g == 0)])
        batch_groups, feature_groups = (groups, 1) if splits_batch else (1, groups)
        terms = most(features) // feature_groups * math.prod(sizes)
        room = self.max_elements / max(x.capacity / most(features), terms / 4) / groups
        outputs = (self._size if groups == 1 else self._fixed_size)(min(room, 70))
        kernel = [groups * outputs, features // feature_groups, *sizes]
        numbers = lax.ConvDimensionNumbers(tuple(lhs), tuple(rhs), tuple(out))
        window = (strides, padding, spread, dilation, numbers, feature_groups, batch_groups)

        def op(a: Any, b: Any, **options: Any) -> Any:
            return lax.conv_general_dilated(a, b, *window, **options)

        return self._product(x, [kernel[rhs.index(d)] for d in range(rank)], terms, op)

    # Control flow.

    def _body(self, x: Value, array: Any) -> Any:
        """A few ops that lead from `array` to another like it, in a scope of their own."""
        outer, self.values = self.values, [*self.values, x.holding(array)]
        self.depth += 1
        self._extend(self.randint(1, 2))
        y = self.values[-1].to(x.dtype).within(SMALL)
        flat = y.array.reshape(-1)[: x.size]
        result = lax.pad(flat, np.ones((), x.dtype), [(0, x.size - flat.size, 0)])
        self.depth -= 1
        self.values = outer
        return result.reshape(x.shape)

    def loop(self, x: Value) -> Value:
        x = Value(x.within(SMALL).array, SMALL)
        trips = self.choice((2, 3, lax.rem(self._indices((), 3), np.int32(4))))
        return x.holding(lax.fori_loop(0, trips, lambda _, a: self._body(x, a), x.array))

    def branch(self, x: Value) -> Value:
        x = Value(x.array, max(x.bound, SMALL))
        branches = self._shuffled([lambda a: self._body(x, a), self.choice((lax.neg, lambda a: a))])
        return x.holding(lax.switch(self._indices((), 2), branches, x.array))

    # Whole programs.

    def _choose_op(self, x: Value) -> Callable[[Any, Value], Value]:
        return self.choices(list(OP_WEIGHTS), list(OP_WEIGHTS.values()))[0]

    def _extend(self, count: int) -> None:
        for _ in range(count):
            x = self.values[-1] if self._maybe(0.75) else self.choice(self.values)
            op = self._choose_op(x)
            if x.capacity > 2 * self.max_elements or x.rank > MAX_RANK:
                op = Generator.reduce
            elif x.rank == 0 or (op in (Generator.loop, Generator.branch) and self.depth > 1):
                op = Generator.broadcast
            self.values.append(op(self, x))

    def _rounded(self, x: Value) -> Any:
        a = x.within(32).to(np.float32).array
        if x.rank < 2:
            return jnp.tanh(a / 8)
        weights = jax.nn.softmax(a / 8)
        if self._maybe():
            return weights
        shape = (*x.shape[:-2], x.shape[-1], self._size(70))
        return weights @ self._operand(shape, np.float32).within(SMALL).array

    def _program(self, shape: Sequence[Any] = ()) -> list[Any]:
        shape = shape or self._shape(self.choice((1, 2, 2, 3, 3, 4)), self.max_elements)
        self.values.append(self._operand(shape, self._dtype()))
        self._extend(self.randint(3, 9))
        results = [self.values[-1], *(x for x in self.values[:-1] if self._maybe(0.15))]
        return [self._rounded(x) if self._maybe(0.1) else x.array for x in results]


OP_WEIGHTS: dict[Callable[[Generator, Value], Value], int] = {
    Generator.arithmetic: 16,
    Generator.select: 3,
    Generator.convert: 2,
    Generator.transpose: 6,
    Generator.reshape: 7,
    Generator.slice: 5,
    Generator.reverse: 3,
    Generator.broadcast: 4,
    Generator.pad: 4,
    Generator.concatenate: 4,
    Generator.dynamic_slice: 2,
    Generator.update_slice: 3,
    Generator.gather: 4,
    Generator.scatter: 3,
    Generator.sort: 1,
    Generator.top_k: 1,
    Generator.reduce: 5,
    Generator.center: 4,
    Generator.argmax: 1,
    Generator.cumulate: 1,
    Generator.pool: 3,
    Generator.unpool: 1,
    Generator.dot: 9,
    Generator.convolve: 5,
    Generator.loop: 1,
    Generator.branch: 1,
}


def generate(seed: int) -> ExportedCase:
    """Each array that the program reads is an input, maybe donated, a weight or a constant."""
    generator = Generator(seed)
    with jax.enable_x64():
        traced = jax.make_jaxpr(generator._program)()
        arrays = {f"x{index:02}": np.asarray(x) for index, x in enumerate(traced.consts)}
        groups: list[dict[str, np.ndarray]] = [{}, {}, {}, {}]
        for name, array in arrays.items():
            generator.choices(groups, (3, 5, 2, array.size < 1000))[0][name] = array
        weights, kept, donated, constants = groups

        def function(params: Any, kept: Any, donated: Any) -> Any:
            given = params | kept | donated | constants
            return jaxpr_as_fun(ClosedJaxpr(traced.jaxpr, [given[name] for name in arrays]))()

        jitted = jax.jit(function, donate_argnums=2, keep_unused=True)
        lowered = jitted.lower(weights, kept, donated)
        text = lowered.as_text(debug_info=True)
        compiled = lowered.compile(XLA_OPTIONS)
        expected = [np.asarray(y) for y in compiled(weights, kept, jax.tree.map(np.copy, donated))]
    return ExportedCase(text, weights, [*kept.values(), *donated.values()], expected, 0, 1e-5)
