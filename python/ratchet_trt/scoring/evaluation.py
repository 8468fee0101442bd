"""Scores a model's reports beside two controls that cannot see the patient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..data import Collection, DataError, Study
from . import captions, tallies
from .abnormality import resampled_scores, true_abnormality
from .fixed_report import best_fixed_report
from .observations import OBSERVATIONS
from .resampling import Bootstrap, Estimate, Order, derangements
from .tallies import Array
from .truth import Sections, has_usable_tags, read_reports, true_observations
from .words import r2gen_clean

SHUFFLES = 100
SLOW_SHUFFLES = 3  # for pycocoevalcap's scorers, which take milliseconds a report
_MOST_CANDIDATES = 10_000


@dataclass(frozen=True)
class Comparison:
    model: Estimate
    shuffled: Estimate
    fixed: Estimate
    lead: Estimate  # of the model over `shuffled`


@dataclass(frozen=True)
class ObservationComparison:
    positives: int
    precision: Comparison
    recall: Comparison
    f1: Comparison


@dataclass(frozen=True)
class FixedReport:
    study: str
    chosen_on: str
    findings: str
    impression: str


@dataclass(frozen=True)
class AbnormalityTruth:
    rule: str  # a study is abnormal if it ...
    abnormal_studies: int
    fixed_answer: str  # the commoner one, which the fixed report is taken to give


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Comparison]
    scores_left_out: dict[str, str]  # with the reason
    observations: dict[str, ObservationComparison]
    judged_against: str
    distinct_reports: int
    distinct_true_reports: int
    fixed_report: FixedReport
    abnormality: AbnormalityTruth | None = None  # for a model that gives one


def _scored_text(sections: Sections, with_impression: bool) -> str:
    return " ".join(filter(None, map(r2gen_clean, sections if with_impression else sections[:1])))


def studies_to_score(
    collection: Collection, split: str, with_impression: bool
) -> tuple[list[Study], list[str]]:
    """Those of a split, or of "all", with labels or the scored sections, and the others' ids."""
    studies = collection.studies if split == "all" else collection.split(split)
    if collection.is_a_sites_table:  # where an impression alone still says which findings there are
        with_impression = True
    scorable = [study for study in studies if study.labels or _true_text(study, with_impression)]
    if len(scorable) < 2:
        advice = "--sections both" if len(studies) > 1 else "another --split, or --split all"
        raise DataError(
            f"scoring needs two studies with a true report, but split {split!r} has"
            f" {len(scorable)}. Try {advice}"
        )
    kept = {study.id for study in scorable}
    return scorable, [study.id for study in studies if study.id not in kept]


def with_true_text(studies: Sequence[Study], with_impression: bool) -> list[Study]:
    return [study for study in studies if _true_text(study, with_impression)]


