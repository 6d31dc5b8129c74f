"""Prints docs/ops.md, from the dialects' definitions and from what the compiler accepts."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from samples.common.commands import make_parser

ROOT = Path(__file__).resolve().parents[1]
LLVM = Path("/usr/lib/llvm-22")
# The files that define ops, and whether those ops reach the code generators.
DEFINITIONS = {
    "StablehloOps": True,
    "ChloOps": True,
    "StablehloCompoundOps": False,
    "ChloCompoundOps": False,
}
# What each constraint of Constraints.td allows. Any other allows every type.
ELEMENTS = {
    "NumberTensor": "Integer, float, complex",
    "InexactTensor": "Float, complex",
    "FloatTensor": "Float",
    "BitsTensor": "Boolean, integer",
    "IntTensor": "Integer",
}
TARGETS = {"cpu": "CPU", "vulkan": "Vulkan", "cuda": "CUDA"}

PAGE = """\
# Ops and types

<!-- Written by `build_tools/python.sh -m build_tools.list_ops > docs/ops.md`. -->

Every target runs every op below, in pretty or generic syntax. The core ops have kernels, and the
compiler rewrites the others into them. Anything else is refused by name, at its source line.
[Exporting](exporting.md#what-is-refused) lists the limits.

## Ops

The names without a dialect are StableHLO's. [Sharding](sharding.md) covers its collectives.

| Elements of the first operand | Core | Rewritten |
| --- | --- | --- |
{ops}

## Element types

A Vulkan cell names the device features that a module needs for the type.

| Types | {targets} |
| --- | --- | --- | --- |
{types}"""


def quote(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def read_ops(file: str) -> list[dict[str, Any]]:
    source = next((ROOT / "compiler" / "Dialects").glob(f"*/{file}.td"))
    includes = ("-I", ROOT, "-I", LLVM / "include")
    text = subprocess.check_output([LLVM / "bin/llvm-tblgen", "--dump-json", *includes, source])
    records = json.loads(text)
    return [records[name] for name in records["!instanceof"]["Op"]]


def list_ops() -> str:
    rows: dict[str, tuple[list[str], list[str]]] = {
        elements: ([], []) for elements in ("Any", *ELEMENTS.values())
    }
    for file, is_core in DEFINITIONS.items():
        for op in read_ops(file):
            name = ("chlo." if file.startswith("Chlo") else "") + op["opName"]
            operands = [kind["def"] for kind, _ in op["arguments"]["args"]]
            is_wrapper = name.startswith(("chlo.broadcast_", "dynamic_iota"))
            elements = "Any" if is_wrapper or not operands else ELEMENTS.get(operands[0], "Any")
            rows[elements][not is_core].append(name)
    return "\n".join(
        f"| {elements} | {quote(sorted(core))} | {quote(sorted(rewritten))} |"
        for elements, (core, rewritten) in rows.items()
    )


def read_types() -> list[str]:
    """The element types of the module format, as MLIR spells them."""
    schema = (ROOT / "runtime" / "schema" / "Module.fbs").read_text()
    names = re.findall(r"\w+", schema.split("enum ElementType : ubyte {")[1].split("}")[0])
    special = {"Bool": "i1", "BF16": "bf16", "C64": "complex<f32>", "C128": "complex<f64>"}
    starts = {"I": "i", "U": "ui", "F": "f"}
    return [special.get(name) or starts[name[0]] + name[1:] for name in names]


def probe(tools: Path, element: str) -> tuple[str, ...]:
    """The device features that an add of `element` needs on each target. No target may refuse."""
    tensor = f"tensor<8x{element}>"
    program = f"""func.func @main(%x: {tensor}, %y: {tensor}) -> {tensor} {{
      %0 = stablehlo.add %x, %y : {tensor}
      return %0 : {tensor}
    }}"""
    with tempfile.NamedTemporaryFile() as module:
        flags = ("--target", ",".join(TARGETS), "-o", module.name)
        subprocess.run([tools / "weir-compile", "-", *flags], input=program.encode(), check=True)
        text = subprocess.check_output([tools / "weir-inspect", module.name, "--disassemble"])
    needs = dict(zip(TARGETS, re.findall(r"requires \[(.*)\]", text.decode()), strict=True))
    features = re.findall(r"\b(?:shader|storage)\w+(?=[,\"]|$)", needs["vulkan"])
    return tuple(quote(features) if name == "vulkan" and features else "Yes" for name in TARGETS)


def list_types(tools: Path) -> str:
    rows: dict[tuple[str, ...], list[str]] = {}
    for element in read_types():
        rows.setdefault(probe(tools, element), []).append(element)
    return "\n".join(f"| {quote(types)} | {' | '.join(cells)} |" for cells, types in rows.items())


def make_page(tools: Path) -> str:
    return PAGE.format(
        ops=list_ops(), targets=" | ".join(TARGETS.values()), types=list_types(tools)
    )


if __name__ == "__main__":
    print(make_page(make_parser(__doc__).parse_args().bin))
