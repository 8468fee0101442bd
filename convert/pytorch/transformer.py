"""A RATCHET whose decoder is a `torch.nn.TransformerDecoder`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable

import numpy as np

from ...errors import ModelError
from ..architecture import MAX_POSITIONS, position_table
from ..checkpoint import Weights
from ..lowered import LoweredModel
from ..tokenizer import Tokenizer
from .densenet import densenet_prefix, take_densenet
from .settings import PREPROCESSING, Settings
from .tensors import Floats, Tensors

FIRST_ATTENTION = "layers.0.multihead_attn.in_proj_weight"
_IMAGENET_CLASSES = 1000
_ASKED = (
    *("heads", "norm_first", "activation", "embedding_scale", "start_token", "end_token"),
    *("feature_relu", *PREPROCESSING),
)
# Where two tensors have one shape, these words in their names say which is which.
_HINTS = {
    "embedding": r"^(?!.*(pos|out|head|to_|unemb)).*(emb|wte)",
    "output": r"out|head|generator|logit|vocab|final|fc|classif",
    "positions": r"^(?!.*(im(g|age)|vis|mem|enc(oder)?_|feat|spatial|grid)).*(pos|\bw?pe($|\.))",
    "projection": r"proj|adapt|enc|vis|im(g|age)|feat|mem",
}


def read_transformer(tensors: Tensors, tokenizer: Tokenizer, settings: Settings) -> LoweredModel:
    prefix = tensors.prefix_of(FIRST_ATTENTION, "nn.TransformerDecoder")
    width = tensors.left[prefix + FIRST_ATTENTION].shape[-1]
    decoder, sizes = _take_layers(tensors, prefix, width)
    features = densenet_prefix(tensors)
    if features.endswith("features."):
        _drop_imagenets_layer(tensors, features, width)
    ends = _Ends(tensors, settings, width, len(tokenizer.tokens), features)
    settings.require(
        [*_ASKED, *["memory_relu"] * bool(ends.projection), *["positions"] * (not ends.positions)]
    )
    if not settings.heads or width % settings.heads:
        raise ModelError(f"its width of {width} cannot be split into {settings.heads} heads.")

    encoder = take_densenet(tensors, settings)
    relus = bool(settings.feature_relu), bool(settings.memory_relu)
    encoder.add_projection(*ends.take_projection(), *relus)
    decoder |= ends.take_vocabulary() | {"decoder.positions": ends.take_positions()}
    tensors.require_all_taken()

    tokenizer = tokenizer.filled_to(len(decoder["decoder.embedding"]))
    scale = settings.embedding_scale
    sizes |= {
        "width": width,
        "heads": settings.heads,
        "head_width": width // settings.heads,
        "vocabulary_size": len(tokenizer.tokens),
        "positions": len(decoder["decoder.positions"]),
        "embedding_scale": math.sqrt(width) if scale == "sqrt" else scale,
        "layer_norm_epsilon": settings.layer_norm_eps,
        "norm_first": settings.norm_first,
        "gelu": settings.activation == "gelu",
        "ffn_negative_slope": 0,
        "mask_pad_queries": False,
    }
    # PyTorch masks a pad only where it is told to, which a loop that writes one report never does.
    start, end = map(tokenizer.id_of, (settings.start_token, settings.end_token))
    tokens = {"pad": None, "start": start, "end": end, "impression": None}
    config = {"kind": "ratchet", "views": 1, "encoder": encoder.to_json()}
    config |= {"decoder": sizes, "tokens": tokens}
    return LoweredModel(config, settings.preprocessing(), encoder.tensors | decoder, tokenizer, {})


def _drop_imagenets_layer(tensors: Tensors, features: str, width: int) -> None:
    """A whole DenseNet keeps it. With other sizes, a layer of that name has been given a job."""
    layer = f"{features.removesuffix('features.')}classifier."
    shape = (_IMAGENET_CLASSES, len(tensors.left.get(f"{features}norm5.weight", ())))
    if np.shape(tensors.left.get(f"{layer}weight", ())) == shape and width not in shape:
        tensors.drop(layer)


def _take_layers(tensors: Tensors, prefix: str, width: int) -> tuple[Weights, dict[str, object]]:
    """Under a model file's names, with the sizes that they show."""
    weights: Weights = {}

    def take(ours: str, theirs: str, *shape: int) -> None:
        names = (ours, f"{ours}.bias") if len(shape) > 1 else (f"{ours}.scale", f"{ours}.shift")
        weights[names[0]] = tensors.take(f"{theirs}weight", shape)
        weights[names[1]] = tensors.bias(f"{theirs}bias", shape[0])

    inner = len(tensors.left.get(f"{prefix}layers.0.linear1.weight", ()))
    for layer in itertools.count():
        ours, theirs = f"decoder.{layer}", f"{prefix}layers.{layer}"
        if f"{theirs}.self_attn.in_proj_weight" not in tensors.left:
            break
        for kind, module in (("self", "self_attn"), ("cross", "multihead_attn")):
            take("packed", f"{theirs}.{module}.in_proj_", 3 * width, width)
            for suffix in ("", ".bias"):
                names = (f"{ours}.{kind}.{part}{suffix}" for part in ("query", "key", "value"))
                weights.update(zip(names, np.split(weights.pop(f"packed{suffix}"), 3), strict=True))
            take(f"{ours}.{kind}.output", f"{theirs}.{module}.out_proj.", width, width)
        take(f"{ours}.ffn.up", f"{theirs}.linear1.", inner, width)
        take(f"{ours}.ffn.down", f"{theirs}.linear2.", width, inner)
        for number, kind in enumerate(("self", "cross", "ffn"), 1):
            take(f"{ours}.{kind}.norm", f"{theirs}.norm{number}.", width)
    if has_final_norm := f"{prefix}norm.weight" in tensors.left:
        take("decoder.norm", f"{prefix}norm.", width)
    return weights, {"layers": layer, "ffn_width": inner, "final_norm": has_final_norm}


