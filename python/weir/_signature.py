"""The pytrees that a function takes and gives, as its examples had them.

A module's ports are flat lists of arrays, without any that the program ignores. A signature adds
the rest: containers, `None`s, constants and ignored arrays. The module file holds it as JSON.
"""

import json
import reprlib
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import numpy as np

from weir import _arrays, _native, _trees
from weir._static import Static
from weir._tensor import Tensor

Node: TypeAlias = "Leaf | Constant | Omitted | Container"

_ARRAYS = (np.ndarray, Tensor)


def _summarize(value: Any) -> str:
    if isinstance(value, _ARRAYS):
        return f"an array {_arrays.describe(value.dtype, value.shape)}"
    if type(value) in (tuple, list):
        return f"a {type(value).__name__} of {len(value)}"
    if value is None or isinstance(value, int | float | complex | str):
        return reprlib.repr(value)
    return "an array" if _trees.is_array(value) else f"a {type(value).__name__}"


def _refuse(name: str, found: str, expected: str) -> NoReturn:
    raise TypeError(f"argument {name}: found {found}, expected {expected}")


# Each node has a `name`, as in `params['w']`. Its `gather` checks a call's value against it, and
# appends the arrays that are ports. Its `build` makes a result of the next arrays.


@dataclass
class Leaf:
    name: str
    is_ignored: bool = False  # A leaf that is not ignored is a port or a weight.
    is_beside_weights: bool = False  # Ignored, in an argument that weights bind another part of.

    def gather(self, value: Any, arrays: list[Any]) -> None:
        if not _trees.is_array(value):
            _refuse(self.name, _summarize(value), "an array")
        if not self.is_ignored:
            arrays.append(value)

    def build(self, arrays: Iterator[Any]) -> Any:
        return next(arrays)


@dataclass
class Constant:
    """`None`, or a Python value that the export fixed."""

    name: str
    value: Static

    def gather(self, value: Any, arrays: list[Any]) -> None:
        if value is None and self.value.description is None:
            return
        if isinstance(value, _ARRAYS) or not self.value.is_described_by(value):
            _refuse(self.name, _summarize(value), f"{self.value}, which it was compiled for")

    def build(self, arrays: Iterator[Any]) -> Any:
        return _get_or_describe(self.value)


@dataclass
class Omitted:
    """A part of an argument that the weights have bound, or any part that a state holds."""

    name: str

    def gather(self, value: Any, arrays: list[Any]) -> None:
        if value is not None:
            expected = "None; weights are not passed to a call, nor is state to a State"
            _refuse(self.name, _summarize(value), expected)

    def build(self, arrays: Iterator[Any]) -> None:
        return None


@dataclass
class Container:
    name: str
    kind: str  # As in `_trees.Branch`.
    cls: Static
    static: Static
    children: Sequence[Node]

    def gather(self, value: Any, arrays: list[Any]) -> None:
        for child, item in zip(self.children, self._split(value), strict=True):
            child.gather(item, arrays)

    def build(self, arrays: Iterator[Any]) -> Any:
        return self._join([child.build(arrays) for child in self.children])

    def _split(self, value: Any) -> Sequence[Any]:
        raise NotImplementedError

    def _join(self, items: list[Any]) -> Any:
        raise NotImplementedError


class _Sequence(Container):
    """A tuple or a list. A call may give either."""

    def _split(self, value: Any) -> Sequence[Any]:
        if not isinstance(value, tuple | list) or len(value) != len(self.children):
            expected = f"a {self.cls.description['class']} of {len(self.children)}"
            _refuse(self.name, _summarize(value), expected)
        if type(value) not in (tuple, list) and (_trees.split(value) or [""])[0] != "sequence":
            _refuse(self.name, _summarize(value), f"a {self.cls.description['class']}")
        return value

    def _join(self, items: list[Any]) -> Any:
        return tuple(items) if self.cls.description["class"] == "tuple" else items


def _get_or_describe(static: Static) -> Any:
    """The static value, or its description if this process cannot rebuild the value."""
    try:
        return static.get()
    except LookupError:
        return static.fingerprint


