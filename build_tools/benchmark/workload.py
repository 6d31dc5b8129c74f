"""What is timed: a case, and the signature that its text declares."""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import ml_dtypes
import numpy as np
from jax.extend import backend
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from safetensors.numpy import load_file

from build_tools.benchmark import harness
from tests.e2e.cases import models
from tests.e2e.cases.case import ExportedCase, Suite
from tests.e2e.support.tools import load_array


@dataclass(frozen=True)
class Argument:
    value: np.ndarray
    weight_key: str | None
    donated_to: int | None  # The result that becomes this argument in the next call.

    @property
    def is_fixed(self) -> bool:
        """A weight that no call changes, so that it may be repacked at load."""
        return self.weight_key is not None and self.donated_to is None


@dataclass(frozen=True)
class Workload:
    case: ExportedCase
    arguments: list[Argument]  # All of the program's, weights included, in its order.

    @property
    def updates_weights(self) -> bool:
        return any(a.weight_key and a.donated_to is not None for a in self.arguments)

    def on_xla_device(self) -> list[jax.Array]:
        with jax.enable_x64():
            return [jax.numpy.array(a.value) for a in self.arguments]


def read_signature(case: ExportedCase) -> Workload:
    inputs = iter(case.inputs)
    keys = {f"params[{key!r}]": key for key in case.weights}  # By the names of their arguments.
    arguments = []
    with make_ir_context():
        module = ir.Module.parse(case.text)
        main: Any = ir.SymbolTable(module.operation)["main"]
        for argument, attributes in zip(main.arguments, main.arg_attrs, strict=True):
            key = keys.get(getattr(argument.location, "name_str", ""))
            aliases = [a.attr.value for a in attributes if a.name == "tf.aliasing_output"]
            value = case.weights[key] if key else next(inputs)
            arguments.append(Argument(value, key, aliases[0] if aliases else None))
    return Workload(case, arguments)


def compile_with_xla(text: str) -> Any:
    client = backend.get_backend("cpu")
    return client.compile_and_load(text, client.devices()[:1], backend.get_compile_options(1, 1))


def with_bf16_weights(workload: Workload) -> Workload:
    """Stores the f32 matrices among the weights as bf16. The program widens them, and so still
    computes in f32. The expected results are XLA's."""
    weights = dict(workload.case.weights)
    with make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(workload.case.text)
        main: Any = ir.SymbolTable(module.operation)["main"]
        for value, a in zip(main.arguments, workload.arguments, strict=True):
            if not (a.is_fixed and a.value.ndim > 1 and a.value.dtype == np.float32):
                continue
            weights[str(a.weight_key)] = a.value.astype(ml_dtypes.bfloat16)
            with ir.InsertionPoint.at_block_begin(main.entry_block):
                widen = ir.Operation.create("stablehlo.convert", [value.type], [value])
            value.replace_all_uses_except(widen.result, widen)
            value.set_type(ir.RankedTensorType.get(value.type.shape, ir.BF16Type.get()))
        signature = ir.FunctionType.get([value.type for value in main.arguments], main.type.results)
        main.attributes["function_type"] = ir.TypeAttr.get(signature)
        text = str(module.operation.get_asm(enable_debug_info=True))
    narrow = read_signature(replace(workload.case, text=text, weights=weights))
    results = compile_with_xla(text).execute(narrow.on_xla_device())
    return replace(narrow, case=replace(narrow.case, expected=[np.array(r) for r in results]))


def generate(suite: Suite, name: str) -> Workload:
    return read_signature(suite.build(name).export())


def load(folder: Path) -> Workload:
    """Reads a case from a folder, whose layout is in docs/development.md."""

    def numbered(stem: str) -> list[np.ndarray]:
        count = len(list(folder.glob(f"{stem}_*.npy")))
        return [load_array(folder / f"{stem}_{index}.npy") for index in range(count)]

    tolerances = json.loads((folder / "case.json").read_text())
    weights = folder / "weights.safetensors"
    case = ExportedCase(
        text=(folder / "model.mlir").read_text(),
        weights=load_file(weights) if weights.exists() else {},
        inputs=numbered("input"),
        expected=numbered("expected"),
        rtol=tolerances["rtol"],
        atol=tolerances["atol"],
    )
    return read_signature(case)


def find(folder: Path) -> dict[str, Callable[[], Workload]]:
    """A loader for each case under `folder` that has results."""
    cases = sorted(file.parent for file in folder.rglob("expected_0.npy"))
    return {case.name: partial(load, case) for case in cases}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--folder", type=Path, help="time the cases in it, and not the models")
    parser.add_argument(
        "--cache", type=Path, default=harness.DEFAULT_CACHE, help="keeps the peers' modules"
    )


def choose(
    parser: argparse.ArgumentParser, options: argparse.Namespace
) -> dict[str, Callable[[], Workload]]:
    """A loader for each case that the options of `add_options` name."""
    cases: dict[str, Callable[[], Workload]]
    if options.folder:
        cases = find(options.folder)
    else:
        cases = {name: partial(generate, models.suite, name) for name in models.suite}
    if not cases:
        parser.error(f"found no cases in {options.folder}")
    if unknown := set(options.names) - set(cases):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are {', '.join(cases)}")
    return {name: cases[name] for name in options.names or cases}