def choose_fixed_report(
    collection: Collection, scored: Sequence[Study], with_impression: bool
) -> FixedReport:
    """Chosen on the validation split, or else the training split, unless that is being scored."""
    unseen = {"val", "train"} - {study.split for study in scored}
    usable = [s for s in collection.studies if s.split in unseen and _true_text(s, with_impression)]
    pools = {name: [s for s in usable if s.split == name] for name in ("val", "train")}
    pools["the scored studies, which flatters it"] = list(scored)
    chosen_on, pool = next((name, pool) for name, pool in pools.items() if len(pool) > 1)
    pool = pool[:: 1 + len(pool) // _MOST_CANDIDATES]
    best = pool[best_fixed_report([_true_text(study, with_impression) for study in pool])]
    return FixedReport(best.id, chosen_on, best.findings, best.impression)


def evaluate(
    studies: Sequence[Study],
    written: Sequence[Sections],
    fixed: FixedReport,
    with_impression: bool,
    abnormalities: Sequence[float] | None = None,
) -> Evaluation:
    reports = [*written, (fixed.findings, fixed.impression)]
    texts = [_scored_text(report, with_impression) for report in reports]
    true_texts = [_true_text(study, with_impression) for study in studies]
    controls = _Controls(studies)

    scores, left_out = _text_scores(controls, texts, true_texts)
    if not controls.bootstrap.resamples:
        left_out["every interval"] = "the studies are all of one patient"
    said, true = read_reports(reports), true_observations(studies)
    totals = controls.totals(
        lambda orders: [tallies.observation_tally(said[order], true) for order in orders], SHUFFLES
    )
    by_observation = tallies.precision_recall_f1(totals)
    scores["finding F1"] = _compare(tallies.finding_f1(totals))
    doubts = read_reports(reports, with_open_questions=True)
    scores["finding F1, every doubt asserted"] = _compare(
        tallies.finding_f1(
            controls.totals(
                lambda orders: [tallies.observation_tally(doubts[o], true) for o in orders],
                SHUFFLES,
            )
        )
    )
    scores["macro F1"] = _compare(by_observation[..., 2].mean(axis=-1))
    scores["micro F1"] = _compare(tallies.precision_recall_f1(totals.sum(axis=-2))[..., 2])
    observations = {
        name: ObservationComparison(
            int(true[:, index].sum()), *(_compare(by_observation[..., index, k]) for k in range(3))
        )
        for index, name in enumerate(OBSERVATIONS)
    }
    result = Evaluation(
        scores=scores,
        scores_left_out=left_out,
        observations=observations,
        judged_against="the tags" if has_usable_tags(studies) else "a reading of the true reports",
        distinct_reports=len(set(texts[:-1])),
        distinct_true_reports=len(set(true_texts)),
        fixed_report=fixed,
    )
    if abnormalities is None:
        return result
    return _with_abnormality(result, studies, abnormalities, controls.bootstrap)


def _with_abnormality(
    result: Evaluation,
    studies: Sequence[Study],
    abnormalities: Sequence[float],
    bootstrap: Bootstrap,
) -> Evaluation:
    truth, rule = true_abnormality(studies)
    is_mostly_abnormal = bool(truth.mean() > 0.5)
    answer = "abnormal" if is_mostly_abnormal else "normal"
    orders = derangements(len(studies), SHUFFLES)
    aurocs, accuracies = resampled_scores(
        np.array(abnormalities), truth, is_mostly_abnormal, bootstrap, orders
    )
    scores, left_out = dict(result.scores), dict(result.scores_left_out)
    if truth.any() and not truth.all():
        scores["abnormality AUROC"] = _compare(aurocs)
    else:
        left_out["abnormality AUROC"] = f"every study is {answer}"
    scores["abnormality accuracy"] = _compare(accuracies)
    judged = AbnormalityTruth(rule, int(truth.sum()), answer)
    return replace(result, scores=scores, scores_left_out=left_out, abnormality=judged)


class _Controls:
    """Hands out the written reports, which are followed by the fixed one, in three ways."""

    def __init__(self, studies: Sequence[Study]) -> None:
        self._count = len(studies)
        self.bootstrap = Bootstrap([study.patient for study in studies])

    def totals(self, tally: Callable[[list[Order]], Sequence[Array]], shuffles: int) -> Array:
        """[(model, shuffled, fixed), resample, ...], given what tallies each of several orders."""
        orders = derangements(self._count, shuffles)
        own, last = np.arange(self._count), np.full(self._count, self._count)
        model, fixed, *shuffled = tally([own, last, *orders])
        return np.stack(
            [
                self.bootstrap.totals(model),
                self.bootstrap.shuffled_totals(shuffled, orders),
                self.bootstrap.totals(fixed),
            ]
        )


def _text_scores(
    controls: _Controls, texts: list[str], true_texts: list[str]
) -> tuple[dict[str, Comparison], dict[str, str]]:
    grams = cache(tallies.count_grams)

    def pairs(order: Order) -> captions.Pairs:
        return [(texts[index], true) for index, true in zip(order, true_texts, strict=True)]

    def bleu_tally(pairs: captions.Pairs) -> Array:
        return np.array([tallies.bleu_tally(grams(a), grams(b)) for a, b in pairs], np.float64)

    def each(tally: Callable[[captions.Pairs], Array], shuffles: int) -> Array:
        return controls.totals(lambda orders: [tally(pairs(o)) for o in orders], shuffles)

    def at_once(tally: Callable[[captions.Pairs], Array]) -> Array:  # Java is slow to start
        return controls.totals(
            lambda orders: np.split(tally([p for o in orders for p in pairs(o)]), len(orders)),
            SLOW_SHUFFLES,
        )

    bleu = tallies.bleu(each(bleu_tally, SHUFFLES))
    scores = {f"BLEU-{n + 1}": _compare(bleu[..., n]) for n in range(4)}
    left_out = {}
    scorers: dict[str, Callable[[], Array]] = {
        "METEOR": lambda: captions.meteor(at_once(captions.meteor_tally)),
        "ROUGE-L": lambda: captions.mean(each(captions.rouge_tally, SLOW_SHUFFLES)),
        "CIDEr": lambda: captions.mean(each(captions.cider_tally, SLOW_SHUFFLES)),
        "SPICE": lambda: captions.mean(at_once(captions.spice_tally)),
    }
    for name, score in scorers.items():
        try:
            scores[name] = _compare(score())
        except captions.UnavailableError as reason:
            left_out[name] = str(reason)
    return scores, left_out


def _compare(scores: Array) -> Comparison:
    model, shuffled, fixed = scores
    return Comparison(*map(Estimate.of, (model, shuffled, fixed, model - shuffled)))


def _true_text(study: Study, with_impression: bool) -> str:
    return _scored_text((study.findings, study.impression), with_impression)
