"""A benchmark's figures as a bar chart, in one SVG file that needs nothing else."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ..base.atomic import replacing
from . import SIZES

_WIDTH, _MARGIN, _TOP, _ROW, _BAR = 880, 28, 116, 34, 20
_LEFT, _LONGEST = 248, 480  # where the bars start, and the length of the slowest

# The card has its own background, so it is legible even where the page's theme is not the system's.
_STYLE = """
text { font-family: system-ui, Helvetica, Arial, sans-serif; font-size: 14px; fill: #1f2328 }
.card { fill: #ffffff; stroke: #d1d9e0 }
.title { font-size: 20px; font-weight: 600 }
.note { font-size: 13px; fill: #59636e }
.ratio { text-anchor: end }
.peer { fill: #8c96a3 }
.ours { fill: #0969da; font-weight: 600 }
.encoder { opacity: 0.5 }
.limit { stroke: #bc4c00; stroke-width: 1.5; stroke-dasharray: 4 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .card { fill: #0d1117; stroke: #3d444d }
  .note { fill: #9198a1 }
  .peer { fill: #768390 }
  .ours { fill: #4493f8 }
  .limit { stroke: #f0883e }
}
"""


def write_chart(figures: dict[str, Any], path: Path) -> None:
    """Draws the result of `benchmark(backend="cpu", peers=True)`."""
    if "ours" not in figures:
        raise ValueError("a chart needs peers on the CPU. Install them, and use backend 'cpu'.")
    ours = {"name": f"ratchet_trt, {figures['precision']}", **figures["ours"]}
    rows = sorted([ours, *figures["peers"]], key=lambda row: row["median_ms"])
    limit_ms = figures["limit"]["total_ms"]
    scale = _LONGEST / max(rows[-1]["median_ms"], limit_ms)
    bottom = _TOP + len(rows) * _ROW

    svg = _Svg(bottom + 48)
    title = f"Milliseconds for a report of {figures['tokens']} tokens"
    svg.text(_MARGIN, 42, title, "title")
    model, machine = figures["model"], "{threads} threads of {processor}".format_map(figures)
    weights = f"The {model} size with random weights" if model in SIZES else Path(model).name
    svg.text(_MARGIN, 65, f"{weights}, on {machine}. Shorter is better.", "note")
    svg.text(_WIDTH - _MARGIN, _TOP - 14, "our speed-up", "note ratio")
    for index, row in enumerate(rows):
        _draw_row(svg, row, _TOP + index * _ROW, scale, is_ours=row is ours)

    x = _LEFT + limit_ms * scale
    svg.add("line", "limit", x1=x, x2=x, y1=_TOP - 26, y2=bottom - 6)
    limit = f"the machine's limit in {figures['precision']} without drafts: {limit_ms:,.0f}"
    svg.text(x + 7, _TOP - 14, limit, "note")
    for x, stage in ((_MARGIN, "encoder"), (_MARGIN + 92, "decoder")):
        svg.add("rect", f"peer {stage}", x=x, y=bottom + 11, width=12, height=12)
        svg.text(x + 18, bottom + 22, stage, "note")
    if not all(peer["has_encoder"] for peer in figures["peers"]):
        svg.text(_LEFT, bottom + 22, "* with the fastest encoder of the other peers", "note")
    with replacing(path) as partial:
        ElementTree.indent(svg.root)
        ElementTree.ElementTree(svg.root).write(partial, encoding="utf-8")


def _draw_row(svg: _Svg, row: dict[str, Any], y: int, scale: float, is_ours: bool) -> None:
    bar, label = ("ours", "ours") if is_ours else ("peer", "label")
    # Our time beyond the two networks (resizing, text) is drawn with the decoder.
    encoder, whole = row["encoder_ms"] * scale, row["median_ms"] * scale
    baseline = y + _BAR - 5
    svg.text(_MARGIN, baseline, row["name"] + ("" if row.get("has_encoder", True) else " *"), label)
    svg.add("rect", f"{bar} encoder", x=_LEFT, y=y, width=encoder, height=_BAR)
    svg.add("rect", f"{bar} decoder", x=_LEFT + encoder, y=y, width=whole - encoder, height=_BAR)
    svg.text(_LEFT + whole + 8, baseline, f"{row['median_ms']:,.0f}", label)
    if not is_ours:
        svg.text(_WIDTH - _MARGIN, baseline, f"{row['ratio']:.2f}\N{MULTIPLICATION SIGN}", "ratio")


class _Svg:
    def __init__(self, height: int) -> None:
        size = {"width": str(_WIDTH), "viewBox": f"0 0 {_WIDTH} {height}"}
        self.root = ElementTree.Element("svg", size, xmlns="http://www.w3.org/2000/svg")
        ElementTree.SubElement(self.root, "style").text = _STYLE
        self.add("rect", "card", x=0.5, y=0.5, width=_WIDTH - 1, height=height - 1, rx=10)

    def add(self, tag: str, classes: str, **numbers: float) -> ElementTree.Element:
        attributes = {name: f"{round(number, 1):g}" for name, number in numbers.items()}
        return ElementTree.SubElement(self.root, tag, {"class": classes, **attributes})

    def text(self, x: float, y: float, words: str, classes: str) -> None:
        self.add("text", classes, x=x, y=y).text = words
