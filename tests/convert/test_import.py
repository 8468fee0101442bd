"""Networks from real torch.nn, torchvision and timm modules, with no definition of ours."""

import json
import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import ratchet_trt
from ratchet_trt import ModelError
from ratchet_trt.convert import convert
from support import users_networks as users
from support.commands import run
from support.images import phantom

IMAGE = phantom(0, 64, 64)
LABELS = ["Atelectasis", "Pleural Effusion", "Pleural_Thickening", "Lung Cyst"]


def converted(folder, **options):
    convert(folder, folder / "m.ratchet", **options)
    return ratchet_trt.load(folder / "m.ratchet", backend="cpu")


@pytest.mark.parametrize("variant", users.VARIANTS.values(), ids=users.VARIANTS)
def test_a_transformer_decoder_writes_as_in_pytorch(variant, tmp_path, kernels):
    network, words = users.save_captioner(tmp_path, **variant)
    model = converted(tmp_path, config=network.config)
    users.assert_writes_as_pytorch(model, network, words, IMAGE)
    assert model.observations == []


@pytest.mark.parametrize("kind", ["words", "word pieces", "bytes", "metaspace", "word ends"])
def test_any_tokenizer_is_used_whole(kind, tmp_path):
    network, words = users.save_captioner(tmp_path, kind)
    model = converted(tmp_path, config=network.config)
    for text in users.SENTENCES[:2]:
        ids = words.encode(text).ids
        assert model.encode(text) == ids
        assert model.decode(ids) == words.decode(ids)
    assert (
        len(model.explain(IMAGE, "The lungs are clear. No effusion.", strict=False).sentences) == 2
    )
    with pytest.raises(ValueError, match="cannot spell"):
        model.encode("No \N{SNOWMAN}.")


def test_a_short_table_of_positions_sets_the_usual_limit(tmp_path):
    network, _ = users.save_captioner(tmp_path)
    model = converted(tmp_path, config=network.config)
    assert len(model.generate(IMAGE, min_tokens=40, strict=False).tokens) == 40


def test_an_imported_file_can_be_narrowed_but_not_trained(tmp_path):
    network, _ = users.save_captioner(tmp_path, **users.VARIANTS["pre-norm"])
    converted(tmp_path, config=network.config)
    convert(tmp_path / "m.ratchet", tmp_path / "small.ratchet", precision="int8")
    saved, narrowed = (
        ratchet_trt.load(tmp_path / name, backend="cpu", precision="int8").logits(IMAGE, [3, 9])
        for name in ("small.ratchet", "m.ratchet")
    )
    assert_allclose(saved, narrowed, atol=1e-4)
    result = run("train", tmp_path, "-o", tmp_path / "t.ratchet", "--model", tmp_path / "m.ratchet")
    assert "was imported" in result.stderr


def test_all_that_tensors_cannot_tell_is_asked_at_once(tmp_path):
    network, _ = users.save_captioner(tmp_path, positions="computed")
    with pytest.raises(ModelError, match="a guess would give wrong reports") as refusal:
        converted(tmp_path)
    assert set(re.findall(r'\n  "(\w+)"', str(refusal.value))) == network.config.keys()
    with pytest.raises(ValueError, match="unknown field `nheads`"):
        converted(tmp_path, config={"nheads": 3})


def test_a_tensor_with_no_place_is_refused_until_it_is_named(tmp_path):
    network, words = users.save_captioner(tmp_path)
    network.memory_norm = nn.LayerNorm(24)
    torch.save(network.state_dict(), tmp_path / "best.pt")
    with pytest.raises(ModelError, match=r"no place in this network: memory_norm\.weight"):
        converted(tmp_path, config=network.config)
    model = converted(tmp_path, config=network.config | {"ignore": ["memory_norm"]})
    users.assert_writes_as_pytorch(model, network, words, IMAGE)


@pytest.mark.parametrize(
    "names",
    [
        {"cnn.features": "features", "cnn.classifier": None, "lm_head": "classifier"},
        {"tok_emb": "words", "lm_head": "to_tokens"},
        {"to_memory": "cnn.classifier", "cnn.classifier": None},
    ],
    ids=str,
)
def test_misleading_names_do_not_mislead(names, tmp_path):
    network, words = users.save_captioner(tmp_path)
    state = {}
    for name, tensor in network.state_dict().items():
        old = next((old for old in names if name.startswith(old)), "")
        if names.get(old, "") is not None:
            state[names.get(old, "") + name.removeprefix(old)] = tensor
    torch.save(state, tmp_path / "best.pt")
    users.assert_writes_as_pytorch(
        converted(tmp_path, config=network.config), network, words, IMAGE
    )


