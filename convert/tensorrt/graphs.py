"""The image networks and one decoder step as ONNX graphs, with static shapes and explicit types.

In fp16, the weights, the caches and the image networks are fp16. The decoder's residual stream,
its sums, softmax, LayerNorm and logits are fp32. A value beyond fp16's range must reach the logits
as an infinity or a NaN, so the operations that could drop one are written not to.

docs/tensorrt.md lists the inputs and outputs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..model_file import StoredModel
from .onnx_builder import GraphBuilder

# Raise this with any change to the graphs, so that cached engines are built again.
GRAPH_VERSION = 2
PRECISIONS = {"fp16": np.float16, "fp32": np.float32}
_MASKED_SCORE = -1e9
# The least that fp16 holds. As a factor it keeps an overflow and all but erases anything else, and
# unlike a zero it is not optimised away.
_TRACE = 2.0**-24


def encoder_graph(
    model: StoredModel, precision: str, *, batch: int = 1, views: int = 1
) -> onnx.ModelProto:
    """From `views` images of each study to every layer's cross-attention keys and values."""
    graph = _Graph("encoder", model, precision)
    network = model.config["encoder"]
    side = network["buffers"][0]["rows"]
    images = graph.input("images", np.float32, [batch, views, side, side])
    written = graph.image_network(network, graph.reshape(images, batch * views, 1, side, side))
    cells = graph.op("Transpose", written[network["steps"][-1]["target"]], perm=[0, 2, 3, 1])
    memory = graph.widen(graph.reshape(cells, -1, model.config["decoder"]["width"]))
    graph.output_cache("image_cache", memory, "cross", batch, views * model.cells)
    return graph.finish()


def features_graph(
    model: StoredModel, precision: str, *, network: str, batch: int = 1
) -> onnx.ModelProto:
    """From images to [batch, cells, channels], through a hierarchical model's image network."""
    graph, config = _Graph(network, model, precision), model.config[network]
    buffers = config["buffers"]
    images = graph.input(
        "images", np.float32, [batch, 1, buffers[0]["rows"], buffers[0]["columns"]]
    )
    written = graph.image_network(config, images)
    targets = config.get("outputs") or [config["steps"][-1]["target"]]
    cells = sum(buffers[target]["rows"] * buffers[target]["columns"] for target in targets)
    channels = buffers[targets[0]]["channels"]
    grids = [graph.op("Transpose", written[target], perm=[0, 2, 3, 1]) for target in targets]
    features = graph.op("Concat", *(graph.reshape(g, batch, -1, channels) for g in grids), axis=1)
    graph.output("features", graph.widen(features), np.float32, [batch, cells, channels])
    return graph.finish()


def cache_graph(model: StoredModel, precision: str, *, source: str, length: int) -> onnx.ModelProto:
    """From a memory that the host made to every layer's keys and values for attending to it."""
    graph = _Graph(source, model, precision)
    memory = graph.input("memory", np.float32, [length, graph.sizes["width"]])
    graph.output_cache("cache", memory, source, 1, length)
    return graph.finish()


def step_graph(
    model: StoredModel,
    precision: str,
    *,
    batch: int = 1,
    views: int | None = None,
    more_cross_attentions: Mapping[str, int] | None = None,
) -> onnx.ModelProto:
    """One token for each row of the batch. The caches are only read: the caller appends to them.

    With several `views`, by default the model's own, there is a `cross.present` input, which is 0
    for those that a study lacks. Each further cross-attention is given as its name in the model and
    its length. It runs after the image's, and has a `<name>.present` input for its positions.

    Two decoders both run for every row, so that one captured graph serves any mix of sections.
    """
    views = views or model.views
    graph = _Step(model, precision, batch)
    sources = [graph.source("cross", views * model.cells, parts=views)]
    if model.is_hierarchical:
        sources.append(_Source("tags", model.config["tagger"]["top"], None))
    sources += [graph.source(name, n, parts=n) for name, n in (more_cross_attentions or {}).items()]
    sizes = graph.sizes

    embedded = graph.embed()
    x, new_rows = embedded, []
    for n in range(sizes["layers"]):
        x, row, attention = graph.layer(x, f"decoder.{n}", f"{{}}.{n}", graph.text_mask, sources)
        new_rows.append(row)
    attention_shape = [batch, sizes["heads"], sources[0].length]

    if impression_layers := sizes.get("impression_layers") or 0:
        in_impression, text_mask, findings = graph.sections(model.config["tokens"]["impression"])
        y = embedded
        for n in range(impression_layers):
            name, caches = f"decoder.impression.{n}", f"impression.{n}.{{}}"
            y, row, on_findings = graph.layer(y, name, caches, text_mask, [findings])
            for_later = graph.linear(x, f"{name}.cross.key", f"{name}.cross.value")
            new_rows += [row, graph.narrow(for_later)]
        x = graph.op("Where", in_impression, y, x)
        parts = (graph.reshape(weights, batch, -1) for weights in (attention, on_findings))
        attention = graph.op("Concat", *parts, axis=1)
        attention_shape = [batch, sizes["heads"] * (sources[0].length + findings.length)]

    logits = graph.linear(x, "decoder.output", rounded=False)
    graph.output("logits", logits, np.float32, [batch, sizes["vocabulary_size"]])
    graph.output("attention", attention, np.float32, attention_shape)
    rows_shape = [batch, 2 * len(new_rows), sizes["heads"], sizes["head_width"]]
    graph.output("new_rows", graph.op("Concat", *new_rows, axis=1), graph.dtype, rows_shape)
    return graph.finish()


