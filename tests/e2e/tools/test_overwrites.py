"""No tool writes over a file that it reads, or writes one file twice."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.cases.case import export
from tests.e2e.support.tools import ToolError

W, X = np.float32([1, 2]), np.float32([10, 20])
RUN = "weir-run model.weir --weights checkpoint --input x.npy"
COMPILE = "weir-compile model.mlir --weights params=checkpoint"
SHARD, INDEX = "checkpoint/1.safetensors", "checkpoint/model.safetensors.index.json"


@pytest.fixture
def folder(weir, monkeypatch):
    """The working folder, with a module that has two results, and all that it needs."""
    text = export(lambda params, x: (x + params["w"], x * params["w"]), {"w": W}, X)
    folder = replace(weir, target="cpu").compile(text, weights={"w": W}).path.parent
    monkeypatch.chdir(folder)
    (folder / "checkpoint").mkdir()
    save_file({"w": W}, SHARD)
    (folder / INDEX).write_text(json.dumps({"weight_map": {"w": "1.safetensors"}}))
    (folder / "topology.json").write_text(weir.call("weir-topology", "--device", "cpu", "--json"))
    np.save("x.npy", X)
    np.save("sum.npy", X + W)
    shutil.copy("model.weir", "cpu.so")
    (folder / "soft").symlink_to(SHARD)
    (folder / "hard").hardlink_to(SHARD)
    (folder / "dangling").symlink_to("a")
    (folder / "here").symlink_to(".")
    return folder


def test_output_may_not_be_another_file_of_the_run(weir, folder):
    def read_all():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = read_all()
    for command, victim in [
        *((f"{RUN} --output a --output {path}", "the weights") for path in (SHARD, INDEX)),
        *((f"{RUN} --trace {path}", "the weights") for path in ("soft", "hard", f"here/{SHARD}")),
        *((f"{RUN} --output a --output {path}", "--output 'a'") for path in ("here/a", "dangling")),
        (f"{RUN} --output a --output model.weir", "the module"),
        (f"{RUN} --output a --output b --trace ./b", "--output 'b'"),
        (f"{RUN} --trace x.npy", "--input 'x.npy'"),
        (f"{RUN} --output sum.npy --output b --expect sum.npy --expect x.npy", "--expect"),
        (f"{COMPILE} -o soft", "the weights"),
        (f"{COMPILE} --emit import -o model.mlir", "the program"),
        (f"{COMPILE} --topology topology.json -o topology.json", "the topology"),
        ("weir-inspect cpu.so --extract .", "the module"),
    ]:
        with pytest.raises(ToolError, match=f"would overwrite {victim}"):
            weir.call(*command.split())
        assert read_all() == before


def test_saved_weights_may_not_hide_or_join_a_checkpoint(weir, folder):
    def save(weights, path):
        weir.call("weir-compile", "model.mlir", "--weights", weights, "--save-weights", path,
                  "-o", "/dev/null")  # fmt: skip

    for weights in ("checkpoint", INDEX):
        with pytest.raises(ToolError, match="would be taken for the weights in"):
            save(weights, "here/checkpoint/model.safetensors")
    save("checkpoint", "checkpoint/small.safetensors")  # The index does not name it.
    (folder / "checkpoint/small.safetensors").unlink()
    (folder / INDEX).unlink()
    with pytest.raises(ToolError, match="would be taken for the weights in 'checkpoint'"):
        save("checkpoint", "checkpoint/small.safetensors")
    assert list((folder / "checkpoint").iterdir()) == [folder / SHARD]


@pytest.mark.usefixtures("folder")
def test_result_may_replace_an_input_or_be_thrown_away(weir):
    for _ in range(2):
        weir.call(*f"{RUN} --output x.npy --output /dev/null --trace /dev/null".split())
    np.testing.assert_array_equal(np.load("x.npy"), X + 2 * W)
