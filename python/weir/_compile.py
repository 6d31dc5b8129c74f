"""Runs `weir-compile`, in a process of its own so that its LLVM stays clear of JAX's."""

import argparse
import inspect
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from weir import _arrays, _dims, _held_files, _matching, _native, _signature, _trees, _weights
from weir._module import Devices, Image, Module, join_devices
from weir._signature import Constant, Leaf, Node, Signature
from weir._static import Static


class CompileError(_native.Error):
    """The compiler refused a program. The message holds its diagnostics."""

    __module__ = "weir"


@dataclass(frozen=True)
class _Program:
    source: str | Path
    signature: Signature | None = None
    examples: Mapping[str, Any] = field(default_factory=dict)  # By the arguments' names.
    arrays: Mapping[str, _arrays.Array] = field(default_factory=dict)  # PyTorch's own weights.
    narrows: bool = False  # The program has no 64-bit input, so 64-bit weights are narrowed.
    has_real_examples: bool = False  # False if `examples` are placeholders.

    def list_used(self) -> list[str]:
        """The names of the arrays that the program reads, weights included."""
        return _signature.list_used(*self.signature.parameters.values()) if self.signature else []


def _find_compiler() -> str:
    """Looks in a build folder, in the wheel that this file came from, and then on PATH."""
    name = "weir-compile"
    package = Path(__file__).parent
    # The second place is where `pip install --target` puts it.
    places = [package / "bin" / name, package.parent / "bin" / name]
    for distribution in metadata.distributions(name="weir", path=[str(package.parent)]):
        places += [Path(file.locate()) for file in distribution.files or () if file.name == name]
    if found := next(filter(os.path.exists, places), None) or shutil.which(name):
        return str(found)
    raise _native.Error(f"cannot find {name}: this package was built without it, and PATH has none")


def _read_torch(program: Any, files: _weights.Weights | None) -> _Program:
    from weir import _jax, _torch

    if files is None:
        raise TypeError("a PyTorch program has its own weights; `weights` may only name files")
    exported, function, arrays = _torch.export(program, files.read() if files else None)
    used = set(_jax.get_argument_names(exported))

    def make_leaf(name: str, example: Any) -> Node:
        if sys.modules["torch"].is_tensor(example):
            return Leaf(name, is_ignored=name not in used)
        return Constant(name, Static.of(example))

    args, kwargs = _torch.get_examples(program)
    _, *keywords = inspect.signature(function).parameters
    parameters = {
        keyword: _signature.describe(keyword, example, make_leaf)
        for keyword, example in zip(keywords, (*args, *kwargs.values()), strict=True)
    }
    layout, flat = program.call_spec.out_spec, _jax.make_results(exported)
    outputs = layout.unflatten([flat] if layout.num_leaves == 1 else flat)
    results = _signature.describe("result", outputs, lambda name, _: Leaf(name))
    has_weights = any(_trees.get_root(name) == _torch.ROOT for name in used)
    signature, narrows = Signature(parameters, results), _jax.is_narrow(exported)
    return _Program(exported.mlir_module(), signature, {}, arrays if has_weights else {}, narrows)


def _read(
    program: Any,
    examples: Sequence[Any],
    files: _weights.Weights | None,
    dims: Mapping[str, _dims.Sizes],
) -> _Program:
    torch = sys.modules.get("torch")
    if torch and isinstance(program, torch.nn.Module):
        from weir import _torch

        program, examples = _torch.capture(program, examples), ()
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
    exported = _jax.export(function, examples, dims) if function else program
    signature, arguments = _jax.get_signature(exported, function, examples)
    return _Program(
        exported.mlir_module(),
        signature,
        arguments,
        narrows=_jax.is_narrow(exported),
        has_real_examples=function is not None,
    )


def _gather_own_weights(programs: Iterable[_Program]) -> _weights.Weights:
    arrays: dict[str, _arrays.Array] = {}
    for program in programs:
        for key, array in program.arrays.items():
            known = arrays.setdefault(key, array)
            if known is not array and known.tobytes() != array.tobytes():
                raise ValueError(f"two programs have different weights called '{key}'")
    return _weights.from_leaves(arrays) if arrays else _weights.Weights()


def _get_flag(flags: Sequence[str], name: str) -> str:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(name, nargs="?", dest="value")
    return parser.parse_known_args(list(map(str, flags)))[0].value or ""


