import json
import re

import pytest
from pydicom.data import get_testdata_file

import ratchet_trt
from ratchet_trt.api.loading import find_model
from ratchet_trt.data import read_collection


@pytest.fixture(scope="module")
def starter():
    return ratchet_trt.load(backend="cpu")


def assert_fluent(report):
    assert report.stop_reason == "end"
    assert report.text == f"{report.findings}\n{report.impression}"
    assert len(report.sentences) >= 3
    for sentence in report.sentences:
        assert re.fullmatch(r"[A-Z][a-z ]\D*\w\.", sentence.text), sentence.text
        assert "XXXX" not in sentence.text


def test_it_is_small_and_says_what_it_is(starter):
    assert find_model("starter").stat().st_size <= 20_000_000
    assert starter.precision == "fp16"
    assert "Indiana University" in starter.card["data"]
    assert "Non-commercial" in starter.card["licence"]
    assert "not for diagnosis" in starter.card["intended_use"]


def test_the_demos_radiograph(starter):
    assert_fluent(starter.generate(get_testdata_file("RG1_J2KI.dcm", download=False)))


def test_reports_differ_between_other_hospitals_images(starter, shared):
    reports = list(starter.generate_many(sorted((shared / "data/wild/chest-images").iterdir())))
    for report in reports:
        assert_fluent(report)
    assert len({report.text for report in reports}) >= 8


def test_the_frontal_view_of_real_studies_is_found(starter, shared):
    folder = shared / "data/iu-xray"
    records = map(json.loads, (folder / "studies.jsonl").read_text().splitlines())
    studies = [record["images"] for record in records if record["split"] == "val"]
    pairs = [s for s in studies if sorted(view["view"] for view in s) == ["frontal", "lateral"]][
        :40
    ]
    paths = [[folder / view["file"] for view in pair] for pair in pairs]
    reports = starter.generate_many(paths, max_tokens=1)
    chosen = [pair[r.sentences[0].image]["view"] for pair, r in zip(pairs, reports, strict=True)]
    assert chosen.count("frontal") >= 38


@pytest.fixture(scope="module")
def hearts(shared):
    """Validation studies with and without cardiomegaly, as frontal pixels."""
    studies = read_collection(shared / "data/iu-xray").split("val")
    large = [s for s in studies if any(tag.startswith("Cardiomegaly") for tag in s.tags)]
    normal = [s for s in studies if s.tags == ("normal",)]
    return [
        [
            ratchet_trt.read_image(i.path)
            for s in group[:20]
            for i in s.images
            if i.view == "frontal"
        ]
        for group in (large, normal)
    ]


@pytest.mark.parametrize(
    "look", [lambda x: x, lambda x: x[12:-12, 12:-12] ** 1.8], ids=["as it is", "dark and tight"]
)
def test_it_reads_the_heart_under_another_hospitals_look(starter, hearts, look):
    large, normal = (
        " ".join(report.text for report in starter.generate_many(map(look, x))) for x in hearts
    )
    assert large.count("Cardiomegaly") >= 6
    assert large.count("normal") <= 3
    assert normal.count("Cardiomegaly") <= 3
    assert normal.count("normal") >= 6
