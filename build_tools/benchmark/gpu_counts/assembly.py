"""Machine code of any GPU, and its loops."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass
class Instruction:
    opcode: str
    operands: str
    labels: Sequence[str] = ()
    targets: Sequence[str] = ()  # The labels that it may branch to.
    falls_through: bool = True
    is_predicated: bool = False
    ptx_line: int = 0
    runs: float = 1  # How often warps issue it, where that is known.


Code = Sequence[Instruction]


def _reach(start: int, edges: dict[int, list[int]], avoided: int | None = None) -> set[int]:
    seen, pending = set(), [start]
    while pending:
        if (at := pending.pop()) not in seen and at != avoided:
            seen.add(at)
            pending += edges[at]
    return seen


def _find_successors(code: Code) -> dict[int, list[int]]:
    places = {label: at for at, it in enumerate(code) for label in it.labels}
    return {
        at: [at + 1] * (it.falls_through and at + 1 < len(code))
        + [places[label] for label in it.targets]
        for at, it in enumerate(code)
    }


def drop_unreachable(code: Code) -> list[Instruction]:
    return [code[at] for at in sorted(_reach(0, _find_successors(code)))]


def find_loops(code: Code) -> list[list[int]]:
    """The places of each natural loop's instructions, in order, with smaller loops first."""
    successors, predecessors = _find_successors(code), defaultdict(list)
    for at, targets in successors.items():
        for target in targets:
            predecessors[target].append(at)
    loops: dict[int, set[int]] = {}
    for at, targets in successors.items():
        for header in (target for target in targets if target <= at):
            # Cold code lies at the end and jumps back, but can be reached without the header.
            if 0 not in (body := _reach(at, predecessors, avoided=header)):
                loops.setdefault(header, {header}).update(body)
    return sorted(map(sorted, loops.values()), key=len)


def describe_mix(instructions: Iterable[tuple[str, float]], kinds: int = 8) -> str:
    """The total of some counts of opcodes, and the commonest."""
    totals: Counter[str] = Counter()
    for opcode, count in instructions:
        totals.update({opcode: count})
    parts = (f"{count:.0f} {opcode}" for opcode, count in totals.most_common(kinds))
    return f"{totals.total():.0f}: {', '.join(parts)}"
