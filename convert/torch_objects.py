"""Finds the tensors among the objects that torch.save pickled. None of those is ever built."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .pickles import Call

FLOAT_TYPES = ("F32", "F16", "BF16", "F64")
_NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "U8": "u1"}
_COMPILED = "torch._dynamo.eval_frame.OptimizedModule"


def _classes(by_package: dict[str, str]) -> set[str]:
    return {f"{package}.{name}" for package, names in by_package.items() for name in names.split()}


# A module of any other class may compute something that its tensors do not show.
_MODULES = {_COMPILED} | _classes(
    {
        "model.transformer": "Transformer Encoder Decoder DecoderLayer MultiHeadAttention",
        "torchvision.models.densenet": "_DenseBlock _DenseLayer _Transition",
        "torch.nn.modules.activation": "ReLU LeakyReLU",
        "torch.nn.modules.batchnorm": "BatchNorm2d SyncBatchNorm",
        "torch.nn.modules.container": "Sequential ModuleList",
        "torch.nn.modules.conv": "Conv2d",
        "torch.nn.modules.dropout": "Dropout",
        "torch.nn.modules.linear": "Linear",
        "torch.nn.modules.normalization": "LayerNorm",
        "torch.nn.modules.pooling": "AvgPool2d MaxPool2d",
        "torch.nn.modules.sparse": "Embedding",
        "torch.nn.parallel.data_parallel": "DataParallel",
        "torch.nn.parallel.distributed": "DistributedDataParallel",
    }
)
_CLASSIFIER_MODULES = _MODULES | _classes(
    {
        "torchvision.models.densenet": "DenseNet",
        "torchxrayvision.models": "DenseNet _DenseBlock _DenseLayer _Transition",
        "timm.models.densenet": "DenseNet DenseBlock DenseLayer DenseTransition",
        "timm.layers.norm_act": "BatchNormAct2d",
        "timm.layers.adaptive_avgmax_pool": "SelectAdaptivePool2d",
        "torch.nn.modules.activation": "Sigmoid",
        "torch.nn.modules.flatten": "Flatten",
        "torch.nn.modules.linear": "Identity",
        "torch.nn.modules.pooling": "AdaptiveAvgPool2d",
        "torch.nn.modules.upsampling": "Upsample",
    }
)
_TENSORS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
_TENSOR_WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
_PARAMETERS = (
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch.nn.parameter.Parameter",
)
_MAX_NAME = 256
_MAX_AXES = 8


@dataclass(frozen=True)
class Skipped:
    """What cannot be a weight. That is an error only where the network needs one."""

    what: str
    is_module: bool = False

    @classmethod
    def of_type(cls, data_type: str) -> Skipped:
        return cls(f"a tensor of type {data_type}")


Saved = dict[str, NDArray[Any] | Skipped | int]


@dataclass(repr=False, eq=False)
class Storage:
    data_type: str
    item_size: int
    data: bytes = b""

    @cached_property
    def values(self) -> NDArray[Any]:
        return array_of(self.data, self.data_type)


def array_of(data: bytes, data_type: str) -> NDArray[Any]:
    if data_type == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, _NUMPY_TYPES[data_type])


def flatten(root: Any, is_classifier: bool) -> Saved:
    modules = _CLASSIFIER_MODULES if is_classifier else _MODULES
    saved: Saved = {}
    seen: set[int] = set()
    waiting = [("", root)]
    while waiting:
        prefix, value = waiting.pop()
        if isinstance(value, Call) and value.name not in modules and not value.items:
            saved[prefix[:-1]] = _tensor_of(value)
        elif isinstance(value, int) and prefix.endswith(".num_heads.") and abs(value) < 2**31:
            saved[prefix[:-1]] = value
        elif id(value) not in seen:
            seen.add(id(value))
            parts = [
                (prefix + key, part)
                for key, part in _parts_of(value, modules, _MAX_NAME - len(prefix))
            ]
            waiting += reversed(parts)
    return saved


def _parts_of(value: Any, modules: set[str], room: int) -> Iterator[tuple[str, Any]]:
    """Each with what it adds to the name, which must fit into `room` characters."""
    named: dict[Any, Any] = {}
    match value:
        case Call(name, [module, *_]) if name == _COMPILED:
            named = {"_orig_mod": module}
        case Call(name, state=dict(state)) if name in modules:
            groups = (state.get(key) for key in ("_parameters", "_buffers", "_modules"))
            yield from (("", group) for group in groups if isinstance(group, dict))
            # The authors keep their decoder layers in a plain list, outside `_modules`.
            named = {key: state[key] for key in ("dec_layers", "num_heads") if key in state}
        case dict(items) | Call(items=items) if "param_groups" not in items:  # as an optimizer has
            named = items
        case list() | tuple():
            named = dict(enumerate(value))
    yield from ((f"{key}.", part) for key, part in named.items() if len(str(key)) < room)


def _tensor_of(call: Call) -> NDArray[Any] | Skipped:
    match call:
        case Call(name, [Call() as tensor, *_]) if name in _PARAMETERS:
            call = tensor
    match call:
        case Call(name, [maker, "torch.Tensor", given, _]) if name == _TENSOR_WITH_ATTRIBUTES:
            call = Call(maker, given) if maker in _TENSORS else call
    match call:
        case Call(name, [Storage() as storage, *_] as given) if name in _TENSORS:
            return _view_of(storage, *given[1:4])
        case Call(name, [Call(), *_]) if name in _TENSORS:
            return Skipped("a tensor that was pickled without torch.save")
        case Call("torch._utils._rebuild_tensor_v3", [_, _, _, _, _, _, str(data_type), *_]):
            return Skipped.of_type(data_type[:32])
    is_module = isinstance(call.state, dict) and "_modules" in call.state
    return Skipped(f"made by {call.name!r}, which is not on the allowed list", is_module)


def _view_of(storage: Storage, offset: Any, shape: Any, strides: Any) -> NDArray[Any] | Skipped:
    if storage.data_type not in (*FLOAT_TYPES, "U8"):
        return Skipped.of_type(storage.data_type)
    if max(len(shape), len(strides)) > _MAX_AXES:
        return Skipped(f"a tensor with more than {_MAX_AXES} axes")
    if not all(isinstance(n, int) and 0 <= n < 2**40 for n in (offset, *shape, *strides)):
        raise ValueError("a tensor has no proper layout")
    if 0 in shape:
        return Skipped("an empty tensor")
    values = storage.values
    if offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) >= values.size:
        raise ValueError("a tensor is larger than its storage")
    if math.prod(shape) > values.size:
        return Skipped("an expanded view of a smaller tensor")
    step = values.itemsize
    return np.ndarray(shape, values.dtype, values, offset * step, [s * step for s in strides])
