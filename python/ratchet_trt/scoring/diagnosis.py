"""How well a model tells each finding, in all the studies and in each group of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..convert.findings import ABSENT, PRESENT
from .intervals import Area, Flags, Share, share
from .outcomes import TRAITS, UNKNOWN, Outcomes
from .resampling import Estimate

LEAST_TO_TELL = 20  # cases with a finding, and without it
_MOST_GROUPS = 8  # of a trait
_MAIN_FINDINGS = (
    *("atelectasis", "cardiomegaly", "consolidation", "edema"),
    *("effusion", "mass", "nodule", "pneumothorax"),
)


@dataclass(frozen=True)
class FindingScores:
    positives: int
    negatives: int
    too_few: bool
    auroc: Estimate | None
    sensitivity: Share | None  # these four take "present" for a positive answer
    specificity: Share | None
    ppv: Share | None
    npv: Share | None
    true_ruled_out: Share | None  # of the positives
    true_denied: Share | None  # by the text
    ruled_out: Share | None  # of the negatives
    normal_ruled_out: Share | None  # of the studies with no finding at all
    rule_out_npv: Share | None
    box_hits: Share | None


@dataclass(frozen=True)
class Diagnosis:
    findings: dict[str, FindingScores]
    groups: dict[str, dict[str, dict[str, FindingScores]]]  # by trait, group and finding
    main_auroc: Estimate | None  # the mean of the eight main findings'
    box_hits: Share | None
    unlabelled: list[str]  # the model's findings of which the data says nothing


def diagnose(outcomes: Outcomes) -> Diagnosis:
    scorer = _Scorer(outcomes)
    columns = {name: i for i, name in enumerate(outcomes.names) if scorer.is_known[:, i].any()}

    def scores(among: Flags) -> dict[str, FindingScores]:
        return {name: scorer.finding(column, among) for name, column in columns.items()}

    everyone = np.ones(len(outcomes.studies), bool)
    areas = [scorer.area(columns[name], everyone) for name in _MAIN_FINDINGS if name in columns]
    known = [area for area in areas if area]
    has_all = len(known) == len(_MAIN_FINDINGS)
    by_box = np.repeat(scorer.patients, len(outcomes.names))
    hits = outcomes.box_hits.ravel()
    return Diagnosis(
        findings=scores(everyone),
        groups={
            trait: {group: scores(among) for group, among in groups.items()}
            for trait in TRAITS
            if (groups := _groups(outcomes, trait)).keys() != {UNKNOWN}
        },
        main_auroc=Area.mean(known).estimate(scorer.patients) if has_all else None,
        box_hits=share(hits == 1, np.isfinite(hits), by_box),
        unlabelled=[name for name in outcomes.names if name not in columns],
    )


def _groups(outcomes: Outcomes, trait: str) -> dict[str, Flags]:
    names, which, counts = np.unique(
        [groups[trait] for groups in outcomes.groups], return_inverse=True, return_counts=True
    )
    largest = sorted(np.argsort(-counts, kind="stable")[:_MOST_GROUPS])
    groups = {str(names[index]): which == index for index in largest}
    return groups | ({"all others": ~np.isin(which, largest)} if len(names) > len(groups) else {})


class _Scorer:
    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes, self.is_known = outcomes, outcomes.is_known
        self.patients = np.unique([s.patient for s in outcomes.studies], return_inverse=True)[1]
        has_label = [any(study.labels.values()) for study in outcomes.studies]
        self.is_normal = ~((outcomes.truth == 1).any(axis=1) | has_label)

    def area(self, column: int, among: Flags) -> Area | None:
        return Area.of(self.outcomes.probabilities[:, column], *self._classes(column, among))

    def finding(self, column: int, among: Flags) -> FindingScores:
        outcomes, (positive, negative) = self.outcomes, self._classes(column, among)
        present, absent = (outcomes.states[:, column] == state for state in (PRESENT, ABSENT))
        known, hits = positive | negative, outcomes.box_hits[:, column]
        area, counts = self.area(column, among), (int(positive.sum()), int(negative.sum()))

        def of(is_counted: Flags, whole: Flags) -> Share | None:
            return share(is_counted, whole, self.patients)

        return FindingScores(
            *counts,
            too_few=min(counts) < LEAST_TO_TELL,
            auroc=area.estimate(self.patients) if area else None,
            sensitivity=of(present, positive),
            specificity=of(~present, negative),
            ppv=of(positive, known & present),
            npv=of(negative, known & ~present),
            true_ruled_out=of(absent, positive),
            true_denied=of(outcomes.is_denied[:, column], positive),
            ruled_out=of(absent, negative),
            normal_ruled_out=of(absent, negative & self.is_normal),
            rule_out_npv=of(negative, known & absent),
            box_hits=of(hits == 1, among & np.isfinite(hits)),
        )

    def _classes(self, column: int, among: Flags) -> tuple[Flags, Flags]:
        known, truth = among & self.is_known[:, column], self.outcomes.truth[:, column]
        return known & (truth == 1), known & (truth == 0)
