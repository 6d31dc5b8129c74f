"""`torch.export` programs, by way of torchax, which has a JAX version of each op."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree

from weir import _arrays, _jax, _torch_compare, _torch_ops, _torch_weights
from weir._compile import CompileError

# The argument that holds the weights.
ROOT = "state_dict"

_MUTATIONS = {
    OutputKind.BUFFER_MUTATION: "buffer",
    OutputKind.PARAMETER_MUTATION: "parameter",
    OutputKind.USER_INPUT_MUTATION: "input",
}
_INPUTS = {
    InputKind.BUFFER: "buffer",
    InputKind.PARAMETER: "parameter",
    InputKind.USER_INPUT: "input",
}


def capture(model: Any, examples: Sequence[Any]) -> Any:
    """The `ExportedProgram` of a `torch.nn.Module`."""
    # Given one tensor as two arguments, `torch.export` would read only one of them.
    copies = _pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tuple(examples))
    try:
        return torch.export.export(model, copies)
    except RuntimeError as error:
        message = f"torch.export cannot capture the model: {_torch_ops.summarize(error)}"
        raise CompileError(message) from error


def _refuse_changes(changed: Sequence[str]) -> None:
    if changed:
        more = f", and {len(changed) - 5} more" if len(changed) > 5 else ""
        raise CompileError(
            f"the program changes {', '.join(changed[:5])}{more} in place, which a compiled module "
            "cannot do. Call `eval()` on the model, or change a clone and return it"
        ) from None


def _list_direct_changes(program: Any) -> list[str]:
    """The graph's inputs that are the first operand of an op such as `relu_`."""
    nodes = program.graph.find_nodes(op="placeholder")
    return [
        f"the {_INPUTS.get(spec.kind, 'tensor')} '{spec.target or node.name}'"
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        for user in node.users
        if hasattr(user.target, "_schema") and user.target._schema.is_mutable
        if user.args[0] is node
    ]


def _decompose_pure(program: Any) -> Any:
    """Refuses a program that is not a pure function of its inputs and weights."""
    try:
        decomposed = _torch_ops.decompose(program)
    except CompileError:
        # PyTorch fails on some changes, as to an input that is then returned, without naming them.
        _refuse_changes(_list_direct_changes(program))
        raise
    specs = decomposed.graph_signature.output_specs
    _refuse_changes(
        [f"the {_MUTATIONS[s.kind]} '{s.target}'" for s in specs if s.kind in _MUTATIONS]
    )
    for node in decomposed.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise CompileError(
                f"{_torch_ops.describe(node)} draws random numbers, which a compiled module cannot "
                "do. Call `eval()` on the model, or pass the numbers as an input"
            )
    return decomposed


def _get_input_nodes(program: Any) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node for node, spec in pairs if spec.kind is InputKind.USER_INPUT]


def get_examples(program: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The example arguments and keywords, or fake tensors if the program has lost its examples."""
    layout = program.call_spec.in_spec
    if program.example_inputs is None:
        leaves = [node.meta["val"] for node in _get_input_nodes(program)]
    else:
        leaves = layout.flatten_up_to(program.example_inputs)
    args, kwargs = layout.unflatten(leaves)
    return args, kwargs


def _refuse_shared_examples(program: Any, examples: Sequence[Any]) -> None:
    nodes = _get_input_nodes(program)
    read = {id(x): node for node, x in zip(nodes, examples, strict=True) if node.users}
    for node, x in zip(nodes, examples, strict=True):
        if torch.is_tensor(x) and not node.users and id(x) in read:
            raise CompileError(
                f"the example inputs '{node.name}' and '{read[id(x)].name}' are one tensor, so "
                f"torch.export made a program that ignores '{node.name}'. Export it with a clone"
            )


def _has_contents(tensor: Any) -> bool:
    return not (tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor))


def _get_type(leaf: Any) -> jax.ShapeDtypeStruct | None:
    if not torch.is_tensor(leaf):
        return None
    return jax.ShapeDtypeStruct(tuple(map(int, leaf.shape)), _torch_ops.get_dtype(leaf))


def export(
    program: Any, checkpoint: Mapping[str, Any] | None
) -> tuple[jax.export.Exported, Any, dict[str, _arrays.Array]]:
    """Gives the export, the function that was exported, and the weights by their keys.

    The export's results are flat. With a `checkpoint`, the keys are that file's, and buffers that
    the file lacks become constants.
    """
    args, kwargs = get_examples(program)
    layout = program.call_spec.in_spec
    examples = layout.flatten_up_to((args, kwargs))
    _refuse_shared_examples(program, examples)
    decomposed = _decompose_pure(program)
    keys = _torch_weights.find_keys(decomposed, checkpoint)
    state = {name: _arrays.to_numpy(t) for name, t in _torch_ops.get_state(decomposed).items()}
    weights = {key: state[name] for name, key in keys.items()}

    def main(weights: dict[str, jax.Array], *given: Any) -> Any:
        own = {
            name: weights[keys[name]] if name in keys else jax.numpy.asarray(array)
            for name, array in state.items()
        }
        leaves = layout.flatten_up_to(
            (given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True)))
        )
        # An argument that is not a tensor was fixed by the export.
        inputs = [
            new if torch.is_tensor(old) else old for new, old in zip(leaves, examples, strict=True)
        ]
        values = _torch_ops.get_values(decomposed, inputs, own)
        results = _torch_ops.interpret(decomposed, values, _torch_ops.convert_op)
        return results[0] if len(results) == 1 else tuple(results)

    declared = program.module_call_graph[0].signature.forward_arg_names
    vars(main)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for name in (ROOT, *declared[: len(args)], *kwargs)
        ]
    )
    given = (*args, *kwargs.values())
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        jitted = jax.jit(main)
        exported = _jax.export(jitted, (weights, *_pytree.tree_map(_get_type, given)))
        if all(_has_contents(x) for x in examples if torch.is_tensor(x)):
            arrays = _pytree.tree_map(
                lambda x: _arrays.to_numpy(x) if torch.is_tensor(x) else None, given
            )
            found = jitted(weights, *arrays)
            flat = found if isinstance(found, tuple) else [found]
            _torch_compare.compare(program, decomposed, examples, flat)
    return exported, main, weights
