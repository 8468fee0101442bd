"""The engine and the PyTorch definition against results recorded by the authors' own code."""

import lzma

import pytest
import torch
from numpy.testing import assert_allclose

import ratchet_trt
from ratchet_trt.convert import convert, read_checkpoint
from ratchet_trt.convert.networks import Ratchet
from support.conformance import IMAGES, check_given_tokens, check_report


@pytest.fixture
def model(case, kernels):
    return ratchet_trt.load(case.file, backend="cpu")


@pytest.mark.parametrize("name", IMAGES)
def test_report(case, model, name):
    check_report(case, model, name)


def test_given_tokens(case, model):
    check_given_tokens(case, model)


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
