"""A RATCHET's encoder for the peers that run an ONNX graph."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np

from ..convert.findings import STATES, findings_in
from ..convert.stored_model import StoredModel
from ..convert.tensorrt.graphs import encoder_graph, network_graph
from ..images.arrays import Pixels
from .cpu_peer import Floats, as_batch, joined


class GraphEncoder:
    """A head, and the little that follows it, are outside the graph and run in NumPy."""

    def __init__(self, model: StoredModel) -> None:
        self._model, self._findings = model, findings_in(json.loads(model.metadata["config"]))
        self._weight, self._bias = joined(model, *model.key_value_names(0))
        if self._findings:
            self.graph = network_graph(model, "fp32", model.config.networks[0], batch=model.views)
        else:
            self.graph = encoder_graph(model, "fp32", views=model.views)

    def cache(self, run: Callable[[Pixels], Floats], images: Pixels, may_rule_out: bool) -> Floats:
        """[2 * layers, heads, views * cells, head width], given what runs the graph."""
        if not self._findings:
            return np.asarray(run(as_batch(images))[0])
        tensors, sizes = self._model.tensors, self._model.config.decoder
        cells = run(as_batch(images).swapaxes(0, 1))
        evidence = cells @ tensors["head"].T + tensors["head.bias"]
        logits = np.logaddexp.reduce(evidence, axis=1).max(axis=0) - np.log(cells.shape[1])
        states = [f.state(x, may_rule_out) for f, x in zip(self._findings, logits, strict=True)]
        told = tensors["states"][len(STATES) * np.arange(len(states)) + states].sum(axis=0)
        rows = (cells + told).reshape(-1, sizes.width) @ self._weight.T + self._bias
        by_head = rows.reshape(len(rows), -1, sizes.heads, sizes.head_width)
        return np.ascontiguousarray(by_head.transpose(1, 2, 0, 3))
