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
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


def identity(x: jax.Array, **_: int) -> jax.Array:
    return x


def define(name: str) -> Primitive:
    # The generic builders stay the same across JAX's versions, and the ops' own do not.
    def lower(context: mlir.LoweringRuleContext, x: Any, **options: int) -> Any:
        module = context.module_context
        signature: dict[str, ir.Attribute] = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get([x.type], [x.type])),
        }
        with module.ip:
            function = ir.Operation.create("func.func", attributes=signature, regions=1)
        symbol = ir.StringAttr(module.symbol_table.insert(function)).value
        body = function.regions[0].blocks.append(x.type)
        with ir.InsertionPoint(body):
            ir.Operation.create("func.return", operands=list(body.arguments))

        options.pop("source", None)
        i64 = ir.IntegerType.get_signless(64)
        attributes: dict[str, ir.Attribute] = {
            "name": ir.StringAttr.get(name),
            "decomposition": ir.FlatSymbolRefAttr.get(symbol),
            "composite_attributes": ir.DictAttr.get(
                {key: ir.IntegerAttr.get(i64, number) for key, number in options.items()}
            ),
        }
        return ir.Operation.create("stablehlo.composite", [x.type], [x], attributes).results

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
