"""The same weights in ONNX Runtime, with its fused operators and a cache that grows in place."""

from __future__ import annotations

import itertools
import os

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..convert.model_file import StoredModel
from ..convert.tensorrt.graphs import encoder_graph
from ..convert.tensorrt.onnx_builder import GraphBuilder
from ..images.arrays import Pixels
from .cpu_peer import QUERY_KEY_VALUE, CpuPeer, Floats, as_batch, decode_greedily, joined, quantized

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library starts
import onnxruntime

_FUSED = "com.microsoft"
# Without VNNI, the fastest int8 kernel overflows on weights of more than seven bits.
_LARGEST_WEIGHT = 63


class OnnxRuntimePeer(CpuPeer):
    def __init__(self, model: StoredModel, precision: str, threads: int) -> None:
        self.name = f"ONNX Runtime {onnxruntime.__version__}, {precision}"
        self.precision, self._model = precision, model
        step = _StepGraph(model, precision)
        encoder = encoder_graph(model, "fp32", views=model.views)
        self._encoder = _session(_with_batch_norms(encoder), threads)
        self._decoder = _session(step.finish(), threads)

        # Every tensor is bound once, so that a step neither copies nor allocates a cache.
        self._arrays = step.arrays
        self._binding = self._decoder.io_binding()
        for tensor in self._decoder.get_inputs():
            self._binding.bind_cpu_input(tensor.name, self._arrays[tensor.name])
        for tensor in self._decoder.get_outputs():
            array = self._arrays[tensor.name.removeprefix("longer.")]
            value = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_output(tensor.name, value)

    def encode(self, preprocessed: Pixels) -> None:
        (cache,) = self._encoder.run(None, {"images": as_batch(preprocessed)})
        for index, keys_or_values in enumerate(cache[0]):
            self._arrays[f"image.{index}"][0] = keys_or_values

    def decode(self, tokens: int) -> list[int]:
        return decode_greedily(self._model, tokens, self._step)

    def _step(self, embedding: Floats, position: int) -> Floats:
        self._arrays["embedding"][:] = embedding
        self._arrays["position"][:] = position
        self._decoder.run_with_iobinding(self._binding)
        return self._arrays["logits"]


def _session(graph: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _with_batch_norms(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """Rewrites each scale and shift as the one operator that keeps the fast, blocked layout."""
    graph = encoder.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for multiply, add in itertools.pairwise(list(graph.node)):
        if (multiply.op_type, add.op_type) != ("Mul", "Add"):
            continue
        scale, shift = constants[multiply.input[1]], constants[add.input[1]]
        scale.dims[:] = shift.dims[:] = [scale.dims[1]]
        mean = numpy_helper.from_array(np.zeros(scale.dims, np.float32), f"{add.name}.mean")
        variance = numpy_helper.from_array(np.ones(scale.dims, np.float32), f"{add.name}.variance")
        graph.initializer.extend([mean, variance])
        inputs = [multiply.input[0], scale.name, shift.name, mean.name, variance.name]
        add.CopyFrom(helper.make_node("BatchNormalization", inputs, add.output, epsilon=0.0))
        graph.node.remove(multiply)
    return encoder


class _StepGraph(GraphBuilder):
    """One token's way through the decoder, and in `arrays` the memory for its tensors."""

    def __init__(self, model: StoredModel, precision: str) -> None:
        super().__init__("step")
        self._model, self._precision, self._sizes = model, precision, model.config["decoder"]
        logits_shape = [self._sizes["vocabulary_size"]]
        self.arrays = {"logits": np.zeros(logits_shape, np.float32)}
        self._position = self._array("position", np.int32, 1)
        x = self._array("embedding", np.float32, 1, 1, self._sizes["width"])
        for layer in range(self._sizes["layers"]):
            x = self._residual(x, self._attend_to_text(x, layer), f"decoder.{layer}.self")
            x = self._residual(x, self._attend_to_image(x, layer), f"decoder.{layer}.cross")
            x = self._residual(x, self._feed_forward(x, layer), f"decoder.{layer}.ffn")
        self.output("logits", self._linear(x, "decoder.output"), np.float32, logits_shape)

    def finish(self) -> onnx.ModelProto:
        graph = super().finish()
        graph.opset_import.append(helper.make_opsetid(_FUSED, 1))
        return graph

    def _attend_to_text(self, x: str, layer: int) -> str:
        name = f"decoder.{layer}.self"
        parts = [f"{name}.{part}" for part in QUERY_KEY_VALUE]
        self._graph.node.append(helper.make_node("Split", [self._linear(x, *parts)], parts, axis=2))
        cache = self._cache("text", layer, self._sizes["positions"])
        inputs = [*parts, "", "", *cache, self._position]
        attended = self._attention(*inputs, past_present_share_buffer=1)
        for longer in (f"longer.{part}" for part in cache):
            self._graph.node[-1].output.append(longer)
            self._graph.output.append(helper.make_empty_tensor_value_info(longer))
        return self._linear(attended, f"{name}.output")

    def _attend_to_image(self, x: str, layer: int) -> str:
        name = f"decoder.{layer}.cross"
        cache = self._cache("image", layer, self._model.views * self._model.cells)
        attended = self._attention(self._linear(x, f"{name}.query"), *cache)
        return self._linear(attended, f"{name}.output")

    def _feed_forward(self, x: str, layer: int) -> str:
        name, slope = f"decoder.{layer}.ffn", float(self._sizes["ffn_negative_slope"])
        hidden = self.op("LeakyRelu", self._linear(x, f"{name}.up"), alpha=slope)
        return self._linear(hidden, f"{name}.down")

    def _attention(self, *inputs: str, **attributes: int) -> str:
        kind, heads = "DecoderMaskedMultiHeadAttention", self._sizes["heads"]
        return self.op(kind, *inputs, num_heads=heads, domain=_FUSED, **attributes)

    def _residual(self, x: str, update: str, name: str) -> str:
        norm = (self._floats(self._model.tensors[f"{name}.norm.{p}"]) for p in ("scale", "shift"))
        epsilon = float(self._sizes["layer_norm_epsilon"])
        return self.op("SkipLayerNormalization", x, update, *norm, epsilon=epsilon, domain=_FUSED)

    def _linear(self, x: str, *names: str) -> str:
        weight, bias = joined(self._model, *names)
        if self._precision == "fp32":
            return self.op("Add", self.op("MatMul", x, self._floats(weight.T)), self._floats(bias))
        whole, scales = quantized(weight, _LARGEST_WEIGHT)
        factors = [self.constant(whole.T, np.int8), self._floats(scales), "", self._floats(bias)]
        return self.op("DynamicQuantizeMatMul", x, *factors, domain=_FUSED)

    def _cache(self, source: str, layer: int, length: int) -> list[str]:
        shape = (1, self._sizes["heads"], length, self._sizes["head_width"])
        return [self._array(f"{source}.{2 * layer + part}", np.float32, *shape) for part in (0, 1)]

    def _array(self, name: str, dtype: type, *shape: int) -> str:
        self.arrays[name] = np.zeros(shape, dtype)
        return self.input(name, dtype, shape)

    def _floats(self, values: Floats) -> str:
        return self.constant(values, np.float32)