@pytest.mark.parametrize("name", ["img_pos", "pos"])
def test_a_table_of_the_images_positions_is_not_taken_for_the_texts(name, tmp_path):
    network, _ = users.save_captioner(tmp_path, positions="computed")
    torch.save(network.state_dict() | {name: torch.rand(1, 16, 24)}, tmp_path / "best.pt")
    with pytest.raises(ModelError, match=name):
        converted(tmp_path, config=network.config)


def test_tensors_that_only_a_name_could_tell_apart_are_asked_for(tmp_path):
    network, words = users.save_captioner(tmp_path, bias=False)
    state = {
        k.replace("tok_emb", "a").replace("lm_head", "b"): t
        for k, t in network.state_dict().items()
    }
    torch.save(state, tmp_path / "best.pt")
    with pytest.raises(ModelError, match=r"its embedding may be any of a\.weight, b\.weight"):
        converted(tmp_path, config=network.config)
    model = converted(tmp_path, config=network.config | {"tensors": {"embedding": "a.weight"}})
    users.assert_writes_as_pytorch(model, network, words, IMAGE)


@pytest.mark.parametrize(
    ("mistake", "stage"),
    [
        ({}, None),
        ({"resize": "crop"}, "input"),
        ({"mean": 0.5}, "input"),
        ({"feature_relu": False}, "memory"),
        ({"heads": 2}, "logits"),
        ({"norm_first": True}, "logits"),
        ({"activation": "gelu"}, "logits"),
    ],
)
@torch.no_grad()
def test_the_check_names_the_first_stage_that_differs(mistake, stage, tmp_path):
    network, _ = users.save_captioner(tmp_path)
    image, ids = phantom(1, 150, 190), torch.tensor([[3, 20, 31, 7]])
    x = users.prepared(image)
    saved = {"input": x, "memory": network.memory(x), "token_ids": ids, "logits": network(x, ids)}
    np.savez(tmp_path / "outputs.npz", image=image, **saved)
    (tmp_path / "config.json").write_text(json.dumps(network.config | mistake))
    options = ("--config", tmp_path / "config.json", "--check", tmp_path / "outputs.npz")
    result = run("convert", tmp_path / "best.pt", "-o", tmp_path / "m.ratchet", *options)
    assert result.exit_code == bool(stage), result.stderr
    assert (tmp_path / "m.ratchet").exists() == (not stage)
    assert (
        f"differs is '{stage}'" in result.stderr if stage else "Checked 'logits'" in result.stderr
    )


@pytest.mark.parametrize("shape", [(150, 191), (301, 100), (40, 50)])
@pytest.mark.parametrize("short_side", [None, 73])
def test_resizing_is_torchvisions(shape, short_side, tmp_path):
    torch.save(users.densenet(classes=4).state_dict(), tmp_path / "best.pt")
    crop = {"resize": "crop", "short_side": short_side} if short_side else {}
    model = converted(tmp_path, labels=LABELS, config={"image_size": 64, **crop})
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = users.prepared(image, 64, short_side)[0, 0] * users.STD[0] + users.MEAN[0]
    assert_allclose(model.preprocess(image), expected, atol=1.01 / 255)


def test_no_map_lies_on_what_a_crop_cut_off(tmp_path):
    torch.save(users.densenet(classes=4).state_dict(), tmp_path / "best.pt")
    model = converted(tmp_path, labels=LABELS, config={"image_size": 64, "resize": "crop"})
    report = model.generate(phantom(0, 100, 200), strict=False)
    columns = np.flatnonzero(report.observation_map("atelectasis").sum(axis=0))
    assert (columns[0], columns[-1] + 1) == report.views[0].crop[::2] == (50, 150)


