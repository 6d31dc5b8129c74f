"""What `compare` measured, as an SVG chart of each system's speed relative to the fastest."""

from collections.abc import Sequence
from html import escape

from build_tools.benchmark.report import Result, figure

COLOURS = {"Weir": "#0072b2", "XLA": "#e69f00", "ONNX Runtime": "#009e73", "IREE": "#cc79a7"}
WIDTH, LEFT, LONGEST_BAR = 680, 140, 470
TOP, BAR_PITCH, CASE_GAP = 58, 13, 10


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, system: str) -> str:
    size = f'width="{width:.0f}" height="{BAR_PITCH - 2}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[system]}"/>'


def draw(results: Sequence[Result], systems: Sequence[str]) -> str:
    shapes = [text(LEFT, 20, "Speed as a share of the fastest system's. Longer is faster.")]
    for index, system in enumerate(systems):
        x = LEFT + 120 * index
        shapes += [bar(x, 31, 11, system), text(x + 16, 41, system)]
    y = TOP
    for result in results:
        times = {system: result.ms(system) for system in result.times}
        if len(times) < 2:
            continue
        middle = y + BAR_PITCH * len(times) / 2
        shapes.append(text(LEFT - 8, middle + 3, result.name, ' text-anchor="end"'))
        for system, ms in times.items():
            width = max(1, LONGEST_BAR * min(times.values()) / ms)
            label = text(LEFT + width + 4, y + 9, f"{figure(ms)} ms", ' font-size="10"')
            shapes += [bar(LEFT, y, width, system), label]
            y += BAR_PITCH
        y += CASE_GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
