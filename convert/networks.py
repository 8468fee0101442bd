"""RATCHET in PyTorch: what training optimises, and the reference for every back end."""

from __future__ import annotations

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from .architecture import ARCHITECTURE_KEY, GATE_SLOPE, PAD_TOKEN, Architecture
from .findings import STATES

if TYPE_CHECKING:
    from .checkpoint import Checkpoint, Weights

MASKED_SCORE = -1e9


class DenseLayer(nn.Module):
    def __init__(self, channels: int, arch: Architecture) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(channels, arch.batch_norm_epsilon)
        self.conv1 = nn.Conv2d(channels, arch.bottleneck, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(arch.bottleneck, arch.batch_norm_epsilon)
        self.conv2 = nn.Conv2d(arch.bottleneck, arch.growth, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.conv1(self.norm1(x).relu_())
        return torch.cat([x, self.conv2(self.norm2(narrow).relu_())], dim=1)


class Transition(nn.Module):
    def __init__(self, channels: int, arch: Architecture) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, arch.batch_norm_epsilon)
        self.conv = nn.Conv2d(channels, channels // 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(self.conv(self.norm(x).relu_()), 2)


class DenseNet(nn.Sequential):
    """Grey images [batch, 1, size, size] to a grid of features, under torchvision's names."""

    def __init__(self, arch: Architecture) -> None:
        stages: OrderedDict[str, nn.Module] = OrderedDict(
            conv0=nn.Conv2d(1, arch.stem_channels, 7, stride=2, padding=3, bias=False),
            norm0=nn.BatchNorm2d(arch.stem_channels, arch.batch_norm_epsilon),
            relu0=nn.ReLU(inplace=True),
            pool0=nn.MaxPool2d(3, stride=2, padding=1),
        )
        for block, (entering, leaving) in enumerate(arch.block_channels(), 1):
            layers: OrderedDict[str, nn.Module] = OrderedDict(
                (f"denselayer{layer}", DenseLayer(channels, arch))
                for layer, channels in enumerate(range(entering, leaving, arch.growth), 1)
            )
            stages[f"denseblock{block}"] = nn.Sequential(layers)
            if block < len(arch.blocks):
                stages[f"transition{block}"] = Transition(leaving, arch)
            else:
                stages["last_norm"] = nn.BatchNorm2d(leaving, arch.batch_norm_epsilon)
        super().__init__(stages)


class Tagger(nn.Module):
    """What a file of format 1 may have in place of a head: gates that open for each tag."""

    thresholds: Tensor

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.evidence = nn.Linear(arch.block_channels()[-1][1], len(arch.tags))
        self.register_buffer("thresholds", torch.zeros(len(arch.tags)))
        self.embedding = nn.Linear(len(arch.tags), arch.width, bias=False)

    def maps(self, features: Tensor) -> Tensor:
        """Each cell's evidence, as [batch, cells, tags]. Its mean is the tag's logit."""
        maps: Tensor = self.evidence(features.flatten(2).mT.relu())
        return maps

    def gates(self, features: Tensor) -> Tensor:
        """[batch, tags]: 1 for a tag that is there, and 0 for one that is not."""
        margins = self.maps(features).mean(dim=1) - self.thresholds
        return (GATE_SLOPE * margins + 0.5).clamp(0, 1)


class Head(nn.Module):
    """Judges each finding, so that the decoder need only put its state into words."""

    def __init__(self, arch: Architecture) -> None:
        super().__init__()
        self.findings = arch.observations
        self.evidence = nn.Linear(arch.width, len(self.findings))
        self.states = nn.Embedding(len(STATES) * len(self.findings), arch.width)

    def judge(self, cells: Tensor, may_rule_out: bool = True) -> Tensor:
        """From cells [studies, views, cells, width] to states [studies, findings]."""
        logits = log_mean_exp(self.evidence(cells)).amax(1).tolist()
        states = [
            [
                finding.state(logit, may_rule_out)
                for finding, logit in zip(self.findings, row, strict=True)
            ]
            for row in logits
        ]
        return torch.tensor(states, device=cells.device)

    def told(self, states: Tensor) -> Tensor:
        """[studies, 1, width], to add to every cell."""
        first_rows = len(STATES) * torch.arange(len(self.findings), device=states.device)
        embedded: Tensor = self.states(first_rows + states)
        return embedded.sum(1, keepdim=True)


def log_mean_exp(evidence: Tensor) -> Tensor:
    """From [..., cells, findings] to a logit for each finding."""
    return evidence.logsumexp(-2) - math.log(evidence.shape[-2])


@dataclass
class KeysValues:
    """One attention's keys and values, each [batch, heads, positions, head width]."""

    keys: Tensor
    values: Tensor

    def extend(self, new: KeysValues) -> None:
        self.keys = torch.cat([self.keys, new.keys], dim=2)
        self.values = torch.cat([self.values, new.values], dim=2)


@dataclass
class DecoderCache:
    """What the decoder keeps between calls: per layer, the image's and the text's projections."""

    image: list[KeysValues]
    text: list[KeysValues]
    is_pad: Tensor  # [batch, positions so far]
    is_absent: Tensor | None = None  # [batch, cells]: of views that a study in a batch lacks


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, outputs: int | None = None) -> None:
        super().__init__()
        self.heads, self.head_width = heads, head_width
        self.query = nn.Linear(width, heads * head_width)
        self.key = nn.Linear(width, heads * head_width)
        self.value = nn.Linear(width, heads * head_width)
        self.output = nn.Linear(heads * head_width, outputs or width)

    def project(self, source: Tensor) -> KeysValues:
        return KeysValues(self.split(self.key(source)), self.split(self.value(source)))

    def forward(self, x: Tensor, source: KeysValues, mask: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.split(self.query(x)) @ source.keys.mT / math.sqrt(self.head_width)
        weights = (scores + mask).softmax(dim=-1).to(x.dtype)
        return self.output((weights @ source.values).transpose(1, 2).flatten(2)), weights

    def split(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.heads, self.head_width).transpose(1, 2)


class DecoderLayer(nn.Module):
    def __init__(self, arch: Architecture, dropout: float) -> None:
        super().__init__()
        self.self_attention = Attention(arch.width, arch.heads, arch.head_width)
        self.self_norm = nn.LayerNorm(arch.width, arch.layer_norm_epsilon)
        self.cross_attention = Attention(arch.width, arch.heads, arch.head_width)
        self.cross_norm = nn.LayerNorm(arch.width, arch.layer_norm_epsilon)
        self.ffn_up = nn.Linear(arch.width, arch.ffn_width)
        self.activation = nn.LeakyReLU(arch.ffn_negative_slope)
        self.ffn_down = nn.Linear(arch.ffn_width, arch.width)
        self.ffn_norm = nn.LayerNorm(arch.width, arch.layer_norm_epsilon)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, x: Tensor, text: KeysValues, text_mask: Tensor, image: KeysValues, image_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        text.extend(self.self_attention.project(x))
        update, _ = self.self_attention(x, text, text_mask)
        x = self.self_norm(x + self.dropout(update))
        update, attention = self.cross_attention(x, image, image_mask)
        x = self.cross_norm(x + self.dropout(update))
        update = self.ffn_down(self.activation(self.ffn_up(x)))
        return self.ffn_norm(x + self.dropout(update)), attention


class Decoder(nn.Module):
    positions: Tensor

    def __init__(self, arch: Architecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.arch = arch
        self.embedding = nn.Embedding(arch.vocabulary_size, arch.width)
        nn.init.normal_(self.embedding.weight, std=arch.width**-0.5)
        self.register_buffer("positions", torch.from_numpy(arch.position_table()), persistent=False)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(DecoderLayer(arch, dropout) for _ in range(arch.layers))
        self.output = nn.Linear(arch.width, arch.vocabulary_size)

    def start(self, memory: Tensor, is_absent: Tensor | None = None) -> DecoderCache:
        """The cache of a report that has no tokens yet. A study's views lie end to end."""
        batch = len(memory)
        nothing = memory.new_empty(batch, self.arch.heads, 0, self.arch.head_width)
        attentions = [m.cross_attention for m in self.layers if isinstance(m, DecoderLayer)]
        return DecoderCache(
            image=[attention.project(memory) for attention in attentions],
            text=[KeysValues(nothing, nothing) for _ in attentions],
            is_pad=memory.new_empty(batch, 0, dtype=torch.bool),
            is_absent=is_absent,
        )

    def forward(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, Tensor]:
        """Appends tokens [batch, new] to the cache.

        Returns their logits [batch, new, vocabulary] and the last layer's cross-attention
        [batch, heads, new, cells].
        """
        first = cache.is_pad.shape[1]
        is_pad = tokens == PAD_TOKEN
        cache.is_pad = torch.cat([cache.is_pad, is_pad], dim=1)
        index = torch.arange(cache.is_pad.shape[1], device=tokens.device)

        masked_query = (is_pad & self.arch.mask_pad_queries)[:, None, :, None]
        image_mask = masked_query * MASKED_SCORE
        if cache.is_absent is not None:
            image_mask = image_mask.where(~cache.is_absent[:, None, None, :], -math.inf)
        text_mask = (masked_query | cache.is_pad[:, None, None, :]) * MASKED_SCORE
        text_mask = text_mask.masked_fill(index > index[first:, None], -math.inf)

        x = self.embedding(tokens) * math.sqrt(self.arch.width) + self.positions[index[first:]]
        x = self.dropout(x)
        for layer, text, image in zip(self.layers, cache.text, cache.image, strict=True):
            x, attention = layer(x, text, text_mask, image, image_mask)
        return self.output(x), attention


class Ratchet(nn.Module):
    """The whole network. Its state dict carries the architecture, so it converts with no flags."""

    def __init__(self, arch: Architecture, dropout: float = 0.0) -> None:
        super().__init__()
        self.arch = arch
        self.encoder = DenseNet(arch)
        self.projection = nn.Linear(arch.block_channels()[-1][1], arch.width)
        self.tagger = Tagger(arch) if arch.tags else None
        self.head = Head(arch) if arch.observations else None
        self.decoder = Decoder(arch, dropout)
        self.register_buffer(
            ARCHITECTURE_KEY, torch.tensor(list(arch.to_json().encode()), dtype=torch.uint8)
        )

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Ratchet:
        """The network of any checkpoint that the converter reads, in evaluation mode."""
        network = cls(checkpoint.architecture)
        network.load_weights(checkpoint.weights)
        return network.eval()

    def load_weights(self, weights: Weights) -> None:
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        self.load_state_dict(self.state_dict() | tensors)

    def project(self, features: Tensor) -> Tensor:
        """DenseNet's features [batch, channels, rows, columns] to cells [batch, cells, width]."""
        cells = features.flatten(2).mT
        memory: Tensor = self.projection(cells.relu() if self.arch.memory_relu else cells)
        if self.tagger:
            memory = memory + self.tagger.embedding(self.tagger.gates(features))[:, None]
        return memory.relu() if self.arch.memory_relu else memory

    def encode(self, images: Tensor, may_rule_out: bool = True) -> Tensor:
        """Studies [batch, views, size, size] to memory [batch, views * cells, width]."""
        cells = self.project(self.encoder(images.flatten(0, 1)[:, None]))
        cells = cells.view(*images.shape[:2], -1, self.arch.width)
        told = self.head.told(self.head.judge(cells, may_rule_out)) if self.head else 0
        return cells.flatten(1, 2) + told

    def forward(self, images: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits, attention = self.decoder(tokens, self.decoder.start(self.encode(images)))
        return logits, attention
