"""Small hierarchical models with random weights, and PyTorch's reports from them."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from pydicom.data import get_testdata_file

import ratchet_trt
from ratchet_trt import read_image
from ratchet_trt.convert import HierarchicalArchitecture, random_checkpoint
from ratchet_trt.convert.architecture import END_TOKEN, START_TOKEN
from ratchet_trt.convert.hierarchical import framing
from ratchet_trt.convert.hierarchical.networks import Hierarchical

from .images import phantom
from .models import FINDINGS

# Its sizes fill no vector, panel or tile evenly, and its grids are both odd and even.
SMALL = HierarchicalArchitecture(
    rows=45,
    columns=38,
    lung_size=32,
    lung_widths=(5, 9, 7),
    lung_strides=(2, 4, 2),
    stem_widths=(5, 9),
    stem_strides=(1, 2),
    block_widths=(19, 13, 22),
    block_strides=(2, 1, 2),
    patch_size=12,
    patch_steps=(9, 7),
    patch_block_strides=(1, 2, 2),
    embedding_width=11,
    abnormality_width=7,
    tags=tuple(f"tag {letter}" for letter in "abcdefghijklmnopqrstu"),
    tag_heads=2,
    tag_head_width=9,
    tag_width=14,
    layers=2,
    impression_layers=2,
    width=36,
    heads=3,
    head_width=12,
    ffn_width=50,
    vocabulary_size=277,
)


def small_with(**changes):
    return dataclasses.replace(SMALL, **changes)


def observing(arch=SMALL):
    return dataclasses.replace(
        arch, tags=tuple(each.name for each in FINDINGS), observations=FINDINGS, top_tags=2
    )


def study_of(views, seed=0):
    return [phantom(seed + view, 150 + 13 * view, 170 - 17 * view) for view in range(views)]


@torch.no_grad()
def lively(arch=SMALL):
    """A random model whose every decision depends on the image, and that reaches its impression."""
    checkpoint = random_checkpoint(arch)
    network, weights = Hierarchical.from_checkpoint(checkpoint), checkpoint.weights
    crops = network.crops([read_image(phantom(seed, 150, 170)) for seed in range(8)])

    def standardise(name, outputs):
        mean, deviation = outputs.mean(0).numpy(), outputs.std(0).numpy() + 1e-6
        weights[f"{name}.weight"] /= deviation[:, None]
        weights[f"{name}.bias"][:] = (weights[f"{name}.bias"] - mean) / deviation

    features, alone = network.cell_features(crops), torch.ones(len(crops), 1, dtype=torch.bool)
    standardise("data_encoder.projection", network.data_encoder.projection(features).flatten(0, 1))
    standardise("tagger.output", network.tagger(features.mean(1)[:, None], alone))
    weights["decoder.embedding.weight"] *= 3
    for name, weight in weights.items():
        if name.endswith(("cross.query.weight", "tags.query.weight")):
            weight *= 2

    network.load_weights(weights)
    tokens = torch.arange(3, 8 * 30 + 3).view(8, 30) % arch.vocabulary_size
    tokens[:, 20] = arch.impression_token
    logits = [
        network(network.read(crop[None]), ids)[0] for crop, ids in zip(crops, tokens, strict=True)
    ]
    standardise("decoder.output", torch.cat(logits))
    weights["decoder.output.bias"][arch.impression_token] += 2.5
    return checkpoint


@dataclass
class Expected:
    reading: object
    token_ids: list
    logits: np.ndarray
    head_attention: np.ndarray  # [tokens, heads, views * cells]


@torch.no_grad()
def reference(network, study, lung_boxes, tokens, prefix=(), min_tokens=0, may_rule_out=True):
    """PyTorch's greedy report. It is given the boxes, since rounding may move one by a pixel."""
    pixels = map(read_image, study)
    crops = [framing.crop(*pair, network.arch) for pair in zip(pixels, lung_boxes, strict=True)]
    reading = network.read(torch.from_numpy(np.stack(crops))[:, None], may_rule_out)
    ids = [START_TOKEN, *prefix]
    while len(ids) <= tokens:
        last = network(reading, torch.tensor(ids))[0][-1]
        if len(ids) <= min_tokens:
            last[END_TOKEN] = -np.inf
        if last.argmax() == END_TOKEN:
            break
        ids.append(int(last.argmax()))
    logits, attention = network(reading, torch.tensor(ids))
    return Expected(reading, ids[1:], logits[:-1].numpy(), attention.transpose(0, 1)[:-1].numpy())


def assert_as_pytorch(model, network, study, *, tokens=24, prefix="", tolerance=2e-4):
    """Every part of an fp32 report, which it returns."""
    report = model.generate(
        study, min_tokens=tokens, max_tokens=tokens, prefix=prefix, strict=False
    )
    for image, box in zip(study, report.lung_boxes, strict=True):
        assert box == pytest.approx(network.find_lungs(read_image(image)), abs=1)

    is_suited = all(warning.code != "nothing_ruled_out" for warning in report.warnings)
    expected = reference(
        network, study, report.lung_boxes, tokens, model.encode(prefix), tokens, is_suited
    )
    reading = expected.reading
    assert report.abnormality == pytest.approx(reading.abnormality, abs=tolerance)
    assert report.patch_map.reshape(-1, 16) == pytest.approx(reading.patch_maps, abs=tolerance)
    names = [*network.arch.tags, "normal"]
    ranking = reading.ranking or [(-1, 1 - reading.abnormality)]
    assert [name for name, _ in report.tags] == [names[index] for index, _ in ranking]
    assert [p for _, p in report.tags] == pytest.approx([p for _, p in ranking], abs=10 * tolerance)
    if report.observations:
        states = [("absent", "uncertain", "present")[row % 3] for row in reading.tag_ids[:-1]]
        assert [seen.state for seen in report.observations] == states
    else:
        assert report.reported_tags == [names[i] for i in reading.tag_ids if names[i] != "normal"]

    assert report.token_ids == expected.token_ids
    logprobs = torch.from_numpy(expected.logits).log_softmax(1)[range(tokens), report.token_ids]
    assert report.logprobs == pytest.approx(logprobs.tolist(), abs=10 * tolerance)
    attention = report.head_attention.reshape(expected.head_attention.shape)
    np.testing.assert_allclose(attention, expected.head_attention, atol=tolerance)
    return report


def assert_bundled_is_as_on_the_cpu(backend):
    """In fp16, on a real radiograph."""
    image = get_testdata_file("RG1_J2KI.dcm", download=False)
    expected = ratchet_trt.load("hierarchical", backend="cpu").generate(image)
    with ratchet_trt.load("hierarchical", backend=backend, precision="fp16") as model:
        report = model.generate(image)
    assert (report.text, report.lung_box) == (expected.text, expected.lung_box)
    assert report.abnormality == pytest.approx(expected.abnormality, abs=0.01)
    np.testing.assert_allclose(report.patch_map, expected.patch_map, atol=0.02)
