"""The roofline: the time of a program's FLOPs or of its bytes, at the machine's peak rates."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters.mlir import make_ir_context

from build_tools.benchmark.workload import Workload
from tests.e2e.support.tools import Weir

PARTIAL_READS = {"stablehlo.gather", "stablehlo.slice", "stablehlo.dynamic_slice"}


@dataclass(frozen=True)
class Cost:
    flops: int
    bytes_read: int


@dataclass(frozen=True)
class Machine:
    flops_per_second: float
    bytes_per_second: float
    cache_bytes: int

    def limit_ms(self, cost: Cost) -> tuple[float, str]:
        """The roofline, and what bounds it. Data that fits the cache is not read from memory."""
        from_memory = cost.bytes_read if cost.bytes_read > self.cache_bytes else 0
        return max(
            (1000 * from_memory / self.bytes_per_second, "memory"),
            (1000 * cost.flops / self.flops_per_second, "arithmetic"),
        )


def measure_machine(weir: Weir, earlier: Machine | None = None) -> Machine:
    """Keeps the figures of an `earlier` measurement where they were higher."""
    figures = json.loads(weir.call("weir-machine-limits"))
    if earlier:
        figures = {name: max(value, getattr(earlier, name)) for name, value in figures.items()}
    return Machine(**figures)


def elements(value: Any) -> int:
    return math.prod(value.type.shape)


def constant(value: Any) -> int | None:
    if getattr(value.owner, "name", None) != "stablehlo.constant":
        return None
    return int(np.array(value.owner.attributes["value"]))


def trip_count(loop: Any) -> int:
    """The trips of a loop that counts up between constants, as a scan does, or else 0."""
    condition, body = (region.blocks[0] for region in loop.regions)
    compare = list(condition.operations)[-1].operands[0].owner
    if getattr(compare, "name", None) != "stablehlo.compare":
        return 0
    counter, bound = compare.operands
    if "LT" not in str(compare.attributes["comparison_direction"]) or counter.owner != condition:
        return 0
    index = ir.BlockArgument(counter).arg_number
    add = list(body.operations)[-1].operands[index].owner
    if getattr(add, "name", None) != "stablehlo.add" or add.operands[0] != body.arguments[index]:
        return 0
    start, stop, step = map(constant, (loop.operands[index], bound, add.operands[1]))
    return 0 if start is None or stop is None or not step else len(range(start, stop, step))


def count_flops(block: Any, functions: ir.SymbolTable) -> int:
    """Two for each multiply-add of a product or a direct convolution, and none for other ops."""
    flops = 0
    for op in block.operations:
        match op.operation.name:
            case "stablehlo.dot_general":
                dot = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
                shape = op.operands[0].type.shape
                k = math.prod(shape[axis] for axis in dot.lhs_contracting_dimensions)
                flops += 2 * elements(op.result) * k
            case "stablehlo.convolution":
                layout = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
                shape = op.operands[1].type.shape
                axes = (layout.kernel_input_feature_dimension, *layout.kernel_spatial_dimensions)
                flops += 2 * elements(op.result) * math.prod(shape[axis] for axis in axes)
            case "stablehlo.while":
                flops += trip_count(op) * count_flops(op.regions[1].blocks[0], functions)
            case "func.call":
                callee: Any = functions[op.attributes["callee"].value]
                flops += count_flops(callee.entry_block, functions)
    return flops


def count_elements_read(argument: Any) -> int:
    """All of an argument's elements, unless it is only gathered or sliced, as an embedding is."""
    read = 0
    for use in argument.uses:
        is_partial = use.owner.operation.name in PARTIAL_READS and use.operand_number == 0
        read += elements(use.owner.result if is_partial else argument)
    return min(read, elements(argument))


def count(workload: Workload) -> Cost:
    with make_ir_context():
        module = ir.Module.parse(workload.case.text)
        functions = ir.SymbolTable(module.operation)
        main: Any = functions["main"]
        bytes_read = sum(
            count_elements_read(value) * argument.value.itemsize
            for value, argument in zip(main.arguments, workload.arguments, strict=True)
        )
        return Cost(count_flops(main.entry_block, functions), bytes_read)
