"""Weir reads arrays as NumPy itself saves them, and NumPy reads what Weir saves."""

from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.lib.format import write_array

from tests.e2e.cases.case import Case, Random
from tests.e2e.support.tools import ToolError, Weir, assert_close, load_array

Saver = Callable[[Path, np.ndarray], None]


def in_version(major: int) -> Saver:
    def save(path: Path, array: np.ndarray) -> None:
        with path.open("wb") as file:
            write_array(file, array, version=(major, 0))

    return save


SAVERS: dict[str, Saver] = {
    "version_2": in_version(2),
    "version_3": in_version(3),
    "fortran_order": lambda path, array: np.save(path, np.asfortranarray(array)),
    "big_endian": lambda path, array: np.save(path, array.astype(">f4")),
}


def negate_saved(weir: Weir, x: np.ndarray, save: Saver = np.save) -> np.ndarray:
    module = weir.compile(Case(jnp.negative, (x,)).export().text)
    source, result = weir.scratch / "x.npy", weir.scratch / "y.npy"
    save(source, x)
    weir.call("weir-run", module.path, "--input", source, "--output", result)
    return load_array(result)


@pytest.mark.parametrize("form", SAVERS)
def test_reads_every_form_of_npy(weir: Weir, rng: Random, form: str) -> None:
    x = rng.normal(2, 3, 5)
    assert_close([negate_saved(weir, x, SAVERS[form])], [-x])


@pytest.mark.parametrize("shape", [(), (3, 0)])
def test_scalar_and_empty_arrays_round_trip(
    weir: Weir, rng: Random, shape: tuple[int, ...]
) -> None:
    x = rng.normal(*shape)
    assert_close([negate_saved(weir, x)], [-x])


def test_bfloat16_round_trips(weir: Weir, rng: Random) -> None:
    x = rng.normal(7).astype(ml_dtypes.bfloat16)
    assert_close([negate_saved(weir, x)], [-x])


def test_64_bit_input_is_refused_with_a_hint(weir: Weir, rng: Random) -> None:
    with pytest.raises(ToolError, match=r"found f64\[4\], expected f32\[4\].*astype\(np.float32\)"):
        negate_saved(weir, rng.normal(4), lambda path, x: np.save(path, x.astype(np.float64)))
