"""A plain chain of convolutions as a model file of the classifier kind."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .image_steps import NetworkBuilder
from .model_file import write_parts


class Layer(NamedTuple):
    weight: NDArray[np.float32]  # as PyTorch has it
    bias: NDArray[np.float32]
    stride: int
    padding: int


def write_classifier(
    path: Path, size: int, layers: Sequence[Layer], labels: Sequence[str], card: Mapping[str, str]
) -> None:
    """A ReLU follows all layers but the last. The image is stretched and standardised."""
    network = NetworkBuilder(size, size)
    for index, (weight, bias, stride, padding) in enumerate(layers):
        source = network.last
        side = network.buffers[source]["rows"]
        windows = (side + 2 * padding - weight.shape[-1]) // stride + 1
        target = network.buffer(source, len(weight), stride=side // windows)
        name, relu = f"encoder.{index}", index + 1 < len(layers)
        network.convolve(
            name, source, target, weight, bias, stride=stride, padding=padding, relu=relu
        )
    config = {"kind": "classifier", "precision": "fp16", "views": 1, "labels": labels}
    write_parts(
        path,
        config | {"encoder": network.to_json()},
        {"size": size, "resize": "stretch", "standardize": True},
        {name: np.ascontiguousarray(t, np.float32) for name, t in network.tensors.items()},
        {"card": json.dumps(dict(card))},
    )
