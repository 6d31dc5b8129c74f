"""Random JAX programs give XLA's results."""

import pytest

from tests.e2e.support import random_jax, random_symbolic

pytestmark = pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")


def pytest_generate_tests(metafunc):
    option = "random_symbolic" if "symbolic" in metafunc.function.__name__ else "random_jax"
    metafunc.parametrize("seed", range(metafunc.config.getoption(option)))


def test_random_program_matches_xla(weir, seed):
    weir.check(random_jax.generate(seed))


def test_symbolic_program_matches_xla_at_random_sizes(weir, seed):
    random_symbolic.generate(seed).check(weir)
