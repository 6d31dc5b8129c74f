"""Programs with symbolic shapes. Each builder takes the size of each of its dimensions.

Most of these give a wrong answer if their inputs are merely padded with zeros.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.e2e.cases import models
from tests.e2e.cases.case import Builder, Case, Random
from tests.e2e.support.symbolic import SymbolicCase, export_case

suite: dict[str, Callable[[], SymbolicCase]] = {}
NHWC = ("NHWC", "HWIO", "NHWC")


def at(platforms: Sequence[str] | None = None, **sizes: Sequence[int]) -> Callable[[Builder], None]:
    """Adds a case, with a call for each column of `sizes`."""
    return lambda build: suite.update(
        {build.__name__: partial(export_case, build, sizes, platforms)}
    )


def whole(rng: Random, *shape: Any, dtype: Any = np.float32) -> Any:
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(*shape, low=-4, high=5).astype(dtype)


def with_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    """Also pulls the results back, as their own cotangents."""

    def both(*inputs: Any) -> Any:
        results, pull = jax.vjp(function, *inputs)
        return results, pull(results)

    return both


# Models.


@at(batch=(1, 8, 3), seq=(1, 128, 37))
def encoder_with_mean_pooling(rng, batch, seq):
    size = models.TransformerSize(1, 64, 4, 128, 1, 1, vocabulary=100, positions=128)

    def embed(params, x):
        return models.bert_block(params, "encoder.layer.0", x, True, size.heads).mean(1)

    params = models.bert_weights(rng, size)
    return Case(embed, (rng.normal(batch, seq, size.width),), params, rtol=1e-4, atol=1e-4)


@at(rows=(1, 300, 77))
def statistics_of_negative_rows(rng, rows):
    def summarise(x):
        return x.max(0), x.argmax(0), x.var(0), jnp.sort(x, 0), jnp.cumsum(x, 0), x[-1], x[::-1]

    return Case(summarise, (rng.normal(rows, 5, mean=-9),), atol=1e-3)


@at(past=(1, 200, 31))
def growing_cache(rng, past):
    def step(cache, new):
        cache = jnp.concatenate([cache, new])
        return jax.nn.softmax(new @ cache.T) @ cache, cache

    return Case(step, (rng.normal(past, 16), rng.normal(1, 16)))


@at(batch=(1, 6, 4), seq=(1, 40, 13))
def flattened_tokens(rng, batch, seq):
    def score(params, x):
        flat = x.reshape(-1, 8) @ params["w"]
        return flat, flat[:, 0] * jnp.arange(flat.shape[0])

    params = {"w": rng.matrix(8, 24)}
    return Case(score, (rng.normal(batch, seq, 8),), params, atol=1e-3)


@at(height=(4, 48, 21), width=(4, 40, 10))
def convolution_over_any_image(rng, height, width):
    def features(params, image):
        x = jax.nn.relu(lax.conv(image, params["first"], (1, 1), "SAME") + 1)
        x = lax.conv(x, params["second"], (2, 2), "SAME")
        return x, x.mean((2, 3))

    params = {
        "first": rng.normal(16, 3, 3, 3, scale=0.2),
        "second": rng.normal(8, 16, 3, 3, scale=0.1),
    }
    return Case(features, (rng.normal(1, 3, height, width),), params, rtol=1e-4, atol=1e-4)


@at(steps=(1, 100, 7))
def recurrence(rng, steps):
    def run(params, xs):
        def cell(state, x):
            state = jnp.tanh(state @ params["w"] + x)
            return state, state.sum()

        return lax.scan(cell, jnp.zeros(12), xs)

    params = {"w": rng.matrix(12, 12) / 2}
    return Case(run, (rng.normal(steps, 12),), params, atol=1e-4)


@at(batch=(1, 3, 2), queries=(1, 70, 19), keys=(1, 90, 33))
def attention(rng, batch, queries, keys):
    def attend(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4
        sees = jnp.arange(k.shape[1]) <= jnp.arange(q.shape[1])[:, None]
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(sees, scores, -1e9)), v)

    return Case(attend, tuple(rng.normal(batch, n, 2, 16) for n in (queries, keys, keys)))


@at(batch=(1, 5, 2), seq=(1, 20, 7))
def gradients_with_checkpoint(rng, batch, seq):
    @jax.checkpoint
    def block(w, x):
        x = jax.nn.standardize(x @ w)
        return jax.nn.softmax(x @ x.mT / 8) @ x

    def loss(table, w, tokens):
        logits = jax.nn.log_softmax(block(w, table[tokens]) @ table.T)
        return -jnp.take_along_axis(logits, tokens[..., None], -1).mean()

    inputs = (rng.normal(11, 8), rng.matrix(8, 8), rng.integers(batch, seq, high=11))
    return Case(jax.value_and_grad(loss, (0, 1)), inputs, rtol=1e-4, atol=1e-4)


# Reductions and sorts.


@at(a=(1, 9, 4), b=(2, 70, 33))
def reductions(rng, a, b):
    def reduce(x, i):
        return (
            *(x.sum(dims) for dims in (0, 1, (0, 1), (1, 2), (0, 2), None)),
            *(x.argmax(1), x.argmin(), (x - 9).max((0, 1)), (x > -4).all(1), (x > 3).any(0)),
            *(i.prod(0), lax.reduce_and(i, (1,)), lax.reduce_xor(i, (0, 1)), i.astype("u1").min(1)),
            lax.reduce(x, 3.0, lambda p, q: jnp.maximum(abs(p), abs(q)), (1,)),
            lax.reduce(x, x[0, 0, 0], lax.max, (0, 1)),
            x - x.sum((1, 2), keepdims=True),
        )

    return Case(reduce, (whole(rng, a, b, 3), whole(rng, a, b, dtype=np.int32)))


@at(n=(1, 70_000, 4099, 33), m=(1, 3, 2, 3))
def long_reductions(rng, n, m):
    def reduce(x):
        return (
            *(x.sum(), x.sum(0), x.sum(1), x.T.sum(0), (x - 9).max(1), x.argmax(1), x.argmin()),
            *(x[0] @ x[-1], jnp.cumsum(x, 1), lax.cumsum(x[0], reverse=True), lax.cummax(x[0] - 9)),
        )

    return Case(reduce, (whole(rng, m, n),))


@at(a=(1, 5, 3), n=(3, 100, 34))
def sorts(rng, a, n):
    def order(x, i):
        x = jnp.where(i == 0, np.nan, jnp.where(i == 1, -np.inf, x))
        return (
            *(jnp.sort(x), jnp.argsort(x, 0), jnp.argsort(i, descending=True)),
            *(lax.sort((i, x), num_keys=2), jnp.median(i, 1), jnp.sort(i.reshape(-1))),
            *(lax.top_k(x, 3), lax.top_k(i, x.shape[1] // 2), lax.top_k(i.astype("u1"), 2)),
            *(lax.top_k(jnp.full_like(x, -np.inf), 2), lax.top_k(x.astype(jnp.bfloat16), 1)),
        )

    return Case(order, (rng.normal(a, n, mean=-3), whole(rng, a, n, dtype=np.int32)))


@at(n=(40, 9000, 2049), k=(1, 30, 7))
def long_sorts(rng, n, k):
    def order(x, ks):
        nearest = lax.approx_max_k(x, 4)[0], lax.approx_min_k(x, len_of(ks))[0]
        return jnp.argsort(x), lax.top_k(x, 5), lax.top_k(x, len_of(ks)), nearest

    def len_of(ks):
        return jax.core.min_dim(ks.shape[0], 30)

    return Case(order, (rng.normal(2, n, mean=-9), whole(rng, k)))


@at(a=(1, 6, 3), n=(1, 150, 65))
def scans(rng, a, n):
    def scan(x):
        ops = (lax.cumsum, lax.cummax, lax.cummin)
        both_ways = [op(x - 5, d, back) for op in ops for d, back in ((1, 0), (1, 1), (0, 1))]
        return both_ways, lax.cumprod(jnp.sign(x + 0.5), 1, True), lax.cumlogsumexp(x, 1)

    return Case(scan, (whole(rng, a, n),), atol=1e-4)


# Moving elements.


@at(a=(1, 20, 7), b=(1, 35, 16))
def views_and_concatenations(rng, a, b):
    def move(x, y):
        a, b = x.shape
        return (
            *(x[::-1, ::-1], x.T.reshape(a, b), x[:, ::-2], x[a // 2 :, : (b + 1) // 2]),
            *(jnp.concatenate([x, y, x[:, :1], x], 1), jnp.concatenate([y.T, x.T[::-1]])),
            *(jnp.roll(x, 3, 1), jnp.tile(y, (2, 3)), jnp.repeat(x, 2, 1), jnp.tril(x, 1)),
            *(jnp.stack([x, -x], -1).reshape(a, -1), jnp.eye(b), jnp.diff(x), jnp.int32(a * b)),
        )

    return Case(move, (rng.normal(a, b), rng.normal(a, 3)))


@at(a=(3, 20, 8), b=(1, 9, 4))
def pads(rng, a, b):
    def pad(x):
        a, b = x.shape
        amounts = [(1, 2, 0), (-1, -1, 0), (2, -2, 1), (-2, 3, 2), (b, -a % 8, 0), (1 - a, b, 1)]
        padded = [lax.pad(x, 7.0, [rows, (0, 1, 1)]) for rows in [*amounts, (1, 0, b)]]
        return padded, jnp.pad(x, ((2, 1), (0, 0)), "edge")

    return Case(pad, (rng.normal(a, b),))


@at(n=(2, 40, 9), m=(1, 50, 21))
def gathers_clamp_and_scatters_drop(rng, n, m):
    def index(x, at, y):
        rows = lax.GatherDimensionNumbers((1, 2), (), (0,))
        pairs = lax.ScatterDimensionNumbers((1, 2), (), (0,))
        return (
            *(x[at], x.at[at].get(mode="fill", fill_value=7), x.T[:, at], x[at, at % 3]),
            *(x.at[at].add(y), x.at[at].max(y), x.at[-1].set(y[0]), x.at[:, 1].multiply(3)),
            lax.gather(x, at[:, None], rows, (2, 3), mode="clip"),
            lax.gather(x, at[:, None], rows, (x.shape[0] // 2, 2), mode="clip"),
            lax.scatter_add(x, at[:, None], jnp.stack([y, y], 1), pairs, mode="drop"),
            jax.ops.segment_sum(y, at, x.shape[0]),
        )

    return Case(index, (whole(rng, n, 3), rng.integers(m, low=-3, high=n + 3), whole(rng, m, 3)))


@at(n=(1, 30, 6), m=(1, 6000, 1500))
def long_scatters(rng, n, m):
    def add(x, at, y):
        return x.at[at].add(y), jnp.zeros(x.shape[0], np.int32).at[at].add(1)

    return Case(add, (whole(rng, n, 8), rng.integers(m, high=n + 1), whole(rng, m, 8)))


@at(n=(1, 30, 11), m=(1, 12, 5))
def dynamic_slices_and_updates(rng, n, m):
    def move(x, y, starts):
        m = y.shape[0]
        return [
            (
                lax.dynamic_slice(x, (start, 1), (2, 3)),
                lax.dynamic_slice_in_dim(x, start, m),
                lax.dynamic_update_slice(x, y[:1, :2], (start, start)),
                lax.dynamic_update_slice_in_dim(x, y, start, 0),
            )
            for start in (starts[0], starts[0] + 99, m)
        ]

    return Case(move, (rng.normal(n + m, 4), rng.normal(m, 4), rng.integers(n, high=n)))


@at(n=(1, 12, 2), m=(1, 5, 1))
def sizes_that_reach_zero(rng, n, m):
    def use(x, y):
        x, y = x[1:], y[1:]
        return (
            *(x + 1, x.sum(0), lax.reduce_max(x, (0,)), x.T @ x, x @ y.T, jnp.concatenate([x, y])),
            *(jnp.sort(x, 0), jnp.pad(x, 1), lax.rev(x, (0,)).reshape(-1)),
            jnp.zeros(9).at[x.astype(np.int32)].add(1),
        )

    return Case(use, (whole(rng, n, 3), whole(rng, m, 3)))


@at(a=(1, 9, 4), b=(1, 20, 7))
def donated_arguments(rng, a, b):
    def update(x, y, z):
        return x * 2 + y.sum(), y[::-1], z.at[0].set(1.0)

    return Case(update, (whole(rng, a, b), whole(rng, b, 2), whole(rng, a, 3)), donate=(0, 1, 2))


# Windows and products.


@at(h=(3, 20, 8), w=(3, 17, 11))
def windows_and_their_gradients(rng, h, w):
    def pool(x):
        return (
            lax.reduce_window(x - 9, -np.inf, lax.max, (3, 3, 1), (2, 2, 1), "SAME"),
            lax.reduce_window(x, np.inf, lax.min, (2, 3, 1), (1, 2, 1), "VALID"),
            lax.reduce_window(x, 0.0, lax.add, (3, 2, 1), (2, 1, 1), "SAME"),
            lax.reduce_window(x, 0.0, lax.add, (2, 2, 1), (1, 1, 1), "VALID", (2, 1, 1), (1, 2, 1)),
            lax.reduce_window(x, 0.0, lax.add, (x.shape[0] // 2, 1, 1), (2, 1, 1), "VALID"),
        )

    return Case(with_gradients(pool), (whole(rng, h, w, 4),))


@at(batch=(1, 3, 2), h=(2, 7, 4), w=(1, 9, 5))
def convolutions_and_their_gradients(rng, batch, h, w):
    def convolve(x, k):
        conv = partial(lax.conv_general_dilated, dimension_numbers=NHWC)
        return (
            conv(x, k, (2, 2), "SAME"),
            conv(x, k, (1, 2), "VALID"),
            conv(x, k[:, :, :2], (1, 1), "SAME", rhs_dilation=(2, 1), feature_group_count=2),
            conv(x, k[:, :, :1], (2, 1), "SAME", feature_group_count=4),
            lax.conv_transpose(x, k, (2, 2), "SAME", dimension_numbers=NHWC),
        )

    return Case(
        with_gradients(convolve), (whole(rng, batch, 2 * h, 2 * w + 1, 4), whole(rng, 3, 3, 4, 8))
    )


@at(h=(2, 7, 5), w=(19, 2, 6))
def chain_of_strided_convolutions(rng, h, w):
    def convolve(x, k):
        for size, strides in ((3, (2, 2)), (5, (2, 3)), (3, (2, 2))):
            x = lax.conv(x, k[:, :, :size, :size], strides, "SAME")
        return x

    return Case(convolve, (whole(rng, 1, 1, h, w), whole(rng, 1, 1, 5, 5)))


@at(batch=(1, 2, 2), h=(1, 30, 13), w=(1, 28, 6))
def winograd(rng, batch, h, w):
    def convolve(params, x):
        return jax.nn.relu(
            lax.conv_general_dilated(x, params["k"], (1, 1), "SAME", None, None, NHWC)
        )

    params = {"k": rng.normal(3, 3, 64, 64, scale=0.04)}
    return Case(convolve, (rng.normal(batch, h, w, 64),), params, rtol=1e-4, atol=1e-4)


@at(m=(1, 70, 17), k=(1, 136, 43), n=(1, 72, 9))
def narrow_products(rng, m, k, n):
    def multiply(x, y):
        dot = partial(jnp.einsum, preferred_element_type=np.float32)
        halves = x.astype(np.float16), y.astype(np.float16)
        return dot("mk,kn", x, y), dot("mk,nk", x, x), dot("km,kn", y, y), dot("mk,kn", *halves)

    return Case(
        multiply, (whole(rng, m, k, dtype=jnp.bfloat16), whole(rng, k, n, dtype=jnp.bfloat16))
    )


@at(k=(1, 4096, 1001, 130), b=(1, 2, 2, 1))
def products_with_long_sums(rng, k, b):
    def multiply(x, y):
        narrow = x.astype(jnp.bfloat16), y.astype(jnp.bfloat16)
        return (
            *(x.mT @ y, x[0, :, 0] @ y[0], jnp.einsum("bkm,bkn->mn", x, y)),
            jnp.einsum("bkm,bkn->bmn", *narrow, preferred_element_type=np.float32),
            jnp.einsum("bkm,bkn->mn", x.astype(np.int32), y.astype(np.int32)),
        )

    return Case(multiply, (whole(rng, b, k, 16), whole(rng, b, k, 24)))


# Other types, and algorithms.


@at(a=(1, 7, 3), n=(1, 20, 9))
def complex_numbers_and_booleans(rng, a, n):
    def use(re, im):
        z, flags = lax.complex(re, im), re > im
        return (
            *(z.sum(1), z @ z.T.conj(), jnp.concatenate([z[:, ::-1], z], 1), jnp.cumsum(z, 1)),
            *(jnp.pad(z, 1, constant_values=1j), jnp.sort(z), z.reshape(-1)[::2], z[:, -1]),
            *(flags.T, flags @ flags.T, jnp.sort(flags), flags.argmax(1), flags.reshape(-1)[::-1]),
            lax.bitcast_convert_type(re, np.uint8),
        )

    return Case(use, (whole(rng, a, n), whole(rng, a, n)))


@at(a=(1, 7, 3), n=(1, 20, 9))
def random_numbers(rng, a, n):
    def draw(seed, x):
        key, other = jax.random.key(seed), jax.random.key(seed, impl="rbg")
        return (
            *(jax.random.bits(key, x.shape), jax.random.uniform(key, (*x.shape, 3))),
            *(jax.random.bits(other, x.shape), jax.random.bits(other, x.shape, np.uint8)),
            jax.random.key_data(jax.random.split(key, x.shape[0])),
            jax.random.categorical(key, x),
        )

    return Case(draw, (np.int32(5), rng.normal(a, n)))


@at(["tpu"], batch=(1, 4, 2), n=(1, 9, 5))
def linear_algebra(rng, batch, n):
    def solve(x, b):
        lower = jnp.linalg.cholesky(x @ x.mT + 4 * jnp.eye(x.shape[1]))
        solve = partial(lax.linalg.triangular_solve, lower, lower=True)
        return (
            lower,
            solve(b, left_side=True),
            solve(b.mT, transpose_a=True),
            jnp.linalg.solve(lower, b),
        )

    return Case(solve, (rng.normal(batch, n, 3), rng.normal(batch, n, 2)), atol=1e-4)


@at(batch=(1, 9, 4))
def fourier_transforms(rng, batch):
    def transform(x):
        return jnp.fft.irfft(jnp.fft.rfft(x) * 2), jnp.fft.fft2(x)

    return Case(transform, (rng.normal(batch, 3, 16),), atol=1e-4)


@at(["cpu", "cuda", "tpu"], a=(1, 6, 3), n=(1, 20, 9))
def control_flow_for_several_platforms(rng, a, n):
    def run(x, which):
        branches = [lambda y: y[::-1], lambda y: y - y.sum(1, keepdims=True), lambda y: y]
        return (
            [lax.switch(which + i, branches, x) for i in range(3)],
            lax.while_loop(lambda y: y.sum() < 50, lambda y: y[:, ::-1] + 1, x),
            lax.fori_loop(0, 3, lambda i, y: (y[1], y[0].at[i].add(1)), (x, -x)),
            lax.scan(lambda y, row: (y + row, y.max()), x[0], x, reverse=True),
            jnp.cumsum(x, 1),
        )

    return Case(run, (whole(rng, a, n), np.int32(0)))
