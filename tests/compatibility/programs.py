"""The programs of the stored modules. A stored module pins its program, so only add to these."""

import jax.numpy as jnp
from jax import lax

from tests.e2e.cases.case import Case, Random
from tests.e2e.cases.streams import transfer


def placed(params, x, state):
    """Has a transfer, both kinds of loop, a branch, a constant and a donated input."""
    y = transfer(jnp.tanh(x @ params["up"]), device=1)
    y = lax.fori_loop(0, 3, lambda i, y: y * 0.5 + i, y)
    y = lax.while_loop(lambda y: y.sum() < 1000, lambda y: y * 2, y)
    z = transfer(y @ params["down"], device=0)
    z = lax.cond(x[0, 0] > 0, jnp.abs, jnp.negative, z)
    return z.argmax(1), state + z * jnp.array([1.0, 4.0, 2.0, 3.0])


def sharded(params, x, state):
    return jnp.tanh(x @ params["up"]) @ params["down"] + state


SHARDS = ("--shard", "params*up*=_,model", "--shard", "params*down*=model,_")
# Each program's flags for weir-compile, and the inputs that it donates.
PROGRAMS = {placed: ((), (2,)), sharded: (("--mesh", "model=2", *SHARDS), ())}


def build(function):
    rng = Random()
    params = {"up": rng.matrix(4, 16), "down": rng.matrix(16, 4)}
    inputs = (rng.normal(8, 4), rng.normal(8, 4))
    return Case(function, inputs, params, rtol=1e-4, donate=PROGRAMS[function][1]).export()
