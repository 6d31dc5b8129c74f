"""The machine code of a module's CPU kernels."""

import re
import subprocess

from tests.e2e.support.tools import Module

Instruction = tuple[int, str]  # Its address, and its text.


def disassemble_cpu_kernels(module: Module, file_format: str) -> dict[str, list[Instruction]]:
    """The instructions of each function that the module's library exports.

    The library must be of `file_format`, as objdump names it, and must import nothing.
    """
    folder = module.weir.new_folder()
    module.weir.call("weir-inspect", module.path, "--extract", folder)
    flags = ["--dynamic-syms", "--disassemble", "--no-show-raw-insn"]
    listing = subprocess.check_output(["llvm-objdump-22", *flags, folder / "cpu.so"], text=True)
    assert re.findall(r"file format (\S+)", listing) == [file_format]
    symbols, _, code = listing.partition("DYNAMIC SYMBOL TABLE:")[2].partition("Disassembly of")
    rows = [line.split() for line in symbols.strip().splitlines()]
    assert [row[-3] for row in rows] == [".text"] * len(rows), symbols
    bodies = dict(re.findall(r"^\w+ <(.+)>:\n((?: .*\n)+)", code, re.M))
    return {
        name: [(int(at, 16), text) for at, text in re.findall(r"(\w+):\s+(.*)", bodies[name])]
        for *_, name in rows
    }
