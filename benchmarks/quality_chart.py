"""The README's chart of divergence against size, a panel for each model."""

import math
from typing import Any

import harness
from decode_chart import STYLE, box, text

LEFT, TOP, WIDTH, HEIGHT, GAP = 60, 112, 350, 250, 66
LINES = {
    "llama-quantize": ("peer", "llama-quantize --imatrix"),
    "calibration": ("mix", "weightbox, calibrated: the same types"),
    "size": ("ours", "weightbox, calibrated: size="),
}
LINE_STYLE = """
.mix { fill: #1a7f37 } path.mix { stroke: #1a7f37 }
path.ours { stroke: #0969da } path.peer { stroke: #9aa4af }
path.mix, path.ours, path.peer { fill: none; stroke-width: 2 }
"""
TITLES = {"gpt2": "GPT-2"}


def divergence(result: dict[str, Any]) -> float:
    return harness.geometric_mean(mean for mean, _ in result["divergence"].values())


def ticks(low: float, high: float) -> list[float]:
    """1, 2 and 5 in each decade."""
    every = (digit * 10.0**power for power in range(-5, 2) for digit in (1, 2, 5))
    return [tick for tick in every if low <= tick <= high]


def labels(names: list[str], points: list[tuple[float, float]]) -> list[str]:
    """Above and to the right of each point, or below it if the next label would be there."""
    parts = []
    for name, (x, y) in zip(names, points, strict=True):
        if any(0 < next_x - x < 50 and abs(next_y - y) < 10 for next_x, next_y in points):
            parts.append(text(x + 2, y + 16, name))
        else:
            parts.append(text(x + 5, y - 6, name))
    return parts


def panel(left: int, name: str, mixes: dict[str, Any]) -> list[str]:
    every = [ways[way] for ways in mixes.values() for way in LINES]
    sizes, errors = [each["bytes"] / 1e6 for each in every], list(map(divergence, every))
    first, last = 5 * math.floor(min(sizes) / 5 - 0.3), 5 * math.ceil(max(sizes) / 5 + 0.3)
    low, high = min(errors) / 1.3, max(errors) * 1.5

    def x_of(size: float) -> float:
        return left + WIDTH * (size - first) / (last - first)

    def y_of(error: float) -> float:
        return TOP + HEIGHT * math.log(high / error) / math.log(high / low)

    parts = [text(left, TOP - 12, TITLES.get(name, name), 'class="ratio" font-weight="600"')]
    for tick in ticks(low, high):
        parts.append(f'<path class="rule" d="M{left} {y_of(tick):.0f}h{WIDTH}"/>')
        parts.append(text(left - 6, y_of(tick) + 4, f"{tick:g}", 'text-anchor="end"'))
    for size in range(first, last + 1, 10):
        parts.append(text(x_of(size), TOP + HEIGHT + 18, f"{size} MB", 'text-anchor="middle"'))
    order = sorted(mixes, key=lambda mix: mixes[mix]["llama-quantize"]["bytes"])
    for way, (kind, _) in LINES.items():
        found = (mixes[mix][way] for mix in order)
        points = [(x_of(each["bytes"] / 1e6), y_of(divergence(each))) for each in found]
        parts.append(
            f'<path class="{kind}" d="M{"L".join(f"{x:.0f} {y:.0f}" for x, y in points)}"/>'
        )
        parts += (f'<circle class="{kind}" cx="{x:.0f}" cy="{y:.0f}" r="3.5"/>' for x, y in points)
        if kind == "peer":
            parts += labels(order, points)
    return parts


def draw(results: dict[str, Any]) -> str:
    """`results` is by model, mix and way."""
    width, height = LEFT + len(results) * (WIDTH + GAP) - GAP + 36, TOP + HEIGHT + 34
    every = [ways for mixes in results.values() for ways in mixes.values()]
    ratios = (divergence(ways["size"]) / divergence(ways["llama-quantize"]) for ways in every)
    title = f"On small models, {harness.geometric_mean(ratios):.2f}&#215; llama-quantize's error"
    parts = [
        box("page", 0.5, 0.5, width - 1, height - 1),
        text(16, 30, title, 'class="title"'),
        text(16, 50, "KL divergence from f16 on unseen text, against file size. Lower is better"),
    ]
    for row, (kind, label) in enumerate(LINES.values()):
        parts += (
            box(kind, width - 266, 20 + 19 * row, 11, 11),
            text(width - 248, 30 + 19 * row, label),
        )
    for index, (name, mixes) in enumerate(results.items()):
        parts += panel(LEFT + index * (WIDTH + GAP), name, mixes)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>{title}</title>'
    return "\n".join([head, f"<style>{STYLE}{LINE_STYLE}</style>", *parts, "</svg>\n"])
