import dataclasses
import json

import numpy as np
import safetensors
import safetensors.numpy
import torch

from ratchet_trt.convert import Architecture, Checkpoint, Tokenizer, random_checkpoint
from ratchet_trt.convert.findings import Finding
from ratchet_trt.convert.model_file import save_sealed
from ratchet_trt.convert.networks import Ratchet, log_mean_exp

from .images import phantom

TINY = Architecture(
    image_size=64,
    stem_channels=8,
    blocks=(2, 2),
    growth=8,
    bottleneck=16,
    layers=2,
    width=32,
    heads=4,
    head_width=8,
    ffn_width=48,
    vocabulary_size=300,
)


def tiny_with(**changes):
    return dataclasses.replace(TINY, **changes)


FINDINGS = tuple(
    Finding(name, 3, 0.2, 0.7, 0.3) for name in ("effusion", "mass", "edema", "hernia")
)

# Sizes that fill no vector, panel or tile evenly, under each variant's conventions.
ODD_SIZES = {
    "narrow heads": tiny_with(width=36, heads=3, head_width=12, ffn_width=50, vocabulary_size=277),
    "wide heads": tiny_with(
        heads=2,
        head_width=512,
        position_code="split",
        layer_norm_epsilon=1e-3,
        mask_pad_queries=True,
    ),
    "all odd": tiny_with(
        image_size=75,
        resize="nearest",
        stem_channels=7,
        blocks=(3, 1, 2),
        growth=5,
        bottleneck=19,
        memory_relu=False,
        layers=3,
        width=21,
        heads=1,
        head_width=43,
        ffn_width=33,
        ffn_negative_slope=0.2,
    ),
    "tags": tiny_with(tags=tuple("abcde")),
    "a head": tiny_with(observations=FINDINGS),
    "one of each": tiny_with(image_size=33, resize="area", blocks=(1,), layers=1),
}

# Large enough for int8 to rank it with four-bit weights.
LARGE_VOCABULARY = tiny_with(width=61, vocabulary_size=17_203)


@torch.no_grad()
def attentive(arch=TINY):
    """A random model whose text depends on the image: plain random features hardly vary."""
    checkpoint = random_checkpoint(arch)
    network, weights = Ratchet.from_checkpoint(checkpoint), checkpoint.weights
    side = arch.image_size
    images = torch.tensor(np.array([phantom(seed, side, side) for seed in range(8)]))[:, None] / 255
    projected = network.projection(network.encoder(images).relu().flatten(2).mT).flatten(0, 1)
    mean, deviation = projected.mean(0).numpy(), projected.std(0).numpy()
    weights["projection.weight"] /= deviation[:, None]
    weights["projection.bias"][:] = (weights["projection.bias"] - mean) / deviation
    for name, weight in weights.items():
        if name.endswith(("cross_attention.query.weight", "cross_attention.output.weight")):
            weight *= 3
    if network.head:
        network.load_weights(weights)
        logits = log_mean_exp(network.head.evidence(network.project(network.encoder(images))))
        weights["head.evidence.bias"] -= logits.mean(0).numpy()
        weights["head.states.weight"] *= 3
    return checkpoint


def scripted(pieces, **changes):
    """A model that writes `pieces`, whatever the image, and attends to the brightest cell."""
    tokens = ("<pad>", "<s>", "</s>", *(p.replace(" ", "Ġ").replace("\n", "Ċ") for p in pieces))
    arch = tiny_with(vocabulary_size=len(tokens), width=64, blocks=(1, 1, 1, 1), image_size=224)
    arch = dataclasses.replace(arch, **changes)
    weights = {}
    for name, array in random_checkpoint(arch).weights.items():
        is_gain = array.ndim == 1 and name.endswith((".weight", ".running_var"))
        weights[name] = np.full_like(array, float(is_gain))

    weights["decoder.embedding.weight"][:] = 100 * np.eye(len(tokens), arch.width)
    order = [1, *range(3, len(tokens)), 2]
    weights["decoder.output.weight"][order[1:], order[:-1]] = 1

    weights["encoder.conv0.weight"][0, 0, 3, 3] = 1
    for block in range(1, len(arch.blocks)):
        weights[f"encoder.transition{block}.conv.weight"][0, 0] = 1
    weights["projection.weight"][0, 0] = 1
    last = f"decoder.layers.{arch.layers - 1}.cross_attention"
    weights[f"{last}.key.weight"][:, 0] = 1
    weights[f"{last}.query.bias"][:] = 5
    return Checkpoint(arch, weights, Tokenizer(tokens, ()))


def judging(**probabilities):
    """A random model that gives every image these. From 0.5 is present, and below 0.1 absent."""
    findings = tuple(Finding(name, absent=0.1) for name in probabilities)
    checkpoint = random_checkpoint(tiny_with(observations=findings))
    checkpoint.weights["head.evidence.weight"][:] = 0
    checkpoint.weights["head.evidence.bias"][:] = [
        np.log(p / (1 - p)) for p in probabilities.values()
    ]
    return checkpoint


def reading(views, checkpoint):
    """The same weights, as a model that reads that many views."""
    arch = dataclasses.replace(checkpoint.architecture, views=views)
    return dataclasses.replace(checkpoint, architecture=arch)


def with_logits(logits):
    """A model that gives these logits at every step."""
    checkpoint = random_checkpoint(tiny_with(vocabulary_size=len(logits), layers=1))
    checkpoint.weights["decoder.output.weight"][:] = 0
    checkpoint.weights["decoder.output.bias"][:] = logits
    return checkpoint


def resealed(source, target, edit):
    """Copies a model file with a valid checksum, after `edit(tensors, metadata)`."""
    with safetensors.safe_open(source, "np") as file:
        metadata = {k: json.loads(v) for k, v in file.metadata().items() if k != "checksum"}
    tensors = safetensors.numpy.load_file(source)
    edit(tensors, metadata)
    save_sealed(tensors, {key: json.dumps(value) for key, value in metadata.items()}, target)
    return target


def save_tokenizer(tokenizer, folder, stem=""):
    folder.mkdir(parents=True, exist_ok=True)
    ids = {token: index for index, token in enumerate(tokenizer.tokens)}
    (folder / f"{stem}vocab.json").write_text(json.dumps(ids))
    merges = "\n".join(["#version: 0.2", *tokenizer.merges])
    (folder / f"{stem}merges.txt").write_text(merges, encoding="utf-8")