def chexnet():
    """As its best-known port saves it, with the keys of the torchvision of that time."""
    network = users.densenet(classes=4)
    network.classifier = nn.Sequential(network.classifier, nn.Sigmoid())
    state = {
        "module.densenet121." + re.sub(r"(denselayer\d+\.(?:norm|conv))(\d)", r"\1.\2", name): value
        for name, value in network.state_dict().items()
    }
    optimiser = torch.optim.Adam(network.parameters())
    network(torch.rand(1, 3, 64, 64)).sum().backward()
    optimiser.param_groups[0]["lr"] = 0
    optimiser.step()
    saved = {"epoch": 14, "state_dict": state, "optimizer": optimiser.state_dict()}
    return saved, lambda image: network(users.prepared(image, 224))


def torchxrayvision():
    """A whole module with one channel, for values from -1024 to 1024."""
    network = users.densenet("timm", classes=4, channels=1)
    network.features.conv0.weight.data /= 500
    network.register_buffer("op_threshs", torch.tensor([0.999, 0.001, float("nan"), 0.3]))
    return network, lambda image: network(
        torch.tensor(image / 255 * 2048 - 1024).float()[None, None]
    ).sigmoid()


@pytest.mark.parametrize("family", [chexnet, torchxrayvision])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_classifier_gives_pytorchs_probabilities(family, precision, tmp_path):
    saved, probabilities_of = family()
    torch.save(saved, tmp_path / "model.pth.tar")
    model, image = converted(tmp_path, labels=LABELS, precision=precision), phantom(2, 224, 224)
    assert model.observations == [
        "atelectasis",
        "pleural_effusion",
        "pleural_thickening",
        "lung_cyst",
    ]
    report = model.generate(image)
    expected = probabilities_of(image).detach()[0]
    assert_allclose([seen.probability for seen in report.observations], expected, atol=1e-3)
    assert "absent" not in {seen.state for seen in report.observations}
    if family is torchxrayvision:
        assert [seen.state for seen in report.observations[:2]] == ["uncertain", "present"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    torch.save(users.densenet(classes=4).state_dict(), folder / "best.pt")
    converted(folder, labels=LABELS)
    return folder


def test_a_classifier_is_a_model_of_observations_alone(classifier):
    model = ratchet_trt.load(classifier / "m.ratchet", backend="cpu")
    report, other = model.generate_many([phantom(), phantom(1)], beam_size=2)
    assert (report.text, report.sentences, report.warnings) == ("", [], [])
    assert report.observations == model.stream(phantom()).report.observations != other.observations
    assert "Lung cyst: " in report.to_text()
    assert "Lung cyst" in report.to_html()
    assert model.verify().passed
    assert "never absent" in run("info", classifier / "m.ratchet").stdout
    for takes_text in (lambda: model.encode("a"), lambda: model.logits(phantom(), [1])):
        with pytest.raises(ValueError, match="is a classifier"):
            takes_text()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Mass,Lung Opacity, Nodule ,Edema", ["mass", "lung_opacity", "nodule", "edema"]),
        ("No Finding,Mass,Nodule,Edema", ["mass", "nodule", "edema"]),
        ("Mass,,Nodule,", ["mass", "nodule"]),
        ("['Mass', '', 'Nodule', 'Edema']", ["mass", "nodule", "edema"]),
        ("\ufeffMass\r\nHernia\r\n\r\nNodule\r\nEdema\r\n", ["mass", "hernia", "nodule", "edema"]),
        ("Mass;Hernia;Nodule;Edema\n", ["mass", "hernia", "nodule", "edema"]),
    ],
)
def test_labels_are_read_as_people_write_them(text, names, classifier, tmp_path):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    labels = tmp_path / "labels.txt" if "\n" in text else text
    result = run(
        "convert", classifier / "best.pt", "-o", tmp_path / "m.ratchet", "--labels", labels
    )
    assert ratchet_trt.load(tmp_path / "m.ratchet", backend="cpu").observations == names
    assert "as CheXNet does it" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "name its outputs with --labels"),
        (["--labels", "a,b,c"], "4 outputs, but --labels names 3"),
        (["--labels", "a,b,c,A"], "names a twice"),
        (["--labels", "absent.txt"], "no such file of labels"),
    ],
)
def test_wrong_labels_are_refused(options, message, classifier, tmp_path):
    result = run("convert", classifier / "best.pt", "-o", tmp_path / "m.ratchet", *options)
    assert result.exit_code
    assert message in result.stderr
