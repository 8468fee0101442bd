"""A few lines over `onnx.helper`, so that a graph reads like the arithmetic in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

# The first with LayerNormalization, and old enough for TensorRT 10.3's parser.
_OPSET, _IR_VERSION = 17, 8


class GraphBuilder:
    """Values are the names of tensors."""

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        shaped = self.reshape(value, *shape)
        self._graph.node.append(helper.make_node("Identity", [shaped], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=_onnx_type(dtype))

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.constant(shape, np.int64))

    def slice(self, value: str, axis: int, start: int, end: int) -> str:
        return self.op("Slice", value, *(self.constant([n], np.int64) for n in (start, end, axis)))

    def finish(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="ratchet_trt"
        )


def _onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
