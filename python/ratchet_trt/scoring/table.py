"""An evaluation as text."""

from __future__ import annotations

from collections.abc import Sequence

from .evaluation import Evaluation
from .resampling import Estimate


def score_table(evaluation: Evaluation) -> str:
    rows = [["", "model", "shuffled images", "fixed report", "lead over shuffled"]]
    for name, score in evaluation.scores.items():
        controls = map(_with_interval, (score.model, score.shuffled, score.fixed))
        rows.append([name, *controls, _with_interval(score.lead, sign="+")])
    return aligned(rows)


def observation_table(evaluation: Evaluation) -> str:
    rows = [["", "positives", "precision", "recall", "F1", "shuffled F1", "fixed F1"]]
    for name, score in evaluation.observations.items():
        cells = [
            f"{score.precision.model.value:.3f}",
            f"{score.recall.model.value:.3f}",
            _with_interval(score.f1.model),
            f"{score.f1.shuffled.value:.3f}",
            f"{score.f1.fixed.value:.3f}",
        ]
        rows.append([name, str(score.positives), *(cells if score.positives else "-" * len(cells))])
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the rest to the right."""
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([label.ljust(first), *map(str.rjust, cells, rest)]) for label, *cells in rows
    )


def _with_interval(estimate: Estimate, sign: str = "") -> str:
    if estimate.low is None:
        return f"{estimate.value:{sign}.3f}"
    return f"{estimate.value:{sign}.3f} [{estimate.low:{sign}.3f}, {estimate.high:{sign}.3f}]"
