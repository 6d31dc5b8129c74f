"""`weir.Tensor`, against NumPy's arrays."""

import copy
import operator
import pickle

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from tests.e2e.support.python_package import weir

ARRAYS = [
    np.array(2, np.int32),
    np.array(0, np.uint8),
    np.array(True),
    np.array(2.5, np.float32),
    np.array(np.nan, np.float32),
    np.array(2, ml_dtypes.bfloat16),
    np.array(2 - 1j, np.complex64),
    np.array([2], np.int32),
    np.array([2, -3], ml_dtypes.int4),
    np.array([[1, 2, 3], [2, 0, 2]], np.float32),
    np.zeros((0, 2), np.float32),
]
USES = """
    a == 2; a != 2; 2 == a; a < 2; a <= 2; a > 2; a >= 2; 2 < a; a == a; a != a; a == None
    a == "text"; a == [2]; np.float32(2) == a; np.ones(a.shape) < a; a in [1, 2]; 2 in a
    bool(a); int(a); float(a); complex(a); operator.index(a); [5, 6, 7][a]; hash(a); len(a)
    str(a); f"{a}"; f"{a:.3f}"; f"{a:>4d}"; "%s" % (a,); "%d" % (a,); list(a); list(reversed(a))
    a[0]; a[..., None]; a[()]; a.item(); a.tolist(); a.astype(np.float16); a.ndim; a.size
    np.asarray(a); np.array(a, np.float64); np.array([a, a], complex); np.stack([a, a]); np.sum(a)
    float(max(a, a)); jnp.ones(a.shape) == a; jnp.asarray(a); a.tobytes()"""


@pytest.fixture(scope="module")
def increment():
    return weir.compile(jax.jit(lambda x: x + 1, donate_argnums=0), np.int32(0))


def attempt(use, a):
    """The outcome's text tells types, shapes and values apart."""
    try:
        return repr(eval(use, {"np": np, "jnp": jnp, "operator": operator, "a": a}))
    except (TypeError, ValueError, IndexError) as error:
        return type(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_behaves_as_an_array_does_before_and_after_pickling(increment, array):
    tensor = increment.put(array)
    uses = [use.strip() for use in USES.strip().replace("\n", ";").split(";")]
    for each in (tensor, pickle.loads(pickle.dumps(tensor))):
        assert isinstance(each, weir.Tensor)
        assert {u: attempt(u, each) for u in uses} == {u: attempt(u, array) for u in uses}


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, protocol=5))]
)
def test_copy_outlives_a_donation_and_can_be_passed_on(increment, duplicate):
    tensor = increment(1)
    other = duplicate(tensor)
    assert increment(tensor) == increment(other) == 3
    assert other == np.from_dlpack(other) == other.wait().numpy() == 2
    assert not np.asarray(other).flags.writeable


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.bool])
def test_copy_goes_through_dlpack_in_any_type(increment, dtype):
    array = np.array([[0, 1, 2]]).astype(dtype)
    tensor = increment.put(array)
    for found in (jnp.from_dlpack(copy.copy(tensor)), jnp.from_dlpack(tensor, copy=True)):
        np.testing.assert_array_equal(np.asarray(found), array, strict=True)
