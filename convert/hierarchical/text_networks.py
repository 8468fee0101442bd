"""TCNet's head and RGNet in PyTorch."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from ..architecture import PAD_TOKEN
from ..networks import MASKED_SCORE, Attention
from .architecture import HierarchicalArchitecture


def _hiding(is_hidden: Tensor) -> Tensor:
    """A mask for keys [batch, keys], or for queries and keys [batch, queries, keys]."""
    mask = is_hidden * MASKED_SCORE
    return mask[:, None, None] if mask.ndim == 2 else mask[:, None]


def _mean_of_present(values: Tensor, present: Tensor) -> Tensor:
    return (values * present[..., None]).sum(1) / present.sum(1, keepdim=True)


class TagClassifier(nn.Module):
    thresholds: Tensor  # that a tag's logit must pass, in a model with no observations

    def __init__(self, arch: HierarchicalArchitecture) -> None:
        super().__init__()
        self.attention = Attention(
            arch.channels, arch.tag_heads, arch.tag_head_width, arch.tag_width
        )
        self.output = nn.Linear(arch.tag_width, len(arch.tags))
        if not arch.observations:
            self.register_buffer("thresholds", torch.zeros(len(arch.tags)))

    def forward(self, pooled: Tensor, present: Tensor) -> Tensor:
        """Each view's mean features [studies, views, channels] to logits [studies, tags]."""
        mixed, _ = self.attention(pooled, self.attention.project(pooled), _hiding(~present))
        logits: Tensor = self.output(_mean_of_present(mixed, present))
        return logits

    def evidence(self, cells: Tensor) -> Tensor:
        """Each cell's [..., channels] logits [..., tags], as if it were a whole view."""
        logits: Tensor = self.output(self.attention.output(self.attention.value(cells)))
        return logits


class AttentionSublayer(Attention):
    def __init__(self, arch: HierarchicalArchitecture, dropout: float) -> None:
        super().__init__(arch.width, arch.heads, arch.head_width)
        self.norm = nn.LayerNorm(arch.width, arch.layer_norm_epsilon)
        self.dropout = nn.Dropout(dropout)

    def attend(
        self, x: Tensor, source: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        update, weights = self(x, self.project(source), x.new_zeros(()) if mask is None else mask)
        return self.norm(x + self.dropout(update)), weights


class FeedForward(nn.Module):
    def __init__(self, arch: HierarchicalArchitecture, dropout: float) -> None:
        super().__init__()
        self.up = nn.Linear(arch.width, arch.ffn_width)
        self.down = nn.Linear(arch.ffn_width, arch.width)
        self.norm = nn.LayerNorm(arch.width, arch.layer_norm_epsilon)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(x + self.dropout(self.down(self.up(x).relu())))
        return y


class DataEncoder(nn.Module):
    """Attention within each image, and then between the images' means."""

    def __init__(self, arch: HierarchicalArchitecture, dropout: float) -> None:
        super().__init__()
        self.projection = nn.Linear(arch.channels, arch.width)
        self.cells = AttentionSublayer(arch, dropout)
        self.views = AttentionSublayer(arch, dropout)
        self.ffn = FeedForward(arch, dropout)

    def forward(self, features: Tensor, present: Tensor) -> Tensor:
        """Features [images, cells, channels] to memory [studies, views, cells, width]."""
        x = self.projection(features).tanh()
        x, _ = self.cells.attend(x, x)
        means = x.new_zeros(*present.shape, x.shape[-1])
        means[present] = x.mean(1)
        context, _ = self.views.attend(means, means, _hiding(~present))
        memory = x.new_zeros(*present.shape, *x.shape[1:])
        memory[present] = self.ffn(x + context[present][:, None])
        return memory


class TagEncoder(nn.Module):
    def __init__(self, arch: HierarchicalArchitecture, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(arch.tag_embeddings, arch.width)
        self.attention = AttentionSublayer(arch, dropout)
        self.ffn = FeedForward(arch, dropout)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids)
        memory: Tensor = self.ffn(self.attention.attend(x, x)[0])
        return memory


class Layer(nn.Module):
    """The findings' layers attend to the images and the tags, the impression's to the findings."""

    def __init__(self, arch: HierarchicalArchitecture, dropout: float, reads_tags: bool) -> None:
        super().__init__()
        self.text = AttentionSublayer(arch, dropout)
        self.cross = AttentionSublayer(arch, dropout)
        self.tags = AttentionSublayer(arch, dropout) if reads_tags else None
        self.ffn = FeedForward(arch, dropout)

    def forward(
        self, x: Tensor, text_mask: Tensor, source: Tensor, source_mask: Tensor, tags: Tensor
    ) -> tuple[Tensor, Tensor]:
        x, _ = self.text.attend(x, x, text_mask)
        x, attention = self.cross.attend(x, source, source_mask)
        if self.tags:
            x, _ = self.tags.attend(x, tags)
        return self.ffn(x), attention


class Decoders(nn.Module):
    """The findings decoder reads a report up to the impression token, and the other from it on."""

    positions: Tensor

    def __init__(self, arch: HierarchicalArchitecture, dropout: float) -> None:
        super().__init__()
        self.arch = arch
        self.embedding = nn.Embedding(arch.vocabulary_size, arch.width)
        nn.init.normal_(self.embedding.weight, std=arch.width**-0.5)
        self.register_buffer("positions", torch.from_numpy(arch.position_table()), persistent=False)
        self.dropout = nn.Dropout(dropout)
        self.findings = nn.ModuleList(Layer(arch, dropout, True) for _ in range(arch.layers))
        self.impression = nn.ModuleList(
            Layer(arch, dropout, False) for _ in range(arch.impression_layers or 0)
        )
        self.output = nn.Linear(arch.width, arch.vocabulary_size)

    def forward(
        self, tokens: Tensor, memory: Tensor, present: Tensor, tags: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits [studies, tokens, vocabulary] and attention [studies, heads, tokens, cells].

        An impression token's attention is that of the findings' tokens which it attends to.
        """
        index = torch.arange(tokens.shape[1], device=tokens.device)
        inputs = self.embedding(tokens) * math.sqrt(self.arch.width) + self.positions[index]
        inputs = self.dropout(inputs)
        is_unseen = (index > index[:, None]) | (tokens == PAD_TOKEN)[:, None]
        is_absent = ~present.repeat_interleave(memory.shape[2], dim=1)

        x = inputs
        for layer in self.findings:
            x, attention = layer(
                x, _hiding(is_unseen), memory.flatten(1, 2), _hiding(is_absent), tags
            )
        if self.impression:
            in_impression = (tokens == self.arch.impression_token).cumsum(1) > 0
            text_mask = _hiding(is_unseen | ~in_impression[:, None])
            y = inputs
            for layer in self.impression:
                y, on_findings = layer(y, text_mask, x, _hiding(in_impression), tags)
            x = y.where(in_impression[..., None], x)
            traced = on_findings @ attention.mean(1, keepdim=True)
            attention = traced.where(in_impression[:, None, :, None], attention)
        return self.output(x), attention
