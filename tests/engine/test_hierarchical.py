"""The hierarchical model in the engine, against its PyTorch definition."""

import dataclasses

import numpy as np
import pytest

import ratchet_trt
from ratchet_trt import ModelError, _engine, read_image
from ratchet_trt.convert import PUBLISHED, convert, random_checkpoint, read_checkpoint, write_model
from ratchet_trt.convert.hierarchical import framing
from ratchet_trt.convert.hierarchical.networks import Hierarchical
from support.hierarchical import SMALL, assert_as_pytorch, lively, small_with, study_of
from support.models import resealed

SHORT = {"min_tokens": 24, "max_tokens": 24}


@pytest.fixture
def load(tmp_path):
    def load(checkpoint, **options):
        write_model(checkpoint, tmp_path / "model.ratchet")
        return ratchet_trt.load(tmp_path / "model.ratchet", backend="cpu", **options)

    return load


@pytest.fixture(scope="module")
def checkpoint():
    return lively()


@pytest.fixture(scope="module")
def path(checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("hierarchical") / "small.ratchet"
    write_model(checkpoint, path)
    return path


@pytest.fixture(scope="module")
def model(path):
    return ratchet_trt.load(path, backend="cpu", threads=1)


def same(one, other):
    fields = ("token_ids", "logprobs", "tags", "abnormality", "lung_boxes")
    return all(getattr(one, name) == getattr(other, name) for name in fields) and np.array_equal(
        one.head_attention, other.head_attention
    )


@pytest.mark.parametrize("kernels", _engine.supported_kernels())
@pytest.mark.parametrize("views", [1, 2, 5])
def test_gives_pytorchs_tags_and_tokens(load, checkpoint, views, kernels, monkeypatch):
    monkeypatch.setenv("RATCHET_CPU_KERNELS", kernels)
    model, network = load(checkpoint), Hierarchical.from_checkpoint(checkpoint)
    assert kernels in model.execution
    report = assert_as_pytorch(model, network, study_of(views))
    assert len(report.tags) == 16
    assert 0 < len(report.reported_tags) < 16
    assert assert_as_pytorch(model, network, study_of(views), prefix="a b c\n").impression


def test_the_published_widths_give_pytorchs_tags_and_tokens(load):
    checkpoint = random_checkpoint(PUBLISHED["hierarchical"])
    network = Hierarchical.from_checkpoint(checkpoint)
    report = assert_as_pytorch(load(checkpoint), network, study_of(2), prefix="a b c\n")
    assert report.attention.shape == (24, 2, 10, 10)


@pytest.mark.parametrize(
    "changes",
    [{"impression_layers": None}, {"abnormality_threshold": 1.0}, {"heads": 1, "head_width": 40}],
    ids=["one decoder", "normal", "wide heads"],
)
def test_variants_match_pytorch(load, changes):
    checkpoint = lively(small_with(**changes))
    network = Hierarchical.from_checkpoint(checkpoint)
    assert_as_pytorch(load(checkpoint), network, study_of(2), prefix="a<pad> b\nc<pad>\n")


def test_a_normal_study_skips_the_tagger(load):
    checkpoint = lively(small_with(abnormality_threshold=1.0))
    checkpoint.weights["tagger.output.weight"][:] = 3e38  # it would overflow if it ran
    report = load(checkpoint).generate(study_of(2))
    assert report.tags == [("normal", pytest.approx(1 - report.abnormality))]
    assert report.reported_tags == []


@pytest.mark.parametrize(
    ("bias", "threshold", "warns"), [(5, 100, True), (5, -100, False), (-5, 100, False)]
)
def test_an_abnormal_study_never_reads_as_normal_in_silence(load, bias, threshold, warns):
    checkpoint = lively()
    checkpoint.weights["abnormality.output.bias"][:] = bias
    checkpoint.weights["tagger.thresholds"][:] = threshold
    codes = {warning.code for warning in load(checkpoint).generate(study_of(1)).warnings}
    assert ("unnamed_abnormality" in codes) == warns


def test_given_text_gets_the_warnings_that_are_true_of_it(load):
    checkpoint = lively()
    checkpoint.weights["tagger.thresholds"][:] = 100
    model, ours = load(checkpoint), {"unnamed_abnormality", "prefix_unjudged", "wording_unjudged"}

    def codes(report):
        return {warning.code for warning in report.warnings} & ours

    assert codes(model.generate(study_of(1))) == {"unnamed_abnormality"}
    assert codes(model.generate(study_of(1), prefix="Pneumothorax.")) == ours - {"wording_unjudged"}
    assert codes(model.generate(study_of(1), prefix="Pneumothorax.", top_k=5)) == ours
    assert not codes(model.explain(study_of(1), "Pneumothorax."))


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        ({"beam_size": 2}, True),
        ({"top_p": 0.9}, True),
        ({"min_tokens": 4}, True),
        ({"temperature": 0}, False),
        ({}, False),
    ],
)
def test_only_greedy_wording_goes_without_a_warning(model, options, warns):
    report = model.generate(study_of(1), max_tokens=8, **options)
    assert ("wording_unjudged" in {warning.code for warning in report.warnings}) == warns


