"""A DenseNet with a linear layer over its mean features, as CheXNet and torchxrayvision have it."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Sequence

from ...errors import ModelError
from ..findings import Finding, head_config
from ..lowered import LoweredModel
from .densenet import input_channels, take_densenet
from .settings import PREPROCESSING, Settings
from .tensors import Tensors

_log = logging.getLogger(__name__)
# How each family prepares an image. The first layer's channels tell the families apart.
_FAMILIES = {
    3: ("CheXNet", "squash", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    1: ("torchxrayvision", "crop", 0.5, 1 / 2048),
}
_IMAGE_SIZE = 224
_NO_FINDING = ("no_finding", "no_findings", "normal", "healthy")  # present, it would be an alarm


def read_classifier(tensors: Tensors, labels: Sequence[str], settings: Settings) -> LoweredModel:
    """An output whose label is blank is left out, as torchxrayvision marks the untrained ones."""
    encoder = take_densenet(tensors, settings)
    channels = encoder.add_features()
    layers = [
        n for n, t in tensors.left.items() if n.endswith("weight") and t.shape[1:] == (channels,)
    ]
    if len(layers) != 1:
        raise ModelError(f"expected one linear layer after its DenseNet, but found {len(layers)}.")
    weight = tensors.take(layers[0])
    bias = tensors.bias(f"{layers[0].removesuffix('weight')}bias", len(weight))
    if len(labels) != len(weight):
        raise ModelError(f"it has {len(weight)} outputs, but --labels names {len(labels)}.")

    points = [0.5] * len(labels)
    for name in [name for name in tensors.left if name.endswith("op_threshs")]:
        saved = tensors.left.pop(name).reshape(-1).tolist()  # torchxrayvision's operating points
        points = [p if 0 < p < 1 else 0.5 for p in saved] if len(saved) == len(labels) else points
    tensors.require_all_taken()

    names = finding_names(labels)
    kept = [index for index, name in enumerate(names) if name]
    findings = [Finding(names[index], present=points[index]) for index in kept]
    config = {"kind": "classifier", "views": 1, "encoder": encoder.to_json()}
    return LoweredModel(
        config | head_config(findings, "mean"),
        settings.preprocessing(),
        encoder.tensors | {"head": weight[kept], "head.bias": bias[kept]},
        tokenizer=None,
        card={"calibration": "None, so it rules nothing out. Run `ratchet-trt calibrate`."},
    )


def finding_names(labels: Sequence[str]) -> list[str]:
    names = [re.sub(r"[\W_]+", "_", label.lower()).strip("_") for label in labels]
    names = ["" if name in _NO_FINDING else name for name in names]
    if not any(names):
        raise ValueError("--labels names no finding.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"--labels names {repeated[0]} twice.")
    return names


def with_conventions(settings: Settings, tensors: Tensors) -> Settings:
    channels = input_channels(tensors)
    if channels not in _FAMILIES:
        settings.require(PREPROCESSING)
        return settings
    family, *values = _FAMILIES[channels]
    conventions = dict(zip(PREPROCESSING, (_IMAGE_SIZE, *values), strict=True))
    if taken := [f"{n} {v}" for n, v in conventions.items() if getattr(settings, n) is None]:
        _log.warning(
            "Images are prepared as %s does it: %s. If your code differs, say so in --config. "
            "Either way, prove it with --check.",
            *(family, ", ".join(taken)),
        )
    return settings.or_else(**conventions)
