"""Seeded random programs that place work on devices by hand, with their results from NumPy.

All arithmetic is on wrapping 32-bit integers, so results are exact. There are few kinds of op and
shape, so that many programs in one module share most of their kernels.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

WIDTH = 8
WHOLE, HALF, EMPTY, SCALAR = (WIDTH, WIDTH), (WIDTH // 2, WIDTH), (0, WIDTH), ()
WEIGHTS = {
    f"w{index}": np.random.default_rng(index).integers(-9, 9, WHOLE, np.int32) for index in range(2)
}
MAX_NESTING = 2
MAX_RESULTS = 5

Shape = tuple[int, ...]
Arrays = dict[str, np.ndarray]


def tensor(shape: Shape) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}i32>"


@dataclass(eq=False)
class Value:
    name: str
    shape: Shape
    device: int | None  # None if the value may be used on any device.
    used: bool = False


def use(values: Sequence[Value]) -> str:
    for value in values:
        value.used = True
    return ", ".join(value.name for value in values)


def types(values: Sequence[Value]) -> str:
    return ", ".join(tensor(value.shape) for value in values)


@dataclass
class Block:
    """Ops as text, and as steps that compute them with NumPy."""

    rng: random.Random
    devices: int
    numbers: Iterator[int]
    visible: list[Value]  # What later ops choose their operands from.
    depth: int = 0
    lines: list[str] = field(default_factory=list)
    steps: list[Callable[[Arrays], None]] = field(default_factory=list)

    def evaluate(self, arrays: Arrays, results: Sequence[Value]) -> list[np.ndarray]:
        for step in self.steps:
            step(arrays)
        return [arrays[result.name] for result in results]

    def text(self, results: Sequence[Value], terminator: str = "stablehlo.return") -> str:
        return "\n".join([*self.lines, f"{terminator} {use(results)} : {types(results)}"])

    def new_value(self, shape: Shape, device: int | None) -> Value:
        return Value(f"%v{next(self.numbers)}", shape, device)

    def nest(self, arguments: Sequence[Value] = ()) -> "Block":
        captured = [self.pick() for _ in range(3)]
        visible = [*captured, self.pick(WHOLE), *arguments]
        return Block(self.rng, self.devices, self.numbers, visible, self.depth + 1)

    # Single ops.

    def emit(
        self, op: str, operands: Sequence[Value], shape: Shape, compute: Callable[..., np.ndarray]
    ) -> Value:
        """Appends `op`, whose `$` stands for the operands, once those are on one device."""
        placed = [operand.device for operand in operands if operand.device is not None]
        device = self.rng.choice(placed) if placed else None
        operands = [self.bring(operand, device) for operand in operands]
        result = self.new_value(shape, device)
        signature = f"({types(operands)}) -> {tensor(shape)}" if operands else tensor(shape)
        self.lines.append(f"{result.name} = {op.replace('$', use(operands))} : {signature}")

        def step(arrays: Arrays) -> None:
            arrays[result.name] = np.asarray(compute(*(arrays[v.name] for v in operands)), np.int32)

        self.steps.append(step)
        return result

    def constant(self, array: np.ndarray | int) -> Value:
        elements = np.asarray(array)
        op = f"stablehlo.constant dense<{elements.tolist()}>"
        return self.emit(op, [], elements.shape, lambda: elements)

    def composite(self, name: str, value: Value, attributes: str = "") -> Value:
        op = f'stablehlo.composite "weir.{name}" $ '
        op += f"{{{attributes}decomposition = @same_{value.shape[0] if value.shape else 'scalar'}}}"
        return self.emit(op, [value], value.shape, lambda x: x)

    def transfer(self, value: Value, device: int) -> Value:
        attributes = f"composite_attributes = {{device = {device} : i64}}, "
        result = self.composite("transfer", value, attributes)
        result.device = device
        return result

    def bring(self, value: Value, device: int | None) -> Value:
        if device is None or value.device in (None, device):
            return value
        return self.transfer(value, device)

    def add(self, a: Value, b: Value) -> Value:
        return self.emit("stablehlo.add $", [a, b], a.shape, np.add)

    def product(self, a: Value, b: Value) -> Value:
        op = "stablehlo.dot_general $, contracting_dims = [1] x [0]"
        return self.emit(op, [a, b], WHOLE, np.matmul)

    def rows(self, whole: Value, start: int, shape: Shape) -> Value:
        end = start + shape[0]
        op = f"stablehlo.slice $ [{start}:{end}, 0:{WIDTH}]"
        return self.emit(op, [whole], shape, lambda x: x[start:end])

    def concatenate(self, *parts: Value) -> Value:
        op = "stablehlo.concatenate $, dim = 0"
        return self.emit(op, parts, WHOLE, lambda *arrays: np.concatenate(arrays))

    def small_scalar(self) -> Value:
        """From 0 to 3, and known only at run time if the value that it is taken from is."""
        corner = self.emit("stablehlo.slice $ [0:1, 0:1]", [self.pick()], (1, 1), lambda x: x[0, 0])
        scalar = self.emit("stablehlo.reshape $", [corner], SCALAR, lambda x: x)
        return self.emit("stablehlo.and $", [scalar, self.constant(3)], SCALAR, np.bitwise_and)

    def fit(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return self.rows(value, 2, HALF) if shape == HALF else self.concatenate(value, value)

    # Random choices. Each `make_` gives values that later ops may use.

    def pick(self, shape: Shape | None = None) -> Value:
        """Recent values are likelier, which gives long chains as well as fan-out."""
        back = int(self.rng.expovariate(0.3)) % len(self.visible)
        value = self.visible[-1 - back]
        return self.fit(value, shape or value.shape)

    def any_device(self) -> int:
        return self.rng.randrange(self.devices)

    def make_sum(self) -> list[Value]:
        a = self.pick()
        return [self.add(a, self.pick(a.shape))]

    def make_product(self) -> list[Value]:
        return [self.product(self.pick(WHOLE), self.pick(WHOLE))]

    def make_transpose(self) -> list[Value]:
        op = "stablehlo.transpose $, dims = [1, 0]"
        return [self.emit(op, [self.pick(WHOLE)], WHOLE, np.transpose)]

    def make_view(self) -> list[Value]:
        return [self.rows(self.pick(WHOLE), self.rng.choice([0, 2, 4]), HALF)]

    def make_update(self) -> list[Value]:
        def update(whole: np.ndarray, half: np.ndarray, row: int, _: int) -> np.ndarray:
            return np.concatenate([whole[:row], half, whole[row + len(half) :]])

        row = self.small_scalar() if self.rng.random() < 0.3 else self.constant(1)
        operands = [self.pick(WHOLE), self.pick(HALF), row, self.constant(0)]
        return [self.emit("stablehlo.dynamic_update_slice $", operands, WHOLE, update)]

    def make_constant(self) -> list[Value]:
        return [self.constant(self.rng.choice([np.full(WHOLE, 3), np.tri(WIDTH, dtype=int)]))]

    def make_chain(self) -> list[Value]:
        """Transfers and barriers in a row. Later ops may use any link."""
        chain = [self.pick()]
        for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3])):
            if self.rng.random() < 0.7:
                chain.append(self.transfer(chain[-1], self.any_device()))
            else:
                chain.append(self.composite("barrier", chain[-1]))
        return chain[1:]

    def make_with_empty(self) -> list[Value]:
        empty = self.transfer(self.rows(self.pick(WHOLE), 0, EMPTY), self.any_device())
        return [self.concatenate(self.pick(WHOLE), empty)]

    def make_loop(self) -> list[Value]:
        """The trip count is a constant or comes from data; the body may use the counter."""
        trips = self.small_scalar() if self.rng.random() < 0.5 else self.constant(3)
        inits = [self.constant(0), *(self.pick() for _ in range(self.rng.randint(1, 3)))]
        places = [None, *(self.any_device() if v.device is None else v.device for v in inits[1:])]
        carried = [self.new_value(v.shape, place) for v, place in zip(inits, places, strict=True)]
        counter = carried[0]
        body = self.nest(carried[1:])
        if self.rng.random() < 0.3:
            op = "stablehlo.broadcast_in_dim $, dims = []"
            body.visible.append(body.emit(op, [counter], WHOLE, lambda i: np.full(WHOLE, i)))
        body.grow(self.rng.randint(0, 5))
        yields = [body.add(counter, body.constant(1)), *body.choose_like(carried[1:])]

        results = [self.new_value(value.shape, value.device) for value in carried]
        pairs = ", ".join(f"{a.name} = {use([b])}" for a, b in zip(carried, inits, strict=True))
        test = f"%v{next(self.numbers)}"
        self.lines.append(
            f"{', '.join(r.name for r in results)} = stablehlo.while({pairs}) : {types(inits)}\n"
            f"cond {{\n{test} = stablehlo.compare LT, {use([counter, trips])}, SIGNED"
            " : (tensor<i32>, tensor<i32>) -> tensor<i1>\n"
            f"stablehlo.return {test} : tensor<i1>\n}} do {{\n{body.text(yields)}\n}}"
        )

        def step(arrays: Arrays) -> None:
            state = [arrays[init.name] for init in inits]
            for _ in range(arrays[trips.name]):
                arrays.update(zip((value.name for value in carried), state, strict=True))
                state = body.evaluate(arrays, yields)
            arrays.update(zip((result.name for result in results), state, strict=True))

        self.steps.append(step)
        return results[1:]

    def make_branch(self) -> list[Value]:
        index = self.small_scalar()
        results = [
            self.new_value(self.rng.choice([WHOLE, HALF]), self.any_device())
            for _ in range(self.rng.randint(1, 2))
        ]
        branches = []
        for _ in range(self.rng.randint(2, 3)):
            branch = self.nest()
            branch.grow(self.rng.randint(0, 3))
            branches.append((branch, branch.choose_like(results)))
        regions = ", ".join(f"{{\n{branch.text(yields)}\n}}" for branch, yields in branches)
        self.lines.append(
            f'{", ".join(r.name for r in results)} = "stablehlo.case"({use([index])}) ({regions})'
            f" : (tensor<i32>) -> ({types(results)})"
        )

        def step(arrays: Arrays) -> None:
            branch, yields = branches[min(int(arrays[index.name]), len(branches) - 1)]
            values = branch.evaluate(arrays, yields)
            arrays.update(zip((result.name for result in results), values, strict=True))

        self.steps.append(step)
        return results

    def grow(self, size: int) -> None:
        nests = self.depth < MAX_NESTING
        odds = {
            self.make_chain: 12,
            self.make_sum: 6,
            self.make_product: 8,
            self.make_update: 4,
            self.make_view: 2,
            self.make_transpose: 1,
            self.make_constant: 1,
            self.make_with_empty: 0.3,
            self.make_loop: 1.5 * nests,
            self.make_branch: 1.0 * nests,
        }
        for make in self.rng.choices(list(odds), list(odds.values()), k=size):
            self.visible += make()

    def choose_like(self, models: Sequence[Value]) -> list[Value]:
        """What a region yields: new values, carried ones in any order, or captured ones."""
        yields = [self.pick(model.shape) for model in models]
        for value in self.visible:
            if not value.used and value not in yields and self.rng.random() < 0.7:
                yields[0] = self.add(yields[0], self.fit(value, yields[0].shape))
        return [self.bring(y, model.device) for y, model in zip(yields, models, strict=True)]

    def choose_results(self) -> list[Value]:
        """Sums up all that would otherwise be dead, and may add any other value, or one twice."""
        results = [value for value in self.visible if not value.used] or [self.pick()]
        while len(results) > MAX_RESULTS:
            a, b = results.pop(), results.pop()
            results.insert(0, self.add(a, self.fit(b, a.shape)))
        return results + self.rng.sample(self.visible, self.rng.randint(0, 2))


@dataclass(frozen=True)
class Program:
    text: str
    inputs: list[np.ndarray]
    expected: list[np.ndarray]


def identity(name: object, shape: Shape) -> str:
    return (
        f"func.func private @same_{name}(%x: {tensor(shape)}) -> {tensor(shape)} {{\n"
        f"return %x : {tensor(shape)}\n}}"
    )


def generate(
    seed: int, fill: Callable[[Block], None] | None = None, devices: int | None = None
) -> Program:
    """`fill` writes the body of the function, which is otherwise a few dozen random ops."""
    rng = random.Random(seed)
    main = Block(rng, devices or rng.choice([1, 2, 2, 3, 3, 4, 4]), count(), [])
    weights = [main.new_value(WHOLE, None) for _ in WEIGHTS]
    inputs = [main.new_value(WHOLE, 0) for _ in range(rng.randint(1, 3))]
    donated = [value for value in inputs if rng.random() < 0.5]
    main.visible += rng.sample(weights, rng.randint(0, len(weights)))
    for value in inputs:
        lives_elsewhere = value in donated and rng.random() < 0.5
        main.visible.append(main.transfer(value, main.any_device()) if lives_elsewhere else value)
    if fill:
        fill(main)
    else:
        main.grow(rng.randint(3, 16))
    results = main.choose_results()

    notes = {v: f" loc(\"params['{key}']\")" for v, key in zip(weights, WEIGHTS, strict=True)}
    heirs = [index for index, result in enumerate(results) if result.shape == WHOLE]
    for value, heir in zip(donated, rng.sample(heirs, len(heirs)), strict=False):
        notes[value] = f" {{tf.aliasing_output = {heir} : i32}}"
    arguments = [f"{v.name}: {tensor(v.shape)}{notes.get(v, '')}" for v in weights + inputs]
    text = "\n".join(
        [
            f"func.func public @main({', '.join(arguments)}) -> ({types(results)}) {{",
            main.text(results, "return"),
            "}",
            identity("scalar", SCALAR),
            *(identity(shape[0], shape) for shape in (WHOLE, HALF, EMPTY)),
        ]
    )

    data = list(np.random.default_rng(seed).integers(-999, 999, (len(inputs), *WHOLE), np.int32))
    names = [value.name for value in weights + inputs]
    arrays = dict(zip(names, [*WEIGHTS.values(), *data], strict=True))
    return Program(text, data, main.evaluate(arrays, results))
