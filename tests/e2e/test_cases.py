"""Every case in cases/ gives XLA's results and the schedule that it states, or is refused."""

import re
from functools import cache
from pathlib import Path

import pytest

from tests.e2e.cases import models, programs, streams
from tests.e2e.tools import ToolError

CASES = {
    **{name: programs.suite.build(name) for name in programs.suite},
    **{name: streams.suite.build(name) for name in streams.suite},
    **{name: models.suite.build(name, size=models.SMALL_SIZES[name]) for name in models.suite},
}
ACCEPTED = [name for name, case in CASES.items() if not case.refuse]
REFUSED = [name for name, case in CASES.items() if case.refuse]
SCHEDULED = [name for name, case in CASES.items() if case.schedule]

X86_64_V3_FLAGS = {"avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
HOST_HAS_X86_64_V3 = X86_64_V3_FLAGS.issubset(Path("/proc/cpuinfo").read_text().split())
ELF_MACHINE_OFFSET = 18
ELF_MACHINE_AARCH64 = 183


@cache
def exported(name):
    return CASES[name].export()


def longest_chain(partitions):
    waits = {partition["id"]: partition["waits"] for partition in partitions}

    @cache
    def depth(partition):
        return 1 + max(map(depth, waits[partition]), default=0)

    return max(map(depth, waits), default=0)


@pytest.mark.parametrize("name", ACCEPTED)
def test_matches_xla(weir, name):
    module = weir.check(exported(name))
    assert module.report["devices"] == CASES[name].devices


@pytest.mark.skipif(not HOST_HAS_X86_64_V3, reason="this machine cannot run x86-64-v3 code")
@pytest.mark.parametrize("name", ACCEPTED)
def test_matches_xla_with_avx2_kernels(weir, name):
    weir.check(exported(name), "--cpu", "x86-64-v3")


@pytest.mark.parametrize("name", ACCEPTED)
def test_kernels_compile_for_aarch64(weir, name):
    case = exported(name)
    contents = weir.compile(
        case.text, "--cpu", "neoverse-n1", weights=case.weights
    ).path.read_bytes()
    assert contents[contents.index(b"\x7fELF") + ELF_MACHINE_OFFSET] == ELF_MACHINE_AARCH64


@pytest.mark.parametrize("name", SCHEDULED)
def test_gets_its_schedule(weir, name):
    case = exported(name)
    partitions = weir.compile(case.text, weights=case.weights).plan()["partitions"]
    devices = [partition["device"] for partition in partitions]
    found = {
        "partitions": [devices.count(device) for device in range(CASES[name].devices)],
        "transfers": sorted(
            [t["from"], t["to"], p["device"]] for p in partitions for t in p["transfers"]
        ),
        "depth": longest_chain(partitions),
    }
    for key, wanted in CASES[name].schedule.items():
        assert found[key] == (sorted(wanted) if key == "transfers" else wanted), key


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_with_the_cause(weir, name):
    with pytest.raises(ToolError) as error:
        weir.compile(exported(name).text)
    message = re.sub(r"\S*/\S*", "", str(error.value)).lower()  # A path may hold the words too.
    for word in CASES[name].refuse:
        assert word in message
