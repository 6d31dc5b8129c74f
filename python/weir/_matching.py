"""Which argument of a program some weights stand for.

Keys alone are ambiguous: a student model and its teacher have the same keys. The preference is:

1. the argument whose example is the same Python object as the weights;
2. an argument whose example holds the same array objects;
3. an argument with the same keys and shapes.

A tie is broken only if exactly one example has the weights' values. A subtree is not a candidate if
it matches a strict subset of the keys that some argument matches.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from weir import _arrays, _trees


class Match(NamedTuple):
    # The ROOT of `weir-compile --weights`. Empty if the keys are whole names, as `w` is for `f(w)`.
    root: str
    leaves: Collection[str]  # The names of the arrays that the weights bind.


def get_shape(leaf: Any) -> tuple[int, ...]:
    return tuple(getattr(leaf, "shape", ()))


def _has_values(leaf: Any) -> bool:
    """False for a `jax.ShapeDtypeStruct`."""
    return hasattr(leaf, "__array__") or not hasattr(leaf, "shape")


def _has_same_shape(first: Any, second: Any) -> bool:
    return get_shape(first) == get_shape(second)


def _is_equal(first: Any, second: Any) -> bool:
    return np.array_equal(_arrays.to_numpy(first), _arrays.to_numpy(second))


def _raise_ambiguous(first: str, second: str) -> NoReturn:
    raise ValueError(
        f"the weights match both {first} and {second}; make them the example of only one, "
        f"or name it, as in weights={{'{second}': arrays}} or weights='{second}=FILE'"
    )


def check_unambiguous(leaves: Mapping[str, Any], inputs: Mapping[str, tuple[int, ...]]) -> None:
    """Raises if the weights `leaves` also fit an argument that the compiler left as an input.

    In a program from text, the compiler binds the first argument that has the weights' keys.
    `inputs` has the shape of each remaining input, by name.
    """
    shapes = {key: get_shape(leaf) for key, leaf in leaves.items()}
    mismatches = (
        name for name, shape in inputs.items() if shapes.get(_trees.get_key(name)) != shape
    )
    if roots := set(map(_trees.get_root, inputs)) - set(map(_trees.get_root, mismatches)):
        _raise_ambiguous("an earlier argument", min(roots))


def list_shared_keys(examples: Mapping[str, Any]) -> set[str]:
    """The keys that more than one argument has."""
    counts = Counter(
        _trees.get_key(name) for each in examples.values() for name, _ in _trees.flatten("", each)
    )
    return {key for key, count in counts.items() if key and count > 1}


def find_argument(
    tree: Any,
    leaves: Mapping[str, Any],
    examples: Mapping[str, Any],
    used: Collection[str],
    *,
    has_real_examples: bool,
) -> Match | None:
    """Finds the weights `tree`, whose `leaves` are given by key, among or inside `examples`.

    Only the arrays named in `used`, which the program reads, need be among the weights.
    """

    def holds(name: str, value: Any, prefix: str, is_same: Callable[[Any, Any], bool]) -> bool:
        """Whether the weights have `value`, under keys that start with `prefix`."""
        found = False
        for suffix, leaf in _trees.flatten("", value):
            key = _trees.get_key(prefix + suffix)
            if key in leaves and not is_same(leaf, leaves[key]):
                return False
            if key not in leaves and name + suffix in used:
                return False
            found |= key in leaves
        return found

    def list_leaves(values: Mapping[str, Any]) -> set[str]:
        return {leaf for each in values.items() for leaf, _ in _trees.flatten(*each)}

    def choose(found: Mapping[str, Any]) -> Match | None:
        # An argument itself is preferred to a part of another, such as an optimizer's state.
        found = {name: value for name, value in found.items() if name in examples} or found
        candidate_leaves = [
            leaf for value in found.values() for _, leaf in _trees.flatten("", value)
        ]
        if len(found) > 1 and has_real_examples and all(map(_has_values, candidate_leaves)):
            found = {
                n: value for n, value in found.items() if holds(n, value, "", _is_equal)
            } or found
        if len(found) > 1:
            _raise_ambiguous(*list(found)[:2])
        return Match(next(iter(found)), list_leaves(found)) if found else None

    def match(trees: Mapping[str, Any], is_same: Callable[[Any, Any], bool]) -> Match | None:
        if chosen := choose({n: tree for n, tree in trees.items() if holds(n, tree, "", is_same)}):
            return chosen
        if not any(holds(n, value, f".{n}", is_same) for n, value in examples.items()):
            return None
        # Keys that are whole names bind every argument of those names, whatever its example was.
        named = {n: v for n, v in examples.items() if holds(n, v, f".{n}", _has_same_shape)}
        return Match("", list_leaves(named))

    def list_keys(value: Any) -> set[str]:
        return {_trees.get_key(name) for name, _ in _trees.flatten("", value)} & leaves.keys()

    subtrees = {
        name: value
        for example in examples.items()
        for name, value, is_leaf in _trees.walk(*example)
        if not is_leaf
    }
    if chosen := choose({name: value for name, value in subtrees.items() if value is tree}):
        return chosen
    taken = [list_keys(v) for name, v in examples.items() if holds(name, v, "", _has_same_shape)]
    subtrees = {n: v for n, v in subtrees.items() if not any(map(list_keys(v).__lt__, taken))}
    arguments = {name: value for name, value in subtrees.items() if name in examples}
    return match(subtrees, operator.is_) or match(arguments, _has_same_shape)