class _Ends:
    """The tensors round the decoder's layers, which every author names in their own way."""

    def __init__(
        self, tensors: Tensors, settings: Settings, width: int, tokens: int, features: str
    ) -> None:
        self._tensors, self._settings, self._width = tensors, settings, width
        self._channels = len(tensors.left.get(f"{features}norm5.weight", ()))
        self._free = {
            name: _as_matrix(array).shape
            for name, array in tensors.left.items()
            if not re.match(rf"{re.escape(features)}(conv0|norm[05]|denseblock|transition)", name)
            and name not in settings.tensors.values()
        }
        # A vocabulary is often padded to a round size.
        fits_tokens = self._rows(lambda rows: tokens <= rows < tokens + 128)
        self.positions = self._find("positions", self._rows(lambda rows: rows > 1), by_name=True)
        self.projection = self._find(
            "projection",
            lambda shape: shape == (width, self._channels),
            by_name=width == self._channels,
        )
        if self.positions and settings.positions:
            raise ModelError(
                f"'{self.positions}' looks like a table of positions, but the config also gives "
                '"positions". Leave that out if the table is the text\'s.'
            )
        # An embedding has no bias.
        with_bias = {n: self._free.pop(n) for n in list(self._free) if self._has_bias(n)}
        self.embedding = self._find("embedding", fits_tokens)
        self._free |= with_bias
        self.output = self._find("output", fits_tokens)
        if not self.embedding:
            raise ModelError(
                f"it has no embedding of {tokens} tokens by {width}. "
                "Give --tokenizer the one that it was trained with."
            )

    def take_projection(self) -> tuple[Floats, Floats]:
        if not self.projection:
            if self._channels != self._width:
                raise ModelError(f"nothing takes its {self._channels} features to {self._width}.")
            return np.eye(self._width, dtype=np.float32), np.zeros(self._width, np.float32)
        return self._matrix(self.projection, self._channels), self._bias(
            self.projection, self._width
        )

    def take_vocabulary(self) -> Weights:
        """With no output layer of its own, the embedding is tied to it."""
        embedding = self._matrix(self.embedding, self._width)
        output = self._matrix(self.output, self._width) if self.output else embedding
        own_bias = [
            n for n, t in self._tensors.left.items() if t.shape == (len(output),) and "bias" in n
        ]
        bias = self._tensors.bias(own_bias[0] if len(own_bias) == 1 else "", len(output))
        return {
            "decoder.embedding": embedding,
            "decoder.output": output,
            "decoder.output.bias": bias,
        }

    def take_positions(self) -> Floats:
        if self.positions:
            return self._matrix(self.positions, self._width)[:MAX_POSITIONS]
        if self._settings.positions in (None, "none"):
            return np.zeros((MAX_POSITIONS, self._width), np.float32)
        return position_table(self._width, self._settings.positions)

    def _rows(self, fits: Callable[[int], bool]) -> Callable[[tuple[int, ...]], bool]:
        return lambda shape: len(shape) == 2 and shape[1] == self._width and fits(shape[0])

    def _find(
        self, role: str, fits: Callable[[tuple[int, ...]], bool], by_name: bool = False
    ) -> str:
        """Its name, or "" if there is none. `by_name` is for a role that other tensors may fit."""
        if named := self._settings.tensors.get(role):  # type: ignore[call-overload]
            return str(named)
        found = [name for name, shape in self._free.items() if fits(shape)]
        if by_name or len(found) > 1:
            hinted = [name for name in found if re.search(_HINTS[role], name, re.IGNORECASE)]
            found = hinted if hinted or by_name else found
        if len(found) > 1:
            raise ModelError(
                f"its {role} may be any of {', '.join(found)}. Say which in the config, as "
                f'"tensors": {{"{role}": "{found[0]}"}}.'
            )
        for name in found:
            del self._free[name]
        return "".join(found)

    def _matrix(self, name: str, columns: int) -> Floats:
        matrix = _as_matrix(self._tensors.take(name))
        if matrix.shape[1:] != (columns,):
            raise ModelError(f"tensor '{name}' has shape {list(matrix.shape)}, not [n, {columns}].")
        return matrix

    def _has_bias(self, name: str) -> bool:
        return (
            name.endswith("weight") and f"{name.removesuffix('weight')}bias" in self._tensors.left
        )

    def _bias(self, weight: str, size: int) -> Floats:
        return self._tensors.bias(f"{weight.removesuffix('weight')}bias", size)


def _as_matrix(array: Floats) -> Floats:
    """Without the axes of a batch or of a 1x1 convolution."""
    return array.squeeze() if array.ndim > 2 else array