def test_the_abnormality_is_the_mean_over_the_views(model):
    study = study_of(3)
    alone = [model.generate(image, max_tokens=1).abnormality for image in study]
    assert len(set(alone)) == 3
    assert model.generate(study, max_tokens=1).abnormality == pytest.approx(np.mean(alone))


def test_the_crop_is_the_lungs_with_a_margin(model):
    (image,) = study_of(1)
    report, pixels = model.generate(image, max_tokens=8), read_image(image)
    crop = report.views[0].crop
    assert crop == framing.crop_bounds(report.lung_box, pixels, SMALL.lung_margin)
    assert crop != (0, 0, *report.views[0].size)
    expected = framing.crop(pixels, report.lung_box, SMALL)
    np.testing.assert_allclose(model.preprocess(image), expected, atol=1e-5)
    for box in [*report.token_boxes, *report.views[0].patches]:
        assert crop[0] <= box[0] <= box[2] <= crop[2]
        assert crop[1] <= box[1] <= box[3] <= crop[3]


def test_without_lungs_the_whole_image_is_read(load):
    checkpoint = lively()
    for head in range(2):
        checkpoint.weights[f"lungs.heads.{head}.bias"][::5] = -20
    network = Hierarchical.from_checkpoint(checkpoint)
    report = assert_as_pytorch(load(checkpoint), network, study_of(1))
    assert report.lung_box is None
    assert report.views[0].crop == (0, 0, *report.views[0].size)


@pytest.mark.parametrize(
    ("padding", "is_cut"),
    [
        (((0, 0), (60, 60)), True),
        (((40, 0), (0, 90)), True),
        (((5, 5), (9, 9)), False),
        (((400, 400), (400, 400)), False),
    ],
)
def test_wide_borders_are_cut_as_in_pytorch(load, checkpoint, padding, is_cut):
    image = read_image(*study_of(1))
    padded = np.pad(image, padding, constant_values=0.5)
    model, network = load(checkpoint), Hierarchical.from_checkpoint(checkpoint)
    assert_as_pytorch(model, network, [padded])
    assert np.array_equal(model.preprocess(padded), model.preprocess(image)) == is_cut


def test_results_follow_the_callers_order_and_name_views_left_out(model):
    study = study_of(6)
    forwards, backwards = model.generate(study, **SHORT), model.generate(study[::-1], **SHORT)
    assert forwards.token_ids == backwards.token_ids
    assert forwards.lung_boxes == backwards.lung_boxes[::-1]
    assert np.array_equal(forwards.patch_map, backwards.patch_map[::-1])
    assert [view.crop is None for view in forwards.views] == [
        not m.any() for m in forwards.patch_map
    ]
    assert sum(view.crop is None for view in forwards.views) == 1
    assert "views_ignored" in {warning.code for warning in forwards.warnings}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_batches_threads_drafts_and_streams_change_nothing(path, precision):
    one = ratchet_trt.load(path, backend="cpu", precision=precision, threads=1)
    three = ratchet_trt.load(path, backend="cpu", precision=precision, threads=3)
    studies = [study_of(1 + seed % 3, seed) for seed in range(18)]
    alone = [one.generate(study, draft=False, **SHORT) for study in studies]
    assert len({len(report.findings) for report in alone}) > 2  # so a pass mixes the sections
    assert any(report.impression for report in alone)
    together = three.generate_many(studies, **SHORT)
    assert all(same(*pair) for pair in zip(alone, together, strict=True))
    assert all(
        same(three.stream(s, **SHORT).report, r) for s, r in zip(studies, alone, strict=True)
    )
    assert one.verify(12).passed


