"""Runs the ops of a decomposed `torch.export` graph through torchax, with PyTorch's types."""

import operator
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.utils import _pytree

from weir import _arrays
from weir._compile import CompileError

try:
    import torchax
    from torchax.decompositions import DECOMPOSITIONS
    from torchax.ops.ops_registry import all_aten_ops
except ImportError as error:
    raise ImportError("compiling a PyTorch program needs the torchax package") from error

# Ops that do arithmetic, besides those that PyTorch tags as pointwise or as reductions. Products
# are left out, since they sum in f32 anyway.
_ARITHMETIC = re.compile(r"cum(sum|prod)|logcumsumexp|norm|softmax|avg_pool|^var|dist|upsample")
# Pointwise ops that work on a number's bits, or only copy it.
_NOT_ARITHMETIC = {"nextafter", "nan_to_num", "clone", "where"}


def decompose(program: Any) -> Any:
    """The program in the ops that torchax has, with every change to a tensor as a result."""
    torchax.default_env()  # Registers the ops.
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")  # PyTorch's own use of an old class.
            return program.run_decompositions().run_decompositions(DECOMPOSITIONS)
    except Exception as error:
        raise CompileError(f"PyTorch cannot decompose the program: {summarize(error)}") from error


def summarize(error: Exception) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


def describe(node: Any) -> str:
    """An op, with the layer and the line that it came from."""
    text = str(node.target)
    if layers := node.meta.get("nn_module_stack"):
        path, kind = list(layers.values())[-1]
        text += f" in {str(kind).rpartition('.')[2]}" + (f" '{path}'" if path else "")
    frames = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f"{file}:{line}" for file, line in frames if not file.startswith(torch.__path__[0])]
    return text + (f" at {own[-1]}" if own else "")


def get_dtype(tensor: Any) -> _arrays.Dtype:
    return np.dtype(str(tensor.dtype).removeprefix("torch."))


def get_used_results(node: Any) -> dict[int | None, Any]:
    """The fake tensor, with dtype and shape, of each result of an op that another op reads.

    The key is the result's index, or None if the op has only one.
    """
    value = node.meta.get("val")
    if not isinstance(value, tuple | list):
        return {None: value} if torch.is_tensor(value) and node.users else {}
    indices = [
        user.args[1] for user in node.users if user.target is operator.getitem and user.users
    ]
    return {index: value[index] for index in indices if torch.is_tensor(value[index])}


def _promote(node: Any, operands: Any) -> Any:
    """Converts operands to the type that PyTorch computes in: the result's, but f32 for 16-bit
    floats. torchax would keep their own types, in which a sum may overflow."""
    target, results = node.target, _pytree.tree_leaves(node.meta.get("val"))
    name = target.overloadpacket.__name__
    is_tagged = {torch.Tag.pointwise, torch.Tag.reduction} & set(target.tags)
    if name in _NOT_ARITHMETIC or not (is_tagged or _ARITHMETIC.search(name)):
        return operands
    wanted = get_dtype(results[0])
    is_float = jnp.issubdtype(wanted, jnp.floating)
    if is_float and wanted.itemsize == 2:
        wanted = np.dtype(np.float32)

    def convert(x: Any) -> Any:
        if isinstance(x, torch.dtype) and is_float:
            return getattr(torch, wanted.name)
        if not isinstance(x, jax.Array) or x.dtype == bool:
            return x
        is_integer = jnp.issubdtype(x.dtype, jnp.integer)
        is_narrower = x.dtype.itemsize < wanted.itemsize
        if is_float:
            widens = is_integer or (is_narrower and jnp.issubdtype(x.dtype, jnp.floating))
        else:
            widens = is_integer and is_narrower
        return x.astype(wanted) if widens else x

    return _pytree.tree_map(convert, operands)


def has_shape(array: Any, declared: Any) -> bool:
    """A dimension that was exported as dynamic may have any size."""
    sizes = zip(array.shape, declared.shape, strict=False)
    return array.ndim == declared.ndim and all(type(d) is not int or a == d for a, d in sizes)


def _conform(node: Any, found: Any, declared: Any) -> Any:
    found = jnp.asarray(found)
    if not has_shape(found, declared):
        raise CompileError(
            f"torchax converts {describe(node)} wrongly: found the shape {list(found.shape)}, "
            f"expected {list(declared.shape)}"
        )
    return jax.lax.convert_element_type(found, get_dtype(declared))


def convert_op(node: Any, args: Any, kwargs: Any) -> Any:
    """The results of one op on JAX's arrays, which have the types and shapes of PyTorch's."""
    target = node.target
    if not isinstance(target, torch._ops.OperatorBase):  # Indexing a tuple, or adding sizes.
        return target(*args, **kwargs)
    op = all_aten_ops.get(target) or all_aten_ops.get(getattr(target, "overloadpacket", None))
    if op is None or not op.is_jax_function or op.needs_env:
        raise CompileError(f"torchax cannot convert {describe(node)}")
    declared = get_used_results(node)
    dtypes = [x.dtype for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, jax.Array)]
    dtypes += map(get_dtype, declared.values())
    # With 64-bit types on, JAX would bring them into ops that have none in PyTorch.
    with jax.enable_x64(any(dtype in _arrays.NARROWED for dtype in dtypes)):
        try:
            args, kwargs = _promote(node, (args, kwargs))
            results = op.func(*args, **kwargs)
        except Exception as error:
            message = f"torchax cannot convert {describe(node)}: {summarize(error)}"
            raise CompileError(message) from None
        if None in declared:
            return _conform(node, results, declared[None])
        if not declared:
            return results
        return [
            _conform(node, result, declared[index]) if index in declared else result
            for index, result in enumerate(results)
        ]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, program: Any, apply: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__(program.graph_module)
        self.apply, self.extra_traceback = apply, False

    def run_node(self, node: Any) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        return self.apply(node, *self.fetch_args_kwargs_from_env(node))


def interpret(program: Any, values: Sequence[Any], apply: Callable[[Any, Any, Any], Any]) -> Any:
    """The flat results of a program whose every op is `apply(node, args, kwargs)`. `values` has one
    for each input of the graph, weights included."""
    return _Interpreter(program, apply).run(*values, enable_io_processing=False)


def get_state(program: Any) -> dict[str, Any]:
    """The parameters, buffers and constant tensors that the graph takes, by their names."""
    known = program.state_dict | program.constants
    specs = program.graph_signature.input_specs
    return {spec.target: known[spec.target] for spec in specs if spec.target is not None}


def get_values(program: Any, inputs: Sequence[Any], state: Any = None) -> list[Any]:
    """A value for each input of the graph: from `state`, by default its own, or else `inputs`."""
    state, rest = get_state(program) if state is None else state, iter(inputs)
    specs = program.graph_signature.input_specs
    return [next(rest) if spec.target is None else state[spec.target] for spec in specs]
