"""Training in stages, as the starter is trained, shrunk to seconds."""

import dataclasses
import itertools
import json
import random
import re

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from PIL import Image
from torch.nn import functional

import ratchet_trt
from ratchet_trt import data
from ratchet_trt.convert import random_checkpoint, read_checkpoint, write_model
from ratchet_trt.convert.networks import DenseNet, Ratchet
from ratchet_trt.convert.recalibration import stored_findings
from ratchet_trt.convert.stored_model import read_header
from ratchet_trt.data import DataError, read_collection
from ratchet_trt.train.data.augment import read_marked
from ratchet_trt.train.data.text import sentences_of
from ratchet_trt.train.imagenet import load_densenet
from ratchet_trt.train.lessons import Lessons
from ratchet_trt.train.loop import Schedule, optimise
from ratchet_trt.train.observing import mirror_some
from ratchet_trt.train.recipes import PRESETS, Recipe, Stage, fine_tuning
from ratchet_trt.train.run import train
from support import phantoms
from support.markers import centre, peak
from support.models import tiny_with

ARCHITECTURE = tiny_with(resize="area", blocks=(1, 1, 1, 1), batch_norm_epsilon=1e-5)
STAGED = Recipe(
    "staged",
    tiny_with(resize="area", blocks=(2, 2), layers=1, stem_channels=16, vocabulary_size=450),
    observing=Stage(20, 8, 2e-2),
    writing=Stage(0, 12, 1e-2, least_steps=300),
    dropout=0.0,
    precision="fp16",
)
CASES = list(itertools.product((0, 1), repeat=2))


def imagenet_densenet():
    """Random weights in the layout of torchvision's DenseNet, which takes colour."""
    state = Ratchet.from_checkpoint(random_checkpoint(ARCHITECTURE)).encoder.state_dict()
    state["conv0.weight"] = torch.randn(8, 3, 7, 7) / 30
    return {f"features.{name.replace('last_norm', 'norm5')}": t for name, t in state.items()}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    return read_collection(phantoms.write_collection(tmp_path_factory.mktemp("phantoms")))


