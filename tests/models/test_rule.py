"""Both bundled models claim no more than they judged, by the scorer's reading of their text."""

import dataclasses
import random
import re

import pytest

import ratchet_trt
from ratchet_trt.api.loading import BUNDLED, find_model
from ratchet_trt.convert.recalibration import stored_findings, write_recalibrated
from ratchet_trt.data import read_collection
from ratchet_trt.scoring.observations import Mention, read_observations
from support.images import phantom

GRAVE = {
    "atelectasis": "Atelectasis",
    "cardiomegaly": "Cardiomegaly",
    "consolidation": "Consolidation",
    "edema": "Edema",
    "effusion": "Pleural Effusion",
    "pneumothorax": "Pneumothorax",
    "opacity": "Lung Opacity",
    "mass": "Lung Lesion",
    "nodule": "Lung Lesion",
}
MENTIONS = {"present": Mention.POSITIVE, "uncertain": Mention.UNCERTAIN, "absent": Mention.NEGATIVE}
FLAGS = {"contradicted", "unsupported_claim", "cites_prior", "cut_off", "repetition"}
THRESHOLDS = {"present": (0, 0), "uncertain": (1, 0), "absent": (1, 1)}


def follows_its_observations(report):
    said, states = read_observations(report.text), {s.name: s.state for s in report.observations}
    for theirs in set(GRAVE.values()):
        mentions = (MENTIONS[states[name]] for name in GRAVE if GRAVE[name] == theirs)
        if said.get(theirs, Mention.NEGATIVE) != min(mentions, key=list(Mention).index):
            return False
    is_clear = all(states[name] == "absent" for name in GRAVE)
    return is_clear or "No acute" not in report.text


def assert_keeps_the_rule(report):
    assert follows_its_observations(report), report.text
    assert not FLAGS & {warning.code for warning in report.warnings}, report.text
    assert not re.search(r"\d|left|right|small|large\b|mild|stable", report.text)
    assert "were not assessed" in report.findings


@pytest.fixture(scope="module", params=BUNDLED)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name):
    return ratchet_trt.load(name, backend="cpu")


@pytest.fixture(scope="module")
def images(shared):
    sources = (read_collection(shared / "data" / each).split("val") for each in ("nih", "iu-xray"))
    return [[image.path for image in study.images] for studies in sources for study in studies[:30]]


def test_it_judges_the_grave_findings_and_says_how_often_it_errs(model):
    assert set(model.observations) > GRAVE.keys()
    assert "pneumothorax" in model.card["ruled_out"]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_on_real_radiographs(name, images, precision):
    reports = list(ratchet_trt.load(name, backend="cpu", precision=precision).generate_many(images))
    for report in reports:
        assert_keeps_the_rule(report)
    assert len({report.text for report in reports}) > 20


def test_in_any_states(name, tmp_path):
    rng, findings = random.Random(0), stored_findings(find_model(name))
    uniform = [[state] * len(findings) for state in THRESHOLDS]
    for states in uniform + [rng.choices(list(THRESHOLDS), k=len(findings)) for _ in range(5)]:
        forced = [
            dataclasses.replace(each, present=THRESHOLDS[state][0], absent=THRESHOLDS[state][1])
            for each, state in zip(findings, states, strict=True)
        ]
        write_recalibrated(find_model(name), forced, "By hand.", tmp_path / "forced.ratchet")
        report = ratchet_trt.load(tmp_path / "forced.ratchet").generate(
            phantom(0, 256, 256, chest=1)
        )
        assert [seen.state for seen in report.observations] == states
        assert_keeps_the_rule(report)


@pytest.mark.parametrize(
    "options",
    [
        {"prefix": "No pleural effusion or pneumothorax."},
        {"prefix": "The heart is"},
        {"beam_size": 3},
        {"temperature": 2.5, "seed": 0},
        {"max_tokens": 6},
    ],
    ids=str,
)
def test_other_ways_of_decoding_keep_it_or_say_so(model, images, options):
    for report in model.generate_many(images[::5], **options):
        is_flagged = "contradicted" in {warning.code for warning in report.warnings}
        assert is_flagged or follows_its_observations(report), report.text


def test_a_lateral_view_alone_denies_nothing(model, shared):
    study = read_collection(shared / "data/iu-xray").split("val")[0]
    report = model.generate([image.path for image in study.images if image.view == "lateral"])
    assert not re.search(r"\bNo |normal", report.text)
    assert "Nothing was ruled out, because" in report.to_text()
    assert_keeps_the_rule(report)
