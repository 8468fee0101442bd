"""Teaches a DenseNet the features that an ImageNet ResNet-18 sees in radiographs.

The two networks have the same stem, and their four stages have the same resolutions. So the stem
is copied, and each dense block learns to predict the teacher's stage through a throw-away head.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..convert.architecture import Architecture
from ..convert.networks import DenseNet
from .data.augment import read_batch
from .distributed import Workers
from .imagenet import fetch_weights, make_stem_grey
from .loop import Schedule, optimise

_STEM_MODULES = 4
_STAGE_WEIGHTS = (0.25, 0.5, 1.0, 2.0)
# Most steps see crops, which cost a quarter as much. The last ones see whole images, for the
# context and for BatchNorm's statistics.
_SHARE_ON_CROPS = 0.8
_CROP_SIZE, _CROP_BATCH, _WHOLE_BATCH = 128, 12, 8


class ResNet18:
    """The frozen teacher, from its stem's output on."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights

    def stages(self, x: Tensor) -> list[Tensor]:
        """Each stage's output before its last ReLU, which would hide most of the signal."""
        outputs = []
        for stage in range(1, 5):
            x = self._block(x.relu(), f"layer{stage}.0", stride=1 if stage == 1 else 2)
            x = self._block(x.relu(), f"layer{stage}.1", stride=1)
            outputs.append(x)
        return outputs

    def _block(self, x: Tensor, name: str, stride: int) -> Tensor:
        y = self._convolve(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
        y = self._convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
        if stride > 1:
            x = self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return x + y

    def _convolve(self, x: Tensor, convolution: str, norm: str, stride: int) -> Tensor:
        kernel = self.weights[f"{convolution}.weight"]
        mean, variance, gain, bias = (
            self.weights[f"{norm}.{part}"]
            for part in ("running_mean", "running_var", "weight", "bias")
        )
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(x, mean, variance, gain, bias)


def distil(
    encoder: DenseNet,
    arch: Architecture,
    teacher_source: str,
    images: Sequence[Path],
    schedule: Schedule,
    checkpoint: Path,
    workers: Workers,
) -> None:
    weights = fetch_weights(teacher_source)
    make_stem_grey(weights, "conv1", "bn1")
    teacher = ResNet18({name: tensor.to(workers.device) for name, tensor in weights.items()})
    modules = list(encoder.train())
    stem = nn.Sequential(*modules[:_STEM_MODULES]).eval().requires_grad_(False)
    stem[0].load_state_dict({"weight": weights["conv1.weight"]})
    stem[1].load_state_dict({name: weights[f"bn1.{name}"] for name in stem[1].state_dict()})

    # A stage is a dense block and what follows it; the last one ends in the encoder's own norm.
    blocks, followers = modules[_STEM_MODULES::2], modules[_STEM_MODULES + 1 :: 2]
    heads = nn.ModuleList(
        nn.Sequential(
            followers[-1] if stage == len(blocks) else nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, len(weights[f"layer{stage}.1.bn2.bias"]), 1),
        )
        for stage, (_, channels) in enumerate(arch.block_channels(), 1)
    ).to(workers.device)

    def batch_at(step: int, rng: random.Random) -> Tensor:
        on_crops = step < _SHARE_ON_CROPS * schedule.steps
        size = min(_CROP_SIZE, arch.image_size) if on_crops else arch.image_size
        paths = rng.choices(images, k=workers.share(_CROP_BATCH if on_crops else _WHOLE_BATCH))
        crops = []
        for image in read_batch(paths, arch, rng):
            top, left = (rng.randint(0, arch.image_size - size) for _ in range(2))
            crops.append(image[:, top : top + size, left : left + size])
        return torch.stack(crops).to(workers.device)

    def loss_at(step: int, rng: random.Random) -> Tensor:
        x = stem(batch_at(step, rng)).contiguous(memory_format=torch.channels_last)
        loss = torch.zeros((), device=workers.device)
        for stage, target in enumerate(teacher.stages(x)):
            x = blocks[stage](followers[stage - 1](x) if stage else x)
            standardised = functional.batch_norm(target, None, None, training=True)
            loss += _STAGE_WEIGHTS[stage] * functional.mse_loss(heads[stage](x), standardised)
        return loss / sum(_STAGE_WEIGHTS)

    optimise(nn.ModuleList([encoder, heads]), loss_at, schedule, checkpoint, workers)
    encoder.eval().requires_grad_(True)
