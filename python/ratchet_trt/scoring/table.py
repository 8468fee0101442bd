"""An evaluation as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .diagnosis import Diagnosis
from .evaluation import Evaluation
from .intervals import Share
from .resampling import Estimate


def score_table(evaluation: Evaluation) -> str:
    rows = [["", "model", "shuffled images", "fixed report", "lead over shuffled"]]
    for name, score in evaluation.scores.items():
        controls = map(with_interval, (score.model, score.shuffled, score.fixed))
        rows.append([name, *controls, with_interval(score.lead, sign="+")])
    return aligned(rows)


def observation_table(evaluation: Evaluation) -> str:
    rows = [["", "positives", "precision", "recall", "F1", "shuffled F1", "fixed F1"]]
    for name, score in evaluation.observations.items():
        cells = [
            f"{score.precision.model.value:.3f}",
            f"{score.recall.model.value:.3f}",
            with_interval(score.f1.model),
            f"{score.f1.shuffled.value:.3f}",
            f"{score.f1.fixed.value:.3f}",
        ]
        rows.append([name, str(score.positives), *(cells if score.positives else "-" * len(cells))])
    return aligned(rows)


def finding_table(diagnosis: Diagnosis) -> str:
    rows = [
        [
            *("", "cases", "AUROC", "sensitivity", "specificity"),
            *("true, ruled out", "true, denied", "normal, ruled out"),
        ]
    ]
    for name, each in diagnosis.findings.items():
        shares = each.sensitivity, each.specificity, each.true_ruled_out, each.true_denied
        area = with_interval(each.auroc) if each.auroc else "-"
        cases = f"{each.positives}{'*' if each.too_few else ' '}"
        rows.append([name, cases, area, *map(_share, (*shares, each.normal_ruled_out))])
    note = "\n* too few cases to tell" * any(each.too_few for each in diagnosis.findings.values())
    return aligned(rows) + note


def overall(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    if diagnosis.main_auroc:
        yield "mean AUROC", f"{with_interval(diagnosis.main_auroc)}, of the eight main findings"
    if hits := diagnosis.box_hits:
        yield "boxes", f"{_share(hits)} of {hits.of} have their centre in the true box"
    if diagnosis.unlabelled:
        yield "no labels", ", ".join(diagnosis.unlabelled)


def percent(value: float) -> str:
    """Rounding must not make a rare error look like none."""
    return f"{value:.1%}" if 0 < value < 0.01 or 0.99 < value < 1 else f"{value:.0%}"


def _share(share: Share | None) -> str:
    return (
        f"{percent(share.value)} [{100 * share.low:.0f}, {100 * share.high:.0f}]" if share else "-"
    )


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first column to the left, and the rest to the right."""
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([label.ljust(first), *map(str.rjust, cells, rest)]) for label, *cells in rows
    )


def with_interval(estimate: Estimate, sign: str = "") -> str:
    if estimate.low is None:
        return f"{estimate.value:{sign}.3f}"
    return f"{estimate.value:{sign}.3f} [{estimate.low:{sign}.3f}, {estimate.high:{sign}.3f}]"
