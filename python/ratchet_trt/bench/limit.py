"""How fast this machine could at best do a report's arithmetic and read its weights."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .. import _engine
from ..convert.model_file import read_metadata
from ..model import Model

_BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "int8": 1}


def machine_limit(model: Model, path: Path, tokens: int) -> dict[str, float]:
    """For direct convolutions in fp32, and for reading each of the file's matrices once a token."""
    config = json.loads(read_metadata(path)["config"])
    gflop = 2 * model.max_views * _encoder_multiply_adds(config) / 1e9
    token_bytes = _weights_per_token(config["decoder"]) * _BYTES_PER_WEIGHT[model.precision]
    gflop_per_s, gb_per_s = _engine.measure_limits(model.threads, token_bytes)
    encoder_ms, decoder_ms = 1000 * gflop / gflop_per_s, tokens * token_bytes / gb_per_s / 1e6
    return {
        "total_ms": encoder_ms + decoder_ms,
        "encoder_ms": encoder_ms,
        "encoder_gflop": gflop,
        "gflop_per_s": gflop_per_s,
        "decoder_ms": decoder_ms,
        "token_mb": token_bytes / 1e6,
        "gb_per_s": gb_per_s,
    }


def _encoder_multiply_adds(config: dict[str, Any]) -> int:
    """The convolutions, and then the keys and values of the last one's cells."""
    decoder, total, cells = config["decoder"], 0, 0
    for step in config["encoder"]["steps"]:
        grid = config["encoder"]["buffers"][step["target"]]
        cells = grid["rows"] * grid["columns"]
        if step["op"] == "convolution":
            total += cells * step["kernel"] ** 2 * step["in_channels"] * step["out_channels"]
    return total + cells * 2 * int(decoder["layers"]) * _attention_matrix(decoder)


def _weights_per_token(decoder: dict[str, int]) -> int:
    # Four matrices of self-attention, and cross-attention's query and output.
    layer = 6 * _attention_matrix(decoder) + 2 * decoder["width"] * decoder["ffn_width"]
    return decoder["layers"] * layer + decoder["width"] * decoder["vocabulary_size"]


def _attention_matrix(decoder: dict[str, int]) -> int:
    return decoder["width"] * decoder["heads"] * decoder["head_width"]
