"""Small single-device programs of the kind people write, awkward inputs included."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.e2e.cases.case import Array, Case, Params, Random, Suite

Arrays = tuple[Array, ...]

suite = Suite()

INT_MIN, INT_MAX = -(2**31), 2**31 - 1
KEY = np.uint32([2024, 7])


def exact(function: Callable[..., Array | Arrays], *inputs: Array) -> Case:
    return Case(function, inputs, rtol=0, atol=0)


def with_gradients(function: Callable[..., Array], *inputs: Array) -> Case:
    """The result, and the gradient of a smooth loss on it with respect to each input."""

    def forward_and_backward(*xs: Array) -> Arrays:
        y, pull_back = jax.vjp(function, *xs)
        return y, *pull_back(jnp.cos(y))

    return Case(forward_and_backward, inputs, rtol=5e-5, atol=5e-5)


# Control flow and transformations.


@suite.add
def while_collatz(_: Random) -> Case:
    """A trip count that depends on the data: once, not at all, and differently under `vmap`."""

    def steps(start: Array) -> Array:
        def advance(state: Arrays) -> Arrays:
            n, count = state
            return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1

        return lax.while_loop(lambda state: state[0] != 1, advance, (start, 0))[1]

    return exact(lambda n: (steps(n[0]), steps(n[1]), jax.vmap(steps)(n)), np.int32([27, 1, 6, 97]))


@suite.add
def while_swaps_its_carry(rng: Random) -> Case:
    def fibonacci(count: Array, a: Array, b: Array) -> Arrays:
        return lax.fori_loop(0, count, lambda _, s: (s[1], s[0] + s[1], s[0]), (a, b, a))

    return exact(fibonacci, np.int32(9), rng.integers(33, high=9), rng.integers(33, high=9))


@suite.add
def cond_and_switch(rng: Random) -> Case:
    def choose(indices: Array, x: Array) -> Arrays:
        branches = [jnp.sin, jnp.flip, lambda y: y]
        return (
            lax.map(lambda i: lax.switch(i, branches, x), indices),
            lax.cond(indices[0] > 0, jnp.exp, jnp.negative, x),
            lax.cond(indices[1] > 0, jnp.exp, jnp.negative, x),
        )

    return Case(choose, (np.int32([0, 1, 2, -1, 9]), rng.normal(7)))


@suite.add
def scan_and_its_gradient(rng: Random) -> Case:
    def recur(state: Array, xs: Array, w: Array) -> Array:
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), state, xs, reverse=True)[1]

    return with_gradients(recur, rng.normal(3, 16), rng.normal(11, 3, 16), rng.matrix(16, 16))


@suite.add
def per_example_gradients(rng: Random) -> Case:
    def loss(params: Params, x: Array, target: Array) -> Array:
        return jax.nn.softplus(jnp.tanh(x @ params["hidden"]) @ params["out"] - target)

    params = {"hidden": rng.matrix(12, 20), "out": rng.normal(20, scale=0.3)}
    return Case(jax.vmap(jax.grad(loss), (None, 0, 0)), (rng.normal(9, 12), rng.normal(9)), params)


# Random numbers and sampling.


@suite.add
def random_bits(_: Random) -> Case:
    def draw(key: Array) -> Arrays:
        first, second = jax.random.split(key)
        return jax.random.bits(first, (5, 13)), jax.random.randint(second, (17,), -3, 1000)

    return exact(draw, KEY)


@suite.add
def random_normal(_: Random) -> Case:
    return Case(lambda key: jax.random.normal(key, (33, 65)), (KEY,), rtol=5e-5)


@suite.add
def sample_tokens(rng: Random) -> Case:
    def sample(key: Array, logits: Array, temperature: Array) -> Array:
        best, tokens = lax.top_k(logits / temperature, 40)
        choice = jax.random.categorical(key, best)
        return jnp.take_along_axis(tokens, choice[:, None], axis=1)

    return exact(sample, KEY, rng.normal(8, 50257, scale=3), np.float32(0.8))


# Ordering and indexing.


@suite.add
def top_k_with_ties(rng: Random) -> Case:
    return exact(lambda x: lax.top_k(x, 9), rng.integers(5, 129, high=30).astype(np.float32))


@suite.add
def argsort_is_stable(rng: Random) -> Case:
    def order(x: Array) -> Arrays:
        return x.sort(1), x.argsort(1), x.argsort(0, descending=True)

    x = rng.integers(4, 37, low=-4, high=5).astype(np.float32)
    x[1, :5] = np.nan, np.inf, -0.0, -np.inf, np.nan
    return exact(order, x)


@suite.add
def gather_out_of_range(rng: Random) -> Case:
    def take(table: Array, rows: Array) -> Arrays:
        return table[rows], jnp.take(table, rows, axis=0), table[rows, rows[::-1]]

    return exact(take, rng.normal(7, 5), np.int32([0, 6, 7, -1, -8, INT_MAX, INT_MIN, 3]))


@suite.add
def scatter_out_of_range(rng: Random) -> Case:
    """Rows repeat only where the order of the updates does not matter."""

    def update(table: Array, rows: Array, values: Array) -> Arrays:
        return (
            table.at[rows].add(values),
            table.at[rows].max(values, mode="clip"),
            table.at[rows[2:]].set(values[2:]),
        )

    rows = np.int32([2, 2, 2, 7, -1, -8, INT_MAX, 0])
    return Case(update, (rng.normal(7, 5), rows, rng.normal(8, 5)))


@suite.add
def dynamic_slice_clamps(rng: Random) -> Case:
    def window(x: Array, starts: Array) -> Arrays:
        def read_and_write(start: Array) -> Arrays:
            patch = lax.dynamic_slice(x, start, (3, 4))
            return patch, lax.dynamic_update_slice(x, -patch, start[::-1])

        return lax.map(read_and_write, starts)

    return exact(window, rng.normal(7, 9), np.int32([[1, 2], [6, 8], [-100, 100], [INT_MAX, -2]]))


@suite.add
def pad_slice_concatenate(rng: Random) -> Case:
    def rearrange(x: Array) -> Arrays:
        return (
            lax.pad(x, x[0, 0], [(2, -1, 1), (-2, 3, 0)]),
            jnp.pad(x, 2, mode="reflect"),
            jnp.concatenate([x[::2, 1::3], x[::-2, :3]], axis=1),
            jnp.tile(jnp.roll(x, 2, axis=1).T, (2, 3)),
        )

    return exact(rearrange, rng.normal(7, 9))


# Awkward values.


@suite.add
def integer_division_by_zero(_: Random) -> Case:
    """StableHLO leaves these results open. The answers are XLA's; none of them may trap."""

    def divide(a: Array, b: Array) -> Arrays:
        ua, ub = a.astype(jnp.uint32), b.astype(jnp.uint32)
        return lax.div(a, b), lax.rem(a, b), a // b, a % b, lax.div(ua, ub), lax.rem(ua, ub)

    a = np.int32([7, -7, 0, INT_MIN, INT_MIN, 7, -7, -7])
    return exact(divide, a, np.int32([0, 0, 0, -1, 0, -2, 2, -2]))


