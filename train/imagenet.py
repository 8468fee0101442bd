"""ImageNet weights under torchvision's names, adapted to grey images in [0, 1]."""

from __future__ import annotations

from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from ..convert.networks import DenseNet
from ..errors import ModelError

_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
_DEVIATION = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)


def fetch_weights(source: str) -> dict[str, Tensor]:
    """Reads a safetensors file, or the model of that name on huggingface.co."""
    is_file = Path(source).is_file()
    try:
        return load_file(source if is_file else hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's errors have no common base
        raise ModelError(
            f"the ImageNet weights {source} cannot be had ({type(error).__name__}). Without a "
            "connection to huggingface.co, give a DenseNet-121's safetensors file as --imagenet."
        ) from None


def make_stem_grey(weights: dict[str, Tensor], convolution: str, norm: str) -> None:
    """Folds ImageNet's colour normalisation into the first layer. Only the border changes."""
    kernel = weights[f"{convolution}.weight"] / _DEVIATION
    weights[f"{convolution}.weight"] = kernel.sum(dim=1, keepdim=True)
    weights[f"{norm}.running_mean"] += (kernel * _MEAN).sum(dim=(1, 2, 3))


def load_densenet(encoder: DenseNet, source: str) -> None:
    weights = {
        name.removeprefix("features.").replace("norm5", "last_norm"): tensor
        for name, tensor in fetch_weights(source).items()
        if name.startswith("features.")
    }
    try:
        make_stem_grey(weights, "conv0", "norm0")
        encoder.load_state_dict(weights)
    except (KeyError, RuntimeError):
        raise ModelError(f"{source} is not this DenseNet under torchvision's names.") from None
