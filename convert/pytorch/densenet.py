"""A DenseNet under torchvision's names, which timm and torchxrayvision share."""

from __future__ import annotations

from ...errors import ModelError
from ..architecture import Architecture
from ..canonical import DenseNetBuilder
from ..checkpoint import encoder_shapes, measure_encoder
from .settings import Settings
from .tensors import Tensors

_FIRST_LAYER = "denseblock1.denselayer1.conv1.weight"


def densenet_prefix(tensors: Tensors) -> str:
    return tensors.prefix_of(_FIRST_LAYER, "DenseNet under torchvision's names")


def input_channels(tensors: Tensors) -> int:
    stem = tensors.left.get(f"{densenet_prefix(tensors)}conv0.weight")
    if stem is None or stem.ndim != 4:
        raise ModelError("its DenseNet does not begin with a convolution named conv0.")
    return int(stem.shape[1])


def take_densenet(tensors: Tensors, settings: Settings) -> DenseNetBuilder:
    """The steps from a grey image to the last dense block."""
    prefix, channels = densenet_prefix(tensors), input_channels(tensors)

    def theirs(name: str) -> str:
        return name.replace("encoder.", prefix, 1).replace("last_norm", "norm5")

    assert settings.image_size, "it was asked for"
    under_our_names = {
        f"encoder.{name.removeprefix(prefix)}": t for name, t in tensors.left.items()
    }
    conventions = Architecture(image_size=settings.image_size, batch_norm_epsilon=1e-5)
    arch = measure_encoder(under_our_names, conventions)
    weights = {n: tensors.take(theirs(n), shape) for n, shape in encoder_shapes(arch, channels)}
    mean, deviation = settings.normalisation(channels)
    return DenseNetBuilder(arch, weights, (1 / deviation, -mean / deviation))
