import itertools
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ratchet_trt
from ratchet_trt import BackendError, ImageError, ModelError
from ratchet_trt.convert import random_checkpoint
from support import assert_same_report
from support.images import encoded, no_chest, phantom
from support.models import TINY, scripted

PIECES = [
    "Heart",
    " 1",
    ".",
    "5",
    " cm",
    ".",
    " See",
    " Dr",
    ".",
    " X",
    ".",
    "\n",
    "1",
    ".",
    " Fine",
]


def test_text_sections_and_sentences(load_checkpoint):
    model = load_checkpoint(scripted(PIECES, impression_token=3 + PIECES.index("\n")))
    report = model.generate(phantom())
    assert report.tokens == PIECES
    assert report.text == str(report) == "Heart 1.5 cm. See Dr. X.\n1. Fine"
    assert (report.findings, report.impression) == ("Heart 1.5 cm. See Dr. X.", "1. Fine")
    assert [s.text for s in report.sentences] == ["Heart 1.5 cm.", "See Dr. X.", "1. Fine"]
    assert report.sentences[1].confidence == pytest.approx(math.exp(np.mean(report.logprobs[6:11])))
    assert report.stop_reason == "end"
    assert report.warnings == []
    assert model.generate(phantom(), max_tokens=2).impression == ""


def test_fields_that_a_model_lacks_are_none(tiny):
    report = tiny.generate(phantom())
    assert (report.findings, report.impression, report.tags, report.abnormality) == (None,) * 4
    assert list(report.timings) == ["read", "preprocess", "encode", "decode"]
    assert json.loads(json.dumps(report.to_dict()))["token_ids"] == report.token_ids


def test_a_cut_off_report_says_so(load_checkpoint):
    report = load_checkpoint(scripted(PIECES)).generate(phantom(), max_tokens=3)
    assert (report.text, report.stop_reason) == ("Heart 1.", "limit")
    assert [warning.code for warning in report.warnings] == ["cut_off"]


def test_an_empty_report(load_checkpoint):
    model = load_checkpoint(scripted([]))
    report = model.generate(phantom())
    assert (report.text, report.sentences, report.attention.shape) == ("", [], (0, 1, 7, 7))
    assert list(model.stream(phantom())) == []


def test_min_tokens_bans_the_end_but_not_its_probability(load_checkpoint):
    report = load_checkpoint(scripted(["a"])).generate(phantom(), min_tokens=2, max_tokens=2)
    assert len(report.token_ids) == 2
    assert 2 not in report.token_ids
    assert report.logprobs[0] > -0.1 > -5 > report.logprobs[1]


def test_the_longest_report(tiny):
    assert len(tiny.generate(phantom(), min_tokens=256, max_tokens=256).tokens) == 256


@pytest.mark.parametrize("resize", ["bilinear", "nearest", "area"])
@pytest.mark.parametrize(
    ("shape", "cell"),
    [
        ((700, 500), (300, 100, 400, 200)),
        ((300, 700), (100, 200, 200, 300)),
        ((700, 400), (0, 0, 50, 100)),
    ],
)
def test_a_box_is_in_the_pixels_as_given(load_checkpoint, resize, shape, cell):
    left, top, right, bottom = cell
    image = np.zeros(shape, np.uint8)
    image[top + 10 : bottom - 10, left + 10 : right - 10] = 255
    (sentence,) = (
        load_checkpoint(scripted(["Here"], resize=resize)).generate(image, strict=False).sentences
    )
    assert sentence.box == pytest.approx(cell, abs=4)


def test_a_study_is_read_from_its_symmetric_view(tiny):
    lateral = no_chest(1)
    frontal = np.hstack([no_chest(2), no_chest(2)[:, ::-1]])
    alone = tiny.generate([frontal], strict=False, max_tokens=9)
    assert "views_ignored" not in [warning.code for warning in alone.warnings]
    for index, views in enumerate([(frontal, lateral), [lateral, frontal]]):
        report = tiny.generate(views, strict=False, max_tokens=9)
        assert report.logprobs == alone.logprobs
        assert np.array_equal(report.attention[:, index], alone.attention[:, 0])
        assert not report.attention[:, 1 - index].any()
        assert {sentence.image for sentence in report.sentences} == {index}
        assert report.warnings[0].code == "views_ignored"


def test_stream_gives_the_same_report(tiny):
    stream = tiny.stream(phantom())
    pieces = list(stream)
    assert len(pieces) > 1
    assert "".join(pieces) == stream.report.text
    assert_same_report(stream.report, tiny.generate(phantom()))


def test_stream_keeps_a_split_character_whole(load_checkpoint):
    model = load_checkpoint(scripted(["37", "Â", "°", "Â"]))
    assert list(model.stream(phantom())) == ["37", "°", "\ufffd"]
    assert model.generate(phantom()).tokens == ["37", "", "°", "\ufffd"]


