"""What check.py prints at its end: all times, each kernel's winner, and the targets."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any, Dict  # noqa: UP035, since Python 3.8 evaluates the alias below.

Record = Dict[str, Any]  # noqa: UP006
CUBLAS = "cuBLASLt"
# A timing, what it is measured against, and the share of that speed which it should reach.
TARGETS = [
    ("product_bf16", "cuBLAS", 0.9),
    ("product_f32", "cuBLAS", 0.9),
    ("attention_prefill", "PyTorch", 0.7),
    ("attention_decode", "PyTorch", 0.7),
    ("llama_decode_bf16", "memory", 0.8),
    ("llama_decode_int4", "memory", 0.65),
]


def find_peak_bandwidth(ordinal: int) -> float:
    """A CUDA GPU's GB/s, from its memory's clock and width. Zero if the driver does not say."""
    cuda = ctypes.CDLL("libcuda.so.1")
    device, kilohertz, bits = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) == 0 and cuda.cuDeviceGet(ctypes.byref(device), ordinal) == 0:
        cuda.cuDeviceGetAttribute(ctypes.byref(kilohertz), 36, device)  # MEMORY_CLOCK_RATE
        cuda.cuDeviceGetAttribute(ctypes.byref(bits), 37, device)  # GLOBAL_MEMORY_BUS_WIDTH
    return 2 * kilohertz.value * bits.value / 8e6


def align(rows: list[list[str]], left: tuple[int, ...] = (0,)) -> Iterator[str]:
    """A table with a header, whose columns but those in `left` are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]  # noqa: B905
    if len(rows) > 1:
        yield ""
        for row in rows:
            pads = [str.ljust if i in left else str.rjust for i in range(len(row))]
            yield "  ".join(pads[i](cell, widths[i]) for i, cell in enumerate(row)).rstrip()


def select(records: list[Record], **fields: str) -> list[Record]:
    """The timed records that have these fields, the fastest first."""
    found = [r for r in records if "median_ms" in r and fields.items() <= r.items()]
    return sorted(found, key=lambda record: record["median_ms"])


def find_pytorch(records: list[Record], name: str, gpu: str) -> list[Record]:
    return [r for r in select(records, timing=name, gpu=gpu) if r["system"].startswith("PyTorch")]


def list_times(records: list[Record]) -> Iterator[str]:
    times = {(r["timing"], r["system"]): f"{r['median_ms']:.4g}" for r in records if "timing" in r}
    names, systems = (list(dict.fromkeys(key[i] for key in times)) for i in (0, 1))
    rows = [[name, *(times.get((name, system), "-") for system in systems)] for name in names]
    return align([["median ms", *systems], *rows])


def list_candidates(records: list[Record]) -> Iterator[str]:
    """For each kernel and device: the candidates and PyTorch, the winner first."""
    keys = ((r["tuned"], r["system"], r["gpu"]) for r in records if "tuned" in r)
    for name, system, gpu in dict.fromkeys(keys):
        found = select(records, tuned=name, system=system) + find_pytorch(records, name, gpu)
        rows = [
            [f"{r['median_ms']:.4g}", r.get("candidate") or r["system"], r.get("config", "")]
            for r in select(found)
        ]
        yield from ("", f"{name} on {system}: {rows[0][1]} wins")
        yield from list(align([["ms", "candidate", "configuration"], *rows], left=(1, 2)))[1:]


def list_targets(records: list[Record], peaks: dict[str, float]) -> Iterator[str]:
    """`peaks` has the bandwidth of some models of GPU."""

    def find_reference(timed: Record, against: str) -> tuple[str, float] | None:
        """What the timing is compared with, on the same model of GPU, and the ms of that."""
        name, gpu = timed["timing"], timed["gpu"]
        if against == "memory":
            copies = select(records, timing="copy", gpu=gpu)
            rate = peaks.get(gpu) or (copies[0]["rate"] if copies else 0)
            label = f"{'memory at' if peaks.get(gpu) else 'a copy at'} {rate:.4g} GB/s"
            return (label, timed["median_ms"] * timed["rate"] / rate) if rate else None
        found = select(records, tuned=name, gpu=gpu, candidate=CUBLAS)
        found = found + find_pytorch(records, name, gpu)
        return (found[0].get("candidate", "PyTorch"), found[0]["median_ms"]) if found else None

    rows = [["speed", "on", "against", "as compiled", "best own kernel", "target", ""]]
    for name, against, target in TARGETS:
        for timed in select(records, timing=name):
            if timed["system"].startswith(("PyTorch", "JAX")):
                continue
            row = [name, timed["system"], f"{against}: no time", "-", "-", f"{target:.0%}", ""]
            if reference := find_reference(timed, against):
                row[2], ms = reference
                row[3] = f"{ms / timed['median_ms']:.0%}"
                row[6] = "met" if ms / timed["median_ms"] >= target else "MISSED"
                candidates = select(records, tuned=name, system=timed["system"])
                if own := [r for r in candidates if CUBLAS not in r["candidate"]]:
                    row[4] = f"{ms / own[0]['median_ms']:.0%}"
            rows.append(row)
    return align(rows, left=(0, 1, 2, 6))


def summarize(records: list[Record], peaks: dict[str, float]) -> str:
    lines = [*list_times(records), *list_candidates(records), *list_targets(records, peaks)]
    return "".join(f"{line}\n" for line in lines)
