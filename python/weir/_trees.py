"""Nested values, by the names that JAX gives their leaves, such as `params['h'][0].w`."""

import dataclasses
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from weir._arrays import Tensor

Step: TypeAlias = str | int
Rebuild: TypeAlias = Callable[[Sequence[Any]], Any]

_STEP = re.compile(r"""\['(.*?)'\]|\["(.*?)"\]|\[(\d+)\]|\[(.*?)\]|\.([^.\[]+)""")


def is_array(value: object) -> bool:
    return isinstance(value, (np.ndarray, Tensor, int, float, complex)) or hasattr(value, "shape")


def flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf of `value`, which is called `name`, with its own name."""
    jax = sys.modules.get("jax")
    children: list[tuple[str, Any]]
    if is_array(value) and not isinstance(value, tuple):
        yield name, value
        return
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        children = [(f".{field}", child) for field, child in value._asdict().items()]
    elif isinstance(value, list | tuple):
        children = [(f"[{index}]", child) for index, child in enumerate(value)]
    elif jax and not isinstance(value, dict) and not jax.tree_util.all_leaves([value]):
        leaves = jax.tree.leaves_with_path(value)
        children = [(jax.tree_util.keystr(path), leaf) for path, leaf in leaves]
    elif isinstance(value, Mapping):
        children = [(f"[{key!r}]", child) for key, child in value.items()]
    elif dataclasses.is_dataclass(value):
        children = [(f".{f.name}", getattr(value, f.name)) for f in dataclasses.fields(value)]
    else:
        if value is not None:
            yield name, value
        return
    for step, child in children:
        yield from flatten(name + step, child)


def get_root(name: str) -> str:
    return re.split(r"[.\[]", name, maxsplit=1)[0]


def get_steps(name: str) -> list[Step]:
    """What follows the root."""
    return [
        int(step[3]) if step[3] else step[step.lastindex or 0]
        for step in _STEP.finditer(name, len(get_root(name)))
    ]


def is_under(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith((f"{prefix}[", f"{prefix}."))


def infer_structure(names: Sequence[str]) -> Rebuild:
    """Gives back results with these names as tuples and dictionaries, nested as the names say."""
    paths = [get_steps(name) for name in names]
    is_tree = len(set(map(get_root, names))) == 1 and len(set(names)) == len(names) and all(paths)
    if not is_tree:
        return lambda results: results[0] if len(results) == 1 else tuple(results)

    def build(indices: list[int], depth: int) -> Rebuild:
        if any(len(paths[index]) == depth for index in indices):
            return lambda results: results[indices[0]]
        groups: dict[Step, list[int]] = {}
        for index in indices:
            groups.setdefault(paths[index][depth], []).append(index)
        children = {step: build(group, depth + 1) for step, group in groups.items()}
        if list(children) == list(range(len(children))):
            return lambda results: tuple(child(results) for child in children.values())
        return lambda results: {step: child(results) for step, child in children.items()}

    return build(list(range(len(names))), 0)
