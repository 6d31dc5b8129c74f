"""Checkpoints open in the forms that they are published in, in the compiler and the runtime."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.e2e.cases.case import export
from tests.e2e.support.tools import Module, ToolError, assert_close

WTE = np.arange(6, dtype=np.float32).reshape(2, 3)
HEAD = WTE[::-1] * 2
X = np.float32([1, 10, 100])
INDEX = "model.safetensors.index.json"


def predict(params, x):
    return params["wte"] @ x + 1000 * params["head"].sum(1)


def check(weir, checkpoint, head=HEAD):
    params = {"wte": WTE, "head": head}
    module = weir.compile(export(predict, params, X), "--weights", checkpoint)
    assert_close(Module(weir, module.path, (checkpoint,)).run(X), [predict(params, X)])


def write_index(folder, metadata=None, **weight_map):
    (folder / INDEX).write_text(json.dumps({"metadata": metadata, "weight_map": weight_map}))
    return folder / INDEX


@pytest.fixture
def folder(weir):
    return weir.new_folder()


@pytest.mark.parametrize("name", ["model.safetensors", "diffusion_pytorch_model.safetensors"])
def test_folder_with_one_file(weir, folder, name):
    save_file({"wte": WTE, "head": HEAD}, folder / name)
    (folder / "config.json").write_text("{}")
    check(weir, folder)


def test_folder_with_an_index_leaves_other_files_alone(weir, folder):
    save_file({"wte": WTE}, folder / "1.safetensors")
    save_file({"head": HEAD}, folder / "2.safetensors")
    save_file({"wte": -WTE, "head": -HEAD}, folder / "consolidated.safetensors")
    write_index(folder, wte="1.safetensors", head="2.safetensors")
    check(weir, folder)


@pytest.mark.parametrize("recorded_in", ["file", "shard", "index"])
def test_tied_weights(weir, folder, recorded_in):
    ties = {"format": "pt", "head": "wte"}  # What `safetensors.torch.save_model` records.
    path = folder / "1.safetensors"
    save_file({"wte": WTE}, path, metadata=None if recorded_in == "index" else ties)
    if recorded_in != "file":
        path = write_index(folder, ties if recorded_in == "index" else None, wte=path.name)
    check(weir, path, head=WTE)


@pytest.mark.parametrize("name", ["a.safetensors", "z.safetensors"])
def test_index_picks_a_key_from_a_file_elsewhere(weir, folder, name):
    tuned = weir.scratch / name
    save_file({"wte": WTE, "head": -HEAD}, folder / "base.safetensors")
    save_file({"wte": -WTE, "head": HEAD}, tuned)
    check(weir, write_index(folder, wte="base.safetensors", head=str(tuned)))


def test_absent_shard_matters_only_if_it_is_needed(weir, folder):
    save_file({"wte": WTE, "head": HEAD}, folder / "text")
    check(weir, write_index(folder, wte="text", head="text", patches="vision"))
    with pytest.raises(ToolError, match=r"'head' is in a shard that cannot be read.*/vision'"):
        check(weir, write_index(folder, wte="text", head="vision"))
