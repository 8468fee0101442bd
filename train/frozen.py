"""Trains the projection and the decoder on the features of a frozen encoder."""

from __future__ import annotations

import logging
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..convert.architecture import END_TOKEN, PAD_TOKEN, START_TOKEN
from ..convert.networks import Ratchet
from ..convert.tokenizer import SPECIAL_TOKENS
from .augment import augmented
from .iu_xray import Study
from .loop import Schedule, optimise, save_atomically

_log = logging.getLogger(__name__)
_BATCH = 32
_TAGS = 24
# Next-token loss alone teaches one normal report for every image. Three things push back: the
# memory must also predict the study's tags, reports that open with a stock phrase come up less
# often, and some of the preceding words are hidden, so that the image is the better clue.
_TAG_LOSS_WEIGHT = 2.0
_OPENING_TOKENS, _RARITY_POWER = 12, 0.75
_HIDDEN_WORD_SHARE = 0.1
_FEATURE_DROPOUT = 0.1


@torch.no_grad()
def extract_features(
    network: Ratchet, studies: Sequence[Study], variations: int, folder: Path
) -> Tensor:
    """Features of augmented views as [variations, studies, channels, rows, columns], cached."""
    encoder, size = network.encoder.eval(), network.arch.image_size
    features = []
    for variation in range(variations):
        cache = folder / f"features-{variation}.pt"
        if not cache.exists():
            rng = random.Random(variation)
            images = (augmented(rng.choice(study.frontal_views), size, rng) for study in studies)
            save_atomically(torch.cat([encoder(image[None]).half() for image in images]), cache)
            _log.info("features %d/%d", variation + 1, variations)
        features.append(torch.load(cache, weights_only=True))
    return torch.stack(features)


def train_decoder(
    network: Ratchet,
    studies: Sequence[Study],
    reports: Sequence[list[int]],
    features: Tensor,
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    counts = Counter(tag for study in studies for tag in sorted(study.tags))
    tags = [tag for tag, _ in counts.most_common(_TAGS)]
    labels = torch.tensor([[float(tag in study.tags) for tag in tags] for study in studies])
    openings = Counter(tuple(report[:_OPENING_TOKENS]) for report in reports)
    weights = [openings[tuple(report[:_OPENING_TOKENS])] ** -_RARITY_POWER for report in reports]
    sequences = [torch.tensor([START_TOKEN, *report, END_TOKEN]) for report in reports]
    tagger = nn.Linear(network.arch.width, len(tags))
    trained = nn.ModuleList([network.projection, network.decoder, tagger]).train()

    def loss_at(_step: int, rng: random.Random) -> Tensor:
        chosen = rng.choices(range(len(studies)), weights, k=_BATCH)
        grids = features[rng.choices(range(len(features)), k=_BATCH), chosen].float()
        memory = network.project(functional.dropout2d(grids, _FEATURE_DROPOUT))
        tokens = pad_sequence([sequences[i] for i in chosen], True, PAD_TOKEN)
        inputs, targets = tokens[:, :-1], tokens[:, 1:]
        hidden = (torch.rand(inputs.shape) < _HIDDEN_WORD_SHARE) & (inputs > END_TOKEN)
        inputs = inputs.masked_fill(hidden, SPECIAL_TOKENS.index("<mask>"))

        logits, _ = network.decoder(inputs, network.decoder.start(memory))
        text = functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=PAD_TOKEN
        )
        tagging = functional.binary_cross_entropy_with_logits(
            tagger(memory.mean(1)), labels[chosen]
        )
        return text + _TAG_LOSS_WEIGHT * tagging

    optimise(trained, loss_at, schedule, checkpoint)
    network.eval()