class _Mapping(Container):
    """A dictionary. A call may give any mapping with the same keys."""

    @cached_property
    def _keys(self) -> list[Any]:
        return [_get_or_describe(key) for key in self._static_keys]

    @cached_property
    def _static_keys(self) -> list[Static]:
        if self.static.is_original:
            return [Static.of(key) for key in self.static.get()]
        return [Static(key) for key in self.static.description["list"]]

    @cached_property
    def _key_set(self) -> set[Any]:
        return set(self._keys)

    @cached_property
    def _is_ordered(self) -> bool:
        return bool(self.cls.description["class"] == "OrderedDict")

    def _split(self, value: Any) -> Sequence[Any]:
        if type(value) is not dict and not isinstance(value, Mapping):
            _refuse(self.name, _summarize(value), f"a dictionary of {reprlib.repr(self._keys)}")
        if value.keys() != self._key_set:
            value = self._match_keys(value)
        if self._is_ordered and list(value) != [key for key in self._keys if key in value]:
            _refuse(self.name, f"keys in the order {list(value)}", str(self._keys))
        return [value.get(key) for key in self._keys]

    def _match_keys(self, value: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Allows for weights that are left out, and for keys known only by their descriptions."""
        known = {}
        for key, item in value.items():
            found = key if key in self._key_set else Static.of(key).fingerprint
            if found not in self._key_set:
                _refuse(self.name, f"a key {key!r}", f"only {reprlib.repr(self._keys)}")
            known[found] = item
        for key, child in zip(self._keys, self.children, strict=True):
            if key not in known and not isinstance(child, Omitted):
                _refuse(self.name, f"only the keys {reprlib.repr(list(value))}", f"{key!r} too")
        return known

    def _join(self, items: list[Any]) -> Any:
        return (OrderedDict if self._is_ordered else dict)(zip(self._keys, items, strict=True))


class _Object(Container):
    """A named tuple, or an instance of a registered class.

    In a process that lacks the class, a dictionary of its fields, or else a tuple, stands in.
    """

    # A cache: the class and the static data that were last found, and their constructor.
    _found: tuple[Any, Any, _trees.Rebuild] | None = None

    def _find_constructor(self) -> _trees.Rebuild | None:
        try:
            cls, static, found = self.cls.get(), self.static.get(), self._found
            if not found or found[0] is not cls or found[1] is not static:
                constructor = _trees.find_constructor(self.kind, cls, static, len(self.children))
                found = self._found = cls, static, constructor
        except LookupError:
            return None
        return found[2]

    @cached_property
    def _steps(self) -> list[_trees.Step]:
        steps = [_trees.get_steps(child.name.removeprefix(self.name)) for child in self.children]
        if all(len(each) == 1 for each in steps) and len({each[0] for each in steps}) == len(steps):
            return [each[0] for each in steps]
        return list(range(len(steps)))

    def _split(self, value: Any) -> Sequence[Any]:
        cls = self.cls.description["class"]
        branch = _trees.split(value)
        if branch and branch.kind in ("sequence", "mapping") and not self._find_constructor():
            items = dict(zip(branch.static or range(len(value)), branch.children, strict=True))
            if items.keys() == set(self._steps):
                return [items[step] for step in self._steps]
            _refuse(self.name, f"items {list(items)}", f"a {cls}, or its items {self._steps}")
        if not branch or branch.kind != self.kind or not self.cls.matches(type(value)):
            is_namesake = type(value).__qualname__ == cls
            _refuse(
                self.name,
                "another class of that name" if is_namesake else _summarize(value),
                f"a {cls}",
            )
        if not self.static.matches(branch.static):
            found = f"a {cls} whose static data is {branch.static!r}"
            _refuse(self.name, found, f"{self.static}, which it was compiled for")
        if len(branch.children) != len(self.children):
            _refuse(self.name, f"a {cls} of {len(branch.children)}", f"one of {len(self.children)}")
        return branch.children

    def _join(self, items: list[Any]) -> Any:
        constructor = self._find_constructor()
        return constructor(items) if constructor else _trees.nest(self._steps, items)


def _make_container(name: str, kind: str, cls: Static, static: Static, children: Any) -> Container:
    node = {"sequence": _Sequence, "mapping": _Mapping}.get(kind, _Object)
    return node(name, kind, cls, static, children)


def describe(
    name: str, example: Any, make_leaf: Callable[[str, Any], Node], *, sort_keys: bool = False
) -> Node:
    """The tree of `example`. `make_leaf` is given the name and the value of each leaf, in order.

    JAX flattens a dictionary with `sort_keys`, and PyTorch in insertion order.
    """
    if example is None:
        return Constant(name, Static.of(None))
    if sort_keys and type(example) is dict:
        example = {key: example[key] for key in sorted(example)}
    branch = _trees.split(example)
    if branch is None:
        return make_leaf(name, example)
    children = [
        describe(name + suffix, child, make_leaf, sort_keys=sort_keys)
        for suffix, child in zip(branch.suffixes, branch.children, strict=True)
    ]
    cls, static = Static.of(type(example)), Static.of(branch.static)
    return _make_container(name, branch.kind, cls, static, children)


def list_leaves(*nodes: Node) -> Iterator[Leaf]:
    """The leaves, in the order in which `gather` visits them."""
    for node in nodes:
        if isinstance(node, Leaf):
            yield node
        elif isinstance(node, Container):
            yield from list_leaves(*node.children)


def list_used(*nodes: Node) -> list[str]:
    """The names of the leaves that are ports or weights."""
    return [leaf.name for leaf in list_leaves(*nodes) if not leaf.is_ignored]


def omit_weights(node: Node, ports: Collection[str]) -> Node:
    """What is left of an argument for a call to give. A leaf that is used, and yet has no port, is
    a weight."""
    used = list_used(node)
    is_passed = (leaf.name in ports or leaf.is_beside_weights for leaf in list_leaves(node))
    if used and not any(is_passed):
        return Omitted(node.name)
    if isinstance(node, Container) and not all(name in ports for name in used):
        return replace(node, children=[omit_weights(child, ports) for child in node.children])
    return node


def _omit(node: Node, is_omitted: Callable[[Leaf], bool]) -> Node:
    """Asks about the leaves in order. A container goes too if no array is left in it."""
    if not isinstance(node, Container):
        return Omitted(node.name) if isinstance(node, Leaf) and is_omitted(node) else node
    children = [_omit(child, is_omitted) for child in node.children]
    if any(list_leaves(node)) and not any(list_leaves(*children)):
        return Omitted(node.name)
    return replace(node, children=children)


@dataclass
class Signature:
    parameters: dict[str, Node]  # By keyword, in order.
    results: Node
    optional: Collection[str] = ()  # Keywords of constants that are their parameters' defaults.

    def omit_state(
        self, is_held: Callable[[Leaf], bool], held_results: Sequence[bool]
    ) -> "Signature":
        """The signature of a call with a state, which holds some of the arguments and results."""
        parameters = {keyword: _omit(node, is_held) for keyword, node in self.parameters.items()}
        flags = iter(held_results)
        return Signature(
            parameters, _omit(self.results, lambda _: next(flags, False)), self.optional
        )

    def mark_weights(self, names: Collection[str]) -> None:
        """Calls omit the leaves in `names`, but pass the rest of their argument, even if unused."""
        for node in self.parameters.values():
            leaves = list(list_leaves(node))
            if any(leaf.name in names for leaf in leaves):
                for leaf in leaves:
                    leaf.is_beside_weights = leaf.is_ignored = (
                        leaf.is_ignored and leaf.name not in names
                    )


def to_json(signatures: Mapping[str, Signature], narrows_weights: bool) -> str:
    def write(node: Node) -> Any:
        if isinstance(node, Container):
            statics = node.cls.description, node.static.description
            return [node.kind, node.name, *statics, [write(child) for child in node.children]]
        if isinstance(node, Constant):
            return ["constant", node.name, node.value.description]
        if isinstance(node, Leaf) and node.is_ignored:
            return ["beside_weights" if node.is_beside_weights else "ignored", node.name]
        return ["array", node.name]

    functions = {
        name: {
            "parameters": {keyword: write(node) for keyword, node in each.parameters.items()},
            "results": write(each.results),
            "optional": sorted(each.optional),
        }
        for name, each in signatures.items()
    }
    whole = {"functions": functions, "narrows_weights": narrows_weights}
    return json.dumps(whole, separators=(",", ":"))


def from_json(text: str | bytes) -> tuple[dict[str, Signature], bool]:
    """What `to_json` was given, or nothing if `text` is empty."""
    statics: dict[str, Static] = {}

    def share(description: Any) -> Static:
        """A result can then be made with a class or static data that only the arguments bring."""
        return statics.setdefault(json.dumps(description), Static(description))

    def read(kind: str, name: str, *rest: Any) -> Node:
        if kind in ("array", "ignored", "beside_weights"):
            return Leaf(name, kind != "array", kind == "beside_weights")
        if kind == "constant":
            return Constant(name, share(*rest))
        cls, static, children = rest
        return _make_container(name, kind, share(cls), share(static), [read(*c) for c in children])

    try:
        whole = json.loads(text or to_json({}, False))
        signatures = {
            name: Signature(
                {keyword: read(*node) for keyword, node in each["parameters"].items()},
                read(*each["results"]),
                each["optional"],
            )
            for name, each in whole["functions"].items()
        }
        return signatures, whole["narrows_weights"]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _native.Error(f"the module's signatures are malformed: {error!r}") from None
