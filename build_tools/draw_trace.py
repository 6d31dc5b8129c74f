"""Draws a trace from `weir-run --trace` as SVG, for the docs: draw_trace.py TRACE > OUT.svg"""

import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, PITCH, HEIGHT = 880, 80, 20, 14, 70, 36
COLORS = {"dispatch": "#9ecae1", "copy": "#bdbdbd", "transfer": "#e6550d"}


def draw(events: list[dict[str, Any]]) -> Iterator[str]:
    spans = [event for event in events if event["ph"] == "X"]
    end_us = max(span["ts"] + span["dur"] for span in spans)
    scale = (WIDTH - LEFT - RIGHT) / end_us
    devices = 1 + max(span["tid"] for span in spans)
    bottom = TOP + PITCH * devices - 10

    def place(event: dict[str, Any]) -> tuple[float, float]:
        return round(LEFT + scale * event["ts"], 1), TOP + PITCH * event["tid"]

    def box(span: dict[str, Any], style: str) -> str:
        (x, y), width = place(span), max(scale * span["dur"], 2)
        return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{HEIGHT}" {style}/>'

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="white"/>'
        '\n<marker id="head" orient="auto" refX="6" refY="3" markerWidth="6" markerHeight="6">'
        '<path d="M0 0L6 3L0 6z"/></marker>'
    )
    for device in range(devices):
        yield text(8, TOP + PITCH * device + 22, f"device {device}")
    for category, color in COLORS.items():
        yield from (box(span, f'fill="{color}"') for span in spans if span["cat"] == category)
    for span in spans:
        if span["cat"] == "partition":
            x, y = place(span)
            yield box(span, 'fill="none" stroke="#08519c" stroke-width="0.7"')
            yield text(x + 6, y + 22, span["name"].split()[-1])
    starts, finishes = ([event for event in events if event["ph"] == end] for end in "sf")
    for start, finish in zip(starts, finishes, strict=True):
        (x1, y1), (x2, y2) = place(start), place(finish)
        y1, y2 = (y1 + HEIGHT, y2) if y1 < y2 else (y1, y2 + HEIGHT)
        yield f'<path d="M{x1} {y1}L{x2} {y2}" stroke="black" marker-end="url(#head)"/>'
    yield text(LEFT, bottom, "0", "middle")
    yield text(WIDTH - RIGHT, bottom, f"{end_us / 1000:.1f} ms", "end")
    yield "</svg>"


if __name__ == "__main__":
    print(*draw(json.loads(Path(sys.argv[1]).read_text())["traceEvents"]), sep="\n")
