"""Refuses a converted program that disagrees with PyTorch on the example inputs.

A difference in the results is not yet a fault: a deep model in 16 bits magnifies rounding, and an
argmax turns it into another index. So a difference is traced to its source. Each op is converted
alone and given PyTorch's own operands, and the decompositions are compared in f64. If none of them
is wrong, the difference is rounding.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from weir import _arrays, _torch_ops
from weir._compile import CompileError

# A float may differ from PyTorch's by rtol * (its magnitude + the median magnitude in its tensor).
# rtol is _TOLERANCE, or for a narrow type _EPSILONS times its epsilon.
_TOLERANCE, _EPSILONS = 1e-4, 2
# An op may be this many times as far from PyTorch's result as rounding moves that result.
_NOISE_FACTOR = 8


class _InFloat64(TorchDispatchMode):  # type: ignore[misc]
    """Makes PyTorch compute all floats in f64. Weights are widened only while an op reads them."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widen(x: Any) -> Any:
            if isinstance(x, torch.dtype):
                return torch.float64 if x.is_floating_point else x
            return x.double() if torch.is_tensor(x) and x.is_floating_point() else x

        args, kwargs = _pytree.tree_map(widen, (args, kwargs or {}))
        return _pytree.tree_map(widen, op(*args, **kwargs))


def _widen(value: Any) -> _arrays.Array:
    array = _arrays.to_numpy(value)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _find_difference(found: Any, expected: Any, like: Any = None, slack: float = 0) -> str | None:
    """Describes the worst mismatch, if any.

    The tolerance follows the dtype of `like`, by default `expected`. `slack` is an absolute extra.
    """
    found, expected = _arrays.to_numpy(found), _arrays.to_numpy(expected)
    if found.shape != expected.shape:
        return f"found the shape {list(found.shape)}, expected {list(expected.shape)}"
    if np.array_equal(_arrays.as_bytes(found), _arrays.as_bytes(expected)):
        return None
    dtype = expected.dtype if like is None else _arrays.to_numpy(like).dtype
    with np.errstate(all="ignore"):
        if jnp.issubdtype(dtype, jnp.inexact):
            found, expected = _widen(found), _widen(expected)
            epsilon = float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
            rtol = max(_TOLERANCE, _EPSILONS * epsilon)
            # The median, since a mask's huge numbers must not excuse errors in all the others.
            sizes = abs(expected[np.isfinite(expected) & (expected != 0)])
            slack += rtol * float(np.median(sizes)) if sizes.size else 0
            slack += float(np.finfo(np.float32).tiny)  # Subnormal numbers may be flushed.
            wrong = ~np.isclose(found, expected, rtol, slack, equal_nan=True)
        else:
            wrong = found != expected
        if not wrong.any():
            return None
        errors = np.nan_to_num(abs(_widen(found) - _widen(expected)), nan=np.inf)
    at = np.unravel_index(np.where(wrong, errors, -1).argmax(), wrong.shape)
    return (
        f"{wrong.sum()} of {wrong.size} elements differ; at {list(map(int, at))} found "
        f"{found[at]:.8g}, expected {expected[at]:.8g}"
    )


def _compare_results(found: Sequence[Any], expected: Sequence[Any], like: Sequence[Any]) -> str:
    """Describes the first tensor that differs, if any does."""
    for index, (one, other, typed) in enumerate(zip(found, expected, like, strict=True)):
        if other is not None and (difference := _find_difference(one, other, typed)):
            return f"in result {index}, {difference}"
    return ""


def _measure_noise(node: Any, operands: Any, index: int | None, expected: Any) -> float:
    """How far rounding may move an op's result: how far PyTorch's is from the exact result for
    operands that are changed by the epsilon of f32. Cancellation makes this large."""
    generator = np.random.default_rng(0)

    def disturb(is_upward: bool, x: Any) -> Any:
        if not x.is_floating_point():
            return x
        steps = np.ones(()) if is_upward else generator.uniform(-1, 1, x.shape)
        return x.double() + 2.0**-23 * x.double().abs() * torch.as_tensor(steps, device=x.device)

    noise = 0.0
    for is_upward in (True, False, False, False):
        args, kwargs = _pytree.tree_map_only(torch.Tensor, partial(disturb, is_upward), operands)
        with _InFloat64():
            exact = node.target(*args, **kwargs)
        with np.errstate(all="ignore"):
            distances = abs(_widen(exact if index is None else exact[index]) - _widen(expected))
        noise = max(noise, float(distances[np.isfinite(distances)].max(initial=0)))
    return noise


def _has_unspecified_tie_order(node: Any) -> bool:
    """Whether the op's indices may point to any of several equal elements."""
    packet = node.target.overloadpacket
    return packet in (torch.ops.aten.topk, torch.ops.aten.sort) and not node.kwargs.get("stable")


