"""The same decoder in CTranslate2, which has no DenseNet.

The image's features become the word embeddings of a translation encoder that passes them on.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import torch
from ctranslate2 import specs

from ..convert.architecture import END_TOKEN, PAD_TOKEN, START_TOKEN
from ..convert.networks import Ratchet
from ..convert.stored_model import StoredModel, read_ratchet
from ..images.arrays import Pixels
from .cpu_peer import QUERY_KEY_VALUE, CpuPeer, Floats, as_batch, joined

_COMPUTE_TYPES = {"fp32": "float32", "int8": "int8"}


class CTranslate2Peer(CpuPeer):
    has_encoder = False

    def __init__(self, model_file: Path, precision: str, threads: int) -> None:
        self.name = f"CTranslate2 {ctranslate2.__version__}, {precision}"
        self.precision, self._model_file, self._threads = precision, model_file, threads

    def encode(self, preprocessed: Pixels) -> None:
        network = Ratchet.from_checkpoint(read_ratchet(self._model_file))
        with torch.inference_mode():
            memory = network.encode(torch.from_numpy(as_batch(preprocessed)), self.may_rule_out)[
                0
            ].numpy()
        self._cells = _words(len(memory))
        with tempfile.TemporaryDirectory() as folder:
            _translator_spec(StoredModel.read(self._model_file), memory).save(folder)
            self._translator = ctranslate2.Translator(
                folder, compute_type=_COMPUTE_TYPES[self.precision], intra_threads=self._threads
            )

    def decode(self, tokens: int) -> list[int]:
        (result,) = self._translator.translate_batch(
            [self._cells], beam_size=1, min_decoding_length=tokens, max_decoding_length=tokens
        )
        return [int(word) for word in result.hypotheses[0]]


def _words(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def _translator_spec(model: StoredModel, memory: Floats) -> Any:
    sizes, tensors = model.config.decoder, model.tensors

    def set_linear(linear: Any, *names: str) -> None:
        linear.weight, linear.bias = joined(model, *names)

    def set_norm(block: Any, name: str) -> None:
        block.layer_norm.gamma = tensors[f"{name}.norm.scale"]
        block.layer_norm.beta = tensors[f"{name}.norm.shift"]

    layers = sum(sublayer.kind == "self_attention" for sublayer in sizes.sublayers)
    decoder = specs.TransformerDecoderSpec(
        layers, sizes.heads, pre_norm=False, head_dim=sizes.head_width
    )
    decoder.embeddings.weight = tensors["decoder.embedding"]
    decoder.position_encodings.encodings = tensors["decoder.positions"]
    set_linear(decoder.projection, "decoder.output")
    for index, layer in enumerate(decoder.layer):
        text, image, ffn = (f"decoder.{index}.{block}" for block in ("self", "cross", "ffn"))
        set_linear(layer.self_attention.linear[0], *(f"{text}.{part}" for part in QUERY_KEY_VALUE))
        set_linear(layer.self_attention.linear[1], f"{text}.output")
        set_norm(layer.self_attention, text)
        set_linear(layer.attention.linear[0], f"{image}.query")
        set_linear(layer.attention.linear[1], f"{image}.key", f"{image}.value")
        set_linear(layer.attention.linear[2], f"{image}.output")
        set_norm(layer.attention, image)
        set_linear(layer.ffn.linear_0, f"{ffn}.up")
        set_linear(layer.ffn.linear_1, f"{ffn}.down")
        set_norm(layer.ffn, ffn)

    spec = specs.TransformerSpec(_passing_on(memory, sizes.heads), decoder)
    spec.register_source_vocabulary(_words(len(memory)))
    spec.register_target_vocabulary(_words(sizes.vocabulary_size))
    spec.config.layer_norm_epsilon = sizes.layer_norm_epsilon
    spec.config.bos_token = spec.config.decoder_start_token = str(START_TOKEN)
    spec.config.eos_token, spec.config.unk_token = str(END_TOKEN), str(PAD_TOKEN)
    spec.validate()
    return spec


def _passing_on(memory: Floats, heads: int) -> Any:
    """An encoder must have a layer. With weights of zero, it adds nothing to the embeddings."""
    encoder = specs.TransformerEncoderSpec(1, heads, no_final_norm=True)
    encoder.embeddings[0].weight, encoder.scale_embeddings = memory, False
    encoder.position_encodings.encodings = np.zeros_like(memory)
    attention, ffn, width = encoder.layer[0].self_attention, encoder.layer[0].ffn, memory.shape[1]
    linears = (*attention.linear, ffn.linear_0, ffn.linear_1)
    shapes = ((3 * width, width), (width, width), (1, width), (width, 1))
    for linear, shape in zip(linears, shapes, strict=True):
        linear.weight = np.zeros(shape, np.float32)
    for norm in (attention.layer_norm, ffn.layer_norm):
        norm.gamma = norm.beta = np.zeros(width, np.float32)
    return encoder
