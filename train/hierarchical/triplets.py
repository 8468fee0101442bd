"""Stage 2: the reduced CRFENet learns embeddings that keep normal and abnormal patches apart."""

from __future__ import annotations

import math
import random

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...convert.hierarchical.networks import Hierarchical
from ..loop import Plan
from .pretraining import Examples
from .variation import Framing, vary_contrast

_FIRST_MARGIN, _LAST_MARGIN, _MARGIN_STEP = 0.2, 0.5, 0.05
_STEPS_PER_MARGIN = 100
_LEAST_YIELD = 0.15  # of all triplets, for the margin to be left as it is
_IMITATION_WEIGHT = 2.0


class TripletLoss(nn.Module):
    """The mean over a batch's semi-hard triplets. The margin widens when few are left."""

    margin: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("margin", torch.tensor(_FIRST_MARGIN))

    def forward(self, embeddings: Tensor, classes: Tensor, may_widen: bool) -> Tensor:
        distances = 2 - 2 * embeddings @ embeddings.T  # squared, between unit vectors
        alike = classes[:, None] == classes
        is_pair = alike & ~torch.eye(len(classes), dtype=torch.bool, device=classes.device)
        is_triplet = is_pair[:, :, None] & ~alike[:, None]  # [anchor, positive, negative]
        gaps = (distances[:, None] - distances[:, :, None])[is_triplet]
        losses = (self.margin - gaps)[(gaps > 0) & (gaps < self.margin)]
        if may_widen and len(losses) < _LEAST_YIELD * len(gaps):
            self.margin = (self.margin + _MARGIN_STEP).clamp(max=_LAST_MARGIN)
        return losses.sum() / max(len(losses), 1)


def _suspicious_places(maps: Tensor) -> Tensor:
    """A point (x, y) from -1 to 1 in each map, drawn by how much it looks like a finding."""
    rows, columns = maps.shape[1:]
    cells = maps.flatten(1).softmax(1).multinomial(1)[:, 0].cpu()
    corners = torch.stack([cells % columns, cells // columns], dim=1)
    return (corners + torch.rand(len(maps), 2)) / torch.tensor([columns, rows]) * 2 - 1


def train_embedder(network: Hierarchical, examples: Examples, plan: Plan) -> None:
    """It starts as CRFENet, which has the same weights' shapes."""
    arch, embedder, device = network.arch, network.patches, plan.workers.device
    embedder.load_state_dict(embedder.state_dict() | network.encoder.state_dict())
    triplet_loss, probe = TripletLoss(), network.abnormality.patch
    imitator = nn.Linear(arch.embedding_width, examples.maps.rows.shape[1])
    normal = (examples.labels[:, 0] == 0).nonzero()[:, 0].tolist()
    shares = arch.patch_size / torch.tensor([arch.columns, arch.rows])

    def loss_at(step: int, rng: random.Random) -> Tensor:
        half = max(plan.share // 2, 2)
        rows = rng.choices(normal, k=half) + rng.choices(examples.located, k=half)
        classes = (torch.arange(2 * half, device=device) >= half).float()
        maps = examples.maps[rows]
        centres = _suspicious_places(maps[:, 0]).clamp(shares - 1, 1 - shares)
        frames = Framing.random(len(rows)).windows(centres, shares)
        patches = vary_contrast(frames.apply(examples.crops[rows], (arch.patch_size,) * 2))
        embeddings = embedder(patches.contiguous(memory_format=torch.channels_last))

        loss: Tensor = triplet_loss(embeddings, classes, (step + 1) % _STEPS_PER_MARGIN == 0)
        loss = loss + functional.binary_cross_entropy_with_logits(probe(embeddings)[:, 0], classes)
        if examples.distils:  # two classes alone would leave an embedding one useful number
            wanted = frames.apply(maps, (3, 3), "border").mean((2, 3))
            guess = imitator(embeddings * math.sqrt(arch.embedding_width))
            loss = loss + _IMITATION_WEIGHT * functional.mse_loss(guess, wanted)
        return loss

    plan.run(nn.ModuleList([embedder, probe, triplet_loss, imitator]), loss_at)
