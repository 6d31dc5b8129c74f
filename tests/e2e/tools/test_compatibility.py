"""What earlier releases wrote and declared, as stored in tests/compatibility, still works."""

import json
import re
import subprocess
from dataclasses import replace

import pytest
from safetensors.numpy import save_file

from tests.compatibility import programs
from tests.compatibility.store import SCHEMA, declarations
from tests.e2e.cases.case import Case
from tests.e2e.devices.test_split import WIDTH, layer_weights, layers, layers_held
from tests.e2e.support.tools import ROOT, Module, ToolError, assert_close

STORED = sorted((ROOT / "tests" / "compatibility").glob("version*"))
MODULES = [module for folder in STORED for module in sorted(folder.glob("*.weir"))]
each_version = pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)


def test_the_current_format_is_stored(weir, rng):
    def version(path):
        return path.read_bytes()[4:8]

    module = weir.compile(programs.build(programs.sharded).text)
    assert version(module.path) in map(version, MODULES)


@pytest.mark.parametrize("target", ["cpu", "vulkan", "cuda"])
@pytest.mark.parametrize("path", MODULES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_modules_run(weir, request, path, target):
    if target == "cuda":
        request.getfixturevalue("cuda_double")
    case = programs.build(getattr(programs, path.stem))
    weights = weir.new_folder() / "weights.safetensors"
    save_file(case.weights, weights)
    module = Module(replace(weir, target=target), path, (weights,))
    assert_close(module.run(*case.inputs), case.expected, case.rtol, case.atol)


@each_version
def test_topologies_open(weir, rng, folder):
    case = Case(layers, (rng.normal(1, WIDTH),), layer_weights(rng, 8)).export()
    flags = ("--topology", folder / "topology.json", "--split", "auto")
    assert layers_held(weir.compile(case.text, *flags, weights=case.weights)) == [6, 2]


def test_a_newer_topology_is_refused_with_both_numbers(weir):
    current = json.loads(weir.call("weir-topology", "--device", "cpu", "--json"))
    path = weir.new_folder() / "topology.json"
    path.write_text(json.dumps(current | {"format_version": 77}))
    with pytest.raises(ToolError, match=rf"version 77\b.*\b{current['format_version']}\b"):
        weir.compile(programs.build(programs.sharded).text, "--topology", path)


@each_version
def test_the_schema_has_only_grown(folder):
    subprocess.run(["flatc", "--conform", folder / SCHEMA.name, SCHEMA], check=True)


@each_version
def test_the_c_api_has_only_grown(sdk, folder):
    library = sdk.prefix / "lib" / "libweir.so"
    exported = sdk.run(f"nm --dynamic --defined-only --just-symbols {library}").split()
    current = declarations()
    for old in (folder / "interface.txt").read_text().splitlines():
        if old.startswith("WEIR_API"):
            assert re.search(r"(\w+)\(", old)[1] in exported
        start = old.partition(" }")[0]  # An enum or a struct may gain members at its end.
        assert any(new.startswith(start) for new in current), old
