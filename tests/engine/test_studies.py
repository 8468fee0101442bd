"""Which views a model of several reads, and what it says about each."""

import dataclasses
import itertools
import re
from importlib.resources import files

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

import ratchet_trt
from ratchet_trt import ImageError, ModelError, read_image
from ratchet_trt.convert import random_checkpoint, read_checkpoint
from ratchet_trt.convert.drafts import draft_table
from ratchet_trt.convert.networks import Ratchet
from support import assert_same_report
from support.images import dicom, encoded, no_chest, phantom
from support.markers import BRIGHT, centre, marked, peak, pointing, warmth
from support.models import ODD_SIZES, attentive, reading, resealed, scripted

FEW = {"min_tokens": 9, "max_tokens": 9}
VIEWS = [phantom(seed) for seed in range(3)]


@pytest.fixture(scope="module")
def chest():
    picture = Image.fromarray(read_image(files("data_store") / "data" / "RG1_J2KI.dcm")).reduce(8)
    return np.rint(255 * np.asarray(picture)).astype(np.uint8)


@pytest.fixture
def lateral(chest):
    return dicom(chest, ViewPosition="LL")


@pytest.fixture
def reader(load_checkpoint):
    return lambda views: load_checkpoint(scripted(["Fine"], views=views), threads=1)


def read(report):
    return [index for index, view in enumerate(report.views) if view.grid]


@pytest.mark.parametrize(("precision", "atol"), [("fp32", 1e-4), ("fp16", 5e-3), ("int8", 0.1)])
@pytest.mark.parametrize("size", ["narrow heads", "wide heads"])  # the second is folded
@torch.no_grad()
def test_each_precision(size, precision, atol, load_checkpoint, tmp_path):
    checkpoint = reading(3, random_checkpoint(ODD_SIZES[size]))
    model = load_checkpoint(checkpoint, saved_as=precision, threads=1)
    network = Ratchet.from_checkpoint(read_checkpoint(tmp_path / "model.ratchet"))
    tokens = [1, 40, 0, 7]
    for study in (VIEWS, VIEWS[1:]):
        expected, _ = network(torch.tensor(model.preprocess(study))[None], torch.tensor([tokens]))
        assert_allclose(model.logits(study, tokens), expected[0], atol=atol)
    assert model.verify(4).passed


def test_order_batches_drafts_and_spare_room_change_no_bit(load_checkpoint):
    checkpoint = attentive()
    alone = load_checkpoint(checkpoint, threads=1).generate(VIEWS[0], **FEW)
    model = load_checkpoint(reading(3, checkpoint), threads=1)
    whole = model.generate(VIEWS, **FEW)
    assert whole.logprobs != alone.logprobs
    for order in itertools.permutations(range(3)):
        report = model.generate([VIEWS[index] for index in order], **FEW)
        assert report.logprobs == whole.logprobs
        assert np.array_equal(report.head_attention, whole.head_attention[:, :, order])

    drafting = dataclasses.replace(checkpoint, drafts=draft_table([whole.token_ids] * 9))
    model = load_checkpoint(reading(3, drafting), threads=1)
    reports = list(model.generate_many([VIEWS, VIEWS[0]], **FEW))
    assert reports[0].passes < 9
    assert_same_report(reports[0], whole)
    assert_same_report(reports[1], alone)


@pytest.mark.parametrize("bright", [0, 1])
def test_evidence_follows_the_view_that_holds_it(load_checkpoint, bright):
    dark, dark_box = 1 - bright, (250, 200, 300, 250)
    views = {bright: marked().clip(min=128), dark: marked().clip(max=128)[::2, ::2]}
    model = load_checkpoint(reading(2, pointing()), threads=1)
    report = model.generate([views[0], views[1]], strict=False)

    assert [(s.image, s.box) for s in report.sentences] == [(bright, BRIGHT), (dark, dark_box)]
    assert report.token_images == [bright] * 5 + [dark] * 3 + [bright] * 2
    assert report.token_boxes == [BRIGHT] * 5 + [dark_box] * 3 + [BRIGHT] * 2
    assert peak(report.attention_map(token=6)) == pytest.approx(centre(dark_box), abs=2)
    assert report.attention_map(token=6, head=1).shape == (350, 350)
    ys, xs = np.nonzero(warmth(report.overlay(sentence=1)) > 200)
    assert (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) == dark_box

    elsewhere = warmth(report.overlay(sentence=1, image=bright))
    assert peak(elsewhere) == pytest.approx(centre(BRIGHT), abs=4)
    assert elsewhere.max() < 200  # it has no box


