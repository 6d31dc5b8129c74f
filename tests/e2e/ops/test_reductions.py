"""A reduction counts its initial value once, and a large window is as exact as a long sum."""

import itertools
from functools import reduce

import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, ExportedCase, export


def add_pairs(left, right):
    return left[0] + right[0], left[1] + right[1]


def compose(first, second):
    """Composes two maps `x * scale + shift`, which is associative but does not commute."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def reduction_case(rng, shape, dim):
    """The answers are NumPy's, since XLA counts some initial values once for each block."""

    def fold(x, scales, start):
        return (
            *lax.reduce((x, x * x), (start, np.int32(2)), add_pairs, (dim,)),
            *lax.reduce((scales, x), (np.int32(3), start), compose, (dim,)),
            lax.reduce(x, start, lambda a, b: a + b + 1, (dim,)),
            lax.reduce(scales, start, lambda a, b: a * b, (dim,)),
        )

    x, scales = rng.integers(*shape, high=9), rng.integers(*shape, high=3) * 2 + 1
    total, squares = x.sum(dim, np.int32), (x * x).sum(dim, np.int32)
    steps = zip(np.moveaxis(scales, dim, 0), np.moveaxis(x, dim, 0), strict=True)
    with np.errstate(over="ignore"):
        maps = reduce(compose, steps, (np.full_like(total, 3), np.full_like(total, 5)))
        product = 5 * scales.prod(dim, np.int32)
    expected = [total + 5, squares + 2, *maps, total + 5 + shape[dim], product]
    inputs = [x, scales, np.int32(5)]
    return ExportedCase(export(fold, *inputs), {}, inputs, expected)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((100,), 0), ((40_001,), 0), ((5, 301), 1), ((1031, 12), 0), ((3, 0), 1)],
    ids=str,
)
def test_initial_value_counts_once(each_target, rng, shape, dim):
    each_target.check(reduction_case(rng, shape, dim))


@pytest.mark.parametrize("length", [64, 5])
def test_initial_value_counts_once_over_devices(weir, rng, length):
    mesh = ("--mesh", "d=4", "--shard", "x=d,_", "--shard", "scales=d,_")
    module = weir.check(reduction_case(rng, (length, 3), 0), *mesh)
    assert any(partition["collectives"] for partition in module.plan()["partitions"])


def test_padding_of_a_window_adds_nothing(each_target, rng):
    def slide(x, scales):
        window = (5,), (2,), [(3, -1)], (2,)
        return (
            lax.reduce_window(x, np.int32(1), lax.add, *window),
            lax.reduce_window((scales, x), (np.int32(3), np.int32(5)), compose, *window),
        )

    each_target.check(Case(slide, (rng.integers(20, high=9), rng.integers(20, high=3) * 2 + 1)))


def fold_windows(combine, inits, arrays, sizes, strides, padding, dilations):
    """`reduce_window` in NumPy, which combines one tap of all the windows at a time."""
    inside = np.pad(np.ones(arrays[0].shape, bool), padding)
    padded = [np.pad(array, padding) for array in arrays]
    totals = inits
    for tap in itertools.product(*map(range, sizes)):
        at = tuple(
            slice(i * d, length - (size - 1 - i) * d, stride)
            for i, d, length, size, stride in zip(
                tap, dilations, inside.shape, sizes, strides, strict=True
            )
        )
        combined = combine(totals, [array[at] for array in padded])
        totals = [np.where(inside[at], *pair) for pair in zip(combined, totals, strict=True)]
    return totals


# The input's shape, and the window's sizes, strides, padding and dilations.
LARGE_WINDOWS = {
    "moving": ((3000,), (2571,), (1,), [(0, 0)], (1,)),
    "strided_and_dilated": ((2, 2500), (1, 601), (1, 6), [(0, 0), (40, 7)], (1, 3)),
    "prime_stride": ((1500, 3), (700, 1), (211, 2), [(0, 0), (0, 1)], (1, 1)),
    "disjoint": ((2000, 2), (300, 1), (640, 1), [(5, 0), (0, 0)], (2, 1)),
    "box": ((40, 50, 2), (17, 23, 1), (2, 3, 1), [(8, 8), (11, 11), (0, 0)], (1, 1, 1)),
    "running": ((1000,), (1000,), (1,), [(999, 0)], (1,)),
    "running_backward": ((3, 100), (1, 100), (1, 1), [(0, 0), (0, 99)], (1, 1)),
}


@pytest.mark.parametrize("name", LARGE_WINDOWS)
def test_large_window_meets_each_element_once_and_in_order(each_target, rng, name):
    shape, sizes, strides, padding, dilations = LARGE_WINDOWS[name]
    inputs = rng.integers(*shape, high=3) * 2 + 1, rng.integers(*shape, high=9)
    inits = np.int32(3), np.int32(5)

    def slide(*arrays):
        return lax.reduce_window(arrays, inits, compose, sizes, strides, padding, None, dilations)

    expected = fold_windows(compose, inits, inputs, sizes, strides, padding, dilations)
    each_target.check(ExportedCase(export(slide, *inputs), {}, list(inputs), expected))


def test_large_windows_do_not_pile_up_rounding_errors(each_target, rng):
    def pool(image, signal):
        window = (512, 512, 1)
        return (
            lax.reduce_window(image, 0.0, lax.add, window, window, "VALID"),
            lax.reduce_window(signal, 0.0, lax.add, (200_000,), (1,), "VALID"),
        )

    image, signal = rng.uniform(512, 512, 3, low=250, high=320), np.full(200_050, 0.1, np.float32)
    totals = image.sum((0, 1), np.float64, keepdims=True), np.full(51, 20_000)
    expected = [total.astype(np.float32) for total in totals]
    text = export(pool, image, signal)
    each_target.check(ExportedCase(text, {}, [image, signal], expected, rtol=3e-6))


@pytest.mark.parametrize("shape", [(100_003, 1), (301, 333), (3, 33_001)], ids=str)
def test_a_large_depthwise_filter_does_not_pile_up_rounding_errors(weir, rng, shape):
    def pool(image, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            image, kernel, (1, 1), "VALID", dimension_numbers=layout, feature_group_count=2
        )

    image = rng.uniform(1, *shape, 2, low=250, high=251)
    kernel = rng.integers(*shape, 1, 2, low=1, high=3).astype(np.float32)
    total = (image * kernel[:, :, 0]).sum((1, 2), np.float64, keepdims=True)
    text = export(pool, image, kernel)
    weir.check(ExportedCase(text, {}, [image, kernel], [total.astype(np.float32)], rtol=3e-6))


def test_running_log_sum_of_exponentials(each_target, rng):
    def scan(x):
        return lax.cumlogsumexp(x, axis=1), lax.cumlogsumexp(x, axis=1, reverse=True)

    each_target.check(Case(scan, (rng.normal(3, 700),)))
