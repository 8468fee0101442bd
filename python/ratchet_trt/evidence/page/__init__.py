"""A report as one self-contained web page."""

from __future__ import annotations

import base64
import bisect
import functools
import hashlib
import html
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from ...images import Study
from ..attention import Evidence, of_observation, of_word, seen_part, select
from ..drawing import GLOW, heat, patch_shade, radiographs
from ..observation import Observation
from ..plain_text import as_text
from ..report_data import DRAFT_NOTICE, ReportData, Sentence

_WORD = re.compile(r"\w+(?:[-./']\w+)*")
_HEAT_SIZE = (48, 48)  # the browser stretches it over the part of the view that was seen
_SHADE_SIZE = (256, 256)


@dataclass(frozen=True)
class _Passage:
    """Text on the page. What lies between words has no evidence of its own."""

    text: str
    evidence: Evidence | None = None


def render(report: ReportData, title: str | None, study: Study | None) -> str:
    whole = select(report)
    page = _template().render(
        title=title or "Chest X-ray report",
        notice=DRAFT_NOTICE,
        report=report,
        whole=whole,
        plain_text=as_text(report),
        radiographs=[data_url(p, "JPEG", quality=90) for p in radiographs(report.views, study)],
        observations=[(seen, of_observation(report, seen.name)) for seen in by_concern(report)],
        headings=headings(report),
        sentences=[
            (
                _Passage(sentence.text, select(report, sentence=index)),
                _words(report, sentence),
            )
            for index, sentence in enumerate(report.sentences)
        ],
    )
    # ASCII survives whatever encoding it is saved in, and so does a file name that is not UTF-8.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def by_concern(report: ReportData) -> list[Observation]:
    order = ("present", "uncertain", "absent")
    return sorted(
        report.observations, key=lambda seen: (order.index(seen.state), -seen.probability)
    )


def framed(page: str) -> str:
    """For a notebook: the frame keeps the page's styles, script and policy to itself."""
    return (
        '<iframe title="Draft report" sandbox="allow-scripts" '
        f'style="width:100%;height:680px;border:0" srcdoc="{html.escape(page)}"></iframe>'
    )


def headings(report: ReportData) -> dict[int, str]:
    """The sections' names, by their first sentence. None if a sentence runs through both."""
    if report.findings is None:
        return {}
    lengths = itertools.accumulate(len("".join(s.text.split())) for s in report.sentences)
    starts = [0, *lengths]
    findings = len("".join(report.findings.split()))
    return {0: "Findings", starts.index(findings): "Impression"} if findings in starts else {}


def _words(report: ReportData, sentence: Sentence) -> Iterator[_Passage]:
    """Tokens cut words anywhere, so a word takes all those that it overlaps."""
    first, stop = sentence.token_range
    text = "".join(report.tokens[first:stop])
    ends = list(itertools.accumulate(map(len, report.tokens[first:stop])))
    done = len(text) - len(text.lstrip())
    for word in _WORD.finditer(text):
        tokens = slice(
            first + bisect.bisect_right(ends, word.start()),
            first + bisect.bisect_left(ends, word.end()) + 1,
        )
        yield _Passage(text[done : word.start()])
        yield _Passage(word[0], of_word(report, tokens))
        done = word.end()
    yield _Passage(text[done:].rstrip())


def data_url(picture: Image.Image, format: str, **options: Any) -> str:
    file = io.BytesIO()
    picture.save(file, format, **options)
    return f"data:image/{format.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


@functools.cache
def _template() -> jinja2.Template:
    template, style, script = (
        Path(__file__).with_name(f"report.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["heat"] = lambda evidence: data_url(heat(evidence, _HEAT_SIZE), "PNG")
    environment.filters["shade"] = lambda view, patch_map: data_url(
        patch_shade(view, patch_map, _SHADE_SIZE), "PNG"
    )
    environment.filters["seen_part"] = seen_part
    environment.filters["sha256"] = lambda text: base64.b64encode(
        hashlib.sha256(text.encode()).digest()
    ).decode()
    glow = dict(zip("RGBA", (GLOW.T / 255).round(3), strict=True))
    return environment.from_string(template, {"style": style, "script": script, "glow": glow})
