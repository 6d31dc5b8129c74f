"""Which GPUs a module gets when no device is named: on the CUDA test double, and on lavapipe."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.cases.case import export
from tests.e2e.cases.streams import transfer
from tests.e2e.support.processes import launch
from tests.e2e.support.tools import ToolError

X = np.float32([1, 2, 3])


def relay(x):
    for device in range(4):
        x = transfer(x, device=device) * 2 + device
    return x


def prepare_run(weir, target):
    """Arguments of `weir-run` that check the result, and leave a trace in the scratch folder."""
    module = replace(weir, target=target).compile(export(relay, X))
    x, y, trace = (weir.scratch / name for name in ("x.npy", "y.npy", "trace.json"))
    np.save(x, X)
    np.save(y, 16 * X + 11)
    return [module.path, "--input", x, "--expect", y, "--trace", trace]


def find_ordinals(summary, driver):
    return [int(number) for number in re.findall(rf"device \d \({driver}:(\d)\D.*busy", summary)]


@pytest.mark.parametrize(
    ("machine", "ordinals"),
    [
        ({"devices": 8}, [0, 1, 2, 3]),
        ({"devices": 3}, [0, 1, 2, 0]),
        ({"devices": 4, "integrated": 0}, [1, 2, 3, 0]),
        ({"devices": 3, "old": 1}, [0, 2, 0, 2]),
    ],
    ids=str,
)
def test_each_logical_device_gets_its_own_gpu_while_they_last(weir, cuda_double, machine, ordinals):
    cuda_double(**machine)
    assert find_ordinals(weir.call("weir-run", *prepare_run(weir, "cuda")), "cuda") == ordinals


def test_gpus_that_are_all_too_old_say_so(weir, cuda_double):
    cuda_double(arch=75)
    with pytest.raises(ToolError, match=r"\(cuda:0\).*need sm_80, but this GPU is sm_75"):
        weir.call("weir-run", *prepare_run(weir, "cuda"))


def test_processes_on_one_host_share_no_gpu(weir, cuda_double):
    cuda_double(devices=4, nccl=0)
    command = [weir.bin / "weir-run", *prepare_run(weir, "cuda"), "--distributed"]
    with launch(weir, [command] * 3) as processes:
        assert find_ordinals(processes[0].output(), "cuda") == [0, 1, 2, 3]


def test_vulkan_devices_are_distinct_too(weir, monkeypatch):
    """The loader takes each copy of lavapipe's manifest for another driver."""
    manifest = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)
    if manifest is None:
        pytest.skip("needs lavapipe")
    copies = [weir.scratch / f"{name}.json" for name in "ab"]
    for copy in copies:
        copy.write_text(manifest.read_text())
    monkeypatch.setenv("VK_DRIVER_FILES", ":".join(map(str, copies)))
    summary = weir.call("weir-run", *prepare_run(weir, "vulkan"))
    assert find_ordinals(summary, "vulkan") == [0, 1, 0, 1]