def _check_op(node: Any, args: Any, kwargs: Any) -> Any:
    """Gives PyTorch's results, or raises if the converted op's are different."""
    results = node.target(*args, **kwargs)
    indices = _torch_ops.get_used_results(node)
    if not isinstance(node.target, torch._ops.OpOverload) or "empty" in node.target.__name__:
        return results
    operands = _pytree.tree_map_only(
        torch.Tensor, lambda x: jnp.asarray(_arrays.to_numpy(x)), (args, kwargs)
    )
    converted = _torch_ops.convert_op(node, *operands)
    for index in indices:
        found, expected = (r if index is None else r[index] for r in (converted, results))
        if index == 1 and _has_unspecified_tie_order(node):
            named = node.normalized_arguments(None, normalize_to_only_use_kwargs=True).kwargs
            x = _arrays.to_numpy(args[0])
            found, expected = np.take_along_axis(x, np.asarray(found), named["dim"]), results[0]
            index = 0
        difference = _find_difference(found, expected)
        if difference and expected.is_floating_point():
            noise = _measure_noise(node, (args, kwargs), index, expected)
            difference = _find_difference(found, expected, slack=_NOISE_FACTOR * noise)
        if difference:
            raise CompileError(
                f"torchax converts {_torch_ops.describe(node)} wrongly: on the example inputs, "
                f"{difference}"
            )
    return results


def _run_op(node: Any, args: Any, kwargs: Any) -> Any:
    return node.target(*args, **kwargs)


def _run_in_float64(program: Any, inputs: Sequence[Any]) -> tuple[Any, dict[Any, Any]]:
    """The results, and a sample of the elements of each op that gives one tensor."""
    samples = {}

    def apply(node: Any, args: Any, kwargs: Any) -> Any:
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        with _InFloat64():
            result = node.target(*args, **kwargs)
        for index, declared in _torch_ops.get_used_results(node).items():
            if not _torch_ops.has_shape(
                real := result if index is None else result[index], declared
            ):
                raise CompileError(
                    f"torch.export captures {_torch_ops.describe(node)} wrongly: it gives a result "
                    f"the shape {list(declared.shape)}, expected {list(real.shape)}"
                )
        if torch.is_tensor(result):
            samples[node] = result.flatten()[:: result.numel() // 1024 | 1].clone()
        return result

    with torch.backends.mkldnn.flags(False, allow_tf32=None):  # oneDNN has no f64.
        values = _torch_ops.get_values(program, inputs)
        return _torch_ops.interpret(program, values, apply), samples


def _get_origins(sources: Sequence[Any]) -> Iterator[str]:
    """The names that a node has had in earlier graphs."""
    for source in sources:
        yield source.name
        yield from _get_origins(source.from_node)


def _check_decompositions(program: Any, decomposed: Any, inputs: Sequence[Any], like: Any) -> None:
    expected, original_samples = _run_in_float64(program, inputs)
    found, decomposed_samples = _run_in_float64(decomposed, inputs)
    if not (difference := _compare_results(found, expected, like)):
        return
    samples_by_origin = {
        name: sample
        for node, sample in decomposed_samples.items()
        for name in _get_origins(node.meta.get("from_node", ()))
    }
    culprits = (
        _torch_ops.describe(node)
        for node, sample in original_samples.items()
        if node.name in samples_by_origin and _find_difference(samples_by_origin[node.name], sample)
    )
    raise CompileError(
        f"{next(culprits, 'an op')} is decomposed wrongly: on the example inputs, {difference}"
    )


def compare(program: Any, decomposed: Any, inputs: Sequence[Any], found: Sequence[Any]) -> None:
    """Raises unless `found`, the converted program's results for `inputs`, agree with PyTorch's.

    Both are flat. The program must be known to change no tensor and to draw no random numbers, and
    JAX's 64-bit types must be on.
    """
    with torch.no_grad():
        try:
            expected = _torch_ops.interpret(
                program, _torch_ops.get_values(program, inputs), _run_op
            )
        except Exception as error:
            message = f"PyTorch fails on the example inputs: {_torch_ops.summarize(error)}"
            raise CompileError(message) from error
        if not (difference := _compare_results(found, expected, expected)):
            return
        try:
            values = _torch_ops.get_values(decomposed, inputs)
            results = _torch_ops.interpret(decomposed, values, _check_op)
            if _compare_results(results, expected, expected):
                _check_decompositions(program, decomposed, inputs, expected)
        except CompileError:
            raise
        except Exception as error:  # Such as an op that PyTorch lacks in f64.
            message = (
                f"the converted program differs from PyTorch on the example inputs: {difference}"
            )
            raise CompileError(message) from error
