"""The lung finder, CRFENet and ADNet in PyTorch."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from .architecture import (
    ANCHOR_ASPECTS,
    ANCHOR_SIDES,
    ANCHOR_VALUES,
    PATCHES_PER_SIDE,
    HierarchicalArchitecture,
)


class Normalised(nn.Module):
    """A convolution and its BatchNorm. A separable one filters each channel alone first."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        arch: HierarchicalArchitecture,
        *,
        kernel: int = 3,
        stride: int = 1,
        padded: bool = True,
        separable: bool = False,
    ) -> None:
        super().__init__()
        self.depthwise: nn.Module = nn.Identity()
        if separable:
            self.depthwise = nn.Conv2d(inputs, inputs, kernel, 1, "same", groups=inputs, bias=False)
            kernel = 1
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * padded, bias=False)
        self.norm = nn.BatchNorm2d(outputs, arch.batch_norm_epsilon)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(self.conv(self.depthwise(x)))
        return y


def _plain_layers(
    widths: tuple[int, ...], strides: tuple[int, ...], arch: HierarchicalArchitecture
) -> nn.ModuleList:
    sizes = zip(itertools.pairwise((1, *widths)), strides, strict=True)
    return nn.ModuleList(Normalised(*pair, arch, stride=stride) for pair, stride in sizes)


class LungFinder(nn.Module):
    """A single-shot detector of one object: both lungs."""

    anchors: Tensor

    def __init__(self, arch: HierarchicalArchitecture) -> None:
        super().__init__()
        self.layers = _plain_layers(arch.lung_widths, arch.lung_strides, arch)
        self.heads = nn.ModuleList(
            nn.Conv2d(width, len(ANCHOR_ASPECTS) * ANCHOR_VALUES, 3, padding=1)
            for width in arch.lung_widths[-len(ANCHOR_SIDES) :]
        )
        self.register_buffer("anchors", torch.from_numpy(arch.anchors()), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each anchor's logit, and its box as corners, for squares [batch, 1, size, size]."""
        grids = [x := layer(x).relu_() for layer in self.layers][-len(self.heads) :]
        outputs = [head(grid) for head, grid in zip(self.heads, grids, strict=True)]
        values = torch.cat(
            [output.permute(0, 2, 3, 1).reshape(len(x), -1, ANCHOR_VALUES) for output in outputs], 1
        )
        centres = self.anchors[:, :2] + values[..., 1:3] * self.anchors[:, 2:]
        halves = self.anchors[:, 2:] * values[..., 3:].exp() / 2
        return values[..., 0], torch.cat([centres - halves, centres + halves], dim=-1)

    def find(self, squares: Tensor) -> list[Tensor | None]:
        """The mean of the boxes that are likelier than not, each weighted by how much.

        With one object, that does the work of non-maximum suppression, and it never jumps.
        """
        logits, boxes = self(squares)
        weights = (logits.sigmoid() - 0.5).relu()
        return [w @ b / w.sum() if w.any() else None for w, b in zip(weights, boxes, strict=True)]


class SeparablePair(nn.Module):
    def __init__(self, inputs: int, outputs: int, arch: HierarchicalArchitecture) -> None:
        super().__init__()
        self.first = Normalised(inputs, outputs, arch, separable=True)
        self.second = Normalised(outputs, outputs, arch, separable=True)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x).relu_()).relu_()
        return y


class ResidualBlock(SeparablePair):
    def __init__(
        self, inputs: int, outputs: int, stride: int, arch: HierarchicalArchitecture
    ) -> None:
        super().__init__(inputs, outputs, arch)
        self.shortcut = Normalised(inputs, outputs, arch, kernel=1, stride=stride)
        self.pool = nn.MaxPool2d(stride, ceil_mode=True) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.pool(super().forward(x)) + self.shortcut(x)
        return y


class Crfenet(nn.Module):
    """Grey images [batch, 1, rows, columns] to a grid of features."""

    def __init__(self, arch: HierarchicalArchitecture, block_strides: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = _plain_layers(arch.stem_widths, arch.stem_strides, arch)
        widths = itertools.pairwise((arch.stem_widths[-1], *arch.block_widths))
        self.blocks = nn.Sequential(
            *(
                ResidualBlock(*pair, stride, arch)
                for pair, stride in zip(widths, block_strides, strict=True)
            )
        )
        self.tail = SeparablePair(arch.channels, arch.channels, arch)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.stem:
            x = layer(x).relu_()
        features: Tensor = self.tail(self.blocks(x))
        return features


class PatchEmbedder(Crfenet):
    """The paper's embeddings generator: the reduced CRFENet, which ends in a unit vector."""

    def __init__(self, arch: HierarchicalArchitecture) -> None:
        super().__init__(arch, arch.patch_block_strides)
        self.embedding = nn.Linear(arch.channels, arch.embedding_width)

    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(self.embedding(super().forward(x).mean(dim=(2, 3))))


class AbnormalityHead(nn.Module):
    """From an image's patch embeddings [batch, 16, width] to its logit."""

    def __init__(self, arch: HierarchicalArchitecture) -> None:
        super().__init__()
        width = arch.abnormality_width
        self.near = Normalised(arch.embedding_width, width, arch)
        self.whole = Normalised(width, width, arch, kernel=PATCHES_PER_SIDE, padded=False)
        self.output = nn.Linear(width, 1)
        self.patch = nn.Linear(arch.embedding_width, 1)  # each patch's own logit, for the map

    def summary(self, embeddings: Tensor) -> Tensor:
        grid = embeddings.mT.reshape(len(embeddings), -1, PATCHES_PER_SIDE, PATCHES_PER_SIDE)
        summary: Tensor = self.whole(self.near(grid).tanh()).tanh().flatten(1)
        return summary

    def forward(self, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.output(self.summary(embeddings))[:, 0]
        return logits


def cut_patches(crops: Tensor, arch: HierarchicalArchitecture) -> Tensor:
    """[images, 1, rows, columns] to [images * 16, 1, size, size]."""
    size = arch.patch_size
    patches = [crops[..., y : y + size, x : x + size] for y, x in arch.patch_corners()]
    return torch.stack(patches, dim=1).flatten(0, 1)
