"""JAX functions and exports, as text and a calling convention."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from weir import _arrays
from weir._module import Convention


def _to_example(leaf: Any) -> Any:
    """JAX knows neither Weir's tensors nor PyTorch's."""
    if isinstance(leaf, _arrays.Tensor):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
    is_foreign = hasattr(leaf, "__dlpack__") and not isinstance(leaf, jax.Array | np.ndarray)
    return _arrays.to_numpy(leaf) if is_foreign else leaf


def export(function: Callable[..., Any], arguments: Sequence[Any]) -> jax.export.Exported:
    jitted = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    return jax.export.export(jitted)(*jax.tree.map(_to_example, arguments))


def get_argument_names(text: str) -> list[str]:
    """Of `main`. An `Exported` has them nowhere but in its text."""
    header = re.search(r"func\.func public @main\(.*", text)
    names = re.findall(r'%arg\d+: .*? loc\((?:"((?:[^"\\]|\\.)*)")?', header[0] if header else "")
    # MLIR writes each byte that is not plain ASCII as two hexadecimal digits.
    return [
        re.sub(
            rb"\\(\\|\w\w)",
            lambda escape: b"\\" if escape[1] == b"\\" else bytes.fromhex(escape[1].decode()),
            name.encode(),
        ).decode()
        for name in names
    ]


def get_convention(exported: jax.export.Exported, text: str, function: Any) -> Convention | None:
    """`function`, if it is known, names the parameters that the program ignores."""
    kept = exported.module_kept_var_idx
    # Anything that the export adds, such as the platform's index, comes first.
    names = dict(zip(reversed(kept), reversed(get_argument_names(text)), strict=False))
    if len(names) < len(kept) or not all(names.values()):
        return None

    def find_prefix(indices: Any) -> str | None:
        for path, index in jax.tree.leaves_with_path(indices):
            if index in names:
                return names[index].removesuffix(jax.tree_util.keystr(path))
        return None

    args, kwargs = jax.tree.unflatten(exported.in_tree, range(len(exported.in_avals)))
    prefixes = [find_prefix(indices) for indices in args]
    declared = list(inspect.signature(function).parameters) if function else []
    # Static and variable arguments put the two out of step.
    if len(declared) < len(args) or any(
        p not in (None, d) for p, d in zip(prefixes, declared, strict=False)
    ):
        declared = [prefix or f"unused_{index}" for index, prefix in enumerate(prefixes)]
    parameters = dict(zip(declared, prefixes, strict=False))
    parameters |= {keyword: find_prefix(indices) for keyword, indices in kwargs.items()}
    return Convention(parameters, partial(jax.tree.unflatten, exported.out_tree))
