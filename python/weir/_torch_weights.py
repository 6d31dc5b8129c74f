"""The key of each of a PyTorch program's tensors in its weights file."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch.export.graph_signature import InputKind

from weir import _arrays, _torch_ops
from weir._compile import CompileError


def _fingerprint(tensor: Any) -> tuple[object, ...]:
    array = _arrays.to_numpy(tensor)
    return array.dtype, array.shape, hashlib.sha1(_arrays.as_bytes(array).data).digest()


def _find_ties(tensors: Mapping[str, Any]) -> dict[str, str]:
    """For each name, the first name of the same tensor."""
    first: dict[object, str] = {}
    return {
        name: first.setdefault((t.data_ptr(), t.dtype, t.shape, t.stride()), name)
        for name, t in tensors.items()
    }


def _compare_suffixes(name: str, key: str) -> list[bool]:
    """Which parts of two dotted names are equal, from the last."""
    return [a == b for a, b in zip(name.split(".")[::-1], key.split(".")[::-1], strict=False)]


def _match_by_contents(tensors: Mapping[str, Any], checkpoint: Mapping[str, Any]) -> dict[str, str]:
    """The checkpoint's key for each tensor that it holds.

    Loading may add a prefix, rename layers and tie weights, so tensors are found by their contents.
    Among equal ones, the names and keys that end most alike are paired first. Only tied tensors
    share a key: two biases that both happen to be zero need one each.
    """
    candidates = defaultdict(list)
    for key, tensor in checkpoint.items():
        candidates[_fingerprint(tensor)].append(key)
    pairs = [(name, key) for name, t in tensors.items() for key in candidates[_fingerprint(t)]]
    first, keys, taken = _find_ties(tensors), {}, set()
    for name, key in sorted(pairs, key=lambda pair: _compare_suffixes(*pair), reverse=True):
        if first[name] not in keys and key not in taken:
            keys[first[name]] = key
            taken.add(key)
    return {name: keys[first[name]] for name in tensors if first[name] in keys}


def _describe_mismatch(name: str, tensor: Any, checkpoint: Mapping[str, Any]) -> str | None:
    """How the checkpoint's tensor of the same name differs, if it has one."""

    def describe(t: Any) -> str:
        return _arrays.describe(_torch_ops.get_dtype(t), tuple(t.shape))

    for key, stored in checkpoint.items():
        if all(_compare_suffixes(name, key)) and (key == name or ("." in key and "." in name)):
            if describe(stored) != describe(tensor):
                return f"its '{key}' is {describe(stored)}, and the model's {describe(tensor)}"
            if _fingerprint(stored) != _fingerprint(tensor):
                return f"its '{key}' has other values"
    return None


def find_keys(program: Any, checkpoint: Mapping[str, Any] | None) -> dict[str, str]:
    """The key of each tensor, by its name.

    Without a checkpoint a name is its own key, except that tied tensors share one. A tensor that
    the checkpoint lacks gets no key, which is allowed for buffers and for unused parameters.
    """
    specs = program.graph_signature.input_specs
    specs = [spec for spec in specs if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER)]
    state = _torch_ops.get_state(program)
    tensors = {spec.target: state[spec.target] for spec in specs}
    if checkpoint is None:
        return _find_ties(tensors)
    keys = _match_by_contents(tensors, checkpoint)
    read = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    missing = []
    for spec in specs:
        if spec.target not in keys and spec.arg.name in read:
            reason = _describe_mismatch(spec.target, tensors[spec.target], checkpoint)
            if spec.kind is InputKind.PARAMETER or (reason and spec.persistent):
                kind = spec.kind.name.lower()
                missing.append(f"the {kind} '{spec.target}'" + (f" ({reason})" if reason else ""))
    if missing:
        more = f", and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise CompileError(
            f"the checkpoint lacks {', '.join(missing[:5])}{more}. Tensors are found by their "
            "contents: load the checkpoint into the model, or leave out `weights` to use the "
            "model's own"
        )
    return keys
