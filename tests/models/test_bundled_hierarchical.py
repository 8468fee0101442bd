"""The hierarchical model that ships in the wheel, on real radiographs."""

import numpy as np
import pytest
from pydicom.data import get_testdata_file

import ratchet_trt
from ratchet_trt.api.loading import find_model
from ratchet_trt.convert import read_checkpoint
from ratchet_trt.convert.hierarchical.networks import Hierarchical
from ratchet_trt.data import read_collection
from ratchet_trt.scoring.abnormality import auroc, true_abnormality
from ratchet_trt.train.hierarchical.lung_boxes import read_lung_boxes
from ratchet_trt.train.hierarchical.lungs import mean_overlap
from support.hierarchical import assert_as_pytorch


@pytest.fixture(scope="module")
def model():
    return ratchet_trt.load("hierarchical", backend="cpu")


@pytest.fixture(scope="module")
def studies(shared):
    return read_collection(shared / "data/iu-xray").split("val")[:100]


@pytest.fixture(scope="module")
def reports(model, studies):
    return list(model.generate_many([[image.path for image in s.images] for s in studies]))


def test_it_is_small_and_says_what_it_is(model):
    assert find_model("hierarchical").stat().st_size <= 6_000_000
    assert "Non-commercial" in model.card["licence"]
    assert "not for diagnosis" in model.card["intended_use"]


def test_the_demos_radiograph(model):
    report = model.generate(get_testdata_file("RG1_J2KI.dcm", download=False))
    assert report.text == f"{report.findings}\n{report.impression}"
    assert report.abnormality > 0.5
    assert len(report.tags) == len(model.observations)
    assert report.tags == sorted(report.tags, key=lambda tag: -tag[1])
    assert report.lung_box
    assert report.patch_map.shape == (1, 4, 4)


@pytest.mark.parametrize("views", [1, 2, 5])
def test_fp32_gives_pytorchs_tags_and_tokens(studies, reports, views):
    pairs = zip(studies, reports, strict=True)
    images = [image.path for s, report in pairs if report.reported_tags for image in s.images]
    network = Hierarchical.from_checkpoint(read_checkpoint(find_model("hierarchical")))
    exact = ratchet_trt.load("hierarchical", backend="cpu", precision="fp32")
    tokens = len(exact.generate(images[:views]).tokens)
    assert assert_as_pytorch(exact, network, images[:views], tokens=tokens).impression


def test_lungs_are_found_in_frontal_views_alone(studies, reports):
    found = {"frontal": [], "lateral": []}
    for study, report in zip(studies, reports, strict=True):
        for image, box in zip(study.images, report.lung_boxes, strict=True):
            found[image.view].append(box is not None)
    assert sum(found["frontal"]) >= len(found["frontal"]) - 1
    assert sum(found["lateral"]) <= 1


@pytest.mark.parametrize("shade", [0, 1])
def test_wide_borders_change_no_report(model, studies, reports, shade):
    for study, expected in zip(studies[:10], reports, strict=False):
        views = [ratchet_trt.read_image(image.path) for image in study.images]
        report = model.generate([np.pad(v, [(40,), (100,)], constant_values=shade) for v in views])
        assert report.text == expected.text
        assert report.abnormality == pytest.approx(expected.abnormality, abs=0.02)
        assert report.lung_box == tuple(np.add(expected.lung_box, (100, 40, 100, 40)))


def test_a_frontal_view_whose_lungs_are_missed_is_not_read_in_silence(model, shared, reports):
    image = ratchet_trt.read_image(shared / "data/iu-xray/images/CXR24_IM-0949-1001.jpg")
    screenshot = np.pad(image, [(0,), (100,)])
    screenshot[4:8, :30] = screenshot[4:8, -30:] = 1  # lettering, so the bars are not plain
    report = model.generate(screenshot)
    assert report.lung_box is None
    assert "lungs_not_found" in {warning.code for warning in report.warnings}
    with pytest.raises(ratchet_trt.ImageError, match="No lungs were found"):
        model.generate(screenshot, strict=True)
    assert not any(w.code == "lungs_not_found" for r in reports for w in r.warnings)


def test_the_lung_box_fits_patients_held_out(model, shared):
    _, held_out = read_lung_boxes(shared / "data/lung-boxes")
    reports = model.generate_many([box.path for box in held_out], max_tokens=1)
    assert mean_overlap([report.lung_box for report in reports], held_out) >= 0.8


def test_abnormal_studies_rank_higher(studies, reports):
    assert auroc([report.abnormality for report in reports], true_abnormality(studies)[0]) > 0.72


def test_a_study_that_it_judged_abnormal_is_not_called_normal(reports):
    unnamed = [r for r in reports if r.abnormality >= 0.5 and not r.reported_tags]
    assert {report.impression for report in unnamed} == {"The study is indeterminate."}
