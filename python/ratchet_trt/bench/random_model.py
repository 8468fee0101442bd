"""A program that saves a published size with random weights: SIZE PRECISION TOKENS FILE."""

from __future__ import annotations

import sys

import numpy as np

from ..convert import PUBLISHED, HierarchicalCheckpoint, random_checkpoint, write_model

_GAIN = 50  # enough to overtake the other logits within a few tokens


def schedule_impression(checkpoint: HierarchicalCheckpoint, position: int) -> None:
    """Makes the model begin its impression soon after `position`, which chance would not.

    Two channels carry only the sine and cosine of the position code that cross there, through the
    findings decoder to the impression token's logit. The impression decoder drops them.
    """
    arch, weights = checkpoint.architecture, checkpoint.weights
    codes = arch.position_table()
    crossings = np.argmax(codes[:, 0::2] > codes[:, 1::2], axis=0)
    sine = 2 * int(np.abs(crossings - position).argmin())
    pair = [sine, sine + 1]
    for name, weight in weights.items():
        if name.startswith(("decoder.findings.", "decoder.impression.")):
            if name.endswith("norm.weight"):
                weight[pair] = name.startswith("decoder.findings.")
            elif name.split(".")[-2] in ("output", "down", "norm"):
                weight[pair] = 0
    weights["decoder.embedding.weight"][:, pair] = 0
    weights["decoder.output.weight"][arch.impression_token] = 0
    weights["decoder.output.weight"][arch.impression_token, pair] = _GAIN, -_GAIN


def main(size: str, precision: str, tokens: str, file: str) -> None:
    checkpoint = random_checkpoint(PUBLISHED[size])
    if isinstance(checkpoint, HierarchicalCheckpoint):
        schedule_impression(checkpoint, int(tokens) // 2)
    write_model(checkpoint, file, precision=precision)


if __name__ == "__main__":
    main(*sys.argv[1:])
