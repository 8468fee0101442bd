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
        ("Cardiomegaly - no effusion.", {HEART: YES, EFFUSION: NO}),
        ("Cardiomegaly: no effusion.", {HEART: YES, EFFUSION: NO}),
        ("Effusion: no change.", {EFFUSION: YES}),
        ("Effusion: There is no effusion.", {EFFUSION: NO}),
        ("Effusion/pneumothorax: Negative.", {EFFUSION: NO, AIR: NO}),
        ("Edema, effusion, or pneumothorax: none.", {"Edema": NO, EFFUSION: NO, AIR: NO}),
        ("Pneumothorax: no, effusion: yes", {AIR: NO, EFFUSION: YES}),
        ("Effusion: small, pneumothorax: no", {AIR: NO, EFFUSION: YES}),
        ("PLEURA: NO EFFUSION\nHEART: ENLARGED", {EFFUSION: NO, HEART: YES}),
        ("Heart enlarged: No.", {HEART: NO}),
        ("Heart - not enlarged.", {HEART: NO}),
        ("Pneumonia: cannot be ruled out.", {"Pneumonia": MAYBE}),
        ("Pneumothorax: none significant.", {AIR: NO}),
        ("An effusion, not seen on the prior study.", {EFFUSION: YES}),
        ("Gram-negative pneumonia.", {"Pneumonia": YES}),
        ("No evidence of: 1) effusion 2) pneumothorax", {EFFUSION: NO, AIR: NO}),
        ("No effusion (image 2) or pneumothorax.", {EFFUSION: NO, AIR: NO}),
        ("No pneumothorax after chest tube removal.", {AIR: NO, "Support Devices": NO}),
        ("No pneumothorax since removal of the tube.", {AIR: NO, "Support Devices": NO}),
        ("No pneumothorax after drainage of the effusion.", {AIR: NO, EFFUSION: YES}),
        ("No tubes, stents or catheters in place.", {"Support Devices": NO}),
    ],
)
def test_reading(text, expected):
    mentions = read_observations(text)
    is_normal = mentions.pop("No Finding", None) is YES
    assert mentions == expected
    assert is_normal == (set(expected.values()) <= {NO})


@pytest.mark.parametrize(
    "separator", [": ", ":", " - ", "-", " \u2013 ", "\u2014", " = ", "? ", ":\n"]
)
def test_a_form_denies_its_label(separator):
    for answer in "Not seen", "Negative", "none", "NO", "Absent", "None identified", "nil":
        mentions = read_observations(f"Pneumothorax{separator}{answer}. Effusion{separator}yes.")
        assert mentions == {AIR: NO, EFFUSION: YES}, answer


@pytest.mark.parametrize(
    "markers",
    ["1) 2)", "(1) (2)", "1. 2.", "a) b)", "(i) (ii)", "[1] [2]", "#1 #2", "• •", "- -", "* *"],
)
def test_a_denial_ends_with_its_item(markers):
    first, second = markers.split()
    for gap in " ", "\n", ", ":
        text = f"{first} No pneumothorax{gap}{second} small left effusion"
        assert read_observations(text) == {AIR: NO, EFFUSION: YES}, text


@pytest.mark.parametrize(
    "text",
    [
        "No pneumothorax following chest tube placement.",
        "No pneumothorax after insertion of a central line.",
        "No pneumothorax status post pacemaker.",
        "No pneumothorax s/p PICC.",
        "No pneumothorax post-catheter placement.",
        "No pneumothorax with the chest tube in place.",
        "No pneumothorax, right chest tube in place.",
        "The pneumothorax has resolved since chest tube placement.",
    ],
)
def test_a_denial_does_not_reach_the_circumstance(text):
    assert read_observations(text) == {AIR: NO, "Support Devices": YES, "No Finding": YES}


@pytest.mark.parametrize("apostrophe", ["'", "\u2019", "\u02bc", ""])
def test_contractions(apostrophe):
    for text, expected in {
        "Can't exclude effusion.": MAYBE,
        "EFFUSION CAN'T BE RULED OUT.": MAYBE,
        "Effusion couldn't be excluded.": MAYBE,
        "There isn't any effusion.": NO,
        "I don't see an effusion.": NO,
        "Effusions aren't seen.": NO,
        "The effusion hasn't changed.": YES,
        "The effusion hasn't resolved.": YES,
    }.items():
        assert read_observations(text.replace("'", apostrophe))[EFFUSION] is expected, text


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
