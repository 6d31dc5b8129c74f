"""Small programs on 2, 4 and 8 devices, which can be exported for Shardy and for GSPMD."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases import models
from tests.e2e.cases.case import Array, Case, ExportedCase, Params, Random, Tree

HLO_COLLECTIVE = re.compile(
    r" = (.+?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-done)?\("
)
HLO_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def make_mesh(axis_type: AxisType = AxisType.Auto, /, **sizes: int) -> Mesh:
    devices = np.array(jax.devices()[: math.prod(sizes.values())])
    return Mesh(devices.reshape(*sizes.values()), tuple(sizes), (axis_type,) * len(sizes))


@dataclass(frozen=True)
class Sharded:
    """A case whose arguments and results are laid out over a mesh."""

    case: Case
    mesh: Mesh
    in_specs: Tree
    out_specs: Tree = None  # None leaves the choice to the compiler.

    def lay_out(self) -> tuple[jax.stages.Wrapped, Tree]:
        """The function, and its arguments on their devices."""
        case = self.case
        arguments = case.inputs if case.params is None else (case.params, *case.inputs)
        inputs, outputs = jax.tree.map(
            lambda spec: NamedSharding(self.mesh, spec), (self.in_specs, self.out_specs)
        )
        jitted = jax.jit(
            case.function, in_shardings=inputs, out_shardings=outputs, donate_argnums=case.donate
        )
        return jitted, jax.device_put(jax.tree.map(np.array, arguments), inputs)

    def text(self, shardy: bool = True) -> str:
        jax.config.update("jax_use_shardy_partitioner", shardy)
        try:
            jitted, arguments = self.lay_out()
            return jax.export.export(jitted)(*arguments).mlir_module()
        finally:
            jax.config.update("jax_use_shardy_partitioner", True)

    def export(self) -> tuple[ExportedCase, int]:
        """The case with XLA's results, and the bytes that XLA's collectives give one device."""
        jitted, arguments = self.lay_out()
        compiled = jitted.lower(*arguments).compile()
        traffic = sum(
            math.prod(int(size) for size in shape.split(",") if size) * int(bits or 8) // 8
            for result in HLO_COLLECTIVE.findall(compiled.as_text() or "")
            for bits, shape in HLO_ARRAY.findall(result)
        )
        case = self.case
        weights = {name: np.asarray(array) for name, array in (case.params or {}).items()}
        inputs = [np.asarray(x) for x in jax.tree.leaves(case.inputs)]
        expected = [np.asarray(y) for y in jax.tree.leaves(compiled(*arguments))]
        return ExportedCase(self.text(), weights, inputs, expected, case.rtol, case.atol), traffic


suite: dict[str, Callable[[Random], Sharded]] = {}


def add(builder: Callable[[Random], Sharded]) -> Callable[[Random], Sharded]:
    suite[builder.__name__] = builder
    return builder


XY = P("x", "y")
SMALL_MLP = models.MlpSize(batch=16, widths=(32, 64, 16))
SMALL_TRANSFORMER = models.TransformerSize(
    2, 64, 8, 256, batch=4, tokens=16, vocabulary=256, positions=32, kv_heads=4, cache=32
)
MEGATRON_MLP = {
    "layers.0.weight": P("model", None),
    "layers.0.bias": P("model"),
    "layers.1.weight": P(None, "model"),
}
MEGATRON_GPT2 = {
    "c_attn.weight": P(None, "model"),
    "c_attn.bias": P("model"),
    "c_fc.weight": P(None, "model"),
    "c_fc.bias": P("model"),
    "c_proj.weight": P("model", None),
    "wte.weight": P("model", None),
}
MEGATRON_LLAMA = {
    "o_proj.weight": P(None, None, "model"),
    "down_proj.weight": P(None, None, "model"),
    "_proj.weight": P(None, "model", None),
}


def weight_specs(params: Params, rules: dict[str, P]) -> dict[str, P]:
    """Each weight follows the first rule that its name ends with, or else is replicated."""
    return {
        name: next((spec for ending, spec in rules.items() if name.endswith(ending)), P())
        for name in params
    }


def constrain(x: Array, mesh: Mesh, *spec: str | None) -> Array:
    return lax.with_sharding_constraint(x, NamedSharding(mesh, P(*spec)))


def matmul(rng: Random) -> Case:
    def product(a: Array, b: Array) -> Array:
        return jnp.tanh(a @ b)

    return Case(product, (rng.normal(16, 32), rng.matrix(32, 24)))


def double(rng: Random, *shape: int) -> Case:
    """Next to no arithmetic, so that only the movement of data is under test."""
    return Case(lambda x: x * 2, (rng.normal(*shape),), rtol=0, atol=0)


# The usual strategies, on the models.


@add
def data_parallel(rng: Random) -> Sharded:
    return Sharded(models.tiny_mlp(rng, SMALL_MLP), make_mesh(data=8), (P(), P("data")), P("data"))


@add
def data_parallel_train_step(rng: Random) -> Sharded:
    in_specs = (P(), P(), P(), P(), P("data"), P("data"))
    return Sharded(models.mlp_train_step(rng, SMALL_MLP), make_mesh(data=4), in_specs, P())


@add
def fsdp_train_step(rng: Random) -> Sharded:
    split = P("data")
    in_specs, out_specs = (split, split, split, P(), split, split), (split, split, split, P())
    return Sharded(models.mlp_train_step(rng, SMALL_MLP), make_mesh(data=4), in_specs, out_specs)


@add
def megatron_mlp(rng: Random) -> Sharded:
    case = models.tiny_mlp(rng, SMALL_MLP)
    return Sharded(case, make_mesh(model=2), (weight_specs(case.params, MEGATRON_MLP), P()), P())


@add
def megatron_attention(rng: Random) -> Sharded:
    def attention(x: Array, wq: Array, wk: Array, wv: Array, wo: Array) -> Array:
        q, k, v = (models.split_heads(x @ w, heads=8) for w in (wq, wk, wv))
        return models.attend(q, k, v, jnp.tri(16, dtype=bool)) @ wo

    case = Case(attention, (rng.normal(2, 16, 64), *rng.matrix(4, 64, 64)))
    columns = P(None, "model")
    return Sharded(case, make_mesh(model=4), (P(), columns, columns, columns, P("model")), P())


@add
def megatron_gpt2(rng: Random) -> Sharded:
    """The fused QKV matrix is cut in places that do not line up with its three parts."""
    case = models.gpt2_prefill(rng, SMALL_TRANSFORMER)
    return Sharded(case, make_mesh(model=2), (weight_specs(case.params, MEGATRON_GPT2), P()), P())


@add
def gpt2_on_2d_mesh(rng: Random) -> Sharded:
    case = models.gpt2_prefill(rng, SMALL_TRANSFORMER)
    in_specs = (weight_specs(case.params, MEGATRON_GPT2), P("data"))
    return Sharded(case, make_mesh(data=2, model=4), in_specs, P("data", "model"))


@add
def gpt2_decode_sharded_cache(rng: Random) -> Sharded:
    case = models.gpt2_decode(rng, replace(SMALL_TRANSFORMER, batch=2))
    cache = P(None, "data", "model")
    in_specs = (weight_specs(case.params, MEGATRON_GPT2), P("data"), P(), cache, cache)
    return Sharded(case, make_mesh(data=2, model=2), in_specs, (P("data"), cache, cache))


@add
def megatron_llama(rng: Random) -> Sharded:
    case = models.llama_block(rng, SMALL_TRANSFORMER)
    in_specs = (weight_specs(case.params, MEGATRON_LLAMA), P("data"))
    return Sharded(case, make_mesh(data=2, model=4), in_specs, P("data"))


# Layouts, and moving between them.


@add
def matmul_2d_mesh(rng: Random) -> Sharded:
    return Sharded(matmul(rng), make_mesh(x=2, y=4), (P("x", "y"), P("x", "y")), P("x", "y"))


@add
def partial_replication_inputs(rng: Random) -> Sharded:
    return Sharded(matmul(rng), make_mesh(x=2, y=4), (P("x", None), P(None, "y")), P("x", "y"))


@add
def partial_replication_output(rng: Random) -> Sharded:
    return Sharded(matmul(rng), make_mesh(x=2, y=4), (P("x", "y"), P("y", None)), P(None, "x"))


@add
def partial_replication_contraction(rng: Random) -> Sharded:
    """Summing over the replicas as well as the shards would make the product four times too big."""
    return Sharded(matmul(rng), make_mesh(x=2, y=2, z=2), (P(None, "y"), P("y", None)), P("z"))


@add
def one_dim_over_two_axes(rng: Random) -> Sharded:
    return Sharded(double(rng, 16, 6), make_mesh(x=2, y=4), (P(("x", "y")),), P(("y", "x")))


@add
def permuted_device_order(rng: Random) -> Sharded:
    devices = np.array(jax.devices())[[5, 2, 7, 0, 3, 6, 1, 4]]
    mesh = Mesh(devices.reshape(4, 2), ("x", "y"))
    return Sharded(matmul(rng), mesh, (P("y", "x"), P("x", None)), P("x", "y"))


@add
def output_left_to_compiler(rng: Random) -> Sharded:
    return Sharded(matmul(rng), make_mesh(x=2, y=2), (P("x", None), P(None, "y")))


@add
def donation_left_to_compiler(rng: Random) -> Sharded:
    """With no layout given for the result, JAX offers the buffer without saying what for."""
    return Sharded(replace(double(rng, 8, 6), donate=(0,)), make_mesh(x=2), (P("x"),))


@add
def constraint_mid_graph(rng: Random) -> Sharded:
    mesh = make_mesh(x=2, y=2)

    def two_layers(x: Array, w1: Array, w2: Array) -> Array:
        hidden = constrain(jnp.tanh(x @ w1), mesh, "x", "y")
        return constrain(hidden @ w2, mesh, "y", None) + x

    case = Case(two_layers, (rng.normal(16, 32), rng.matrix(32, 64), rng.matrix(64, 32)))
    return Sharded(case, mesh, P(), P())


@add
def reshard_all_to_all(rng: Random) -> Sharded:
    return Sharded(double(rng, 8, 12, 3), make_mesh(x=4), (P("x"),), P(None, "x"))


@add
def reshape_splits_sharded_dim(rng: Random) -> Sharded:
    """Eight shards become two rows of four: each new dimension gets a part of the axis."""
    case = Case(lambda x: x.reshape(2, 16, 5).sum(0), (rng.normal(32, 5),))
    return Sharded(case, make_mesh(x=8), (P("x"),))


@add
def reshape_merges_sharded_dims(rng: Random) -> Sharded:
    case = Case(lambda x: x.reshape(48, 5) * 2, (rng.normal(4, 12, 5),), rtol=0, atol=0)
    return Sharded(case, make_mesh(x=2, y=2), (P("x", "y"),), P(("x", "y")))


@add
def uneven_intermediate(rng: Random) -> Sharded:
    """Seven rows on four devices. No value of padding is neutral for all three reductions."""
    mesh = make_mesh(x=4)

    def statistics(x: Array) -> tuple[Array, ...]:
        y = -jnp.exp(constrain(x[:7], mesh, "x"))
        return y.mean(0), y.max(0), y.T @ y

    return Sharded(Case(statistics, (rng.normal(8, 6),)), mesh, (P("x"),), P())


# Operations along a sharded dimension.


@add
def vocabulary_sharded_embedding(rng: Random) -> Sharded:
    inputs = (rng.normal(256, 32), rng.integers(4, 16, high=256))
    case = Case(lambda table, ids: table[ids], inputs, rtol=0, atol=0)
    return Sharded(case, make_mesh(data=2, model=4), (P("model"), P("data")), P("data"))


@add
def softmax_over_sharded_dim(rng: Random) -> Sharded:
    case = Case(lambda x: jax.nn.softmax(x), (rng.normal(6, 64, scale=3, mean=100),), atol=1e-8)
    return Sharded(case, make_mesh(x=4), (P(None, "x"),), P(None, "x"))


@add
def argmax_over_sharded_dim(rng: Random) -> Sharded:
    """There are ties between shards, and the lowest index wins."""
    case = Case(lambda x: x.argmax(1), (rng.integers(12, 64, high=24).astype(np.float32),))
    return Sharded(case, make_mesh(x=8), (P(None, "x"),), P())


@add
def cumsum_over_sharded_dim(rng: Random) -> Sharded:
    case = Case(lambda x: x.cumsum(1), (rng.normal(6, 64),))
    return Sharded(case, make_mesh(x=4), (P(None, "x"),), P(None, "x"))


@add
def sort_over_sharded_dim(rng: Random) -> Sharded:
    case = Case(lambda x: (x.sort(1), x.argsort(1)), (rng.normal(6, 64),), rtol=0, atol=0)
    return Sharded(case, make_mesh(x=2, y=2), (P("x", "y"),), P("x", "y"))


@add
def spatially_sharded_conv(rng: Random) -> Sharded:
    def convolve(x: Array, first: Array, second: Array) -> Array:
        return lax.conv(jax.nn.relu(lax.conv(x, first, (1, 1), "SAME")), second, (2, 2), "SAME")

    kernels = (rng.normal(8, 4, 3, 3, scale=0.2), rng.normal(8, 8, 5, 5, scale=0.1))
    image = P(None, None, "h", "w")
    case = Case(convolve, (rng.normal(2, 4, 32, 32), *kernels))
    return Sharded(case, make_mesh(h=2, w=2), (image, P(), P()), image)


@add
def pooling_gradient(rng: Random) -> Sharded:
    def loss(filters: Array, x: Array) -> Array:
        window = (1, 1, 2, 2)
        y = lax.conv(x, filters, (1, 1), "SAME")
        return (lax.reduce_window(y, -np.inf, lax.max, window, window, "VALID") ** 2).mean()

    case = Case(jax.grad(loss), (rng.normal(8, 4, 3, 3), rng.normal(8, 4, 8, 8)))
    return Sharded(case, make_mesh(x=4), (P(), P("x")), P())


@add
def spatially_sharded_filter_gradient(rng: Random) -> Sharded:
    def loss(filters: Array, x: Array) -> Array:
        return jnp.sin(lax.conv(x, filters, (2, 1), "SAME")).mean()

    case = Case(jax.grad(loss), (rng.normal(8, 4, 3, 3), rng.normal(1, 4, 32, 8)))
    return Sharded(case, make_mesh(x=4), (P(), P(None, None, "x")), P())


@add
def scan_with_sharded_carry(rng: Random) -> Sharded:
    def recur(state: Array, xs: Array, w: Array) -> tuple[Array, Array]:
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h.sum(1)), state, xs)

    case = Case(recur, (rng.normal(8, 32), rng.normal(5, 8, 32), rng.matrix(32, 32)))
    in_specs = (P("x", "y"), P(None, "x", "y"), P(None, "y"))
    return Sharded(case, make_mesh(x=2, y=2), in_specs, (P("x", "y"), P(None, "x")))


# Collectives written by hand.


def per_device(case: Case, mesh: Mesh, in_specs: tuple[P, ...], out_spec: P) -> Sharded:
    function = jax.shard_map(case.function, mesh=mesh, in_specs=in_specs, out_specs=out_spec)
    return Sharded(replace(case, function=function), mesh, in_specs, out_spec)


@add
def shard_map_psum(rng: Random) -> Sharded:
    case = replace(matmul(rng), function=lambda a, b: lax.psum(a @ b, "y"))
    return per_device(case, make_mesh(x=2, y=4), (P("x", "y"), P("y")), P("x"))


@add
def shard_map_all_gather(rng: Random) -> Sharded:
    case = replace(matmul(rng), function=lambda a, b: a @ lax.all_gather(b, "x", tiled=True))
    return per_device(case, make_mesh(x=2, y=2), (P("x"), P("x", "y")), P("x", "y"))


@add
def shard_map_psum_scatter(rng: Random) -> Sharded:
    case = replace(matmul(rng), function=lambda a, b: lax.psum_scatter(a @ b, "x", tiled=True))
    return per_device(case, make_mesh(x=4), (P(None, "x"), P("x")), P("x"))


@add
def shard_map_ppermute(rng: Random) -> Sharded:
    """A ring, and a chain whose first device receives zeros."""

    def shift(x: Array) -> Array:
        ring = lax.ppermute(x, "x", [(i, (i + 1) % 4) for i in range(4)])
        chain = lax.ppermute(x, "x", [(i, i + 1) for i in range(3)])
        return ring + 2 * chain + lax.axis_index("x")

    case = Case(shift, (rng.normal(8, 6),))
    return per_device(case, make_mesh(x=4, y=2), (P("x", "y"),), P("x", "y"))


@add
def shard_map_all_to_all(rng: Random) -> Sharded:
    def exchange(x: Array) -> Array:
        return lax.all_to_all(x, "x", split_axis=1, concat_axis=0, tiled=True)[::-1]

    case = Case(exchange, (rng.normal(8, 12),), rtol=0, atol=0)
    return per_device(case, make_mesh(x=4), (P("x"),), P(None, "x"))


# Meshes whose axes are part of an array's type.


@add
def explicit_axes_mlp(rng: Random) -> Sharded:
    mesh = make_mesh(AxisType.Explicit, data=2, model=2)

    def two_layers(x: Array, w1: Array, w2: Array) -> Array:
        return jnp.dot(jnp.tanh(x @ w1), w2, out_sharding=NamedSharding(mesh, P("data")))

    case = Case(two_layers, (rng.normal(16, 32), rng.matrix(32, 64), rng.matrix(64, 32)))
    return Sharded(case, mesh, (P("data"), P(None, "model"), P("model")))


@add
def explicit_axes_reshard(rng: Random) -> Sharded:
    mesh = make_mesh(AxisType.Explicit, x=2, y=4)

    def centre(x: Array) -> Array:
        x = jax.sharding.reshard(x, NamedSharding(mesh, P("y", "x")))
        return x - x.mean(0)

    return Sharded(Case(centre, (rng.normal(8, 16),)), mesh, (P("x", "y"),))


# Manual regions in which devices differ, or that leave some axes to the compiler.


@add
def shard_map_devices_take_their_own_paths(rng: Random) -> Sharded:
    """Rows of the mesh differ in their branch and their trip count, and sum among themselves."""

    def wander(x: Array) -> Array:
        row = lax.axis_index("x")
        x = lax.switch(row % 3, [jnp.sin, lambda x: x + lax.psum(x, "y"), jnp.negative], x)
        return lax.fori_loop(0, 2 * row, lambda i, x: x / 2 + lax.pmax(x, "y") * i, x)

    return per_device(Case(wander, (rng.normal(8, 6),)), make_mesh(x=4, y=2), (XY,), XY)


@add
def shard_map_over_one_axis(rng: Random) -> Sharded:
    mesh = make_mesh(x=2, y=4)
    inner = jax.shard_map(
        lambda a, b: lax.psum(a @ b, "x"),
        mesh=mesh,
        in_specs=(P(None, "x"), P("x")),
        out_specs=P(),
        axis_names={"x"},
    )
    return Sharded(replace(matmul(rng), function=inner), mesh, (P("y", "x"), P("x")), P("y"))


@add
def shard_map_of_other_types(rng: Random) -> Sharded:
    def mix(x: Array, n: Array) -> Array:
        z = lax.psum(lax.complex(x, x * x), "x")
        flags = lax.all_gather(n > 4, "x").sum(0)
        return z.real * z.imag + flags + lax.pmin(n.astype(jnp.int8), "x")

    case = Case(mix, (rng.normal(12, 5), rng.integers(12, 5, high=9)))
    return per_device(case, make_mesh(x=3), (P("x"), P("x")), P("x"))


# Loops and branches that all devices take together.


@add
def while_until_converged(rng: Random) -> Sharded:
    def settle(x: Array, w: Array) -> Array:
        x = lax.while_loop(lambda x: jnp.abs(x).max() > 0.1, lambda x: jnp.tanh(x @ w) / 2, x)
        return lax.cond(x.sum() > 0, lambda x: x[::-1], lambda x: x @ w, x)

    case = Case(settle, (rng.normal(12, 18), rng.matrix(18, 18)))
    return Sharded(case, make_mesh(x=2, y=3), (XY, P(None, "y")), XY)
