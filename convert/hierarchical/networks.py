"""The hierarchical model in PyTorch: what training optimises, and every back end's reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from ..findings import PRESENT, STATES
from . import framing
from .architecture import HierarchicalArchitecture
from .image_networks import AbnormalityHead, Crfenet, LungFinder, PatchEmbedder, cut_patches
from .text_networks import DataEncoder, Decoders, TagClassifier, TagEncoder

if TYPE_CHECKING:
    from ..checkpoint import Weights
    from .checkpoint import HierarchicalCheckpoint


@dataclass(frozen=True)
class Reading:
    """What the model makes of one study before it writes."""

    abnormality: float
    patch_maps: Tensor  # [views, 16] probabilities
    ranking: list[tuple[int, float]]  # the top tags and their probabilities; none if it is normal
    tag_ids: Tensor  # the rows of the tag encoder's embedding
    memory: Tensor  # [views, cells, width]


class Hierarchical(nn.Module):
    def __init__(self, arch: HierarchicalArchitecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.arch = arch
        self.lungs = LungFinder(arch)
        self.encoder = Crfenet(arch, arch.block_strides)
        self.patches = PatchEmbedder(arch)
        self.abnormality = AbnormalityHead(arch)
        self.tagger = TagClassifier(arch)
        self.data_encoder = DataEncoder(arch, dropout)
        self.tag_encoder = TagEncoder(arch, dropout)
        self.decoder = Decoders(arch, dropout)

    @classmethod
    def from_checkpoint(cls, checkpoint: HierarchicalCheckpoint) -> Hierarchical:
        network = cls(checkpoint.architecture)
        network.load_weights(checkpoint.weights)
        return network.eval()

    def load_weights(self, weights: Weights) -> None:
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        self.load_state_dict(self.state_dict() | tensors)

    @torch.no_grad()
    def find_lungs(self, pixels: framing.Pixels) -> framing.Box | None:
        size = self.arch.lung_size
        square = torch.from_numpy(framing.lung_square(pixels, size))
        (shares,) = self.lungs.find(square[None, None].to(self.lungs.anchors))
        if shares is None:
            return None
        return framing.lung_box(shares.cpu().numpy(), pixels, size)

    def crops(self, views: Sequence[framing.Pixels]) -> Tensor:
        """[views, 1, rows, columns], from images as `read_image` returns them."""
        crops = [framing.crop(pixels, self.find_lungs(pixels), self.arch) for pixels in views]
        return torch.from_numpy(np.stack(crops))[:, None]

    def embed_patches(self, crops: Tensor) -> Tensor:
        """[images, 16, embedding width]"""
        embeddings: Tensor = self.patches(cut_patches(crops, self.arch))
        return embeddings.view(len(crops), -1, self.arch.embedding_width)

    def cell_features(self, crops: Tensor) -> Tensor:
        """[images, cells, channels]"""
        features: Tensor = self.encoder(crops)
        return features.flatten(2).mT

    @torch.no_grad()
    def read(self, crops: Tensor, may_rule_out: bool = True) -> Reading:
        """Everything before the first token, for the views of one study."""
        arch = self.arch
        present = torch.ones(1, len(crops), dtype=torch.bool, device=crops.device)
        embeddings, features = self.embed_patches(crops), self.cell_features(crops)
        abnormality = float(self.abnormality(embeddings).sigmoid().mean())

        logits = self.tagger(features.mean(1)[None], present)[0]
        if arch.observations:
            ranking, ids = self._observe(logits, abnormality, may_rule_out)
        else:
            ranking, ids = self._rank(logits, abnormality)
        patch_maps = self.abnormality.patch(embeddings)[..., 0].sigmoid()
        memory = self.data_encoder(features, present)[0]
        return Reading(abnormality, patch_maps, ranking, ids, memory)

    def _observe(
        self, logits: Tensor, abnormality: float, may_rule_out: bool
    ) -> tuple[list[tuple[int, float]], Tensor]:
        pairs = list(zip(self.arch.observations, logits.tolist(), strict=True))
        states = [finding.state(logit, may_rule_out) for finding, logit in pairs]
        chances = enumerate(finding.probability(logit) for finding, logit in pairs)
        ranking = [
            (index, chance)
            for rank, (index, chance) in enumerate(sorted(chances, key=lambda pair: -pair[1]))
            if rank < self.arch.top_tags or states[index] == PRESENT
        ]
        is_normal = abnormality < self.arch.abnormality_threshold and PRESENT not in states
        told = torch.tensor([*states, int(abnormality >= 0.5)], device=logits.device)
        return [] if is_normal else ranking, self.state_rows(told)

    def _rank(self, logits: Tensor, abnormality: float) -> tuple[list[tuple[int, float]], Tensor]:
        arch = self.arch
        normal = torch.full((arch.top_tags,), len(arch.tags), device=logits.device)
        if abnormality < arch.abnormality_threshold:
            return [], normal
        top = logits.argsort(descending=True, stable=True)[: arch.top_tags]
        ranking = list(zip(top.tolist(), logits[top].sigmoid().tolist(), strict=True))
        return ranking, top.where(logits[top] > self.tagger.thresholds[top], normal)

    @staticmethod
    def state_rows(told: Tensor) -> Tensor:
        """The tag encoder's rows, for each finding's state and then ADNet's verdict."""
        return len(STATES) * torch.arange(told.shape[-1], device=told.device) + told

    def forward(self, reading: Reading, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [tokens, vocabulary] and attention [heads, tokens, views * cells]."""
        present = torch.ones(1, len(reading.memory), dtype=torch.bool, device=tokens.device)
        tags = self.tag_encoder(reading.tag_ids[None])
        logits, attention = self.decoder(tokens[None], reading.memory[None], present, tags)
        return logits[0], attention[0]
