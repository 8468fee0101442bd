"""How the authors' three variants, and our own definition, name and lay out their weights."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ModelError
from .architecture import ARCHITECTURE_KEY, PUBLISHED, Architecture
from .checkpoint import Weights
from .state_dicts import network_in
from .torch_objects import Saved

_log = logging.getLogger(__name__)
_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_TENSORFLOW_PARTS = {
    "kernel": "weight",
    "embeddings": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# Applied in order, to names whose slashes have become dots.
_RENAMES = {
    r"^encoder\.base_model\.0\.norm5\.": "encoder.last_norm.",
    r"^encoder\.base_model\.0\.": "encoder.",
    r"^encoder\.fc\.": "projection.",
    r"^decoder\.pos_embedding\.": "decoder.",
    r"^final_layer\.": "decoder.output.",
    r"\.dec_layers\.": ".layers.",
    r"\.(mha1|causal_self_attention\.mha)\.": ".self_attention.",
    r"\.(mha2|cross_attention\.mha)\.": ".cross_attention.",
    r"\.(wq|_query_dense)\.": ".query.",
    r"\.(wk|_key_dense)\.": ".key.",
    r"\.(wv|_value_dense)\.": ".value.",
    r"\.(dense|_output_dense)\.": ".output.",
    r"\.(layernorm1|causal_self_attention\.layernorm)\.": ".self_norm.",
    r"\.(layernorm2|cross_attention\.layernorm)\.": ".cross_norm.",
    r"\.(layernorm3|ffn\.layer_norm)\.": ".ffn_norm.",
    r"\.ffn\.(0|(seq\.)?layer_with_weights-0)\.": ".ffn_up.",
    r"\.ffn\.(2|(seq\.)?layer_with_weights-1)\.": ".ffn_down.",
}
_TORCH2021 = Architecture(
    resize="nearest",
    batch_norm_epsilon=1e-5,
    memory_relu=False,
    layer_norm_epsilon=1e-5,
    ffn_negative_slope=0.2,
)


@dataclass(frozen=True)
class Variant:
    """Weights under our names, with what their source says of the things that shapes do not."""

    name: str
    weights: Weights
    conventions: Architecture
    heads: int | None


def is_tensorflow_weight(key: str) -> bool:
    return (
        key.removeprefix("transformer/").startswith(("encoder/", "decoder/", "final_layer/"))
        and key.endswith(_VALUE_SUFFIX)
        and "/.OPTIMIZER_SLOT/" not in key
    )


def from_tensorflow(tensors: Weights) -> Variant:
    is_2020 = any(key.startswith("transformer/decoder/") for key in tensors)
    if not is_2020 and not any(key.startswith("decoder/pos_embedding/") for key in tensors):
        raise ModelError("it is a TensorFlow checkpoint, but holds no RATCHET decoder.")

    weights: Weights = {}
    for key, array in tensors.items():
        path, _, part = key.removeprefix("transformer/").removesuffix(_VALUE_SUFFIX).rpartition("/")
        weights[_renamed(f"{path.replace('/', '.')}.{_TENSORFLOW_PARTS.get(part, part)}")] = array
    query = weights.get("decoder.layers.0.self_attention.query.weight")
    heads = query.shape[1] if query is not None and query.ndim == 3 else None

    for name, array in weights.items():
        if "_attention." in name and name.endswith(".bias"):
            weights[name] = array.reshape(-1)
        elif array.ndim == 4:
            weights[name] = array.transpose(3, 2, 0, 1)
        elif array.ndim == 3:  # Keras keeps the heads as an axis of their own
            inputs = -1 if ".output." in name else len(array)
            weights[name] = array.reshape(inputs, array.shape[2] if inputs < 0 else -1).T
        elif array.ndim == 2 and name != "decoder.embedding.weight":
            weights[name] = array.T
    weights = _with_named_densenet(weights)
    if is_2020:
        return Variant("tf2020", _with_grey_stem(weights), PUBLISHED["paper"], heads)
    return Variant("tf2023", _with_grey_stem(weights), PUBLISHED["wide"], heads)


def from_pytorch(saved: Saved) -> Variant:
    """Takes a module or a state dict, which a wrapper or a training script may have nested."""
    network = network_in(saved)
    return _torch2021(network) if "final_layer.weight" in network else _ours(network)


def _ours(saved: dict[str, Any]) -> Variant:
    _require_decoder_layers(saved, "Save the whole network's state dict.")
    saved = {name: value for name, value in saved.items() if not name.endswith(".num_heads")}
    described = saved.pop(ARCHITECTURE_KEY, None)
    if described is None:
        _log.warning(
            "The state dict has no '%s', so the paper's image size, resizing, epsilons and "
            "activations are assumed. If it was trained with others, its reports will be wrong.",
            ARCHITECTURE_KEY,
        )
        return Variant("ratchet_trt", saved, Architecture(), None)
    try:
        architecture = Architecture.from_json(described.astype(np.uint8).tobytes())
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ModelError(f"its '{ARCHITECTURE_KEY}' cannot be read: {error}.") from None
    return Variant("ratchet_trt", saved, architecture, architecture.heads)


def _torch2021(saved: dict[str, Any]) -> Variant:
    weights = {_renamed(name): value for name, value in saved.items()}
    _require_decoder_layers(
        weights,
        "The authors' PyTorch code leaves them out of a state dict, so convert the file that "
        "torch.save(model) wrote.",
    )
    stated = [weights.pop(name) for name in list(weights) if name.endswith(".num_heads")]
    heads = next((number for number in stated if isinstance(number, int)), None)
    return Variant("torch2021", _with_grey_stem(weights), _TORCH2021, heads)


def _require_decoder_layers(weights: Mapping[str, Any], advice: str) -> None:
    if not any(name.startswith("decoder.layers.") for name in weights):
        raise ModelError(f"this state dict has no decoder layers. {advice}")


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _with_grey_stem(weights: Weights) -> Weights:
    """A grey image repeated over the channels meets the sum of their kernels."""
    stem = weights.get("encoder.conv0.weight")
    if stem is None or stem.ndim != 4:
        return weights
    return {**weights, "encoder.conv0.weight": stem.sum(axis=1, keepdims=True, dtype=np.float32)}


def _with_named_densenet(weights: Weights) -> Weights:
    """Keras only numbers its layers. Their kernel sizes show where each dense block ends."""
    numbered = "encoder.base_model.layer_with_weights-{}"

    def shape(number: int) -> tuple[int, ...]:
        array = weights.get(f"{numbered.format(number)}.weight")
        return () if array is None else array.shape

    def layer_names() -> Iterator[str]:
        yield from ("conv0", "norm0")
        number = 2
        for block in itertools.count(1):
            for layer in itertools.count(1):
                if shape(number + 3)[2:] != (3, 3):
                    break
                for part in ("norm1", "conv1", "norm2", "conv2"):
                    yield f"denseblock{block}.denselayer{layer}.{part}"
                number += 4
            if not shape(number + 1):
                break
            yield from (f"transition{block}.norm", f"transition{block}.conv")
            number += 2
        yield "last_norm"

    names = {numbered.format(n): f"encoder.{name}" for n, name in enumerate(layer_names())}
    parts = ((*name.rpartition("."), array) for name, array in weights.items())
    return {f"{names.get(layer, layer)}.{part}": array for layer, _, part, array in parts}