def test_beams_and_explanations_keep_each_sections_cache(model):
    for seed in range(4):
        study = study_of(2, seed)
        report = model.generate(study, beam_size=5, **SHORT)
        logits = model.logits(study, [1, *report.token_ids[:-1]])
        logprobs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        assert report.logprobs == pytest.approx(logprobs[range(24), report.token_ids], abs=1e-4)
    explained = model.explain(study, "The heart is large.\nCardiomegaly.")
    assert (explained.findings, explained.impression) == ("The heart is large.", "Cardiomegaly.")
    assert explained.attention.sum(axis=(1, 2, 3)) == pytest.approx(1, abs=1e-4)
    assert explained.tags == report.tags


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_narrowing_on_saving_and_on_loading_agree(path, precision, tmp_path):
    convert(path, tmp_path / "narrow.ratchet", precision=precision)
    early = ratchet_trt.load(tmp_path / "narrow.ratchet", backend="cpu")
    late = ratchet_trt.load(path, backend="cpu", precision=precision)
    assert same(early.generate(study_of(2), **SHORT), late.generate(study_of(2), **SHORT))


@pytest.mark.parametrize("kernels", _engine.supported_kernels())
@pytest.mark.parametrize("gain", [1e-3, 1, 1e3])
def test_fp16_rounds_no_more_than_its_weights_do(load, tmp_path, kernels, gain, monkeypatch):
    """Some kernels then multiply in int16, which must hold at any size of the activations."""
    monkeypatch.setenv("RATCHET_CPU_KERNELS", kernels)
    checkpoint = lively()
    for network in ("encoder", "patches"):
        checkpoint.weights[f"{network}.tail.second.depthwise.weight"] *= np.float32(gain)
        checkpoint.weights[f"{network}.tail.second.conv.weight"] /= np.float32(gain)
    write_model(checkpoint, tmp_path / "narrow.ratchet", precision="fp16")
    rounded = Hierarchical.from_checkpoint(read_checkpoint(tmp_path / "narrow.ratchet"))
    model = load(checkpoint, precision="fp16")
    assert_as_pytorch(model, rounded, study_of(2), tokens=4, tolerance=2e-3)


def test_a_model_file_is_a_checkpoint_again(model, path):
    assert read_checkpoint(path).architecture == SMALL
    assert_as_pytorch(model, Hierarchical.from_checkpoint(read_checkpoint(path)), study_of(2))


@pytest.mark.parametrize(
    ("tensor", "blamed"),
    [
        ("lungs.heads.0.weight", "the lung finder"),
        ("encoder.tail.second.conv.weight", "CRFENet"),
        ("patches.embedding.weight", "ADNet"),
        ("tagger.attention.value.weight", "TCNet"),
    ],
)
def test_an_overflow_is_an_error_and_never_a_normal_study(load, checkpoint, tensor, blamed):
    huge = np.full_like(checkpoint.weights[tensor], 2e38)
    model = load(dataclasses.replace(checkpoint, weights=checkpoint.weights | {tensor: huge}))
    with pytest.raises(ModelError, match=rf"model\.ratchet: {blamed} overflowed"):
        model.generate(study_of(1))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("patches", "step_down"), 12, "step_down"),
        (("tagger", "top"), 22, "top"),
        (("lungs", "outputs"), [1], "whole anchors"),
        (("lungs", "outputs"), [99], "all of the network's output"),
        (("lungs", "outputs"), [4], "lungs.anchors"),
        (("encoder", "steps", 2, "stride"), 2, "windows match"),
        (("encoder", "steps", 2, "add"), True, "max pooling"),
        (("encoder", "steps", 5, "overhang"), False, "windows match"),
        (("decoder", "impression_layers"), 1, "no use for tensor"),
        (("tokens", "impression"), None, "impression"),
    ],
)
def test_a_wrong_config_is_refused(path, tmp_path, place, value, message):
    def edit(_tensors, metadata):
        part = metadata["config"]
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = value

    with pytest.raises(ModelError, match=message):
        ratchet_trt.load(resealed(path, tmp_path / "wrong.ratchet", edit))
