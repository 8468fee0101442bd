"""An evaluation as one self-contained web page, for a governance meeting."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from ...convert.findings import PRESENT
from ...data import Study
from ...data.findings import gravity_of
from ...errors import ImageError
from ...evidence.page import data_url
from ...report import Report
from ..diagnosis import LEAST_TO_TELL, Diagnosis
from ..outcomes import Outcomes
from ..table import percent, with_interval
from .curves import calibration_points, roc_points

_MISSES, _MISSES_OF_ONE_FINDING = 8, 3
_PICTURE_SIDE = 360


@dataclass(frozen=True)
class _Miss:
    study: str
    finding: str
    verdict: str
    text: str
    picture: str


def render(
    facts: Sequence[tuple[str, str]],
    outcomes: Outcomes,
    diagnosis: Diagnosis,
    unscored: dict[str, dict[str, str]],
    report_of: Callable[[Study], Report],
) -> str:
    """`unscored` has what was left out, by its kind, each with the reason."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "with_interval": with_interval, "label": _label}
    curves = {}
    for column, name in enumerate(outcomes.names):
        known = outcomes.is_known[:, column]
        if name in diagnosis.findings and diagnosis.findings[name].auroc:
            pair = outcomes.probabilities[known, column], outcomes.truth[known, column] == 1
            curves[name] = roc_points(*pair), calibration_points(*pair)
    page = environment.get_template("evaluation.html").render(
        facts=facts,
        diagnosis=diagnosis,
        curves=curves,
        misses=list(_misses(outcomes, report_of)),
        unscored={kind: each for kind, each in unscored.items() if each},
        least=LEAST_TO_TELL,
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _misses(outcomes: Outcomes, report_of: Callable[[Study], Report]) -> Iterator[_Miss]:
    """True findings that were ruled out come first, and among those the gravest."""
    is_missed = outcomes.is_known & (outcomes.truth == 1) & (outcomes.states != PRESENT)
    chances, misses = np.nan_to_num(outcomes.probabilities), []
    for column, name in enumerate(outcomes.names):
        rows, states = np.flatnonzero(is_missed[:, column]), outcomes.states[:, column]
        worst = rows[np.lexsort((chances[rows, column], states[rows]))][:_MISSES_OF_ONE_FINDING]
        misses += [
            (states[row], -gravity_of(name), chances[row, column], row, column) for row in worst
        ]
    for *_, row, column in sorted(misses)[:_MISSES]:
        study, name = outcomes.studies[row], outcomes.names[column]
        try:
            report = report_of(study)
        except ImageError:  # it has gone since it was scored
            continue
        view = next(view for view in report.views if view.grid)
        verdict = (
            "The text denies it."
            if outcomes.is_denied[row, column]
            else "The text does not assert it."
        )
        if report.observations:
            seen = report.observations[column]
            view, verdict = report.views[seen.image], f"Called {seen.state}, at {seen.percent}."
        picture = Image.fromarray(view.thumbnail)
        picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        yield _Miss(study.id, name, verdict, report.text, data_url(picture, "JPEG", quality=88))
