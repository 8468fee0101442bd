"""The starter's recipe, shrunk to seconds."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

from ratchet_trt.convert import random_checkpoint
from ratchet_trt.convert.networks import DenseNet, Ratchet
from ratchet_trt.train.imagenet import load_densenet
from ratchet_trt.train.iu_xray import clean
from ratchet_trt.train.loop import Schedule, optimise
from ratchet_trt.train.starter import Recipe, train_starter
from support.images import encoded
from support.models import tiny_with

ARCHITECTURE = tiny_with(resize="area", blocks=(1, 1, 1, 1), batch_norm_epsilon=1e-5)
REPORTS = [("The heart is small.", "Normal."), ("There is a large mass.", "Mass.")]


def picture(is_abnormal, seed):
    pixels = np.random.default_rng(seed).integers(0, 40, (64, 64), dtype=np.uint8)
    pixels[(slice(8, 56) if is_abnormal else slice(28, 36),) * 2] += 200
    return pixels


def imagenet_densenet():
    """Random weights in the layout of torchvision's DenseNet, which takes colour."""
    state = Ratchet.from_checkpoint(random_checkpoint(ARCHITECTURE)).encoder.state_dict()
    state["conv0.weight"] = torch.randn(8, 3, 7, 7) / 30
    return {f"features.{name.replace('last_norm', 'norm5')}": t for name, t in state.items()}


def imagenet_resnet():
    """Random weights in the layout of a ResNet-18 that is 8 channels wide throughout."""
    layers = {"conv1": ("bn1", 3, 7)}
    for stage in range(1, 5):
        for part in ("0.{}1", "0.{}2", "1.{}1", "1.{}2"):
            layers[f"layer{stage}.{part.format('conv')}"] = (
                f"layer{stage}.{part.format('bn')}",
                8,
                3,
            )
        layers[f"layer{stage}.0.downsample.0"] = (f"layer{stage}.0.downsample.1", 8, 1)
    state = {}
    for convolution, (norm, inputs, size) in layers.items():
        state[f"{convolution}.weight"] = torch.randn(8, inputs, size, size) / size / inputs**0.5
        state |= {f"{norm}.{k}": t for k, t in torch.nn.BatchNorm2d(8).state_dict().items()}
    return state


@pytest.mark.parametrize(
    ("start", "make"), [("densenet", imagenet_densenet), ("teacher", imagenet_resnet)]
)
def test_the_recipe_learns_to_read_the_picture(start, make, tmp_path, load_checkpoint):
    with (tmp_path / "studies.jsonl").open("w") as manifest:
        for index in range(24):
            (tmp_path / f"{index}.png").write_bytes(encoded(picture(index % 2, index)))
            split, text = (
                ("train", REPORTS[index % 2]) if index < 20 else ("test", ("Leak.", "Leak."))
            )
            record = {"findings": text[0], "impression": text[1], "mesh": [text[1]], "split": split}
            views = [{"file": f"{index}.png", "view": "frontal"}]
            print(json.dumps({**record, "images": views}), file=manifest)
    torch.manual_seed(0)
    safetensors.torch.save_file(make(), tmp_path / "imagenet.safetensors")
    recipe = Recipe(ARCHITECTURE, distillation=Schedule(30, 5e-3), decoder=Schedule(150, 1e-2))
    recipe = dataclasses.replace(recipe, **{start: str(tmp_path / "imagenet.safetensors")})

    checkpoint = train_starter(tmp_path, tmp_path / "work", recipe)
    model = load_checkpoint(checkpoint, saved_as="fp16")
    for is_abnormal, expected in enumerate(REPORTS):
        report = model.generate(picture(is_abnormal, seed=99))
        assert (report.findings, report.impression) == expected
    assert "of 20 studies" in model.card["data"]


@torch.no_grad()
def test_a_grey_stem_sees_what_imagenets_normalisation_would_show(tmp_path):
    colour = imagenet_densenet()
    safetensors.torch.save_file(colour, tmp_path / "weights")
    encoder = DenseNet(ARCHITECTURE)
    load_densenet(encoder, str(tmp_path / "weights"))
    image = torch.rand(1, 1, 16, 16)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = functional.conv2d((image - mean) / deviation, colour["features.conv0.weight"])
    actual = functional.conv2d(image, encoder.conv0.weight)
    assert_allclose(
        actual - encoder.norm0.running_mean[:, None, None],
        expected - colour["features.norm0.running_mean"][:, None, None],
        atol=1e-5,
    )


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    def train(name, stop_at=None):
        torch.manual_seed(0)
        module, steps = torch.nn.Linear(3, 1), []

        def loss_at(step, rng):
            if step == stop_at:
                raise InterruptedError
            steps.append(step)
            return (module(torch.randn(3)) - rng.random()).square().sum()

        optimise(module, loss_at, Schedule(70, 0.1), tmp_path / name)
        return module.weight.tolist(), steps[0]

    with pytest.raises(InterruptedError):
        train("interrupted.pt", stop_at=60)
    assert train("interrupted.pt") == (train("whole.pt")[0], 50)


def test_sentences_that_one_image_cannot_support_are_dropped():
    text = "1. clear lungs.Stable XXXX. 2. Unchanged from prior. A 1.5 cm nodule on x-XXXX"
    assert clean(text) == "Clear lungs. A 1.5 cm nodule on x-ray."
