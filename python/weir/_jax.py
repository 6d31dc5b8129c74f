"""JAX functions and exports, as text and a signature."""

import inspect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import mlir

from weir import _arrays, _signature, _trees
from weir._signature import Leaf, Signature
from weir._tensor import Tensor


def _to_example(leaf: Any) -> Any:
    """Turns Weir's and PyTorch's tensors into what JAX takes, and hides a JAX array's device."""
    if isinstance(leaf, Tensor):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
    is_jax = isinstance(leaf, jax.Array | jax.ShapeDtypeStruct)
    if is_jax and isinstance(getattr(leaf, "sharding", None), jax.sharding.SingleDeviceSharding):
        is_weak = getattr(leaf, "weak_type", False)  # Random keys lack the attribute.
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=is_weak)
    is_foreign = hasattr(leaf, "__dlpack__") and not is_jax and not isinstance(leaf, np.ndarray)
    return _arrays.to_numpy(leaf) if is_foreign else leaf


def _add_bounds(examples: Any, dims: Mapping[str, Sequence[int]]) -> Any:
    """The examples in a scope that knows the bounds of `dims`, so that JAX can tell, for one, that
    `table[:n]` has `n` rows."""
    shapes = [getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(examples)]
    symbols = [size for shape in shapes for size in shape if jax.export.is_symbolic_dim(size)]
    # JAX has no public way to list the constraints that a scope has already.
    scopes = {size.scope for size in symbols}
    if len(scopes) != 1 or (known := getattr(scopes.pop(), "_explicit_constraints", None)) is None:
        return examples
    constraints = [each.debug_str for each in known]
    for name in sorted(dims.keys() & set(re.findall(r"\w+", " ".join(map(str, symbols))))):
        constraints += [f"{name} >= {dims[name][0]}"] * (dims[name][0] > 1)
        constraints += [f"{name} <= {max(dims[name][-1], 1)}"]
    scope = jax.export.SymbolicScope(constraints)

    def move(leaf: Any) -> Any:
        if not any(map(jax.export.is_symbolic_dim, getattr(leaf, "shape", ()))):
            return leaf
        text = ",".join(map(str, leaf.shape))
        return leaf.update(shape=jax.export.symbolic_shape(text, scope=scope))

    return jax.tree.map(move, examples)


def export(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    dims: Mapping[str, Sequence[int]] | None = None,
) -> jax.export.Exported:
    """Exports for the CPU platform. By default JAX's output depends on the devices that it sees."""
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    trace = jax.export.export(jitted, platforms=["cpu"])
    examples = jax.tree.map(_to_example, arguments)
    try:
        return trace(*(_add_bounds(examples, dims) if dims else examples))
    except ValueError as error:
        if not dims or "scope" not in str(error):
            raise
    return trace(*examples)  # The function itself holds symbols of the examples' own scope.


def is_narrow(exported: jax.export.Exported) -> bool:
    """Whether the program has no 64-bit input, as is JAX's default."""
    return not any(aval.dtype in _arrays.NARROWED for aval in exported.in_avals)


def get_argument_names(exported: jax.export.Exported) -> list[str]:
    """The names of `main`'s arguments, or "" for one without. JAX keeps them as locations."""
    with mlir.make_ir_context():
        module = exported.mlir_module(serialized=False)
        main = mlir.ir.SymbolTable(module.operation)["main"]
        locations = [argument.location for argument in main.regions[0].blocks[0].arguments]
        unknown = mlir.ir.Location.unknown()
        return ["" if each == unknown else getattr(each, "name_str", "") for each in locations]


def _make_placeholders(tree: Any, avals: Sequence[Any]) -> Any:
    """A tree of arrays that take no memory, for classes that look at the shapes of their fields."""
    return tree.unflatten(
        np.broadcast_to(
            np.zeros((), aval.dtype if isinstance(aval.dtype, np.dtype) else np.uint32),
            [size if isinstance(size, int) else 1 for size in aval.shape],
        )
        for aval in avals
    )


