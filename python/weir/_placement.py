"""Transfers and barriers as JAX primitives.

`lax.composite` has no derivative, and `custom_vjp` would rule out forward mode. A linear primitive
that lowers to the composite has both, to any order.
"""

import operator
from typing import Any, TypeVar

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Tree = TypeVar("Tree")


def identity(x: jax.Array, **_: int) -> jax.Array:
    return x


def define(name: str, lower: Any) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(identity)
    primitive.def_abstract_eval(identity)
    batching.defvectorized(primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(lower, multiple_results=False))
    return primitive


TRANSFER = define(
    "weir_transfer",
    lambda x, device, source: lax.composite(identity, "weir.transfer")(x, device=device),
)
BARRIER = define("weir_barrier", lax.composite(identity, "weir.barrier"))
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
