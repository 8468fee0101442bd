"""The engine and the PyTorch definition against results recorded by the authors' own code."""

import json
import lzma
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ratchet_trt
from ratchet_trt.convert import convert, read_checkpoint
from ratchet_trt.convert.networks import Ratchet
from support import VARIANTS

IMAGES = ("portrait", "landscape", "small")


@pytest.fixture(scope="module", params=VARIANTS)
def case(request, shared, checkouts, tmp_path_factory):
    folder = shared / "conformance" / request.param
    file = tmp_path_factory.mktemp("converted") / "model.ratchet"
    convert(checkouts[request.param], file)
    return SimpleNamespace(
        variant=request.param,
        file=file,
        image=lambda name: folder / "images" / f"{name}.png",
        expected=json.loads((folder / "expected.json").read_text()),
        arrays=np.load(folder / "expected.npz"),
    )


@pytest.fixture
def model(case, kernels):
    return ratchet_trt.load(case.file, backend="cpu")


@pytest.mark.parametrize("name", IMAGES)
def test_report(case, model, name):
    expected = case.expected["images"][name]
    report = model.generate(case.image(name), max_tokens=case.expected["max_new_tokens"])
    assert report.token_ids == expected["token_ids"]
    assert report.text == expected["text"]
    assert report.stop_reason == ("end" if expected["ended_by_eos"] else "limit")

    count = len(report.token_ids)
    attention = case.arrays[f"{name}.cross_attention"][:count].reshape(count, -1, 1, 7, 7)
    assert_allclose(report.head_attention, attention, atol=1e-4, rtol=0)
    assert_allclose(report.attention, attention.mean(axis=1), atol=1e-4, rtol=0)

    logits = case.arrays[f"{name}.logits"]
    given = [1, *report.token_ids][: len(logits)]
    assert_allclose(model.logits(case.image(name), given), logits, atol=1e-3, rtol=0)
    logprobs = torch.tensor(logits).log_softmax(1)[range(count), report.token_ids]
    assert_allclose(report.logprobs, logprobs, atol=1e-3, rtol=0)
    assert_allclose(model.preprocess(case.image(name)), case.arrays[f"{name}.input"], atol=2e-7)


def test_longest_input(case, model):
    logits = model.logits(case.image("portrait"), case.arrays["long.token_ids"])
    assert_allclose(logits[-8:], case.arrays["long.logits"], atol=1e-3, rtol=0)


def test_pad_tokens(case, model):
    logits = model.logits(case.image("portrait"), case.arrays["pad.token_ids"])
    # No key/value cache can match tf2023 at a second pad; docs/convert.md says why.
    rows = [row for row in range(8) if (case.variant, row) != ("tf2023", 5)]
    assert_allclose(logits[rows], case.arrays["pad.logits"][rows], atol=1e-3, rtol=0)


def test_decoding_text(case):
    model = ratchet_trt.load(case.file, backend="cpu")
    for example in case.expected["decode_examples"]:
        assert model.decode(example["ids"]) == example["text"]


@pytest.mark.parametrize("source", ["checkpoint", "model file"])
@torch.no_grad()
def test_pytorch_definition(case, checkouts, source):
    path = checkouts[case.variant] if source == "checkpoint" else case.file
    network = Ratchet.from_checkpoint(read_checkpoint(path))
    for name in IMAGES:
        image = torch.tensor(case.arrays[f"{name}.input"])[None, None]
        expected = case.arrays[f"{name}.logits"]
        given = [1, *case.arrays[f"{name}.token_ids"]][: len(expected)]
        logits, attention = network(image, torch.tensor([given]))
        assert_allclose(network.encode(image)[0], case.arrays[f"{name}.encoder"], atol=1e-4)
        assert_allclose(logits[0], expected, atol=1e-3, rtol=0)
        assert_allclose(
            attention[0].transpose(0, 1), case.arrays[f"{name}.cross_attention"], atol=1e-4
        )


def test_the_authors_state_dict_is_refused(shared, tmp_path):
    packed = shared / "conformance" / "torch2021" / "state_dict_only.pt.xz"
    source = tmp_path / "state.pt"
    source.write_bytes(lzma.decompress(packed.read_bytes()))
    with pytest.raises(ratchet_trt.ModelError, match=r"state\.pt: .*no decoder layers"):
        convert(source, tmp_path / "out.ratchet")
    assert list(tmp_path.iterdir()) == [source]
