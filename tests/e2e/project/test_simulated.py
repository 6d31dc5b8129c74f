"""The benchmark on the simulated clock gives the times that follow by hand from its costs."""

import pytest

from build_tools.benchmark import simulated
from tests.e2e.cases import node
from tests.e2e.support import python_package  # noqa: F401 (skips a build without the package)


def test_a_training_step_costs_its_products_and_its_all_reduce(weir, cuda_double):
    if not (weir.bin.parent / "tests" / "cuda" / "libnccl.so.2").exists():
        pytest.skip("this build has no NCCL")
    times = simulated.simulate(simulated.compile_step(weir, node.train(layers=1, devices=8)))
    # One gradient of 4096x4096 in f32 goes round a ring, and has nothing to hide behind.
    ring_us = 6.6 + 14 * (0.6 + 4096 * 4096 * 4 / 8 / 240e3)
    assert times.communicating == pytest.approx(ring_us / 1000)
    assert times.overlapped == 0
    # The rest is two products on tensor cores, and under 250 MB of elementwise work.
    products_ms = 2 * (2 * 2048 * 4096 * 4096) / 312e9
    assert products_ms < times.computing < products_ms + 250e6 / 1555e6
    assert 0 < times.call - times.computing - times.communicating < 0.05


def test_a_data_parallel_step_hides_four_fifths_of_its_communication(weir, cuda_double):
    if not (weir.bin.parent / "tests" / "cuda" / "libnccl.so.2").exists():
        pytest.skip("this build has no NCCL")
    times = simulated.simulate(simulated.compile_step(weir, node.train(layers=4, devices=8)))
    assert times.overlapped >= 0.8 * times.communicating > 0


def test_own_all_reduce_keeps_every_link_busy(weir, cuda_double):
    module = simulated.compile_step(weir, node.train(layers=1, devices=8))
    times = simulated.simulate(module, ":nccl=0")
    # Each GPU reads seven pieces into its sum, and copies seven totals, each from another peer.
    piece_us = 4096 * 4096 * 4 / 8 / 240e3
    assert times.communicating == pytest.approx(7 * (4.7 + 2.7 + 2 * piece_us) / 1000, rel=0.01)