class _Graph(GraphBuilder):
    def __init__(self, name: str, model: StoredModel, precision: str) -> None:
        super().__init__(name)
        self.tensors, self.dtype = model.tensors, PRECISIONS[precision]
        self.sizes = model.config["decoder"]

    def narrow(self, value: str) -> str:
        return value if self.dtype is np.float32 else self.cast(value, self.dtype)

    def widen(self, value: str) -> str:
        return value if self.dtype is np.float32 else self.cast(value, np.float32)

    def multiply(self, left: str, right: str, rounded: bool = True) -> str:
        """Takes narrow factors, and returns fp32.

        Casts before and after a product are how a typed network asks for fp32 sums. TensorRT fuses
        all three into one fp16 kernel. Where the result is not `rounded` by the last, it stores the
        weights as fp32.
        """
        product = self.op("MatMul", self.widen(left), self.widen(right))
        return self.widen(self.narrow(product)) if rounded else product

    def linear(self, x: str, *names: str, rounded: bool = True) -> str:
        """The outputs of several layers side by side. Takes and returns fp32."""
        weight = np.concatenate([self.tensors[name] for name in names]).T
        bias = np.concatenate([self.tensors[f"{name}.bias"] for name in names])
        product = self.multiply(self.narrow(x), self.constant(weight, self.dtype), rounded)
        return self.op("Add", product, self.constant(bias[None], np.float32))

    def relu(self, x: str, negative_slope: float = 0) -> str:
        slope = negative_slope or (_TRACE if self.dtype is np.float16 else 0)
        return self.op("LeakyRelu", x, alpha=slope) if slope else self.op("Relu", x)

    def trace_of(self, x: str) -> str:
        """Of an fp32 tensor with four axes."""
        return self.op("Mul", x, self.constant([[[[_TRACE]]]], np.float32))

    def max_pool(self, x: str, window: dict[str, Any]) -> str:
        pooled = self.op("MaxPool", x, **window)
        if self.dtype is np.float32:
            return pooled
        mean = self.op("ReduceMean", self.widen(x), axes=[2, 3])
        return self.op("Add", pooled, self.narrow(self.trace_of(mean)))

    def output_cache(self, name: str, memory: str, source: str, batch: int, length: int) -> None:
        """Every layer's keys and values for the attention to `source`."""
        layers, heads, width = (self.sizes[size] for size in ("layers", "heads", "head_width"))
        names = [f"decoder.{n}.{source}.{p}" for n in range(layers) for p in ("key", "value")]
        projected = self.narrow(self.linear(memory, *names))
        by_cell = self.reshape(projected, batch, length, len(names), heads, width)
        cache = self.op("Transpose", by_cell, perm=[0, 2, 3, 1, 4])
        self.output(name, cache, self.dtype, [batch, len(names), heads, length, width])

    def image_network(self, network: dict[str, Any], images: str) -> dict[int, str]:
        """What each of the engine's buffers would hold in the end, with the channels first."""
        contents, filled = {0: self.narrow(images)}, {0: 1}

        def channels(buffer: int, start: int, end: int) -> str:
            whole = (start, end) == (0, filled[buffer])
            return contents[buffer] if whole else self.slice(contents[buffer], 1, start, end)

        for step in network["steps"]:
            target, kept = step["target"], step["first_channel"]
            end = kept + step["out_channels"]
            value = self._image_step(step, channels(step["source"], 0, step["in_channels"]))
            if step.get("add"):
                value = self.op("Add", channels(target, kept, end), value)
            if kept:
                value = self.op("Concat", channels(target, 0, kept), value, axis=1)
            contents[target], filled[target] = value, end
        return contents

    def _image_step(self, step: dict[str, Any], x: str) -> str:
        name, kernel, inputs = step["name"], step["kernel"], step["in_channels"]
        if step["preactivation"]:
            for kind, part in (("Mul", "scale"), ("Add", "shift")):
                values = self.tensors[f"{name}.preactivation.{part}"].reshape(1, -1, 1, 1)
                x = self.op(kind, x, self.constant(values, self.dtype))
            x = self.relu(x)
        window: dict[str, Any] = {
            "kernel_shape": [kernel] * 2,
            "strides": [step["stride"]] * 2,
            "pads": [step["padding"]] * 4,
        }
        if step["op"] == "max_pool":
            if step.get("overhang"):
                window["ceil_mode"] = 1
            return x if kernel == step["stride"] == 1 else self.max_pool(x, window)
        if step["op"] == "average_pool":
            return self.op("AveragePool", x, count_include_pad=1, **window)
        if step["op"] == "separable_convolution":
            filters = self.tensors[f"{name}.depthwise"].reshape(inputs, 1, kernel, kernel)
            x = self.op("Conv", x, self.constant(filters, self.dtype), group=inputs, **window)
            kernel, window = 1, {"kernel_shape": [1, 1]}
        weight = self.tensors[name].reshape(-1, kernel, kernel, inputs)
        parameters = (weight.transpose(0, 3, 1, 2), self.tensors[f"{name}.bias"])
        x = self.op("Conv", x, *(self.constant(p, self.dtype) for p in parameters), **window)
        return self.relu(x) if step["relu"] else x


