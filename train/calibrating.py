"""Which findings a trained network may report, and at which thresholds."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence

from torch import Tensor

from ..convert.findings import Finding
from ..data import DataError
from ..scoring.abnormality import auroc
from ..scoring.calibration import LEAST_CASES, calibrated, can_calibrate
from .lessons import Sources, labels_of
from .wordings import WORDINGS, is_grave

_log = logging.getLogger(__name__)
_GRAVE_SENSITIVITY, _OTHER_SENSITIVITY = 0.9, 0.8
# Each further finding adds its doubt to most reports, so a side finding must be seen well.
_LEAST_AUROC, _LEAST_SIDE_AUROC = 0.55, 0.9


def require_cases(validation: Sources, names: Sequence[str]) -> None:
    """Refuses now what would otherwise stop a run hours later."""
    labels = labels_of(validation, [name for name in names if name in WORDINGS])
    if not any(can_calibrate(column[column.isfinite()].numpy() > 0) for column in labels.T):
        raise DataError(
            f"the model would report no finding at all: one needs {LEAST_CASES} positives in the "
            "val split, and as many negatives. Add studies, or use RATCHET's --preset paper."
        )


def choose_findings(
    validation: Sources,
    names: Sequence[str],
    logits: Tensor,
    earlier: Sequence[Finding],
    is_trial: bool,
) -> tuple[Finding, ...]:
    """An `earlier` finding with too few cases stays, but its old threshold rules nothing out."""
    kept = {finding.name: dataclasses.replace(finding, absent=0.0) for finding in earlier}
    columns = zip(names, logits.double().T, labels_of(validation, names).T, strict=True)
    for name, column, labels in columns:
        scores, truth = column[labels.isfinite()].numpy(), labels[labels.isfinite()].numpy() > 0
        if name not in WORDINGS or not can_calibrate(truth):
            continue
        area = auroc(scores, truth)
        _log.info("%s: AUROC %.3f on %d positives", name, area, truth.sum())
        if is_trial or area >= (_LEAST_SIDE_AUROC if WORDINGS[name].is_side else _LEAST_AUROC):
            sensitivity = _GRAVE_SENSITIVITY if is_grave(name) else _OTHER_SENSITIVITY
            kept[name] = calibrated(name, scores, truth, sensitivity)
        elif kept.pop(name, None):
            _log.warning("The model will no longer report: %s", name)

    if not kept and is_trial:
        kept = {name: Finding(name, present=1.0) for name in names if name in WORDINGS}
    if not kept:
        raise DataError(
            "the model would report no finding at all: it told none from its absence in the val "
            "split. Add studies, or use RATCHET's --preset paper."
        )
    findings = tuple(kept[name] for name in names if name in kept)
    _log.info("The model judges: %s", ", ".join(finding.name for finding in findings))
    if doubted := [finding.name for finding in findings if not finding.absent]:
        _log.warning(
            "With so few cases in the val split, it never rules out: %s", ", ".join(doubted)
        )
    return findings
