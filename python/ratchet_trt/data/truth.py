"""What each study is known to show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from .findings import FINDINGS, KINDS_OF_OPACITY, tagged_findings
from .study import Study

_SAMPLE, _LEAST_SAMPLE, _LEAST_DENYING = 200, 20, 0.25
_NOT_CODED = "no indexing"  # Open-i's tag for a report that was given no terms


def known_findings(studies: Sequence[Study], names: Sequence[str]) -> NDArray[np.float32]:
    """[studies, names]: 1, 0, or NaN for unknown. The studies are those of one source.

    A study's labels decide, or else its tags, or else its report, if that can be read.
    """
    by_tags = any(tagged_findings(study.tags or ()) for study in studies)
    by_reports = _are_english(studies)
    rows = [_known(study, by_tags, by_reports) for study in studies]
    table = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(table, np.float32).reshape(len(studies), len(names))


def _are_english(studies: Sequence[Study]) -> bool:
    """Most English reports deny something. Another language's denials would read as findings."""
    reported = [study for study in studies if study.findings or study.impression]
    sample = reported[:: 1 + len(reported) // _SAMPLE]
    denying = sum(any(claim.stance == "denied" for claim in _claims(study)) for study in sample)
    return len(sample) < _LEAST_SAMPLE or denying >= _LEAST_DENYING * len(sample)


def _claims(study: Study) -> list[_engine.Claim]:
    return _engine.read_claims(f"{study.findings}\n\n{study.impression}")


def _known(study: Study, by_tags: bool, by_reports: bool) -> dict[str, bool]:
    known: dict[str, bool] = {}
    if by_tags and study.tags:
        if tags := [tag for tag in study.tags if tag.lower() != _NOT_CODED]:
            known = _only(tagged_findings(tags))
    elif by_reports and (claims := _claims(study)):
        known = _only(_reported(claims))
    else:
        kinds = [study.labels.get(kind) for kind in KINDS_OF_OPACITY]
        known = {"opacity": any(kinds)} if any(kinds) or None not in kinds else {}
    known |= study.labels
    lesions = [known.get(kind) for kind in ("mass", "nodule")]
    if "lung_lesion" not in study.labels and (any(lesions) or None not in lesions):
        known["lung_lesion"] = any(lesions) or known.get("lung_lesion", False)
    return known


def _only(found: set[str]) -> dict[str, bool]:
    return {name: name in found for name in FINDINGS}


def _reported(claims: Sequence[_engine.Claim]) -> set[str]:
    """As with MeSH tags, a doubt counts, and an infiltrate is a consolidation."""
    found = {claim.subject for claim in claims if claim.stance != "denied"}
    found |= {"consolidation"} if "infiltration" in found else set()
    return found | {"opacity"} if found.intersection(KINDS_OF_OPACITY) else found