def make_results(exported: jax.export.Exported) -> Any:
    """A pytree of placeholders, with the structure of the program's results."""
    return _make_placeholders(exported.out_tree, exported.out_avals)


class _Argument(NamedTuple):
    name: str
    example: Any
    is_optional: bool  # The example is None, and so is its parameter's default.


def _list_declared(function: Any, examples: Sequence[Any]) -> list[_Argument]:
    """The examples, by the names of their parameters."""
    try:
        signature = inspect.signature(function)
        bound = signature.bind(*examples).arguments
    except (TypeError, ValueError):
        return [_Argument(f"args[{index}]", each, False) for index, each in enumerate(examples)]
    arguments = []
    for name, value in bound.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments += [_Argument(f"{name}[{i}]", each, False) for i, each in enumerate(value)]
        else:
            arguments.append(_Argument(name, value, value is None and parameter.default is None))
    return arguments


def _drop_static(
    declared: list[_Argument], traced: Sequence[Any], prefixes: Sequence[str | None]
) -> list[_Argument]:
    """Keeps the arguments that JAX traced. An export does not record which were static."""
    kept: list[_Argument] = []
    extra, names = len(declared) - len(traced), {argument.name for argument in declared}
    for argument in declared:
        if len(kept) == len(traced):
            break
        leaves, tree = jax.tree.flatten(argument.example)
        expected: object = jax.tree.structure(traced[len(kept)])
        if (prefix := prefixes[len(kept)]) in names:
            is_next = prefix == argument.name
        else:  # An ignored argument has no name. Classes are static, though some have a `dtype`.
            is_next = expected == tree and all(
                hasattr(leaf, "dtype") and not isinstance(leaf, type) for leaf in leaves
            )
        if is_next or not extra:
            kept.append(argument)
        else:
            extra -= 1
    return kept


def get_signature(
    exported: jax.export.Exported, function: Any = None, examples: Sequence[Any] = ()
) -> tuple[Signature | None, dict[str, Any]]:
    """The signature, and an example of each argument by the name of its node in the signature.

    `function` and `examples`, if they are known, name the parameters that the program ignores.
    """
    kept = exported.module_kept_var_idx
    # Anything that the export adds, such as the platform's index, comes first.
    names = dict(zip(reversed(kept), reversed(get_argument_names(exported)), strict=False))
    if len(names) < len(kept) or not all(names.values()):
        return None, {}

    args, kwargs = _make_placeholders(exported.in_tree, exported.in_avals)
    indices = itertools.count()

    def find_prefix(tree: Any) -> str | None:
        prefixes = [
            names[index].removesuffix("".join(map(_trees.format_key, path)))
            for (path, _), index in zip(jax.tree.leaves_with_path(tree), indices, strict=False)
            if index in names
        ]
        return prefixes[0] if prefixes else None

    trees = [*args, *kwargs.values()]
    prefixes = [find_prefix(tree) for tree in trees]
    if function:
        arguments = _drop_static(_list_declared(function, examples), args, prefixes)
    else:
        arguments = [
            _Argument(prefixes[index] or f"unused_{index}", tree, False)
            for index, tree in enumerate(args)
        ]
    arguments += [_Argument(keyword, tree, False) for keyword, tree in kwargs.items()]
    indices = itertools.count()

    def make_leaf(name: str, _: Any) -> Leaf:
        index = next(indices)
        return Leaf(names.get(index, name), is_ignored=index not in names)

    parameters = {
        argument.name: _signature.describe(prefix or argument.name, tree, make_leaf, sort_keys=True)
        for argument, prefix, tree in zip(arguments, prefixes, trees, strict=True)
    }
    outputs = make_results(exported)
    results = _signature.describe("result", outputs, lambda name, _: Leaf(name), sort_keys=True)
    optional = [argument.name for argument in arguments if argument.is_optional]
    by_node = {parameters[argument.name].name: argument.example for argument in arguments}
    return Signature(parameters, results, optional), by_node