def _remove_prefix(leaves: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key[len(prefix) :]: leaf for key, leaf in leaves.items() if key.startswith(prefix)}


class _WeightBindings:
    """The argument that the weights `tree`, with `leaves` by key, stand for in each program."""

    def __init__(
        self, tree: Any, leaves: Mapping[str, Any], programs: Mapping[str, _Program]
    ) -> None:
        self._inputs: dict[str, set[str]] = {}  # The inputs that remain in each matched program.
        roots = []
        for name, program in programs.items():
            used = set(program.list_used())
            if program.signature is None:
                roots.append("")
            elif match := _matching.find_argument(
                tree, leaves, program.examples, used, has_real_examples=program.has_real_examples
            ):
                self._inputs[name] = used.difference(match.leaves)
                if self._inputs[name] != used:
                    roots.append(match.root)
                program.signature.mark_weights(match.leaves)
        # With no match at all, the compiler says how the keys differ from the arguments.
        self.roots = tuple(dict.fromkeys(roots)) if self._inputs else ("",)

    def check(self, name: str, inputs: Collection[str]) -> None:
        """Refuses a function in which the compiler, going by names, bound something else."""
        if wrong := sorted(set(inputs) ^ self._inputs.get(name, set(inputs))):
            raise ValueError(
                f"the weights cannot be bound to the right argument of {name}, since their keys "
                f"also match another; see {wrong[0]}, and rename an argument or a key"
            )


def _mark_roots(signature: Signature, roots: Iterable[str]) -> None:
    """Marks everything under the arguments, or the parts of them, that files were named for."""
    starts = tuple(_trees.get_key(f".{root}") + "." for root in roots)
    names = [leaf.name for leaf in _signature.list_leaves(*signature.parameters.values())]
    signature.mark_weights({n for n in names if _trees.get_key(f".{n}").startswith(starts)})


