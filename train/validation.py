"""The studies on which a run chooses its weights, and the score by which it does."""

from __future__ import annotations

import logging
import random
from collections.abc import Sequence

import torch

from ..convert.model_file import AnyCheckpoint
from ..data import DataError, Study
from ..scoring.truth import sections_of
from .engine import load_on_cpu
from .scores import quick_scores

_log = logging.getLogger(__name__)
_MOST_VALIDATION_STUDIES = 2000


def split_for_choosing(studies: Sequence[Study]) -> tuple[list[Study], list[Study]]:
    """The studies to learn from and those to choose on, which are a tenth of the patients if the
    data names none."""
    rng = random.Random(0)
    held_out = {study.patient for study in studies if study.split == "val"}
    if not held_out:
        patients = sorted({study.patient for study in studies})
        held_out = set(rng.sample(patients, -(-len(patients) // 10)))
        _log.info("There is no val split, so %d patients are held out as one", len(held_out))
    training = [study for study in studies if study.patient not in held_out]
    validation = [study for study in studies if study.patient in held_out]
    if not training:
        raise DataError("the train split has no study with a readable frontal view.")
    return training, rng.sample(validation, min(len(validation), _MOST_VALIDATION_STUDIES))


def split_each(sources: Sequence[Sequence[Study]]) -> tuple[list[list[Study]], list[list[Study]]]:
    """The same for each source by itself, since two may number their patients alike."""
    training, validation = zip(*map(split_for_choosing, sources), strict=True)
    return list(training), list(validation)


def joined(sources: Sequence[Sequence[Study]]) -> list[Study]:
    return [study for studies in sources for study in studies]


def judge_reports(checkpoint: AnyCheckpoint, precision: str, studies: Sequence[Study]) -> float:
    """What the real engine writes for the studies, by its findings and its words."""
    model = load_on_cpu(checkpoint, precision, torch.get_num_threads())
    studies = [study for study in studies if study.findings or study.impression]
    files = [[image.path for image in study.images] for study in studies]
    reports = model.generate_many(files, strict=False)
    scores = quick_scores(studies, list(map(sections_of, reports)))
    _log.info(
        "Validation: finding F1 %.3f, BLEU-4 %.3f, %d distinct reports for %d studies",
        *(scores.finding_f1, scores.bleu4, scores.distinct_reports, len(studies)),
    )
    return round(scores.finding_f1 + scores.bleu4, 2)  # less is noise, and then the later wins