@pytest.fixture(scope="module")
def staged(collection, tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged")
    labelled = read_collection(phantoms.write_labelled(folder / "labelled"))
    train([collection, labelled], STAGED, folder / "model.ratchet", folder / "work")
    return folder / "model.ratchet"


def report_on(model, *case, seed=99):
    return model.generate(phantoms.frontal(seed, *case)[0], strict=False)


def present_in(report):
    return [seen.state == "present" for seen in report.observations]


def test_the_heads_states_become_words(staged):
    model = ratchet_trt.load(staged, backend="cpu")
    assert model.observations == ["cardiomegaly", "opacity"]
    assert "cardiomegaly, opacity" in model.card["limits"]
    for large_heart, opacity in CASES:
        report = report_on(model, large_heart, opacity)
        assert present_in(report) == [large_heart, opacity]
        assert ("The heart is enlarged." in report.text) == large_heart
        assert not {"contradicted", "unsupported_claim"} & {w.code for w in report.warnings}
        assert re.search(r"pneumothorax, .* were not assessed\.", report.findings)


def test_a_findings_box_is_where_it_was_drawn(staged):
    model = ratchet_trt.load(staged, backend="cpu")
    for seed in range(100, 108):
        box = report_on(model, 0, 1, seed=seed).observations[1].box
        assert centre(box) == pytest.approx(phantoms.frontal(seed, 0, 1)[1], abs=8)


def test_a_blank_label_teaches_nothing_and_a_hospital_is_no_clue(collection, tmp_path):
    labelled = read_collection(phantoms.write_labelled(tmp_path / "labelled")).studies
    lessons = Lessons.of([collection.studies, labelled[1::2]], ["cardiomegaly", "opacity"])
    last = [len(lessons.studies) - 1]
    logits = torch.zeros(1, 2, requires_grad=True)
    lessons.label_loss(last, logits).backward()
    assert logits.grad[0, 0] == 0
    assert -0.1 < logits.grad[0, 1] < 0  # all of that source have it, so this one says little


def test_a_box_is_carried_where_its_pixels_go(tmp_path):
    pixels = np.zeros((300, 400), np.uint8)
    pixels[60:100, 280:340] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    marked = data.Image(tmp_path / "a.png", marks=(data.Mark("mass", (280, 60, 340, 100)),))
    rng = random.Random(0)
    for picture, (mark,) in zip(
        *mirror_some(*read_marked([marked] * 8, ARCHITECTURE, rng), rng), strict=True
    ):
        assert peak(picture[0].numpy()) == pytest.approx(np.multiply(centre(mark.box), 64), abs=0.7)


def test_a_small_val_split_does_not_blind_a_fine_tuned_model_but_rules_nothing_out(
    staged, collection, tmp_path
):
    few = (*collection.split("train"), *collection.split("val")[:4])
    studies = tuple(dataclasses.replace(study, impression="") for study in few)
    recipe = dataclasses.replace(fine_tuning(staged), most_steps=2)
    train(
        [dataclasses.replace(collection, studies=studies)], recipe, tmp_path / "m", tmp_path / "w"
    )
    model = ratchet_trt.load(tmp_path / "m", backend="cpu")
    assert report_on(model, 1, 1).impression == "Cardiomegaly. Lung opacity."
    assert "Fine-tuned from 'staged'" in model.card["source"]
    assert {each.absent for each in stored_findings(tmp_path / "m")} == {0}


def test_a_file_of_format_1_with_tags_is_fine_tuned_into_one_with_a_head(collection, tmp_path):
    old = random_checkpoint(tiny_with(resize="area", tags=("Cardiomegaly",)))
    write_model(old, tmp_path / "old.ratchet")
    assert read_header(tmp_path / "old.ratchet")[0]["format_version"] == "1"
    recipe = dataclasses.replace(fine_tuning(tmp_path / "old.ratchet"), most_steps=1)
    train([collection], recipe, tmp_path / "new.ratchet", tmp_path / "w")
    assert ratchet_trt.load(tmp_path / "new.ratchet").observations == ["cardiomegaly", "opacity"]
    name = "encoder.denseblock1.denselayer1.conv2.weight"
    assert_allclose(
        read_checkpoint(tmp_path / "new.ratchet").weights[name], old.weights[name], atol=1e-3
    )


def test_a_work_folder_of_version_1_is_carried_on(collection, tmp_path):
    recipe = dataclasses.replace(STAGED, architecture=ARCHITECTURE, most_steps=1)
    train([collection], recipe, tmp_path / "first.ratchet", tmp_path / "work")
    record = json.loads((tmp_path / "work/run.json").read_text())
    record |= {
        "version": 1,
        "tagging": record.pop("observing"),
        "writing": {"epochs": 9},
        "dropout": 0.1,
    }
    (tmp_path / "old").mkdir()
    (tmp_path / "old/run.json").write_text(
        json.dumps(record | {"teacher": "timm/resnet18.a1_in1k"})
    )
    distilled, tagged = DenseNet(ARCHITECTURE), DenseNet(ARCHITECTURE)
    for name, part in (("encoder", distilled), ("tagger", torch.nn.Sequential(*list(tagged)[8:]))):
        stage = torch.nn.ModuleList([part, torch.nn.Linear(3, 3)])
        torch.save({"module": stage.state_dict(), "steps": 50}, tmp_path / f"old/{name}.pt")

    train([collection], recipe, tmp_path / "m.ratchet", tmp_path / "old")
    weights = read_checkpoint(tmp_path / "m.ratchet").weights
    for network, block in ((distilled, 1), (tagged, 4)):
        name = f"denseblock{block}.denselayer1.conv2.weight"
        assert_allclose(weights[f"encoder.{name}"], network.state_dict()[name], atol=0.02)


@pytest.mark.parametrize(
    ("split", "message"),
    [("train", "no column, tag or English report"), ("val", "no finding at all")],
)
def test_a_model_that_could_say_nothing_is_refused(split, message, collection, tmp_path):
    studies = tuple(
        dataclasses.replace(study, findings="Herz normal.") if study.split == split else study
        for study in collection.studies
    )
    with pytest.raises(DataError, match=message):
        train([dataclasses.replace(collection, studies=studies)], STAGED, tmp_path / "m", tmp_path)
    assert not list(tmp_path.glob("*.pt"))


def test_the_encoder_starts_from_imagenet(collection, tmp_path):
    weights, source = imagenet_densenet(), str(tmp_path / "imagenet.safetensors")
    safetensors.torch.save_file(weights, source)
    recipe = dataclasses.replace(STAGED, architecture=ARCHITECTURE, most_steps=2, imagenet=source)
    train([collection], recipe, tmp_path / "model.ratchet", tmp_path / "work")

    learnt = read_checkpoint(tmp_path / "model.ratchet").weights["encoder.conv0.weight"]
    grey = weights["features.conv0.weight"].sum(1).flatten(1)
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
    train([collection], recipe, tmp_path / "model.ratchet", tmp_path / "work")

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
