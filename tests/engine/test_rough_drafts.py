"""Drafts by int8 weights, which the file's own weights check. They must change no bit."""

import pytest

import ratchet_trt
from ratchet_trt.convert import random_checkpoint, write_model
from support import assert_same_report
from support.hierarchical import lively, small_with, study_of
from support.images import phantom
from support.models import attentive, tiny_with

# Just enough weights for the engine to keep rough ones.
SIZES = {"width": 130, "ffn_width": 16_201}
LARGE = tiny_with(**SIZES, image_size=32)
IMAGES = [phantom(seed) for seed in range(5)]


def exactly(tokens):
    return {"min_tokens": tokens, "max_tokens": tokens}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("rough") / "large.ratchet"
    write_model(attentive(LARGE), path)
    return path


@pytest.fixture(scope="module")
def model(file):
    return ratchet_trt.load(file, backend="cpu")


def checked(model, study, **options):
    report = model.generate(study, **options)
    assert_same_report(report, model.generate(study, draft=False, **options))
    return report


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_pass_checks_many_tokens(kernels, precision, file):
    model = ratchet_trt.load(file, backend="cpu", precision=precision)
    assert checked(model, IMAGES[0], **exactly(60)).passes <= 6  # n-grams fill at most 8 rows


@pytest.mark.parametrize(
    "options",
    [{"top_k": 3, "seed": 1}, {"temperature": 2, "seed": 2}, {"prefix": "No<pad> a"}, {}],
)
def test_samples_prefixes_and_batches(model, options):
    options = {"max_tokens": 30, **options}
    expected = list(model.generate_many(IMAGES, draft=False, **options))
    assert len({report.text for report in expected}) > 1
    for size in range(1, 6):
        reports = model.generate_many(IMAGES[:size], **options)
        for report, plain in zip(reports, expected[:size], strict=True):
            assert_same_report(report, plain)


@pytest.mark.parametrize("tokens", [1, 2, 47, 48, 49, 256])
def test_every_limit(model, tokens):
    assert len(checked(model, IMAGES[1], **exactly(tokens)).token_ids) == tokens


def test_the_end_token_ends_a_draft(model, load_checkpoint):
    ids = model.generate(IMAGES[0], **exactly(40)).token_ids
    last_new = max(ids, key=ids.index)
    checkpoint = attentive(LARGE)
    for part in ("weight", "bias"):
        array = checkpoint.weights[f"decoder.output.{part}"]
        array[[2, last_new]] = array[[last_new, 2]]
    report = checked(load_checkpoint(checkpoint), IMAGES[0])
    assert (report.token_ids, report.stop_reason) == (ids[: ids.index(last_new)], "end")


def test_a_stream_and_a_second_report_are_the_same(model):
    first = model.generate(IMAGES[2], **exactly(70))
    model.generate(IMAGES[3], max_tokens=20)
    stream = model.stream(IMAGES[2], **exactly(70))
    assert "".join(stream) == first.text
    assert_same_report(stream.report, first)
    assert stream.report.passes == first.passes


def test_weights_that_int8_ruins(load_checkpoint):
    checkpoint = attentive(LARGE)
    weights = checkpoint.weights
    for layer in range(LARGE.layers):  # an outlier on an input that is always zero
        name = f"decoder.layers.{layer}.ffn"
        weights[f"{name}_up.weight"][0], weights[f"{name}_up.bias"][0] = 0, -1
        weights[f"{name}_down.weight"][:, 0] = 1e4
    rounded = load_checkpoint(checkpoint, precision="int8").generate(IMAGES[0], **exactly(40))
    assert checked(load_checkpoint(checkpoint), IMAGES[0], **exactly(40)).text != rounded.text


def test_close_calls_do_not_keep_drafts_short(load_checkpoint):
    """Random logits hardly vary, so rounding that was left uncorrected would swap many."""
    model = load_checkpoint(random_checkpoint(tiny_with(layers=6, width=256, ffn_width=2800)))
    assert sum(checked(model, image, **exactly(128)).passes for image in IMAGES[:3]) <= 18


def test_folded_attention(load_checkpoint):
    model = load_checkpoint(attentive(tiny_with(**SIZES, image_size=32, heads=2, head_width=130)))
    assert checked(model, IMAGES[0], **exactly(60)).passes <= 6


def test_a_draft_that_crosses_into_the_impression(load_checkpoint):
    model = load_checkpoint(lively(small_with(**SIZES, layers=2, impression_layers=1)))
    reports = [checked(model, study_of(2, seed), **exactly(24)) for seed in range(3)]
    reports.append(checked(model, study_of(1), prefix="a\nb", **exactly(24)))
    assert any(report.impression for report in reports)
    assert sum(report.passes for report in reports) <= 12