@suite.add
def integer_overflow_and_casts(_: Random) -> Case:
    """Wrapping, shifts by the width or more, and floats that fit no integer, as XLA has them."""

    def convert(n: Array, shift: Array, x: Array) -> Arrays:
        shifts = (n << shift, n >> shift, lax.shift_right_logical(n, shift))
        return n * n + 1, abs(n), *shifts, x.astype(jnp.int32), x.astype(jnp.uint32), jnp.round(x)

    n = np.int32([INT_MIN, INT_MAX, -5, 5, -1, 65536, 3])
    x = np.float32([np.nan, np.inf, -3e9, 3e9, -1.5, 2.5, 0.5])
    return exact(convert, n, np.int32([1, 31, 32, 33, -1, 15, 0]), x)


@suite.add
def nan_through_max(rng: Random) -> Case:
    def extremes(x: Array) -> Arrays:
        reductions = (x.max(1), x.min(1), x.argmax(1), x.argmin(1))
        return *reductions, jax.nn.relu(x), jnp.clip(x, -1, 1), x * 0, x == x, jax.nn.softmax(x)

    x = rng.normal(5, 19)
    x[0, 0] = x[1, 18] = x[2, 7] = x[2, 11] = np.nan
    x[3] = -np.inf
    return Case(extremes, (x,))


