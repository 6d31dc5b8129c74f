"""Random programs on 1 to 4 devices pass the verifiers, and are right on devices under stress."""

from dataclasses import replace

from tests.e2e.support.random_programs import WEIGHTS, generate
from tests.e2e.support.tools import assert_close

PROGRAMS_PER_MODULE = 50


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("random_programs")
    metafunc.parametrize("first_seed", range(0, count, PROGRAMS_PER_MODULE))


def test_random_programs_match_numpy(weir, first_seed, monkeypatch):
    overlaps = first_seed // PROGRAMS_PER_MODULE % 2 == 1
    if overlaps:  # Even these tiny transfers then go to the Transfer queue.
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(first_seed))
    seeds = range(first_seed, first_seed + PROGRAMS_PER_MODULE)
    programs = {seed: generate(seed) for seed in seeds}
    module = weir.compile({f"seed{seed}": p.text for seed, p in programs.items()}, weights=WEIGHTS)
    queues = {p["queue"] for f in module.report["functions"] for p in f["partitions"]}
    assert ("transfer" in queues) == overlaps
    for seed, program in programs.items():
        print("seed", seed)  # pytest shows this if the program fails.
        stressed = replace(weir, stress_seed=weir.stress_seed + seed)
        devices = stressed.devices(module.report["devices"])
        results = module.run(*program.inputs, function=f"seed{seed}", devices=devices)
        assert_close(results, program.expected)
