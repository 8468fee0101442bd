"""The reports that a decoder is taught when it is trained in stages."""

import random

import pytest

from ratchet_trt.data import Study
from ratchet_trt.train.phrasebook import Phrasebook

NORMAL = "The heart is normal in size. The lungs are clear. No pleural effusion or pneumothorax."
LOW, ATELECTASIS = "lung/hypoinflation", "Atelectasis"
REPORTS = [
    (NORMAL, "No acute disease.", set()),
    (NORMAL, "No acute disease.", set()),
    ("There is left basilar atelectasis. No pneumothorax.", "", {ATELECTASIS}),
    ("Mild atelectasis in the right lower lobe. A 6 mm nodule.", "", {ATELECTASIS, "Lung Lesion"}),
    ("Atelectasis without effusion. Very mild atelectasis, otherwise clear.", "", {ATELECTASIS}),
    ("Low volumes. The heart is normal in size.", "", {LOW}),
    ("Cardiomegaly with a nodule.", "Stable cardiomegaly.", {"Cardiomegaly", "Lung Lesion"}),
] * 5 + [(NORMAL, "No acute disease.", set())] * 60


@pytest.fixture(scope="module")
def book():
    studies = [Study("", "", "train", (), *texts) for *texts, _ in REPORTS]
    told = ["Cardiomegaly", ATELECTASIS, "Pneumothorax", LOW]
    return Phrasebook(studies, [tags for *_, tags in REPORTS], told)


def compose(book, study, *tags):
    sections = book.compose(study, set(tags), random.Random(0))
    return tuple(" ".join(phrase.text for phrase in section) for section in sections)


def test_no_tags_give_the_collections_normal_report(book):
    assert compose(book, 2) == (NORMAL, "No acute disease.")


def test_a_tag_that_no_report_asserts_is_not_told(book):
    assert book.tags == ["Cardiomegaly", ATELECTASIS, LOW]


@pytest.mark.parametrize(("study", "own"), [(2, "There is atelectasis."), (3, "Atelectasis.")])
def test_findings_lose_their_place_and_size_and_rule_out_what_contradicts_them(book, study, own):
    rest = "The heart is normal in size. No pleural effusion or pneumothorax."
    assert compose(book, study, ATELECTASIS) == (f"{own} {rest}", "Atelectasis.")


def test_words_are_borrowed_for_tags_that_a_study_lacks_and_nothing_else_is_asserted(book):
    assert compose(book, 0, LOW, "Cardiomegaly") == (
        "Cardiomegaly. Low volumes. No pleural effusion or pneumothorax.",
        "Cardiomegaly. Low volumes.",
    )


def test_a_finding_never_brings_a_denial_that_another_may_contradict(book):
    for seed in range(30):
        findings, _ = book.compose(4, {ATELECTASIS}, random.Random(seed))
        assert findings[0].text in ("There is atelectasis.", "Atelectasis.")
