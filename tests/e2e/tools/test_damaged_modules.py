"""Randomly damaged modules: the checksum catches changed bytes, and the verifier wrong fields."""

import copy
import ctypes
import json
import random
import re
import struct
import subprocess

import numpy as np
import pytest

from tests.compatibility import programs
from tests.compatibility.store import SCHEMA
from tests.e2e.support.tools import ToolError, assert_close

# Magic, version, checksum, and the sizes of the file and the metadata, and the blobs' offset.
HEADER = struct.Struct("<4sIQQQQ")
CHECKSUM_END = 16
# Only the verifier's messages lead to an item of the module, or count its devices.
FROM_THE_VERIFIER = r"is damaged: ((target|function|weight|global) \d+: |found \d+ devices)"

XXH64 = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64)(
    ("XXH64", ctypes.CDLL("libxxhash.so.0"))
)


def compile_program(weir, function):
    case = programs.build(function)
    flags, _ = programs.PROGRAMS[function]
    return case, weir.compile(case.text, *flags, weights=case.weights)


def damage_bytes(contents, rng):
    """Cuts or extends the file, or overwrites a few short runs of its bytes."""
    damaged = bytearray(contents)
    if rng.random() < 0.2:
        return damaged[: rng.randrange(len(damaged))] + rng.randbytes(rng.choice([0, 0, 64]))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(rng.choice([64, 2048, len(damaged)]))
        run = rng.choice([bytes([damaged[start] ^ 1 << rng.randrange(8)]), bytes(4), b"\xff" * 8])
        damaged[start : start + len(run)] = run
    return damaged


def test_damaged_bytes_give_an_error_or_the_right_answer(weir, pytestconfig):
    case, module = compile_program(weir, programs.sharded)
    rng, contents, refusals = random.Random(0), module.path.read_bytes(), []
    path, output = weir.scratch / "damaged.weir", weir.scratch / "y.npy"
    arguments = [path, *module.run_arguments(*case.inputs)[1:], "--output", output]
    count = pytestconfig.option.damaged_modules // 4
    for _ in range(count):
        path.write_bytes(damage_bytes(contents, rng))
        try:
            weir.call("weir-run", *arguments)
            assert_close([np.load(output)], case.expected, case.rtol, case.atol)
        except ToolError as error:
            refusals.append(str(error))
    assert len(refusals) > count / 2  # Zeros that are overwritten by zeros do no damage.
    assert all(re.search("found .*, expected", refusal) for refusal in refusals)


def flatc(folder, *arguments):
    subprocess.run(["flatc", "--strict-json", SCHEMA, *arguments], cwd=folder, check=True)


def read_metadata(contents, folder):
    """The module's FlatBuffer as dictionaries and lists, with the fields at their defaults too."""
    *_, metadata_bytes, _ = HEADER.unpack_from(contents)
    (folder / "sound.bin").write_bytes(contents[HEADER.size :][:metadata_bytes])
    flatc(folder, "--json", "--defaults-json", "--raw-binary", "--", "sound.bin")
    return json.loads((folder / "sound.json").read_text())


def replace_metadata(contents, metadata, folder):
    """A module that is well-formed and has a true checksum, whatever `metadata` means."""
    (folder / "damaged.json").write_text(json.dumps(metadata))
    flatc(folder, "--binary", "damaged.json")
    packed = (folder / "damaged.bin").read_bytes()
    magic, version, *_, blobs_offset = HEADER.unpack_from(contents)
    padding = bytes(-(HEADER.size + len(packed)) % 64)
    body = packed + padding + contents[blobs_offset:]
    sizes = (HEADER.size + len(body), len(packed), HEADER.size + len(packed + padding))
    summed = HEADER.pack(magic, version, 0, *sizes)[CHECKSUM_END:] + body
    return HEADER.pack(magic, version, XXH64(summed, len(summed), 0), *sizes) + body


def find_fields(parent):
    """Each number, flag and list that is not empty, as its parent and its key there."""
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        if isinstance(value, int) or (isinstance(value, list) and value):
            yield parent, key
        if isinstance(value, dict | list):
            yield from find_fields(value)


def damage_field(metadata, rng):
    """A copy with one number changed, one flag flipped, or one list longer or shorter."""
    damaged = copy.deepcopy(metadata)
    parent, key = rng.choice(list(find_fields(damaged)))
    value = parent[key]
    if isinstance(value, list):
        parent[key] = rng.choice([value[:-1], value + value[:1]])
    elif isinstance(value, bool):
        parent[key] = not value
    else:  # A list may be of 16-bit numbers.
        parent[key] = rng.choice([value + 1, 999, 2**15 - 1 if isinstance(key, int) else 2**31 - 1])
    return damaged


@pytest.mark.parametrize("function", programs.PROGRAMS)
def test_damaged_fields_are_refused_by_the_verifier_or_safe_to_read(weir, function, pytestconfig):
    """What passes is inspected but not run: no verifier can tell whether a grid suits a kernel."""
    _, module = compile_program(weir, function)
    rng, contents, refusals = random.Random(0), module.path.read_bytes(), []
    sound, path = read_metadata(contents, weir.scratch), weir.scratch / "damaged.weir"

    def inspect(metadata):
        path.write_bytes(replace_metadata(contents, metadata, weir.scratch))
        weir.call("weir-inspect", path)
        return weir.call("weir-inspect", path, "--disassemble")

    assert inspect(sound) == weir.call("weir-inspect", module.path, "--disassemble")
    count = pytestconfig.option.damaged_modules * 2  # Fewer leave the share below to chance.
    for _ in range(count):
        try:
            inspect(damage_field(sound, rng))
        except ToolError as error:
            refusals.append(str(error))
    assert [refusal for refusal in refusals if not re.search(FROM_THE_VERIFIER, refusal)] == []
    assert len(refusals) > count / 2  # Many changes, such as a larger arena, leave a valid module.
