import pytest

from ratchet_trt.data import Study, read_collection
from ratchet_trt.scoring.observations import (
    OBSERVATIONS,
    Mention,
    read_observations,
    tagged_observations,
)
from ratchet_trt.train.scores import quick_scores

YES, MAYBE, NO = Mention.POSITIVE, Mention.UNCERTAIN, Mention.NEGATIVE
HEART, EFFUSION, AIR = "Cardiomegaly", "Pleural Effusion", "Pneumothorax"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The heart is mildly enlarged.", {HEART: YES}),
        ("Stable enlargement of the cardiac silhouette.", {HEART: YES}),
        ("The heart is not enlarged.", {HEART: NO}),
        ("No pneumothorax, large left pleural effusion.", {AIR: NO, EFFUSION: YES}),
        ("Heart size is normal, with enlarged pulmonary arteries.", {HEART: NO}),
        ("Borderline heart size.", {HEART: MAYBE}),
        ("A large hernia lies behind the heart.", {}),
        ("The mediastinum is widened.", {"Enlarged Cardiomediastinum": YES}),
        ("No edema, effusion, or\npneumothorax.", {"Edema": NO, EFFUSION: NO, AIR: NO}),
        ("No pneumothorax\nSmall effusion", {AIR: NO, EFFUSION: YES}),
        ("No pneumothorax, but a 1.5 cm nodule.", {AIR: NO, "Lung Lesion": YES}),
        ("No acute disease, stable cardiomegaly.", {HEART: YES}),
        ("Cardiomegaly without effusion.", {HEART: YES, EFFUSION: NO}),
        ("Pneumothorax is not seen.", {AIR: NO}),
        ("Pneumothorax: none.", {AIR: NO}),
        ("The effusion has resolved.", {EFFUSION: NO}),
        ("The effusion has partially resolved.", {EFFUSION: YES}),
        ("No significant change in the effusion.", {EFFUSION: YES}),
        ("Pneumonia cannot be excluded.", {"Pneumonia": MAYBE}),
        ("Cannot rule out pneumonia.", {"Pneumonia": MAYBE}),
        ("The opacity may be atelectasis.", {"Lung Opacity": YES, "Atelectasis": MAYBE}),
        ("Atelectasis vs. scar.", {"Atelectasis": MAYBE}),
        ("No right effusion. Left effusion.", {EFFUSION: YES}),
        ("Pericardial effusion and soft tissue edema.", {}),
        ("If there is concern for fracture, obtain a rib series.", {}),
        ("Pleural thickening by a rib fracture.", {"Pleural Other": YES, "Fracture": YES}),
        ("The chest tube has been removed.", {"Support Devices": NO}),
    ],
)
def test_reading(text, expected):
    mentions = read_observations(text)
    is_normal = mentions.pop("No Finding", None) is YES
    assert mentions == expected
    assert is_normal == (set(expected.values()) <= {NO})


def test_no_finding_allows_a_device_and_needs_some_text():
    assert read_observations("A pacemaker.") == {"Support Devices": YES, "No Finding": YES}
    assert read_observations(" \n") == {}


def test_tags():
    assert tagged_observations(["normal", "Pericardial Effusion"]) == {"No Finding"}
    assert tagged_observations(["Pulmonary Atelectasis/base", "Catheters, Indwelling/left"]) == {
        "Atelectasis",
        "Support Devices",
    }
    assert len(OBSERVATIONS) == 14
    assert tagged_observations([", ".join(OBSERVATIONS[1:]).lower()]) == set(OBSERVATIONS[1:])


def test_true_reports_agree_with_their_tags_and_not_with_their_neighbours(shared):
    studies = read_collection(shared / "data" / "iu-xray").split("val")
    reports = [(study.findings, study.impression) for study in studies]
    assert quick_scores(studies, reports).finding_f1 > 0.85
    assert quick_scores(studies, reports[1:] + reports[:1]).finding_f1 < 0.15


def test_a_study_with_blank_tags_is_judged_by_its_report():
    studies = [
        Study("1", "1", "val", (), "Large pleural effusion.", "", ()),
        Study("2", "2", "val", (), "See the tags.", "", ("Effusion",)),
    ]
    scores = quick_scores(studies, [("Pleural effusion.", "")] * 2).observations[EFFUSION]
    assert (scores.positives, scores.f1) == (2, 1)
