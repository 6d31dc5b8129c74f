"""Random JAX programs give XLA's results."""

import pytest

from tests.e2e.support.random_jax import generate


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("random_jax")))


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
def test_random_program_matches_xla(weir, seed):
    weir.check(generate(seed))
