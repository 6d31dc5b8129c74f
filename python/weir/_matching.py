"""Which argument of a program some weights stand for.

Keys alone do not say: a student and its teacher have the same ones. So the argument that is the
same object wins, then one that holds the same arrays, and last one with the same keys and shapes.
Among several of those, only an example with the weights' values decides. Something that takes only
some of the keys that an argument takes is no candidate.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from weir import _arrays, _trees


class Match(NamedTuple):
    # As `weir-compile --weights` takes it. Empty if the keys are whole names, as `w` is for `f(w)`.
    root: str
    leaves: Collection[str]  # The names of the arrays that it binds.


def get_shape(leaf: Any) -> tuple[int, ...]:
    return tuple(getattr(leaf, "shape", ()))


def _has_values(leaf: Any) -> bool:
    """A `jax.ShapeDtypeStruct` has none."""
    return hasattr(leaf, "__array__") or not hasattr(leaf, "shape")


def _has_same_shape(first: Any, second: Any) -> bool:
    return get_shape(first) == get_shape(second)


def _is_equal(first: Any, second: Any) -> bool:
    return np.array_equal(_arrays.to_numpy(first), _arrays.to_numpy(second))


def refuse_to_choose(first: str, second: str) -> NoReturn:
    raise ValueError(
        f"the weights match both {first} and {second}; make them the example of only one, "
        f"or name it, as in weights={{'{second}': arrays}} or weights='{second}=FILE'"
    )


def refuse_rivals(leaves: Mapping[str, Any], inputs: Mapping[str, tuple[int, ...]]) -> None:
    """For text, in which the compiler binds the first argument that has the keys of `leaves`.

    `inputs` are the shapes of what it left, by name. The weights must fit no argument among those.
    """
    shapes = {key: get_shape(leaf) for key, leaf in leaves.items()}
    misfits = (name for name, shape in inputs.items() if shapes.get(_trees.get_key(name)) != shape)
    if roots := set(map(_trees.get_root, inputs)) - set(map(_trees.get_root, misfits)):
        refuse_to_choose("an earlier argument", min(roots))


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
    has_values: bool,
) -> Match | None:
    """Finds the weights `tree`, whose `leaves` are given by key, among or inside `examples`.

    Only the arrays that the program has `used` need be among the weights. Unless it `has_values`,
    its examples are placeholders.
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
        rivals = [leaf for value in found.values() for _, leaf in _trees.flatten("", value)]
        if len(found) > 1 and has_values and all(map(_has_values, rivals)):
            found = {
                n: value for n, value in found.items() if holds(n, value, "", _is_equal)
            } or found
        if len(found) > 1:
            refuse_to_choose(*list(found)[:2])
        return Match(next(iter(found)), list_leaves(found)) if found else None

    def match(trees: Mapping[str, Any], is_same: Callable[[Any, Any], bool]) -> Match | None:
        if chosen := choose({n: tree for n, tree in trees.items() if holds(n, tree, "", is_same)}):
            return chosen
        if not any(holds(n, value, f".{n}", is_same) for n, value in examples.items()):
            return None
        # Whole names bind every argument that they name, whichever of them were the examples.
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
