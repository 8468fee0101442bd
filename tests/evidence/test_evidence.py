import dataclasses
import json
import pickle

import numpy as np
import pytest

from ratchet_trt import ImageError, Report, Sentence
from support.images import encoded, no_chest, phantom
from support.markers import BRIGHT, DARK, centre, marked, peak, pointing, warmth
from support.models import scripted


@pytest.mark.parametrize("resize", ["bilinear", "nearest", "area"])
@pytest.mark.parametrize(
    ("shape", "cell"),
    [
        ((700, 500), (300, 100, 400, 200)),
        ((300, 700), (100, 100, 200, 200)),
        ((1400, 801), (100, 1000, 300, 1200)),
        ((161, 210), (150, 35, 180, 65)),
    ],
)
def test_a_marker_is_found_in_the_pixels_as_given(load_checkpoint, resize, shape, cell):
    left, top, right, bottom = cell
    slack = max(shape) // 100
    image = np.zeros(shape, np.uint8)
    image[top + slack : bottom - slack, left + slack : right - slack] = 255
    report = load_checkpoint(scripted(["Here"], resize=resize)).generate(image, strict=False)

    assert report.token_boxes[0] == pytest.approx(cell, abs=slack)
    attention, picture = report.attention_map(token=0), report.overlay()
    assert attention.shape == picture.size[::-1] == shape
    assert peak(attention) == pytest.approx(centre(cell), abs=slack)
    assert peak(warmth(picture)) == pytest.approx(centre(cell), abs=slack)
    assert peak(np.asarray(picture)[..., 2]) == pytest.approx(centre(cell), abs=slack)


def test_each_token_and_sentence_has_its_own_evidence(load_checkpoint):
    report = load_checkpoint(pointing()).generate(marked(), strict=False)
    assert report.token_boxes == [BRIGHT] * 5 + [DARK] * 3 + [BRIGHT] * 2
    assert [(s.token_range, s.box) for s in report.sentences] == [((0, 4), BRIGHT), ((5, 10), DARK)]
    assert report.token_confidences == pytest.approx(np.exp(report.logprobs))
    assert peak(report.attention_map(token=6)) == pytest.approx(centre(DARK), abs=2)
    assert peak(report.attention_map(token=-1)) == pytest.approx(centre(BRIGHT), abs=2)
    of_tokens = [report.attention_map(token=token) for token in range(5, 10)]
    assert np.allclose(report.attention_map(sentence=1), np.mean(of_tokens, axis=0), atol=1e-3)


def test_one_head(load_checkpoint):
    report = load_checkpoint(pointing(heads=2)).generate(marked(), strict=False)
    assert peak(report.attention_map(token=6, head=2)) == pytest.approx(centre(DARK), abs=2)
    assert peak(report.attention_map(token=6, head=1)) == pytest.approx(centre(BRIGHT), abs=2)
    assert peak(warmth(report.overlay(token=6, head=2))) == pytest.approx(centre(DARK), abs=2)


def test_an_overlay_draws_the_box_of_a_sentence_or_token(load_checkpoint):
    report = load_checkpoint(pointing()).generate(marked(), strict=False)
    for picture, box in ((report.overlay(sentence=1), DARK), (report.overlay(token=0), BRIGHT)):
        ys, xs = np.nonzero(warmth(picture) > 200)
        assert (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) == box
    assert warmth(report.overlay()).max() < 200


def test_several_views(tiny):
    lateral, frontal = no_chest(1), np.hstack([no_chest(2), no_chest(2)[:, ::-1]])
    report = tiny.generate([lateral, frontal], strict=False, max_tokens=5)
    assert [view.size for view in report.views] == [(70, 90), (140, 90)]
    assert report.overlay() == tiny.generate(frontal, strict=False, max_tokens=5).overlay()
    assert not report.attention_map(image=0).any()
    assert np.array_equal(report.overlay(sentence=0, image=0), np.dstack([lateral] * 3))


def test_an_empty_report_draws_the_plain_image(load_checkpoint):
    report = load_checkpoint(scripted([])).generate(phantom())
    assert np.array_equal(report.overlay(), np.dstack([phantom()] * 3))
    assert "wrote nothing" in report.to_html()


def test_a_report_keeps_a_small_copy_of_its_image(tiny):
    image = phantom(0, 2001, 1503) / np.float32(255)
    stream = tiny.stream(image, max_tokens=4)
    report = tiny.generate(image, strict=False, max_tokens=4)
    picture = report.overlay()
    image[:] = 0
    saved = pickle.dumps(report)
    assert len(saved) < 300_000
    assert pickle.loads(saved).overlay() == stream.report.overlay() == picture


def test_the_study_gives_back_the_full_detail(load_checkpoint):
    image = marked()
    image[600:, :100:2] = 100
    report = load_checkpoint(pointing()).generate(image, strict=False)
    sharp = np.asarray(report.overlay(study=encoded(image)))
    assert np.array_equal(sharp[600:, :100, 0], image[600:, :100])
    assert not np.array_equal(sharp, report.overlay())
    for other in (image[:, ::-1], image[1:], [image, image]):
        for draw in (report.overlay, report.to_html):
            with pytest.raises(ImageError, match="not what this report was written for"):
                draw(study=other)


@pytest.mark.parametrize(
    "choice",
    [
        {"sentence": 9},
        {"token": 4},
        {"token": -5},
        {"token": 1.0},
        {"head": 4},
        {"image": 1},
        {"sentence": 0, "token": 0},
    ],
)
def test_a_bad_choice_is_named(tiny, choice):
    report = tiny.generate(phantom(), min_tokens=4, max_tokens=4)
    with pytest.raises(ValueError, match=next(iter(choice))):
        report.overlay(**choice)


def test_json_has_the_boxes_and_no_picture(load_checkpoint):
    values = json.loads(
        json.dumps(load_checkpoint(pointing()).generate(marked(), strict=False).to_dict())
    )
    assert values["token_boxes"][6] == list(DARK)
    assert values["sentences"][1]["token_range"] == [5, 10]
    assert "views" not in values


def test_a_report_built_without_the_evidence(tiny):
    report = tiny.generate(phantom(), max_tokens=4)
    first = report.sentences[0]
    assert Sentence(first.text, first.confidence, first.image, first.box) == first
    bare = Report(*(getattr(report, field.name) for field in dataclasses.fields(Report)[:12]))
    assert bare._repr_html_() is None
    with pytest.raises(ValueError, match="no views"):
        bare.overlay()
