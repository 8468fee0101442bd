"""Compares the reading of true reports with their tags.

python -m ratchet_trt.train.scores.check_reader DATA --split val --split test
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ...base.program import new_app, reporting
from ...base.terminal import say
from ...data import DataError, read_collection
from ...scoring.table import aligned
from ...scoring.truth import has_usable_tags
from . import quick_scores

app = new_app()


@app.command()
def check_reader(
    data: Path,
    split: Annotated[list[str], typer.Option(help="May be given more than once.")],
    images: Path | None = None,
) -> None:
    """Print how well the observations read from true reports agree with the tags."""
    with reporting():
        collection = read_collection(data, images)
        studies = [study for name in split for study in collection.split(name)]
        if not has_usable_tags(studies):
            raise DataError(f"{data}: these studies have no tags that name an observation")
        scores = quick_scores(studies, [(study.findings, study.impression) for study in studies])
        rows = [
            [name, str(s.positives), *(f"{value:.2f}" for value in (s.precision, s.recall, s.f1))]
            for name, s in scores.observations.items()
        ]
        say(aligned([["", "tagged", "precision", "recall", "F1"], *rows]))
        say(f"finding F1 {scores.finding_f1:.3f} on {len(studies)} studies")


if __name__ == "__main__":
    app()
