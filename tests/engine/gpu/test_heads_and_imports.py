"""Observations and imported networks on both GPU back ends."""

import pytest
import torch
from numpy.testing import assert_allclose

import ratchet_trt
from ratchet_trt.convert import convert, write_model
from support import platforms, unavailable
from support.images import phantom
from support.models import FINDINGS, attentive, tiny_with

PLATFORMS = [
    "emulator+cuda",
    "emulator+onnxruntime",
    pytest.param("gpu+cuda", marks=pytest.mark.gpu),
    pytest.param("gpu+tensorrt", marks=pytest.mark.gpu),
]
IMAGE = phantom(0, 64, 64)


@pytest.fixture(params=PLATFORMS)
def load_both(request, engine_cache):
    backend = "cuda" if request.param.endswith("cuda") else "tensorrt"

    def load(path, **options):
        options |= {"precision": "fp32", "threads": 1}
        return (ratchet_trt.load(path, backend=each, **options) for each in (backend, "cpu"))

    with platforms.platform(request.param, engine_cache):
        yield load


@pytest.fixture(scope="module")
def users():
    try:
        from support import users_networks
    except ImportError:
        unavailable("these tests need timm. Install it: pip install timm")
    return users_networks


def assert_agree(on_gpu, on_cpu):
    with on_gpu:
        actual, expected = (m.generate(IMAGE, max_tokens=4, strict=False) for m in (on_gpu, on_cpu))
    assert actual.token_ids == expected.token_ids
    assert_allclose(actual.logprobs, expected.logprobs, atol=2e-3)
    for one, other in zip(actual.observations, expected.observations, strict=True):
        assert (one.state, one.box) == (other.state, other.box)
        assert one.probability == pytest.approx(other.probability, abs=1e-3)
        assert_allclose(one.evidence.shares, other.evidence.shares, atol=1e-3)


def test_a_head_with_a_classifier_as_its_second_reader(load_both, users, tmp_path):
    arch = tiny_with(observations=FINDINGS, image_size=24, blocks=(1, 1), layers=1)
    write_model(attentive(arch), tmp_path / "m.ratchet")
    torch.save(users.densenet(classes=2).state_dict(), tmp_path / "c.pt")
    convert(tmp_path / "c.pt", tmp_path / "c.ratchet", labels=["a", "b"], config={"image_size": 32})
    on_gpu, on_cpu = load_both(tmp_path / "m.ratchet", second_reader=tmp_path / "c.ratchet")
    assert len(on_gpu.observations) == 6
    assert_agree(on_gpu, on_cpu)


@pytest.mark.parametrize("variant", ["pre-norm", "pre-norm, no last norm", "nn.Transformer's"])
def test_pytorchs_own_decoder(variant, load_both, users, tmp_path):
    network, _ = users.save_captioner(tmp_path, **users.VARIANTS[variant])
    convert(tmp_path, tmp_path / "m.ratchet", config=network.config | {"image_size": 32})
    assert_agree(*load_both(tmp_path / "m.ratchet"))
