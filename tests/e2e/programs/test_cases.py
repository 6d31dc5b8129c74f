"""Every case in cases/ gives XLA's results and the schedule that it states, or is refused."""

import re
from functools import cache
from pathlib import Path

import pytest

from tests.e2e.cases import models, programs, streams
from tests.e2e.support.disassembly import disassemble_cpu_kernels
from tests.e2e.support.tools import ToolError

CASES = {
    **{name: programs.suite.build(name) for name in programs.suite},
    **{name: streams.suite.build(name) for name in streams.suite},
    **{name: models.suite.build(name, size=models.SMALL_SIZES[name]) for name in models.suite},
}
ACCEPTED = [name for name, case in CASES.items() if not case.refuse]
# The `streams` cases differ in their schedules, not in their kernels.
KERNEL_CASES = [name for name in ACCEPTED if name not in streams.suite]
REFUSED = [name for name, case in CASES.items() if case.refuse]

HOST_HAS_AVX512 = "avx512f" in Path("/proc/cpuinfo").read_text().split()


@cache
def exported(name):
    return CASES[name].export()


def longest_chain(partitions):
    waits = {partition["id"]: partition["waits"] for partition in partitions}

    @cache
    def depth(partition):
        return 1 + max(map(depth, waits[partition]), default=0)

    return max(map(depth, waits), default=0)


def describe_schedule(partitions, device_count):
    devices = [partition["device"] for partition in partitions]
    return {
        "partitions": [devices.count(device) for device in range(device_count)],
        "transfers": sorted(
            [t["from"], t["to"], p["device"]] for p in partitions for t in p["transfers"]
        ),
        "depth": longest_chain(partitions),
    }


@pytest.mark.parametrize("name", ACCEPTED)
def test_matches_xla_and_gets_its_schedule(weir, name):
    module = weir.check(exported(name))
    assert module.report["devices"] == CASES[name].devices
    found = describe_schedule(module.plan()["partitions"], CASES[name].devices)
    for key, wanted in CASES[name].schedule.items():
        assert found[key] == (sorted(wanted) if key == "transfers" else wanted), key


@pytest.mark.skipif(not HOST_HAS_AVX512, reason="this machine's own kernels are no wider than AVX2")
@pytest.mark.parametrize("name", KERNEL_CASES)
def test_matches_xla_with_avx2_kernels(weir, name):
    weir.check(exported(name), "--cpu", "x86-64-v3")


@pytest.mark.parametrize("name", KERNEL_CASES)
def test_kernels_compile_for_aarch64(weir, name):
    """`build_tools/check_packages.sh aarch64` also runs these, under qemu-user."""
    case = exported(name)
    module = weir.compile(case.text, "--cpu", "neoverse-n1", "--target=cpu", weights=case.weights)
    assert module.requirements() == {"cpu": ["aarch64", "neon", "dotprod"]}
    functions = disassemble_cpu_kernels(module, "elf64-littleaarch64")
    listing = weir.call("weir-inspect", module.path, "--disassemble")
    kernels = re.findall(r"^ +kernel (\S+):", listing, re.M)
    dispatched = re.findall(r"^ +dispatch (\S+?)\(", listing, re.M)
    assert len(dispatched) >= sum(part["dispatches"] for part in module.plan()["partitions"])
    assert set(dispatched) == set(kernels) == set(functions)
    for kernel in kernels:
        assert "ret" in {text.split()[0] for _, text in functions[kernel]}, kernel


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_the_cause(weir, name):
    with pytest.raises(ToolError) as error:
        weir.compile(exported(name).text)
    message = re.sub(r"\S*/\S*", "", str(error.value)).lower()  # A path may hold the words too.
    for word in CASES[name].refuse:
        assert word in message