@dataclass(frozen=True)
class _Source:
    """Something that the decoder cross-attends to."""

    name: str
    length: int
    mask: str | None


class _Step(_Graph):
    def __init__(self, model: StoredModel, precision: str, batch: int) -> None:
        super().__init__("step", model, precision)
        self.batch = batch
        self.inner = self.sizes["heads"] * self.sizes["head_width"]
        length = self.sizes["positions"]
        self.history = history = self.input("history", np.int32, [batch, length])
        self.position = self.input("position", np.int32, [batch])
        column = self.reshape(self.position, batch, 1)
        token = self.op("GatherElements", history, column, axis=1)
        self.token = self.reshape(token, batch)

        # The text's scores are those of the cached positions, and then that of the new token.
        pad = self.constant([[model.config["tokens"]["pad"]]], np.int32)
        is_pad = self.op("Equal", self.op("Concat", history, token, axis=1), pad)
        indices = self.constant([[*range(length), -1]], np.int32)
        is_future = self.op("GreaterOrEqual", indices, column)
        self.query_scale = self._number(1 / math.sqrt(self.sizes["head_width"]), rank=4)
        if self.sizes["mask_pad_queries"]:  # such a query attends evenly, to pads as well
            is_masked = self.op("Equal", token, pad)
            is_pad = self.op("And", is_pad, self.op("Not", is_masked))
            by_row = self.reshape(is_masked, batch, 1, 1, 1)
            self.query_scale = self.op("Where", by_row, self._number(0, rank=4), self.query_scale)
        self.text_mask = self._mask(self.op("Or", is_future, is_pad))

    def source(self, name: str, length: int, parts: int) -> _Source:
        if parts == 1:
            return _Source(name, length, None)
        present = self.input(f"{name}.present", np.int32, [self.batch, parts])
        part_of = self.constant(np.arange(length) * parts // length, np.int32)
        by_position = self.op("Gather", present, part_of, axis=1)
        is_absent = self.op("Equal", by_position, self.constant([[0]], np.int32))
        return _Source(name, length, self._mask(is_absent))

    def sections(self, impression_token: int) -> tuple[str, str, _Source]:
        """Which rows are in their impression, the mask on its text, and the findings before it."""
        length = self.sizes["positions"]
        indices, never = (self.constant([v], np.int32) for v in (range(length), [length]))
        is_border = self.op("Equal", self.history, self.constant([[impression_token]], np.int32))
        # What an earlier report left beyond `position` can only give a start that is not reached.
        starts = self.cast(self.op("Where", is_border, indices, never), np.float32)
        # Not every TensorRT reduces integers.
        start = self.cast(self.op("ReduceMin", starts, axes=[1]), np.int32)
        in_impression = self.op("LessOrEqual", start, self.reshape(self.position, self.batch, 1))
        is_finding = self.op("Less", self.constant([range(length + 1)], np.int32), start)
        text_mask = self.op("Min", self.text_mask, self._mask(is_finding))
        findings_mask = self._mask(self.op("GreaterOrEqual", indices, start))
        return in_impression, text_mask, _Source("cross", length, findings_mask)

    def embed(self) -> str:
        table = self.constant(self.tensors["decoder.embedding"], self.dtype)
        codes = self.constant(self.tensors["decoder.positions"], np.float32)
        x = self.widen(self.op("Gather", table, self.token))
        x = self.op("Mul", x, self._number(self.sizes["embedding_scale"], rank=2))
        return self.op("Add", x, self.op("Gather", codes, self.position))

    def layer(
        self, x: str, name: str, caches: str, text_mask: str, sources: Sequence[_Source]
    ) -> tuple[str, str, str]:
        """Returns the new `x`, the token's keys and values, and its attention to the first source.

        `caches` names the layer's inputs, with {} for the kind of attention.
        """
        x, new_row = self._attend_to_text(x, f"{name}.self", caches.format("self"), text_mask)
        weights = []
        for source in sources:
            x, attention = self._attend(
                x, f"{name}.{source.name}", caches.format(source.name), source
            )
            weights.append(attention)
        return self._feed_forward(x, f"{name}.ffn"), new_row, weights[0]

    def _attend_to_text(self, x: str, name: str, cache: str, mask: str) -> tuple[str, str]:
        """Returns the new `x`, and the new token's keys and values side by side."""
        length, inner = self.sizes["positions"], self.inner
        projected = self.linear(x, f"{name}.query", f"{name}.key", f"{name}.value")
        query, key, value = (
            self._by_head(self.slice(projected, 1, part * inner, (part + 1) * inner))
            for part in range(3)
        )
        query = self.op("Mul", query, self.query_scale)
        keys, values = self._cache(cache, length)
        own_score = self.op("ReduceSum", self.op("Mul", query, key), self.constant([3], np.int64))
        scores = self.op("Concat", self._scores(query, keys), own_score, axis=3)
        weights = self._softmax(scores, mask)
        past = self.multiply(self.narrow(self.slice(weights, 3, 0, length)), values)
        own = self.op("Mul", self.slice(weights, 3, length, length + 1), value)
        x = self._add_attended(x, self.op("Add", past, own), name)
        return x, self.narrow(self.slice(projected, 1, inner, 3 * inner))

    def _attend(self, x: str, name: str, cache: str, source: _Source) -> tuple[str, str]:
        """Returns the new `x`, and the attention weights."""
        query = self.op("Mul", self._by_head(self.linear(x, f"{name}.query")), self.query_scale)
        keys, values = self._cache(cache, source.length)
        weights = self._softmax(self._scores(query, keys), source.mask)
        return self._add_attended(x, self.multiply(self.narrow(weights), values), name), weights

    def _feed_forward(self, x: str, name: str) -> str:
        hidden = self.relu(self.linear(x, f"{name}.up"), float(self.sizes["ffn_negative_slope"]))
        return self._add_and_normalize(x, self.linear(hidden, f"{name}.down"), name)

    def _number(self, value: float, rank: int) -> str:
        return self.constant(np.full([1] * rank, value), np.float32)

    def _mask(self, is_hidden: str) -> str:
        mask = self.op("Where", is_hidden, self._number(_MASKED_SCORE, 2), self._number(0, 2))
        return self.reshape(mask, self.batch, 1, 1, -1)

    def _by_head(self, x: str) -> str:
        return self.reshape(x, self.batch, self.sizes["heads"], 1, self.sizes["head_width"])

    def _cache(self, name: str, length: int) -> tuple[str, str]:
        shape = [self.batch, self.sizes["heads"], length, self.sizes["head_width"]]
        keys, values = (self.input(f"{name}.{n}", self.dtype, shape) for n in ("keys", "values"))
        return keys, values

    def _scores(self, query: str, keys: str) -> str:
        return self.multiply(self.narrow(query), self.op("Transpose", keys, perm=[0, 1, 3, 2]))

    def _softmax(self, scores: str, mask: str | None) -> str:
        if self.dtype is np.float16:  # or minus infinity would pass for a weight of zero
            scores = self.op("Sub", scores, self.trace_of(scores))
        return self.op("Softmax", self.op("Add", scores, mask) if mask else scores, axis=3)

    def _add_attended(self, x: str, attended: str, name: str) -> str:
        update = self.linear(self.reshape(attended, self.batch, self.inner), f"{name}.output")
        return self._add_and_normalize(x, update, name)

    def _add_and_normalize(self, x: str, update: str, name: str) -> str:
        scale, shift = (
            self.constant(self.tensors[f"{name}.norm.{part}"], np.float32)
            for part in ("scale", "shift")
        )
        epsilon = float(self.sizes["layer_norm_epsilon"])
        return self.op(
            "LayerNormalization", self.op("Add", x, update), scale, shift, epsilon=epsilon
        )
