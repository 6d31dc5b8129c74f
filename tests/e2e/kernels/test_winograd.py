"""A Winograd convolution's error follows each result's own window, whatever lies beside it."""

from functools import partial

import numpy as np
import pytest
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from tests.e2e.cases.case import export
from tests.e2e.kernels.test_cpu_kernels import CHANNELS_LAST, CPUS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on inf and NaN.

# Height and width, channels and features. None fills its last tile, vector or panel.
SHAPES = {"F(4x4)": (22, 35, 42), "F(2x2)": (7, 35, 42)}
# Relative to the product of the norms of a window and a filter, as docs/cpu-kernels.md promises.
ERROR_BOUND = 1e-5


def get_windows(x):
    return sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))


def convolve_exactly(x, w):
    return np.einsum("nhwcyx,yxcf->nhwf", get_windows(x.astype(np.float64)), w.astype(np.float64))


def convolve(weir, images, w, cpu):
    """Takes the images one by one, since the size of a batch bears on that of a tile."""
    one = partial(lax.conv_general_dilated, window_strides=(1, 1), padding="SAME")

    def layer(params, images):
        return lax.map(
            lambda x: one(x[None], params["w"], dimension_numbers=CHANNELS_LAST)[0], images
        )

    text = export(layer, {"w": w}, images)
    window = 4 if images.shape[1] == 7 else 6
    kernels = weir.compile(text, "--emit", "kernels", weights={"w": w}).path.read_text()
    assert f"window = {window}>>" in kernels
    return weir.compile(text, "--cpu", cpu, weights={"w": w}).run(images)[0]


def assert_within(found, exact, bounds):
    rounded = exact.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    wrong = is_finite & ~(abs(found - exact) <= bounds)
    assert not wrong.any(), f"first at {np.argwhere(wrong)[0]}"


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_inputs_do_not_reach_other_windows(weir, rng, shape, cpu):
    size, channels, features = shape
    images = []

    def add_image(scale=1.0):
        images.append(rng.normal(size, size, channels, scale=scale))
        return images[-1]

    for outlier in (np.inf, -np.inf, np.nan, 3e38, 1e30, 1e19, *np.geomspace(10, 1e8, 30)):
        add_image()[tuple(rng.integers(1, high=n)[0] for n in (size, size, channels))] = outlier
    for brightness in (0, 1e-30, 1e-3, 0.03, 0.1, 10, 30, 1e3, 1e30):
        add_image()[3:, 2:] *= brightness
    for scale in (1e-30, 1e-20, 1e-14, 1e17, 1e30):
        add_image(scale)[3, 4, -1] *= 1e6
    add_image(0)[2, 2, 0] = 1
    add_image(1e37)
    x, w = np.stack(images), rng.normal(3, 3, channels, features, scale=0.05)
    w[1, 2, ::2] = 0  # An infinity times these is NaN.

    window_norms = np.sqrt(np.square(get_windows(x.astype(np.float64))).sum((3, 4, 5)))
    bounds = ERROR_BOUND * window_norms[..., None] * np.sqrt(np.square(w).sum((0, 1, 2)))
    assert_within(convolve(weir, x, w, cpu), convolve_exactly(x, w), bounds)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize(
    ("where", "factor"),
    [
        (np.s_[0, 0, 3, 41], np.inf),
        (np.s_[1, 2, 0, 20], np.nan),
        (np.s_[1, 1, 34, 0], 1e5),
        (np.s_[2, :, :, 17], 1e6),
        (np.s_[:, :, 5, :], 1e8),
        (np.s_[..., 9], 2e37),
    ],
)
def test_large_weights_do_not_reach_results_where_they_meet_zeros(weir, rng, shape, where, factor):
    size, channels, features = shape
    x = np.maximum(rng.normal(2, size, size, channels), 0)
    x[1, :5, :5, 5] = 0
    w = rng.normal(3, 3, channels, features, scale=0.05)
    w[where] *= factor
    bounds = ERROR_BOUND * convolve_exactly(x, abs(w))
    assert_within(convolve(weir, x, w, "native"), convolve_exactly(x, w), bounds)
