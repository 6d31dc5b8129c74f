"""Pytrees, by the names that JAX gives their leaves, such as `params['h'][0].w`."""

import dataclasses
import re
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from weir._tensor import Tensor

Step: TypeAlias = str | int
Rebuild: TypeAlias = Callable[[Sequence[Any]], Any]

_LEAVES = (np.ndarray, Tensor, np.generic, int, float, complex)
_STEP = re.compile(r"""\['(.*?)'\]|\["(.*?)"\]|\[(\d+)\]|\[(.*?)\]|\.([^.\[]+)""")


class Branch(NamedTuple):
    """One level of a tree."""

    # "sequence", "mapping", "record" (a named tuple or a dataclass), or else the library that the
    # class is registered with: "jax" or "torch".
    kind: str
    suffixes: Sequence[str]  # What each child adds to the name, as in `[0]` or `.w`.
    children: Sequence[Any]
    static: Any = None  # The keys, the field names, or a registered class's auxiliary data.


def is_array(value: object) -> bool:
    return isinstance(value, _LEAVES) or (hasattr(value, "shape") and split(value) is None)


def format_key(key: Any) -> str:
    """An entry of a JAX key path, as JAX writes it in an argument's name."""
    is_index = isinstance(key, sys.modules["jax"].tree_util.FlattenedIndexKey)
    return f"[{key.key}]" if is_index else str(key)


def _number(children: Sequence[Any]) -> list[str]:
    return [f"[{index}]" for index in range(len(children))]


def _split_registered(value: Any) -> Branch | None:
    """Imports neither JAX nor PyTorch: a class can only be registered with one that is imported."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch.utils._pytree")
    if jax and jax.tree_util.is_tree_node(type(value)):
        pairs, static = jax.tree_util.flatten_one_level_with_keys(value)
        if static is type(value) and isinstance(value, tuple):
            return None  # JAX takes any named tuple for a node.
        suffixes = [format_key(key) for key, _ in pairs]
        return Branch("jax", suffixes, [child for _, child in pairs], static)
    if torch and (node := torch.SUPPORTED_NODES.get(type(value))):
        children, static = node.flatten_fn(value)
        has_keys = isinstance(value, Mapping) and len(value) == len(children)
        suffixes = [f"[{key!r}]" for key in value] if has_keys else _number(children)
        return Branch("torch", suffixes, children, static)
    return None


def split(value: Any) -> Branch | None:
    """The top level of a tree, or None for a leaf."""
    if value is None or type(value) in (np.ndarray, Tensor):
        return None
    if type(value) not in (tuple, list, dict, OrderedDict) and (branch := _split_registered(value)):
        return branch
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return Branch("record", [f".{field}" for field in value._fields], value, value._fields)
    if isinstance(value, list | tuple):
        return Branch("sequence", _number(value), value)
    if isinstance(value, Mapping):
        return Branch("mapping", [f"[{key!r}]" for key in value], [*value.values()], [*value])
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "shape"):
        fields = tuple(field.name for field in dataclasses.fields(value))
        children = [getattr(value, field) for field in fields]
        return Branch("record", [f".{field}" for field in fields], children, fields)
    return None


def find_constructor(kind: str, cls: Any, static: Any, count: int) -> Rebuild:
    """A function that builds a `cls` from the `count` children that `split` gave.

    Raises LookupError if `cls` is no class of that kind in this process.
    """
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch.utils._pytree")
    if kind == "jax" and jax and jax.tree_util.is_tree_node(cls):
        level: Rebuild = jax.tree_util.PyTreeDef.from_node_data_and_children(
            jax.tree_util.default_registry, (cls, static), [jax.tree.structure(0)] * count
        ).unflatten
        return level
    if kind == "torch" and torch:
        unflatten = torch.SUPPORTED_NODES[cls].unflatten_fn
        return lambda children: unflatten(children, static)
    if kind == "record" and getattr(cls, "_fields", None) == static:
        return lambda children: cls._make(children)
    raise LookupError(cls)


def walk(name: str, value: Any) -> Iterator[tuple[str, Any, bool]]:
    """The name and value of `value` and of everything in it, and whether that is a leaf."""
    branch = split(value)
    if value is not None:
        yield name, value, branch is None
    if branch:
        for suffix, child in zip(branch.suffixes, branch.children, strict=True):
            yield from walk(name + suffix, child)


def flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf of `value`, which is called `name`, with its own name."""
    return ((name, leaf) for name, leaf, is_leaf in walk(name, value) if is_leaf)


def get_root(name: str) -> str:
    return re.split(r"[.\[]", name, maxsplit=1)[0]


def get_steps(name: str) -> list[Step]:
    """The keys and indices after the root: `["h", 0, "w"]` for `params['h'][0].w`."""
    return [
        int(step[3]) if step[3] else step[step.lastindex or 0]
        for step in _STEP.finditer(name, len(get_root(name)))
    ]


def get_key(name: str) -> str:
    """The key in a weights file: `h.0.w` for `params['h'][0].w`."""
    return ".".join(map(str, get_steps(name)))


def nest(steps: Sequence[Step], children: Sequence[Any]) -> Any:
    """A tuple if the steps count from 0, and otherwise a dictionary."""
    is_tuple = all(step == index for index, step in enumerate(steps))
    return tuple(children) if is_tuple else dict(zip(steps, children, strict=True))


def infer_structure(names: Sequence[str], omitted: Collection[int] = ()) -> Rebuild:
    """A function that nests flat results in tuples and dictionaries, as their `names` imply.

    It is not given the results at the indices `omitted`. None stands for each branch of those.
    """
    places = {
        index: place for place, index in enumerate(i for i in range(len(names)) if i not in omitted)
    }
    paths = [get_steps(name) for name in names]
    is_tree = len(set(map(get_root, names))) == 1 and len(set(names)) == len(names) and all(paths)
    if not is_tree:
        paths = [[] if len(names) == 1 else [index] for index in range(len(names))]

    def build(indices: list[int], depth: int) -> Rebuild:
        kept = [places[index] for index in indices if index in places]
        if indices and not kept:
            return lambda _: None
        if any(len(paths[index]) == depth for index in indices):
            return lambda results: results[kept[0]]
        groups: dict[Step, list[int]] = {}
        for index in indices:
            groups.setdefault(paths[index][depth], []).append(index)
        steps, children = list(groups), [build(group, depth + 1) for group in groups.values()]
        return lambda results: nest(steps, [child(results) for child in children])

    return build(list(range(len(names))), 0)
