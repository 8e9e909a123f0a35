"""The README's chart. It paints its own background, so it reads on light and dark pages alike."""

import math

import harness

LEFT, TOP, STEP, BAR, HEIGHT = 44, 92, 30, 11, 200
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #57606a }
.page { fill: #fff; stroke: #d0d7de } .rule { stroke: #e4e8ec }
.title { font-size: 17px; font-weight: 600 } .ratio { font-size: 11px }
.title, .ratio { fill: #1f2328 } .ours { fill: #0969da } .peer { fill: #9aa4af }
@media (prefers-color-scheme: dark) {
  text { fill: #9da7b3 } .page { fill: #0d1117; stroke: #30363d } .rule { stroke: #262c34 }
  .title, .ratio { fill: #e6edf3 } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""
ISA_NAMES = {"avx2": "AVX2", "avx512": "AVX-512", "neon": "NEON"}


def text(x: float, y: float, words: object, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{words}</text>'


def box(kind: str, x: float, y: float, width: float, height: float) -> str:
    size = f'width="{width}" height="{height:.1f}"'
    return f'<rect class="{kind}" x="{x}" y="{y:.1f}" {size} rx="2"/>'


def column(x: int, name: str, ours: float, theirs: float, unit: float) -> list[str]:
    floor, ratio = TOP + HEIGHT, ours / theirs
    label = f"{ratio:.0f}&#215;" if ratio >= 9.95 else f"{ratio:.1f}&#215;"
    slant = f'text-anchor="end" transform="rotate(-50 {x + 4} {floor + 14})"'
    return [
        box("ours", x - BAR, floor - ours * unit, BAR, ours * unit),
        box("peer", x, floor - theirs * unit, BAR, theirs * unit),
        text(
            x - 3, floor - max(ours, theirs) * unit - 5, label, 'class="ratio" text-anchor="middle"'
        ),
        text(x + 4, floor + 14, name, slant),
    ]


def draw(speeds: dict[str, tuple[float, float]], isa: str) -> str:
    """`speeds` has ours and ggml's for each type, in billions of weights a second."""
    width, height = LEFT + STEP * len(speeds) + 16, TOP + HEIGHT + 66
    mean = harness.geometric_mean(ours / theirs for ours, theirs in speeds.values())
    title = f"Decoding to float32: {mean:.1f}&#215; ggml, as a geometric mean"
    note = f"Billions of weights a second, in cache, one thread, {ISA_NAMES.get(isa, isa)}"
    ceiling = 5 * math.ceil(max(map(max, speeds.values())) / 5)
    parts = [
        box("page", 0.5, 0.5, width - 1, height - 1),
        text(16, 30, title, 'class="title"'),
        text(16, 50, note),
    ]
    for y, kind, name in ((20, "ours", "weightbox"), (40, "peer", "ggml to_float")):
        parts += box(kind, width - 124, y, BAR, BAR), text(width - 106, y + 10, name)
    for speed in range(0, ceiling + 1, 5):
        y = TOP + HEIGHT * (1 - speed / ceiling)
        parts.append(f'<path class="rule" d="M{LEFT - 4} {y:.0f}H{width - 16}"/>')
        parts.append(text(LEFT - 10, y + 4, speed, 'text-anchor="end"'))
    for index, name in enumerate(sorted(speeds, key=lambda key: speeds[key][1] / speeds[key][0])):
        parts += column(LEFT + STEP * index + STEP // 2, name, *speeds[name], HEIGHT / ceiling)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><title>{title}</title>'
    return "\n".join([head, f"<style>{STYLE}</style>", *parts, "</svg>\n"])
