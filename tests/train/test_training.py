"""Training in stages, as the starter is trained, shrunk to seconds."""

import dataclasses
import itertools

import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import ratchet_trt
from ratchet_trt.convert import random_checkpoint, read_checkpoint
from ratchet_trt.convert.networks import DenseNet, Ratchet
from ratchet_trt.data import DataError, read_collection
from ratchet_trt.train.data.text import sentences_of
from ratchet_trt.train.imagenet import load_densenet
from ratchet_trt.train.loop import Schedule, optimise
from ratchet_trt.train.recipes import PRESETS, Recipe, Stage, fine_tuning
from ratchet_trt.train.run import train
from ratchet_trt.train.thresholds import best_threshold
from support import phantoms
from support.models import tiny_with

ARCHITECTURE = tiny_with(resize="area", blocks=(1, 1, 1, 1), batch_norm_epsilon=1e-5)
STAGED = Recipe(
    "staged",
    tiny_with(resize="area", blocks=(2, 2), layers=1, stem_channels=16),
    tagging=Stage(30, 8, 2e-2),
    writing=Stage(25, 8, 1e-2),
    precision="fp16",
)
CASES = list(itertools.product((0, 1), repeat=2))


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


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return read_collection(phantoms.write_collection(tmp_path_factory.mktemp("phantoms")))


