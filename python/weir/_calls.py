"""From a call's arguments to a function's inputs, and from its outputs to the call's result."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from weir import _native, _signature, _trees
from weir._signature import Signature


class Convention:
    """The calling convention of a module that has only its ports' names, as one from text does.

    The export has dropped the arrays that the program ignores, so a call may hold any others.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        has_weights: bool,
        held_outputs: Collection[int] = (),
    ) -> None:
        self._name, self._inputs, self._has_weights = name, inputs, has_weights
        self._keywords: Collection[str] = dict.fromkeys(map(_trees.get_root, inputs))
        self._rebuild = _trees.infer_structure(outputs, held_outputs)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The value for each input."""
        if self._is_flat(args, kwargs):
            return args
        leaves: dict[str, Any] = {}
        for keyword, value in self._name_arguments(args, kwargs).items():
            leaves.update(_trees.flatten(keyword, value))
        if missing := [name for name in self._inputs if name not in leaves]:
            raise TypeError(f"{self._usage} lacks an array for {', '.join(missing)}")
        return [leaves[name] for name in self._inputs]

    def rebuild(self, outputs: Sequence[Any]) -> Any:
        return self._rebuild(outputs)

    @property
    def _usage(self) -> str:
        return f"{self._name}({', '.join(self._keywords)})"

    def _is_flat(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        return not kwargs and len(args) == len(self._inputs) and all(map(_trees.is_array, args))

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._keywords):
            advice = "; weights are not passed to a call" if self._has_weights else ""
            raise TypeError(f"found {len(args)} arguments, expected {self._usage}{advice}")
        given = dict(zip(self._keywords, args, strict=False))
        for keyword, value in kwargs.items():
            if keyword in given:
                raise TypeError(f"found two values for '{keyword}' of {self._usage}")
            if keyword not in self._keywords:
                raise TypeError(f"found an argument '{keyword}', expected {self._usage}")
            given[keyword] = value
        return given


class CheckedConvention(Convention):
    """The convention of a module with a signature: a call must have its examples' pytrees."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        has_weights: bool,
        signature: Signature,
        *,
        takes_flat: bool,
    ) -> None:
        super().__init__(name, inputs, (), has_weights)
        self._signature, ports = signature, set(inputs)
        self._parameters = self._keywords = {
            keyword: node
            for keyword, whole in signature.parameters.items()
            if not isinstance(node := _signature.omit_weights(whole, ports), _signature.Omitted)
        }
        used = _signature.list_used(*self._parameters.values())
        results = _signature.list_used(signature.results)
        if sorted(used) != sorted(inputs) or len(results) != len(outputs):
            raise _native.Error(f"the signature of {name} does not match its inputs and outputs")
        # For each input, its index among the leaves of the arguments. Names may repeat.
        places: dict[str, list[int]] = {}
        for place, leaf in enumerate(used):
            places.setdefault(leaf, []).append(place)
        self._places = [places[port].pop(0) for port in inputs]
        # With an argument that has no input, a flat call could be one that forgot an argument.
        self._takes_flat = takes_flat and all(map(_signature.list_used, self._parameters.values()))
        self._is_plain = used == list(inputs) and all(
            isinstance(node, _signature.Leaf) and not node.is_ignored
            for node in self._parameters.values()
        )

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if (self._is_plain or self._takes_flat) and self._is_flat(args, kwargs):
            return args
        given = self._name_arguments(args, kwargs)
        arrays: list[Any] = []
        for keyword, node in self._parameters.items():
            if keyword in given:
                node.gather(given[keyword], arrays)
            elif keyword not in self._signature.optional:
                raise TypeError(f"{self._usage} lacks the argument '{keyword}'")
        return [arrays[place] for place in self._places]

    def rebuild(self, outputs: Sequence[Any]) -> Any:
        return self._signature.results.build(iter(outputs))
