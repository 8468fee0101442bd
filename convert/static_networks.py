"""The PyTorch definition with static shapes and no reads on the host, as a CUDA graph needs it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from .architecture import PAD_TOKEN
from .networks import Attention, DecoderLayer, KeysValues, Ratchet


def image_cache(network: Ratchet, images: Tensor) -> Tensor:
    """Each layer's keys and then values, as [batch, 2 * layers, heads, cells, head width]."""
    cache = network.decoder.start(network.encode(images))
    return torch.stack([part for pair in cache.image for part in (pair.keys, pair.values)], dim=1)


def static_step(
    network: Ratchet,
    history: Tensor,
    position: Tensor,
    text: Sequence[Tensor],
    image: Sequence[Tensor],
    is_absent: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Feeds each row the token at `history[row, position[row]]`, and writes it into `text`.

    Both caches hold each layer's keys and then values, and `is_absent` is as in `Decoder.start`.
    Returns the logits, the last layer's cross-attention, and the rows that were written.
    """
    decoder, arch = network.decoder, network.arch
    column = position[:, None]
    token = history.gather(1, column)
    x = decoder.embedding(token) * math.sqrt(arch.width) + decoder.positions[column]

    is_masked = (token == PAD_TOKEN) & arch.mask_pad_queries  # such a query attends evenly
    is_future = torch.arange(history.shape[1], device=x.device) > column
    is_hidden = is_future | ((history == PAD_TOKEN) & ~is_masked)
    query_scale = (~is_masked).to(x.dtype)[:, :, None] / math.sqrt(arch.head_width)

    def attend(
        attention: Attention, source: KeysValues, hidden: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        scores = attention.split(attention.query(x) * query_scale) @ source.keys.mT
        if hidden is not None:
            scores = scores.masked_fill(hidden[:, None, None], -math.inf)
        weights = scores.softmax(dim=-1)
        return attention.output((weights @ source.values).transpose(1, 2).flatten(2)), weights

    rows = []
    for index, layer in enumerate(cast("Sequence[DecoderLayer]", decoder.layers)):
        new, cached = layer.self_attention.project(x), KeysValues(*text[2 * index : 2 * index + 2])
        where = position.view(-1, 1, 1, 1).expand_as(new.keys)
        cached.keys.scatter_(2, where, new.keys)
        cached.values.scatter_(2, where, new.values)
        rows += [new.keys[:, :, 0], new.values[:, :, 0]]
        x = layer.self_norm(x + attend(layer.self_attention, cached, is_hidden)[0])
        update, weights = attend(
            layer.cross_attention, KeysValues(*image[2 * index : 2 * index + 2]), is_absent
        )
        x = layer.cross_norm(x + update)
        x = layer.ffn_norm(x + layer.ffn_down(layer.activation(layer.ffn_up(x))))
    return decoder.output(x[:, 0]), weights[:, :, 0], torch.stack(rows, dim=1)