@suite.add
def activations_over_their_range(_: Random) -> Case:
    """Accuracy near zero and far from it, where the textbook formulas cancel or overflow."""

    def activate(x: Array) -> Arrays:
        return (
            *(f(x) for f in (jnp.tanh, jnp.exp, jnp.expm1, jnp.sin, lax.erf, lax.erfc)),
            *(f(x) for f in (jax.nn.sigmoid, jax.nn.softplus, jax.nn.elu)),
            jax.nn.gelu(x, approximate=False),
            jnp.log1p(abs(x)),
        )

    magnitudes = np.float32([0, 1e-6, 1e-3, 0.1, 0.5, 1, 2, 3, 5, 20, 60, 200, 1e4])
    return Case(activate, (np.concatenate([magnitudes, -magnitudes]),), rtol=2e-5, atol=1e-12)


# Awkward shapes.


@suite.add
def zero_size_arrays(rng: Random) -> Case:
    def nothing(empty: Array, x: Array) -> Arrays:
        reductions = (empty.sum(0), empty.max(0, initial=-jnp.inf), empty.T @ empty)
        return empty + 1, empty @ x.T, *reductions, jnp.concatenate([empty, x])

    return exact(nothing, rng.normal(0, 5), rng.normal(3, 5))


@suite.add
def scalars(_: Random) -> Case:
    def schedule(step: Array, peak: Array, decay: Array) -> Arrays:
        rate = peak * jnp.minimum(step / 100, jnp.cos(step / 1000))
        return jnp.where(decay, rate, peak), step + 1, ~decay

    return Case(schedule, (np.int32(250), np.float32(0.3), np.True_), atol=0)


@suite.add
def odd_sizes(rng: Random) -> Case:
    def mix(a: Array, b: Array, c: Array) -> Arrays:
        y = a @ b
        return y, y @ c, c @ c.T, jax.nn.softmax(y, axis=0), a.T.cumsum(0), a.var(1), b.sum()

    inputs = (rng.normal(7, 129), rng.matrix(129, 131), rng.matrix(131, 1))
    return Case(mix, inputs, rtol=3e-5, atol=3e-5)


@suite.add
def long_reductions(rng: Random) -> Case:
    """Small whole numbers add up exactly in any order, so one missed element shows."""
    x = rng.integers(4_000_037, low=1, high=5).astype(np.float32)
    x[-1] = 9
    return exact(lambda x: (x.sum(), x.max(), x.argmax(), x.argmin()), x)


@suite.add
def einsums(rng: Random) -> Case:
    def contract(a: Array, b: Array, c: Array) -> Arrays:
        return (
            jnp.einsum("bihd,bjhd->hbji", a, b),
            jnp.einsum("bihd,bjhd->ij", a, b),
            jnp.einsum("bihd,de,bjhe->bij", a, c, b),
            jnp.einsum("dd,e->de", c, c[0]),
        )

    inputs = (rng.normal(2, 5, 3, 8), rng.normal(2, 7, 3, 8), rng.matrix(8, 8))
    return Case(contract, inputs, atol=2e-5)


# Convolution and pooling, forwards and backwards.


def convolution(rng: Random, kernel: tuple[int, ...], **options: object) -> Case:
    def convolve(x: Array, w: Array) -> Array:
        return lax.conv_general_dilated(x, w, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)

    return with_gradients(convolve, rng.normal(2, 13, 11, 12), rng.normal(*kernel, scale=0.1))


@suite.add
def conv_depthwise(rng: Random) -> Case:
    options = {"window_strides": (2, 2), "padding": "SAME", "feature_group_count": 12}
    return convolution(rng, (3, 3, 1, 24), **options)


@suite.add
def conv_grouped(rng: Random) -> Case:
    options = {"window_strides": (1, 2), "padding": "VALID", "feature_group_count": 3}
    return convolution(rng, (3, 2, 4, 15), **options)


@suite.add
def conv_dilated(rng: Random) -> Case:
    options = {"window_strides": (1, 1), "padding": ((4, 0), (-1, 2)), "rhs_dilation": (2, 3)}
    return convolution(rng, (3, 3, 12, 5), **options)


@suite.add
def conv_transposed(rng: Random) -> Case:
    def upsample(x: Array, w: Array) -> Array:
        return lax.conv_transpose(x, w, (2, 2), "SAME", transpose_kernel=True)

    return with_gradients(upsample, rng.normal(2, 5, 7, 6), rng.normal(4, 4, 3, 6, scale=0.2))


