"""How fast this machine could at best do a report's arithmetic and read its weights."""

from __future__ import annotations

from typing import Any

from .. import _engine
from ..convert.hierarchical.architecture import PATCHES_PER_SIDE
from ..model import Model

_BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "int8": 1}


def machine_limit(
    model: Model, config: dict[str, Any], views: int, tokens: int, impression_tokens: int
) -> dict[str, float]:
    """For direct convolutions in fp32, and for reading a decoder's matrices once a token.

    It leaves out the small layers between a hierarchical model's image networks and its decoders.
    """
    gflop = 2 * views * _view_multiply_adds(config) / 1e9
    weights = _weights_per_token(config, impression_tokens / tokens)
    token_bytes = round(weights * _BYTES_PER_WEIGHT[model.precision])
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


def _view_multiply_adds(config: dict[str, Any]) -> int:
    """The convolutions, and then the keys and values of the encoder's cells."""
    encoder, decoder = config["encoder"], config["decoder"]
    cells = _cells(encoder, encoder["steps"][-1])
    total = _convolutions(encoder) + cells * 2 * int(decoder["layers"]) * _attention_matrix(decoder)
    if config["kind"] == "hierarchical":
        total += _convolutions(config["lungs"]) + PATCHES_PER_SIDE**2 * _convolutions(
            config["patches"]
        )
    return total


def _convolutions(network: dict[str, Any]) -> int:
    total = 0
    for step in network["steps"]:
        taps, outputs = step["kernel"] ** 2, step["out_channels"]
        per_input = {"convolution": taps * outputs, "separable_convolution": taps + outputs}
        total += _cells(network, step) * step["in_channels"] * per_input.get(step["op"], 0)
    return total


def _cells(network: dict[str, Any], step: dict[str, Any]) -> int:
    grid = network["buffers"][step["target"]]
    return int(grid["rows"] * grid["columns"])


def _weights_per_token(config: dict[str, Any], impression_share: float) -> float:
    decoder: dict[str, int] = config["decoder"]
    # Four matrices of self-attention, and a query and an output for each cross-attention.
    layer = 6 * _attention_matrix(decoder) + 2 * decoder["width"] * decoder["ffn_width"]
    tags = 2 * _attention_matrix(decoder) if config["kind"] == "hierarchical" else 0
    findings = (1 - impression_share) * decoder["layers"] * (layer + tags)
    impression = impression_share * (decoder.get("impression_layers") or 0) * layer
    return findings + impression + decoder["width"] * decoder["vocabulary_size"]


def _attention_matrix(decoder: dict[str, int]) -> int:
    return decoder["width"] * decoder["heads"] * decoder["head_width"]