def test_a_word_whose_tokens_attend_to_two_views(load_checkpoint):
    checkpoint = scripted(["A", "b", "c"], views=2)
    checkpoint.weights["decoder.layers.1.cross_attention.query.weight"][:, 3] = -2  # for "b"
    study = [marked().clip(max=128), marked().clip(min=128)]
    report = load_checkpoint(checkpoint, threads=1).generate(study, strict=False)
    assert report.token_images == [1, 0, 1]
    (shown,) = re.findall(r'class="word".*?data-image="(.)" data-box="(.*?)"', report.to_html())
    assert shown == ("1", " ".join(map(str, BRIGHT)))


def test_a_lateral_view_is_preferred_to_a_second_frontal_one(reader, chest, lateral):
    study = [no_chest(), lateral, np.rot90(chest), chest]
    for views, indices, named in ((2, [1, 3], "2 and 4"), (3, [1, 2, 3], "2, 3 and 4")):
        model = reader(views)
        report = model.generate(study)
        assert (model.max_views, read(report)) == (views, indices)
        assert report.warnings[0].code == "views_ignored"
        assert f"read views {named} of 4" in report.warnings[0].message
        assert np.flatnonzero(report.attention.sum(axis=(0, 2, 3))).tolist() == indices
        assert np.array_equal(
            model.preprocess(study), [model.preprocess(study[index]) for index in indices]
        )
    assert read(reader(2).generate([chest, chest, lateral])) == [0, 2]
    assert read(reader(2).generate([dicom(no_chest(), ViewPosition="LL"), chest, chest])) == [1, 2]


def test_a_lateral_view_is_wrong_only_without_a_frontal_one(reader, chest, lateral):
    model = reader(3)
    assert model.generate([lateral, chest, lateral], strict=True).warnings == []
    for study, codes in (
        (lateral, ["wrong_view"]),
        ([lateral, lateral], ["wrong_view"] * 2),
        ([no_chest(), lateral], ["views_ignored", "wrong_view"]),
    ):
        assert [warning.code for warning in model.generate(study).warnings] == codes


def test_what_is_no_chest_or_a_raw_copy_takes_no_spare_place(reader, chest):
    model, alone = reader(3), reader(3).generate(chest)
    raw = dicom(phantom(), PresentationIntentType="FOR PROCESSING")
    report = model.generate([dicom(chest, BodyPartExamined="HIP"), raw, chest])
    assert (read(report), report.logprobs) == ([2], alone.logprobs)
    assert [view.is_chest for view in report.views] == [False, True, True]
    (warning,) = report.warnings
    assert warning.message.endswith("View 1 is not a chest radiograph.")
    assert [warning.code for warning in model.generate(raw).warnings] == ["unprocessed"]


def test_a_second_frontal_exposure_is_read_or_named(reader, chest, lateral):
    def named(views, study):
        warnings = reader(views).generate(study).warnings
        return [w.message[:6] for w in warnings if w.code == "frontal_ignored"]

    second = np.rot90(phantom())
    assert named(1, [second, chest]) == named(2, [second, lateral, chest]) == ["View 1"]
    assert named(2, [second, chest]) == named(1, [lateral, chest]) == named(1, [chest] * 2) == []


def test_a_warning_names_its_view(reader, chest, lateral, tmp_path):
    model, file = reader(4), tmp_path / "negative.png"
    file.write_bytes(encoded(255 - chest))
    study = [lateral, no_chest(), file, chest]
    warnings = model.generate(study, strict=False).warnings
    named = [(w.code, w.message.split(":")[0]) for w in warnings]
    assert named == [("inverted", "View 3"), ("not_chest", "View 2")]
    with pytest.raises(ImageError, match=r"negative\.png.*: View 3: The image looks like a neg"):
        model.generate(study, strict=True)


def test_the_number_of_views_in_a_file(tiny_file, tmp_path):
    def load(edit):
        file = resealed(tiny_file, tmp_path / "edited.ratchet", lambda _, m: edit(m["config"]))
        return ratchet_trt.load(file, backend="cpu", threads=1)

    assert load(lambda config: config.update(views=3)).max_views == 3
    for views in (0, 65, "2"):
        with pytest.raises(ModelError, match=r"config\.views.*from 1 to 64"):
            load(lambda config, views=views: config.update(views=views))