def test_stream_loses_no_text_when_its_report_is_read_early(load_checkpoint):
    stream = load_checkpoint(scripted(PIECES)).stream(phantom())
    first, report = next(stream), stream.report
    assert first + "".join(stream) == report.text == "".join(PIECES)


def test_many_open_streams_do_not_block_each_other(tiny):
    streams = [tiny.stream(phantom(seed), max_tokens=8) for seed in range(40)]
    for seed, stream in enumerate(streams):
        assert "".join(stream) == tiny.generate(phantom(seed), max_tokens=8).text


@given(st.lists(st.integers(0, 255) | st.sampled_from([0x80, 0xA0, 0xE0, 0xED, 0xF0, 0xF4])))
def test_any_bytes_decode_as_in_python(tiny, data):
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    order = visible + [byte for byte in range(256) if byte not in visible]
    assert tiny.decode(5 + order.index(byte) for byte in data) == bytes(data).decode(
        errors="replace"
    )


def test_generate_many_raises_in_turn_or_returns_the_error(tiny):
    studies = [phantom(0), b"not an image", [], phantom(1)]
    results = list(tiny.generate_many(studies, errors="return"))
    assert [type(result) for result in results[1:3]] == [ImageError, ImageError]
    assert_same_report(results[3], tiny.generate(phantom(1)))

    reports = tiny.generate_many(studies)
    assert_same_report(next(reports), results[0])
    with pytest.raises(ImageError, match="not an image"):
        next(reports)


def test_generate_many_is_lazy(tiny):
    endless = itertools.repeat(phantom())
    assert next(tiny.generate_many(endless, max_tokens=2)).tokens


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 0},
        {"max_tokens": 257},
        {"max_tokens": 2**40},
        {"max_tokens": 1.5},
        {"max_tokens": True},
        {"min_tokens": -1},
        {"min_tokens": 129},
        {"max_token": 5},
    ],
)
def test_a_bad_option_is_refused_at_the_call(tiny, options):
    for call in (tiny.generate, tiny.generate_many, tiny.stream):
        with pytest.raises(ValueError, match=next(iter(options))):
            call([phantom()], **options)


def test_other_bad_arguments(tiny):
    for image in ("chest.png", phantom(), np.dstack([phantom()] * 3)):
        with pytest.raises(ValueError, match="use generate"):
            tiny.generate_many(image)
    with pytest.raises(ValueError, match="errors must be"):
        tiny.generate_many([], errors="ignore")
    with pytest.raises(ValueError, match="0 to 299"):
        tiny.logits(phantom(), [1, 300])
    with pytest.raises(ValueError, match="start token"):
        tiny.logits(phantom(), [5])
    with pytest.raises(ImageError, match="too narrow"):
        tiny.generate(phantom(rows=2, columns=500))


@pytest.mark.parametrize(
    "options", [{"backend": "gpu"}, {"precision": "int4"}, {"threads": 0}, {"device": -1}]
)
def test_bad_load_options(tiny_file, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ratchet_trt.load(tiny_file, **options)


def test_a_named_back_end_or_kernel_works_or_raises(tiny_file, monkeypatch):
    with pytest.raises(BackendError, match="GPU"):
        ratchet_trt.load(tiny_file, backend="cuda", device=99)
    monkeypatch.setenv("RATCHET_CPU_KERNELS", "abacus")
    with pytest.raises(BackendError, match=r"abacus.*portable"):
        ratchet_trt.load(tiny_file, backend="cpu")


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "layer", ["decoder.layers.0.ffn_up", "decoder.layers.1.cross_attention.value"]
)
def test_an_overflow_is_an_error_and_never_a_report(load_checkpoint, kernels, precision, layer):
    checkpoint = random_checkpoint(TINY)
    checkpoint.weights[f"{layer}.weight"] *= 1e30
    with pytest.raises(ModelError, match=r"model\.ratchet: the network overflowed"):
        load_checkpoint(checkpoint, precision=precision).generate(phantom())


def test_closing(tiny_file):
    with ratchet_trt.load(tiny_file, backend="cpu") as model:
        stream = model.stream(phantom())
        expected = model.generate(phantom()).text
    assert "".join(stream) == expected
    with pytest.raises(ModelError, match="closed"):
        model.generate(phantom())


def test_generating_and_converting_import_no_heavy_package(tmp_path, tiny_file):
    (tmp_path / "chest.png").write_bytes(encoded(phantom()))
    program = f"""
import sys, ratchet_trt, ratchet_trt.convert
ratchet_trt.convert.convert({str(tiny_file)!r}, "again.ratchet", precision="int8")
ratchet_trt.load("again.ratchet", backend="cpu").generate("chest.png")
print(sorted({{"torch", "pydicom", "typer"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).strip() == b"[]"
