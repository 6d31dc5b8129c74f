"""Stores what this build writes and declares, in a new folder that later builds are held to."""

import argparse
import json
import re
import shutil
import tempfile
from pathlib import Path

from tests.compatibility.programs import PROGRAMS, build
from tests.e2e.cases.case import configure_jax
from tests.e2e.support.tools import DEFAULT_BIN, ROOT, Weir

SCHEMA = ROOT / "runtime" / "schema" / "Module.fbs"
HEADER = ROOT / "runtime" / "include" / "weir" / "weir.h"


def declarations():
    """The C API's functions and types, each on one line and without comments."""
    text = re.sub(r"//.*", "", HEADER.read_text())
    found = re.findall(r"^(?:WEIR_API|typedef)[^;{]*(?:\{[^}]*\}[^;]*)?;", text, re.M)
    return [re.sub(r"(?<=[*(]) ", "", " ".join(declaration.split())) for declaration in found]


def store(weir, folder):
    folder.mkdir()
    for function, (flags, _) in PROGRAMS.items():
        case = build(function)
        targets = ("--target", "cpu,vulkan,cuda", "--cpu", "x86-64-v3")
        module = weir.compile(case.text, *flags, *targets, weights=case.weights)
        shutil.copy(module.path, folder / f"{function.__name__}.weir")
    topology = weir.call("weir-topology", "--device", "cpu:memory=3M,cpu:memory=1M", "--json")
    (process,) = json.loads(topology)["processes"]
    for key in ("host", "boot_id"):  # These would name the machine.
        topology = topology.replace(f'"{key}": "{process[key]}"', f'"{key}": "example"')
    (folder / "topology.json").write_text(topology)
    shutil.copy(SCHEMA, folder)
    (folder / "interface.txt").write_text("\n".join(declarations()) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="of the folder, such as version2")
    configure_jax()
    with tempfile.TemporaryDirectory() as scratch:
        store(Weir(DEFAULT_BIN, Path(scratch)), Path(__file__).parent / parser.parse_args().name)
