"""Runs `weir-compile`, in a process of its own so that its LLVM stays clear of JAX's."""

import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from weir import _arrays, _native, _weights
from weir._module import Convention, Devices, Image, Module, join_devices


class CompileError(_native.Error):
    """The compiler refused a program. The message holds its diagnostics."""

    __module__ = "weir"


@dataclass(frozen=True)
class _Program:
    source: str | Path
    convention: Convention | None = None
    arrays: Mapping[str, _arrays.Array] | None = None  # The weights that it brings along.


def _find_compiler() -> str:
    """In a build folder, in the wheel that this file came from, or else on PATH."""
    name = "weir-compile"
    package = Path(__file__).parent
    # The second is where `pip install --target` puts it.
    places = [package / "bin" / name, package.parent / "bin" / name]
    for distribution in metadata.distributions(name="weir", path=[str(package.parent)]):
        places += [Path(file.locate()) for file in distribution.files or () if file.name == name]
    if found := next(filter(os.path.exists, places), None) or shutil.which(name):
        return str(found)
    raise _native.Error(f"cannot find {name}: this package was built without it, and PATH has none")


def _read_torch(program: Any, files: _weights.Weights | None) -> _Program:
    from safetensors.torch import load_file

    from weir import _jax, _torch

    if files is None:
        raise TypeError("a PyTorch program has its own weights; `weights` may only name files")
    checkpoint = {key: tensor for path in files.paths for key, tensor in load_file(path).items()}
    exported, function, arrays = _torch.export(program, checkpoint if files.paths else None)
    text, layout = exported.mlir_module(), program.call_spec.out_spec
    convention = _jax.get_convention(exported, text, function)
    if convention is None:
        return _Program(text, None, arrays)

    def rebuild(results: Sequence[Any]) -> Any:
        flat = convention.rebuild(results)
        return layout.unflatten([flat] if layout.num_leaves == 1 else flat)

    parameters = dict(convention.parameters)
    has_weights = parameters.pop(_torch.ROOT) is not None
    return _Program(text, Convention(parameters, rebuild), arrays if has_weights else None)


def _read(program: Any, examples: Sequence[Any], files: _weights.Weights | None) -> _Program:
    torch = sys.modules.get("torch")
    if torch and isinstance(program, torch.nn.Module):
        program, examples = torch.export.export(program, tuple(examples)), ()
    is_torch = torch and isinstance(program, torch.export.ExportedProgram)
    if examples and (is_torch or not callable(program)):
        raise TypeError(f"example arguments go with a function, not a {type(program).__name__}")
    if is_torch:
        return _read_torch(program, files)
    if isinstance(program, str | os.PathLike):
        return _Program(program if isinstance(program, str) else Path(program).absolute())
    if not callable(program) and not hasattr(program, "mlir_module"):
        raise TypeError(
            f"found a {type(program).__name__}, expected a function, a jax.export.Exported, a "
            "torch.export.ExportedProgram, StableHLO text or a Path"
        )
    from weir import _jax

    function = program if callable(program) else None
    exported = _jax.export(function, examples) if function else program
    text = exported.mlir_module()
    return _Program(text, _jax.get_convention(exported, text, function))


def _gather_weights(weights: Any, programs: Sequence[_Program]) -> _weights.Weights:
    files = _weights.find_files(weights)
    if files and files.flags:
        return files
    if files is None:
        arrays, jax = _weights.get_arrays(weights), sys.modules.get("jax")
        if jax and not jax.config.jax_enable_x64 and all(p.convention for p in programs):
            arrays = {key: _arrays.narrow(array) for key, array in arrays.items()}
        return _weights.from_arrays(arrays)
    arrays = {}
    for program in programs:
        for key, array in (program.arrays or {}).items():
            known = arrays.setdefault(key, array)
            if known is not array and known.tobytes() != array.tobytes():
                raise ValueError(f"two programs have different weights called '{key}'")
    return _weights.from_arrays(arrays) if arrays else _weights.Weights()


def _join(words: Any) -> str:
    return ",".join(map(str, words)) if isinstance(words, list | tuple) else str(words)


def export(program: Any, /, *examples: Any, weights: Any = None) -> str:
    """The StableHLO text that `compile` would give to `weir-compile`.

    A PyTorch program's weights are the arguments under `state_dict`. They are named as in the
    safetensors files `weights`, or else as in the program.
    """
    source = _read(program, examples, _weights.find_files(weights)).source
    return source if isinstance(source, str) else source.read_text(encoding="utf-8")


def compile(
    program: Any,
    /,
    *examples: Any,
    weights: Any = None,
    device: Devices = None,
    target: str | Sequence[str] | None = None,
    split: int | Sequence[float] | None = None,
    mesh: Mapping[str, int] | None = None,
    shard: Mapping[str, str] | None = None,
    flags: Sequence[str] = (),
) -> Module:
    """Compiles a program into a module that can be called or saved.

    Args:
        program: A JAX function, jitted or not, or a `torch.nn.Module`, with example arguments. Or,
            without them, a `jax.export.Exported`, a `torch.export.ExportedProgram`, StableHLO text
            or its `Path`; or a dictionary of those by name, as functions that share weights.
        weights: Binds the argument that they match, which calls then leave out: a tree of arrays,
            a safetensors file, or a list of files. A PyTorch program needs none.
        device: Where to run, as in `"cuda:0,cpu:threads=4"`. By default, on as many devices as the
            module needs, of its first target that is available.
        target: The drivers to make kernels for. By default, those in `device`, or else `"cpu"`.
        split: Cuts the model into this many stages, or one for each share of the weights.
        mesh: With `shard`, spreads a program over devices, as in `{"data": 2}`.
        shard: For each glob of argument names, the axes of `mesh`, as in `{"x": "data,_"}`.
        flags: Further options of `weir-compile`, as in `["--cpu", "x86-64-v3"]`.
    """
    files = _weights.find_files(weights)
    named = program if isinstance(program, Mapping) else {"main": program}
    programs = {name: _read(each, examples, files) for name, each in named.items()}
    bound = _gather_weights(weights, list(programs.values()))

    if target is None and (names := join_devices(device)):
        target = list(dict.fromkeys(name.partition(":")[0] for name in names.split(",")))
    scratch = _weights.Scratch()
    output = scratch.path / "module.weir"
    command = [_find_compiler(), "-o", str(output), *flags]
    command += [f"--weights={flag}" for flag in bound.flags]
    command += [f"--shard={glob}={axes}" for glob, axes in (shard or {}).items()]
    axes = [f"{axis}={size}" for axis, size in mesh.items()] if mesh else None
    for option, value in (("--target", target), ("--split", split), ("--mesh", axes)):
        if value is not None:
            command.append(f"{option}={_join(value)}")
    for index, (name, each) in enumerate(programs.items()):
        path = each.source
        if isinstance(path, str):
            path = scratch.path / f"program{index}.mlir"
            path.write_text(str(each.source), encoding="utf-8")
        command.append(f"{name}={path}")

    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    diagnostics = done.stderr.replace(f"{scratch.path}/", "").strip()
    if done.returncode:
        raise CompileError(diagnostics or f"weir-compile ended with status {done.returncode}")
    if diagnostics:
        warnings.warn(diagnostics, stacklevel=2)
    for text in scratch.path.glob("*.mlir"):
        text.unlink()
    conventions = {name: each.convention for name, each in programs.items() if each.convention}
    return Module(
        Image(_native.Module.load(str(output)), output, conventions, scratch), device, bound
    )
