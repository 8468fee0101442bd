"""A model's findings, calibrated again from what it made of one site's studies."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..convert.findings import Finding
from ..data import DataError
from .calibration import LEAST_CASES, calibrated, can_calibrate
from .outcomes import Outcomes
from .table import aligned

_FLOAT32_RANGE = (1e-37, 1 - 6e-8)  # of a probability


@dataclass(frozen=True)
class Recalibrated:
    finding: Finding
    positives: int
    negatives: int
    negatives_ruled_out: int | None  # None where the cases were too few


def recalibrate(
    findings: Sequence[Finding], outcomes: Outcomes, sensitivity: float
) -> list[Recalibrated]:
    """A finding with too few cases keeps its probability, and is never ruled out.

    Views on which nothing may be ruled out do not count.
    """
    results = []
    for column, old in enumerate(findings):
        usable = outcomes.is_known[:, column] & ~outcomes.is_unsuited
        chances = outcomes.probabilities[usable, column].clip(*_FLOAT32_RANGE)
        logits, truth = np.log(chances / (1 - chances)), outcomes.truth[usable, column] == 1
        finding, ruled_out = dataclasses.replace(old, absent=0.0), None
        if can_calibrate(truth):
            new = calibrated(old.name, logits, truth, sensitivity)
            ruled_out = sum(new.probability(logit) < new.absent for logit in logits[~truth])
            slope, shift = new.slope * old.slope, new.slope * old.shift + new.shift
            finding = dataclasses.replace(new, slope=slope, shift=shift)
        results.append(Recalibrated(finding, int(truth.sum()), int((~truth).sum()), ruled_out))
    if all(result.negatives_ruled_out is None for result in results):
        raise DataError(
            f"calibrating a finding needs {LEAST_CASES} adults' frontal views with it and as many "
            f"without, but none of these has that: {', '.join(outcomes.names)}"
        )
    return results


def describe(
    results: Sequence[Recalibrated], outcomes: Outcomes, sensitivity: float, where: str
) -> str:
    """For the model's card."""
    studies = int((outcomes.is_known.any(axis=1) & ~outcomes.is_unsuited).sum())
    done = [f"{r.finding.name} {r.positives}" for r in results if r.negatives_ruled_out is not None]
    left = [r.finding.name for r in results if r.negatives_ruled_out is None]
    return (
        f"For a sensitivity of {100 * sensitivity:g}%, on {studies:,} studies of {where}. "
        f"Positives: {', '.join(done)}."
        + (f" With too few cases, never ruled out: {', '.join(left)}." if left else "")
    )


def calibration_table(results: Sequence[Recalibrated]) -> str:
    rows = [["", "positives", "negatives", "present from", "absent below", "negatives ruled out"]]
    for each in results:
        counts = [each.finding.name, str(each.positives), str(each.negatives)]
        rule_out = ["never", "too few cases"]
        if each.negatives_ruled_out is not None:
            rule_out = [
                f"{each.finding.absent:.2%}",
                f"{each.negatives_ruled_out / each.negatives:.0%}",
            ]
        rows.append([*counts, f"{each.finding.present:.1%}", *rule_out])
    return aligned(rows)
