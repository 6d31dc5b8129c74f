"""`torch.export` programs, by way of torchax, which has a JAX version of each op."""

import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import torch
from torch.utils import _pytree

from weir import _arrays

try:
    import torchax
    from torchax.export import exported_program_to_jax
except ImportError as error:
    raise ImportError("compiling a PyTorch program needs the torchax package") from error

# The argument that holds the weights.
ROOT = "state_dict"


def _fingerprint(array: _arrays.Array) -> tuple[object, ...]:
    return array.dtype, array.shape, hashlib.sha1(_arrays.as_bytes(array).data).digest()


def _find_keys(state: Mapping[str, _arrays.Array], checkpoint: Mapping[str, Any]) -> dict[str, str]:
    """The checkpoint's key for each of the model's tensors that it holds.

    Loading may add a prefix, rename layers and tie weights, so tensors are found by their contents.
    Among equal ones, the key that ends most like the name is taken.
    """
    candidates: dict[object, list[str]] = {}
    for key, tensor in checkpoint.items():
        candidates.setdefault(_fingerprint(_arrays.to_numpy(tensor)), []).append(key)

    def likeness(name: str, key: str) -> list[bool]:
        return [a == b for a, b in zip(name.split(".")[::-1], key.split(".")[::-1], strict=False)]

    return {
        name: max(keys, key=lambda key: likeness(name, key))
        for name, array in state.items()
        if (keys := candidates.get(_fingerprint(array)))
    }


def _name_tensors(tensors: Mapping[str, Any]) -> dict[str, str]:
    """Each tensor's own name as its key, but one key for those that are tied."""
    first: dict[object, str] = {}
    return {
        name: first.setdefault((t.data_ptr(), t.dtype, t.shape, t.stride()), name)
        for name, t in tensors.items()
    }


def to_array(tensor: Any) -> _arrays.Array:
    """As the exported program takes it."""
    array = _arrays.to_numpy(tensor)
    is_kept = jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
    return array if is_kept else _arrays.narrow(array)


def export(
    program: Any, checkpoint: Mapping[str, Any] | None
) -> tuple[jax.export.Exported, Any, dict[str, _arrays.Array]]:
    """Gives the export, the function that was exported, and the weights by their keys.

    Its results are flat. With a `checkpoint`, the keys are that file's, and tensors that it lacks
    become constants.
    """
    torchax.default_env()  # Registers the ops.
    names, tensors, function = exported_program_to_jax(program, export_raw=True)
    arrays = [to_array(tensor) for tensor in tensors]
    # Unnamed constants follow the named tensors.
    state = dict(zip(names, arrays, strict=False))
    if checkpoint is None:
        keys = _name_tensors(dict(zip(names, tensors, strict=False)))
    else:
        keys = _find_keys(state, checkpoint)
    weights = {key: state[name] for name, key in keys.items()}

    args, kwargs = program.example_inputs
    layout = program.call_spec.in_spec
    examples = layout.flatten_up_to((args, kwargs))

    def main(weights: dict[str, jax.Array], *given: Any) -> Any:
        values = [weights[keys[name]] if name in keys else state[name] for name in names]
        values = [jax.numpy.asarray(value) for value in (*values, *arrays[len(names) :])]
        leaves = layout.flatten_up_to(
            (given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True)))
        )
        # What is not a tensor was fixed by the export.
        inputs = [
            new if torch.is_tensor(old) else old for new, old in zip(leaves, examples, strict=True)
        ]
        results = function(values, inputs)
        return results[0] if len(results) == 1 else tuple(results)

    declared = program.module_call_graph[0].signature.forward_arg_names
    vars(main)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for name in (ROOT, *declared[: len(args)], *kwargs)
        ]
    )
    given = _pytree.tree_map(
        lambda leaf: to_array(leaf) if torch.is_tensor(leaf) else None, (*args, *kwargs.values())
    )
    return jax.export.export(jax.jit(main))(weights, *given), main, weights
