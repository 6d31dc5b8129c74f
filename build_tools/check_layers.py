"""Checks that each folder's sources include only those of the folders that it is built on."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# Each folder may also use whatever these use. A subfolder with no entry is part of its parent.
USES = {
    "runtime/schema": [],
    "runtime/include": [],
    "runtime/base": [],
    "runtime/hal": ["runtime/base", "runtime/schema"],
    "runtime/io": ["runtime/base", "runtime/schema"],
    "runtime/topology": ["runtime/hal", "runtime/io"],
    "runtime/collectives": ["runtime/hal", "runtime/io"],
    "runtime/vm/module": ["runtime/collectives"],
    "runtime/vm": ["runtime/vm/module", "runtime/topology"],
    "runtime/api": ["runtime/include", "runtime/vm"],
    "runtime/tools/common": ["runtime/io", "runtime/include"],
    "runtime/tools": ["runtime/api", "runtime/tools/common"],
    "hal_drivers/cpu": ["runtime/hal"],
    "hal_drivers/vulkan": ["runtime/hal"],
    "hal_drivers/cuda": ["runtime/hal"],
    "hal_drivers/mpi": ["runtime/hal"],
    "hal_drivers": ["hal_drivers/cpu", "hal_drivers/vulkan", "hal_drivers/cuda", "hal_drivers/mpi"],
    "compiler/Dialects": ["runtime/io"],
    "compiler/Analysis": ["compiler/Dialects"],
    "compiler/Cost": ["compiler/Analysis"],
    "compiler/Simplify": ["compiler/Analysis"],
    "compiler/Import": ["compiler/Dialects"],
    "compiler/Spmd": ["compiler/Cost", "compiler/Extents"],
    "compiler/Placement": ["compiler/Cost", "compiler/Simplify"],
    "compiler/Extents": ["compiler/Analysis"],
    "compiler/Fusion": ["compiler/Analysis"],
    "compiler/Stream": ["compiler/Cost"],
    "compiler/Codegen": ["compiler/Cost"],
    "compiler/Codegen/Common": ["compiler/Codegen"],
    "compiler/Codegen/Cpu": ["compiler/Codegen/Common"],
    "compiler/Codegen/Gpu": ["compiler/Codegen/Common"],
    "compiler/Codegen/Spirv": ["compiler/Codegen/Gpu"],
    "compiler/Codegen/Ptx": ["compiler/Codegen/Gpu"],
    "compiler/Commands": ["compiler/Analysis"],
    "compiler/Bytecode": ["compiler/Codegen", "compiler/Commands"],
    "compiler": [
        *(f"compiler/{stage}" for stage in ("Import", "Spmd", "Placement", "Fusion", "Stream")),
        "compiler/Extents",
        "compiler/Bytecode",
        "runtime/topology",
        "runtime/tools/common",
    ],
    "compiler/tools": ["compiler"],
    "python": ["runtime/tools/common"],
    "samples": ["runtime/include"],
}
UNCHECKED = ("tests/", "build_tools/")
INCLUDE = re.compile(r'#include ["<](.+?)[">]')


def find_folder(path: str) -> str | None:
    return next((str(parent) for parent in Path(path).parents if str(parent) in USES), None)


@cache
def reach(folder: str) -> set[str]:
    """A cycle in the table would overflow the stack here."""
    return {folder}.union(*map(reach, USES[folder]))


def check(path: str) -> Iterator[str]:
    folder = find_folder(path)
    if folder is None:
        yield f"{path}: error: its folder has no entry in {__file__}"
        return
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        used = find_folder(include[1])
        is_llvm = include[1].startswith(("llvm/", "mlir/", "lld/"))
        if (used and used not in reach(folder)) or include[1].startswith(UNCHECKED):
            yield f"{path}:{number}: error: {folder} may not use {include[1]}"
        elif is_llvm and not folder.startswith("compiler"):
            yield f"{path}:{number}: error: only the compiler may use LLVM"


def main() -> None:
    faults = [f for path in sys.argv[1:] if not path.startswith(UNCHECKED) for f in check(path)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
