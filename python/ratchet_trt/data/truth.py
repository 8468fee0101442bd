"""What each study is known to show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _engine
from .findings import FINDINGS, KINDS_OF_OPACITY, tagged_findings
from .study import Study

_NOT_CODED = "no indexing"  # Open-i's tag for a report that was given no terms


def known_findings(studies: Sequence[Study], names: Sequence[str]) -> NDArray[np.float32]:
    """[studies, names]: 1, 0, or NaN for unknown. The studies are those of one source.

    A study's labels decide, or else its tags, or else its report.
    """
    by_tags = any(tagged_findings(study.tags or ()) for study in studies)
    rows = [_known(study, by_tags) for study in studies]
    table = [[row.get(name, np.nan) for name in names] for row in rows]
    return np.array(table, np.float32).reshape(len(studies), len(names))


def _known(study: Study, by_tags: bool) -> dict[str, bool]:
    known: dict[str, bool] = {}
    if by_tags and study.tags:
        if tags := [tag for tag in study.tags if tag.lower() != _NOT_CODED]:
            known = _only(tagged_findings(tags))
    elif study.findings or study.impression:
        known = _only(_reported(study))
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


def _reported(study: Study) -> set[str]:
    """As with MeSH tags, a doubt counts, and an infiltrate is a consolidation."""
    claims = _engine.read_claims(f"{study.findings}\n\n{study.impression}")
    found = {claim.subject for claim in claims if claim.stance != "denied"}
    found |= {"consolidation"} if "infiltration" in found else set()
    return found | {"opacity"} if found.intersection(KINDS_OF_OPACITY) else found