@pytest.fixture(scope="module")
def staged(collection, tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged")
    train(collection, STAGED, folder / "model.ratchet", folder / "work")
    return folder / "model.ratchet"


def says(model, *case):
    report = model.generate(phantoms.frontal(99, *case)[0], strict=False)
    return {sentence.text for sentence in report.sentences[:2]}


def test_the_taggers_decisions_become_words(staged):
    assert read_checkpoint(staged).architecture.tags == ("Cardiomegaly", "Lung Opacity")
    model = ratchet_trt.load(staged, backend="cpu")
    assert "only: Cardiomegaly; Lung Opacity." in model.card["limits"]
    for large_heart, opacity in CASES:
        expected = {phantoms.HEART[large_heart], phantoms.LUNGS[opacity]}
        assert says(model, large_heart, opacity) == expected


def test_a_findings_attention_is_on_its_side_of_the_chest(staged):
    model, sides = ratchet_trt.load(staged, backend="cpu"), set()
    for seed in range(100, 108):
        pixels, (x, _) = phantoms.frontal(seed, 0, 1)
        report = model.explain(pixels, phantoms.LUNGS[1], strict=False)
        by_column = report.attention.mean(axis=(0, 1)).sum(axis=0)
        assert (by_column[4:].sum() > 0.5) == (x > 32)
        sides.add(x)
    assert len(sides) == 2


def test_fine_tuning_a_tagged_model_changes_its_words_and_keeps_its_eyes(
    staged, collection, tmp_path
):
    wording = "The heart is enlarged."
    studies = tuple(
        dataclasses.replace(study, findings=study.findings.replace(phantoms.HEART[1], wording))
        for study in collection.studies
    )
    recipe = dataclasses.replace(
        fine_tuning(staged), tagging=Stage(2, 16, 1e-4), writing=STAGED.writing
    )
    train(dataclasses.replace(collection, studies=studies), recipe, tmp_path / "m", tmp_path / "w")
    model = ratchet_trt.load(tmp_path / "m", backend="cpu")
    assert says(model, 1, 1) == {wording, phantoms.LUNGS[1]}
    assert says(model, 0, 0) == {phantoms.HEART[0], phantoms.LUNGS[0]}
    assert "Fine-tuned from 'staged'" in model.card["source"]


def test_a_small_val_split_and_findings_alone_do_not_blind_a_fine_tuned_model(
    staged, collection, tmp_path
):
    few = (*collection.split("train"), *collection.split("val")[:4])
    studies = tuple(dataclasses.replace(study, impression="") for study in few)
    recipe = dataclasses.replace(fine_tuning(staged), most_steps=2)
    train(dataclasses.replace(collection, studies=studies), recipe, tmp_path / "m", tmp_path / "w")
    model = ratchet_trt.load(tmp_path / "m", backend="cpu")
    assert says(model, 1, 1) == {phantoms.HEART[1], phantoms.LUNGS[1]}


@pytest.mark.parametrize(
    ("findings", "message"),
    [("Herz vergrößert.", "English"), ("Lungs clear.", "no finding at all")],
)
def test_a_model_that_could_say_nothing_is_refused(findings, message, collection, tmp_path):
    studies = tuple(
        dataclasses.replace(study, findings=findings, impression="", tags=(study.findings[:12],))
        for study in collection.studies
    )
    recipe = dataclasses.replace(STAGED, tagging=Stage(1, 16, 1e-2))
    with pytest.raises(DataError, match=message):
        train(dataclasses.replace(collection, studies=studies), recipe, tmp_path / "m", tmp_path)


@pytest.mark.parametrize(
    ("start", "make", "stem"),
    [("imagenet", imagenet_densenet, "features.conv0"), ("teacher", imagenet_resnet, "conv1")],
)
def test_the_encoder_starts_from_imagenet(start, make, stem, collection, tmp_path):
    weights = make()
    safetensors.torch.save_file(weights, tmp_path / "imagenet.safetensors")
    source = {start: str(tmp_path / "imagenet.safetensors")}
    recipe = dataclasses.replace(STAGED, architecture=ARCHITECTURE, most_steps=2, **source)
    train(collection, recipe, tmp_path / "model.ratchet", tmp_path / "work")

    learnt = read_checkpoint(tmp_path / "model.ratchet").weights["encoder.conv0.weight"]
    grey = weights[f"{stem}.weight"].sum(1).flatten(1)
    assert functional.cosine_similarity(torch.tensor(learnt).flatten(1), grey).min() > 0.99


def test_a_frozen_encoder_stays_as_it_was_while_the_decoder_learns(collection, tmp_path):
    weights = imagenet_densenet()
    safetensors.torch.save_file(weights, tmp_path / "imagenet.safetensors")
    recipe = dataclasses.replace(
        PRESETS["paper-frozen"],
        architecture=dataclasses.replace(ARCHITECTURE, vocabulary_size=2000),
        writing=Stage(20, 8, 1e-2),
        imagenet=str(tmp_path / "imagenet.safetensors"),
    )
    train(collection, recipe, tmp_path / "model.ratchet", tmp_path / "work")

    start = DenseNet(ARCHITECTURE)
    load_densenet(start, recipe.imagenet)
    learnt = read_checkpoint(tmp_path / "model.ratchet")
    assert learnt.architecture.vocabulary_size == 2000  # far more than these reports need
    # The file has BatchNorm folded into each filter, which only scales it.
    stem = torch.tensor(learnt.weights["encoder.conv0.weight"]).flatten(1)
    alike = functional.cosine_similarity(stem, start.conv0.weight.detach().flatten(1))
    assert_allclose(alike, 1, atol=1e-6)
    report = ratchet_trt.load(tmp_path / "model.ratchet").generate(
        phantoms.frontal(99, 0, 0)[0], strict=False
    )
    assert report.findings in {phantoms.sections(*case)[0] for case in CASES}


def test_a_threshold_follows_the_labels():
    logits = torch.linspace(-5, 5, 201)
    threshold, f1 = best_threshold(logits, (logits > 3).float())
    assert threshold == pytest.approx(3, abs=0.3)
    assert f1 > 0.8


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
    def run(name, stop_at=None):
        torch.manual_seed(0)
        module, steps = torch.nn.Linear(3, 1), []

        def loss_at(step, rng):
            if step == stop_at:
                raise InterruptedError
            steps.append(step)
            return (module(torch.randn(3)) - rng.random()).square().sum()

        optimise(module, loss_at, Schedule(100, 0.1), tmp_path / name)
        return module.weight.tolist(), steps[0]

    with pytest.raises(InterruptedError):
        run("interrupted.pt", stop_at=60)
    assert run("interrupted.pt") == (run("whole.pt")[0], 50)


def test_the_best_judged_weights_are_kept(tmp_path):
    module, seen = torch.nn.Linear(1, 1), []

    def judge():
        seen.append(module.bias.item())
        return [1, 3, 2, 0][len(seen) - 1]

    optimise(module, lambda *_: module.bias.sum(), Schedule(40, 0.1), tmp_path / "c", judge=judge)
    assert len(set(seen)) == 4
    assert module.bias.item() == seen[1]


def test_sentences_that_one_study_cannot_support_are_dropped():
    text = (
        "1. clear lungs.Stable XXXX. 2. Unchanged from prior. A 1.5 cm nodule on x-XXXX. "
        "Stable mild cardiomegaly. Stable heart size. Seen on ___."
    )
    assert sentences_of(text) == ["Clear lungs.", "A 1.5 cm nodule on x-ray.", "Mild cardiomegaly."]
