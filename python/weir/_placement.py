"""Transfers and barriers as JAX primitives.

`lax.composite` has no derivative, and `custom_vjp` would rule out forward mode. A linear primitive
that lowers to the composite has both, to any order. It writes the composite itself, since
`lax.composite` cannot be exported with symbolic shapes.
"""

import operator
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


def identity(x: jax.Array, **_: int) -> jax.Array:
    return x


def define(name: str) -> Primitive:
    def lower(context: mlir.LoweringRuleContext, x: ir.Value, **options: int) -> Any:
        module = context.module_context
        body = func.FuncOp(name, ([x.type], [x.type]), visibility="private", ip=module.ip)
        symbol = ir.StringAttr(module.symbol_table.insert(body)).value
        with ir.InsertionPoint(body.add_entry_block()):
            func.return_(list(body.arguments))
        options.pop("source", None)
        i64 = ir.IntegerType.get_signless(64)
        attributes = ir.DictAttr.get({k: ir.IntegerAttr.get(i64, n) for k, n in options.items()})
        return stablehlo.CompositeOp(
            [x.type], [x], name, symbol, composite_attributes=attributes
        ).results

    primitive = Primitive(name.replace(".", "_"))
    primitive.def_impl(identity)
    primitive.def_abstract_eval(identity)
    batching.defvectorized(primitive)
    mlir.register_lowering(primitive, lower)
    return primitive


TRANSFER = define("weir.transfer")
BARRIER = define("weir.barrier")
ad.deflinear2(
    TRANSFER, lambda grad, _, device, source: [TRANSFER.bind(grad, device=source, source=device)]
)
ad.deflinear2(BARRIER, lambda grad, _: [BARRIER.bind(grad)])


def transfer(x: Tree, device: int, source: int) -> Tree:
    devices = {"device": operator.index(device), "source": operator.index(source)}
    for name, index in devices.items():
        if index < 0:
            raise ValueError(f"found {name}={index}, expected a logical device, from 0 up")
    moved: Tree = jax.tree.map(lambda leaf: TRANSFER.bind(leaf, **devices), x)
    return moved


def barrier(x: Tree) -> Tree:
    ended: Tree = jax.tree.map(BARRIER.bind, x)
    return ended