def _run_compiler(
    programs: Mapping[str, _Program], signatures: str, weights: _weights.Weights, flags: list[str]
) -> bytes:
    files = [_held_files.store("signatures", [signatures.encode()])] if signatures else []
    command = [_find_compiler(), *(f"--signatures={file.path}" for file in files), *flags]
    for index, (name, program) in enumerate(programs.items()):
        if isinstance(source := program.source, str):
            files.append(_held_files.store(f"program{index}.mlir", [source.encode()]))
            source = files[-1].path
        command.append(f"{name}={source}")
    files += weights.files
    done = subprocess.run(
        [*command, *weights.flags, "-o", "-"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        pass_fds=[file.descriptor for file in files],
    )
    diagnostics = _held_files.relabel(done.stderr.decode(errors="replace").strip(), files)
    if done.returncode:
        raise CompileError(diagnostics or f"weir-compile ended with status {done.returncode}")
    if diagnostics:
        warnings.warn(diagnostics, stacklevel=3)
    return done.stdout


def _join(words: Any) -> str:
    return ",".join(map(str, words)) if isinstance(words, list | tuple) else str(words)


def export(
    program: Any, /, *examples: Any, weights: Any = None, dims: _dims.Dims | None = None
) -> str:
    """The StableHLO text that `compile` would give to `weir-compile`.

    A PyTorch program's weights are the arguments under `state_dict`. They are named as in the
    safetensors files `weights`, or else as in the program. With symbolic examples, `dims` are as
    for `compile`, and the text asserts their bounds.
    """
    source = _read(program, examples, _weights.from_files(weights), _dims.parse(dims)).source
    return source if isinstance(source, str) else source.read_text(encoding="utf-8")


def compile(
    program: Any,
    /,
    *examples: Any,
    weights: Any = None,
    dims: _dims.Dims | None = None,
    device: Devices = None,
    target: str | Sequence[str] | None = None,
    split: int | Sequence[float] | None = None,
    mesh: Mapping[str, int] | None = None,
    shard: Mapping[str, str] | None = None,
    donate: str | Sequence[str] = (),
    state: str | Sequence[str] = (),
    quantize: str | Sequence[str] | Mapping[str, str] | None = None,
    save_weights: str | os.PathLike[str] | None = None,
    tf32: bool = False,
    flags: Sequence[str] = (),
) -> Module:
    """Compiles a program into a module that can be called or saved.

    Args:
        program: A JAX function, jitted or not, or a `torch.nn.Module`, with example arguments. Or,
            without them, a `jax.export.Exported`, a `torch.export.ExportedProgram`, StableHLO text
            or its `Path`; or a dictionary of those by name, as functions that share weights.
        weights: Binds an argument, which calls then leave out. A tree of arrays binds the one that
            it is the example of, and a safetensors checkpoint, or a list of them, the one with its
            keys. A PyTorch program needs none.
        dims: The sizes of each symbolic dimension of the examples or the export: one size, a
            `range`, a tuple `(lowest, highest)` that includes both, or a set or list of choices.
        device: Where to run, as in `"cuda:0,cpu:threads=4"`. By default, on as many devices as the
            module needs, of its first target that is available.
        target: The drivers to make kernels for. By default, those in `device`, or else `"cpu"`.
        split: Cuts the model into this many stages, or one for each share of the weights.
        mesh: With `shard`, spreads a program over devices, as in `{"data": 2}`.
        shard: For each glob of argument names, the axes of `mesh`, as in `{"x": "data,_"}`.
        donate: Names or globs of arguments to update in place, which a `State` can then hold.
        state: Likewise for arguments that are only read, as in `"cross=encode:result"`.
        quantize: `"int8"` or `"int4"` for all large weights; or a format, which may be `"none"`,
            for each glob of names; or a list of both kinds, as in `["int4", "embed*=none"]`.
        save_weights: A safetensors file to write the weights to, quantized as the module has them.
        tf32: Lets f32 products round their operands to TF32, for NVIDIA's tensor cores.
        flags: Further options of `weir-compile`, as in `["--cpu", "x86-64-v3"]`.
    """
    bound, sizes = _weights.from_files(weights), _dims.parse(dims)
    named = program if isinstance(program, Mapping) else {"main": program}
    programs = {name: _read(each, examples, bound, sizes) for name, each in named.items()}
    signatures = {name: each.signature for name, each in programs.items() if each.signature}
    narrows = all(each.narrows for each in programs.values())
    prefix, bindings = _get_flag(flags, "--weights-prefix"), None
    leaves: dict[str, Any] = {}  # The weights by key, if the caller named no argument for them.
    if bound is None:
        given = _weights.get_leaves(weights)
        bindings = _WeightBindings(weights, leaves := _remove_prefix(given, prefix), programs)
        bound = _weights.from_leaves(given, narrows=narrows).with_roots(bindings.roots)
    elif not bound:
        bound = _gather_own_weights(programs.values())
    elif not any(bound.roots):
        leaves = _remove_prefix(bound.read(), prefix)
        # Left to itself, the compiler would bind the first of several arguments with these keys.
        if any(_matching.list_shared_keys(p.examples) & leaves.keys() for p in programs.values()):
            bindings = _WeightBindings(leaves, leaves, programs)
            bound = bound.with_roots(bindings.roots)
    elif all(bound.roots):
        for signature in signatures.values():
            _mark_roots(signature, bound.roots)

    if target is None and (names := join_devices(device)):
        target = list(dict.fromkeys(name.partition(":")[0] for name in names.split(",")))
    options = [*flags, *(f"--shard={glob}={axes}" for glob, axes in (shard or {}).items())]
    options += [_dims.to_flag(*each) for each in sizes.items()]
    if isinstance(quantize, Mapping):
        quantize = [f"{glob}={name}" for glob, name in quantize.items()]
    for option, globs in (("--donate", donate), ("--state", state), ("--quantize", quantize or ())):
        options += [f"{option}={glob}" for glob in ([globs] if isinstance(globs, str) else globs)]
    if tf32:
        options.append("--tf32")
    if save_weights is not None:
        options.append(f"--save-weights={os.path.abspath(save_weights)}")
    # The compiler sees only the held copies of the checkpoints.
    if saved := _get_flag(options, "--save-weights"):
        bound.check_output("save_weights", saved)
    axes = [f"{axis}={size}" for axis, size in mesh.items()] if mesh else None
    for option, value in (("--target", target), ("--split", split), ("--mesh", axes)):
        if value is not None:
            options.append(f"{option}={_join(value)}")
    text = _signature.to_json(signatures, narrows) if signatures else ""
    image = Image(_run_compiler(programs, text, bound, options), signatures)
    for name, each in programs.items():
        inputs = {port.name: port.shape for port in image.find_function(name)[2]}
        if not each.signature:
            _matching.check_unambiguous(leaves, inputs)
        elif bindings:
            bindings.check(name, inputs)
    return Module(image, device, bound)