@suite.add
def max_pool(rng: Random) -> Case:
    """After a ReLU windows have ties, and the gradient goes to the first of them."""

    def pool(x: Array) -> Array:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    return with_gradients(pool, np.maximum(rng.normal(2, 13, 10, 3, mean=-1), 0))


@suite.add
def average_pool(rng: Random) -> Case:
    def pool(x: Array) -> Array:
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 2, 1), (1, 2, 2, 1), "SAME") / 6

    return with_gradients(pool, rng.normal(2, 13, 11, 3))


# Narrow types.


@suite.add
def bfloat16_matmul(rng: Random) -> Case:
    """The operands must really be rounded, and the sum really kept in float32."""

    def product(a: Array, b: Array) -> Array:
        a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
        return jnp.dot(a, b, preferred_element_type=jnp.float32)

    return Case(product, (rng.normal(17, 96), rng.matrix(96, 33)))


@suite.add
def bfloat16_mlp(rng: Random) -> Case:
    """Loose enough to round after every operation or only at the end."""

    def two_layers(*arrays: Array) -> Array:
        x, w1, w2 = (array.astype(jnp.bfloat16) for array in arrays)
        return (x + jax.nn.silu(x @ w1) @ w2).astype(jnp.float32)

    inputs = (rng.normal(9, 32), rng.matrix(32, 64), rng.matrix(64, 32))
    return Case(two_layers, inputs, rtol=2e-2, atol=3e-2)


@suite.add
def float16_attention(rng: Random) -> Case:
    def attention(q: Array, k: Array, v: Array) -> Array:
        weights = jax.nn.softmax((q @ k.mT).astype(jnp.float32) / 4)
        return weights.astype(jnp.float16) @ v

    return Case(attention, tuple(rng.normal(3, 2, 15, 16).astype(np.float16)), rtol=4e-3, atol=4e-3)


@suite.add
def int8_matmul(rng: Random) -> Case:
    def product(a: Array, b: Array) -> Array:
        return jnp.dot(a.astype(jnp.int8), b.astype(jnp.int8), preferred_element_type=jnp.int32)

    a, b = rng.integers(9, 1201, low=-128, high=128), rng.integers(1201, 33, low=-128, high=128)
    a[0], b[:, 0] = 127, 127  # Their sum is odd and above 2**24, so float32 cannot hold it.
    return exact(product, a, b)


# The calling convention.


@suite.add
def outputs_alias_inputs(rng: Random) -> Case:
    def pass_through(a: Array, b: Array) -> Arrays:
        total = a + b
        return b, total, a, total, b, a.reshape(-1), jnp.ones(3)

    return exact(pass_through, rng.normal(3, 5), rng.normal(3, 5))


@suite.add
def donated_input_is_still_read(rng: Random) -> Case:
    """Writing the first result straight over its donor would spoil both results."""
    return replace(exact(lambda x: (x + x.T, x.max(0)), rng.normal(65, 65)), donate=(0,))


@suite.add
def unused_argument_dropped(rng: Random) -> Case:
    def shift(params: Params, unused: Array, x: Array) -> Array:
        return x + params["used"]

    params = {"unused": rng.normal(2), "used": rng.normal(5)}
    return Case(shift, (rng.normal(4), rng.normal(3, 5)), params)


@suite.add
def unused_argument_kept(rng: Random) -> Case:
    return replace(unused_argument_dropped(rng), keep_unused=True)


@suite.add
def captured_constants(rng: Random) -> Case:
    """Weights that were closed over end up in the module, which then has no arguments."""
    table, mask = rng.normal(300, 200), rng.normal(300) > 0
    return exact(lambda: jnp.where(mask[:, None], table, jnp.arange(200.0)))


# Programs to refuse, with a message that names the cause.


@suite.add
def refuse_lapack_call(rng: Random) -> Case:
    def factor(x: Array) -> Array:
        return jnp.linalg.cholesky(x @ x.T)

    return Case(factor, (rng.normal(4, 9),), refuse=("lapack_spotrf_ffi",))


@suite.add
def refuse_symbolic_batch(_: Random) -> Case:
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 8"), jnp.float32)
    return Case(lambda x: jax.nn.softmax(x), (x,), refuse=("dynamic",))
