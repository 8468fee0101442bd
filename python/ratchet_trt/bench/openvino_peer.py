"""The same weights in OpenVINO, as a stateful model that its fused attention recognises."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

import numpy as np

from ..convert.stored_model import StoredModel
from ..images.arrays import Pixels
from .cpu_peer import QUERY_KEY_VALUE, CpuPeer, Floats, decode_greedily, joined, quantized
from .graph_encoder import GraphEncoder

# Importing OpenVINO's converter sends telemetry. This keeps it out, and the rest works without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402
from openvino.op.util import Variable, VariableInfo  # noqa: E402


class OpenVinoPeer(CpuPeer):
    def __init__(
        self, model: StoredModel, precision: str, threads: int, encoder_precision: str
    ) -> None:
        self.name = f"OpenVINO {openvino.__version__.split('-')[0]}, {precision}"
        self.precision, self.encoder_precision, self._model = precision, encoder_precision, model
        self._core, self._cache_names = openvino.Core(), model.key_value_names(0)
        self._graph_encoder = GraphEncoder(model)
        self._settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # or it takes 16 bits, where the processor has them
            "KV_CACHE_PRECISION": "f32",
        }
        self._decoder = self._compiled(_StepGraph(model, precision).network)
        self._decoder.get_tensor("beam").data[:] = 0
        self._embedding = self._decoder.get_tensor("embedding").data

    def _compiled(self, network: Any) -> Any:
        return self._core.compile_model(network, "CPU", self._settings).create_infer_request()

    @functools.cached_property
    def _encoder(self) -> Any:
        network = self._core.read_model(self._graph_encoder.graph.SerializeToString())
        return self._compiled(_in_int8(network) if self.encoder_precision == "int8" else network)

    def encode(self, preprocessed: Pixels) -> None:
        def run(images: Pixels) -> Floats:
            return np.asarray(self._encoder.infer(images, share_outputs=True)[0])

        cache = self._graph_encoder.cache(run, preprocessed, self.may_rule_out)
        for name, keys_or_values in zip(self._cache_names, cache, strict=True):
            self._decoder.get_tensor(name).data[0] = keys_or_values

    def decode(self, tokens: int) -> list[int]:
        self._decoder.reset_state()
        return decode_greedily(self._model, tokens, self._step)

    def _step(self, embedding: Floats, _position: int) -> Floats:
        self._embedding[:] = embedding
        logits: Floats = self._decoder.infer(share_outputs=True)[0]
        return logits


def _in_int8(encoder: Any) -> Any:
    """By OpenVINO's own tool. It calibrates on noise, since the ranges do not change the speed."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    noise = np.random.default_rng(0).random(tuple(encoder.input().shape), dtype=np.float32)
    with contextlib.redirect_stdout(sys.stderr):
        import nncf

        return nncf.quantize(encoder, nncf.Dataset([noise]), subset_size=1)


class _StepGraph:
    """One token's way through the decoder."""

    def __init__(self, model: StoredModel, precision: str) -> None:
        self._model, self._precision, self._sizes = model, precision, model.config.decoder
        self._heads, self._head_width = self._sizes.heads, self._sizes.head_width
        self._inputs: list[Any] = []
        self._assignments: list[Any] = []
        self._beam = self._input("beam", np.int32, 1)
        x = self._input("embedding", np.float32, 1, 1, self._sizes.width)
        updates = {
            "self_attention": self._attend_to_text,
            "cross_attention": self._attend_to_image,
            "feed_forward": self._feed_forward,
        }
        for sublayer in self._sizes.sublayers:
            x = self._residual(x, updates[sublayer.kind](x, sublayer.name), sublayer.name)
        logits = ops.result(self._linear(x, "decoder.output"))
        self.network = openvino.Model([logits], self._assignments, self._inputs)

    def _attend_to_text(self, x: Any, name: str) -> Any:
        projected = self._linear(x, *(f"{name}.{part}" for part in QUERY_KEY_VALUE))
        query, key, value = ops.split(projected, 2, 3).outputs()
        cache = self._appended(key, f"{name}.keys"), self._appended(value, f"{name}.values")
        return self._attention(query, *cache, name)

    def _attend_to_image(self, x: Any, name: str) -> Any:
        shape = (1, self._heads, self._model.rows_of(0), self._head_width)
        keys, values = (self._input(f"{name}.{n}", np.float32, *shape) for n in ("key", "value"))
        return self._attention(self._linear(x, f"{name}.query"), keys, values, name)

    def _feed_forward(self, x: Any, name: str) -> Any:
        slope = np.float32(self._sizes.negative_slope)
        hidden = self._linear(x, f"{name}.up")
        return self._linear(ops.prelu(hidden, slope) if slope else ops.relu(hidden), f"{name}.down")

    def _appended(self, row: Any, name: str) -> Any:
        """A cache with one more row. The fused operator expects the choice of a beam, too."""
        state = VariableInfo()
        state.variable_id, state.data_type = name, openvino.Type.f32
        state.data_shape = openvino.PartialShape([1, self._heads, -1, self._head_width])
        variable = Variable(state)
        empty = ops.constant(np.zeros((1, self._heads, 0, self._head_width), np.float32))
        past = ops.gather(ops.read_value(empty, variable), self._beam, 0)
        cache = ops.concat([past, self._by_head(row)], 2)
        self._assignments.append(ops.assign(cache, variable))
        return cache

    def _attention(self, query: Any, keys: Any, values: Any, name: str) -> Any:
        attended = ops.scaled_dot_product_attention(self._by_head(query), keys, values)
        return self._linear(ops.reshape(attended, [1, 1, -1], False), f"{name}.output")

    def _by_head(self, x: Any) -> Any:
        return ops.reshape(x, [1, self._heads, 1, self._head_width], False)

    def _residual(self, x: Any, update: Any, name: str) -> Any:
        scale, shift = (self._model.tensors[f"{name}.norm.{part}"] for part in ("scale", "shift"))
        x = ops.mvn(ops.add(x, update), [-1], True, self._sizes.layer_norm_epsilon, "inside_sqrt")
        return ops.add(ops.multiply(x, scale[None, None]), shift[None, None])

    def _linear(self, x: Any, *names: str) -> Any:
        weight, bias = joined(self._model, *names)
        if self._precision == "int8":  # the pattern of compressed weights, which stay narrow
            whole, scales = quantized(weight, 127)
            weight = ops.multiply(ops.convert(ops.constant(whole), np.float32), scales[:, None])
        return ops.add(ops.matmul(x, weight, False, True), bias[None, None])

    def _input(self, name: str, dtype: type, *shape: int) -> Any:
        self._inputs.append(ops.parameter(list(shape), dtype, name=name))
        return self._inputs[-1]
