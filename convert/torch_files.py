"""Reads PyTorch's files without PyTorch, and without running what a pickle names."""

from __future__ import annotations

import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import safetensors
from numpy.typing import NDArray

from ..errors import ModelError
from .checkpoint import Weights

_STORAGE_TYPES = {
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "DoubleStorage": "F64",
    "LongStorage": "I64",
    "ByteStorage": "U8",
}
_NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "I64": "<i8", "U8": "u1"}
_MODULE_CLASSES = {
    "model.transformer": {
        "Transformer",
        "Encoder",
        "Decoder",
        "DecoderLayer",
        "MultiHeadAttention",
    },
    "torchvision.models.densenet": {"_DenseBlock", "_DenseLayer", "_Transition"},
    "torch.nn.modules.activation": {"ReLU", "LeakyReLU"},
    "torch.nn.modules.batchnorm": {"BatchNorm2d"},
    "torch.nn.modules.container": {"Sequential", "ModuleList"},
    "torch.nn.modules.conv": {"Conv2d"},
    "torch.nn.modules.dropout": {"Dropout"},
    "torch.nn.modules.linear": {"Linear"},
    "torch.nn.modules.normalization": {"LayerNorm"},
    "torch.nn.modules.pooling": {"AvgPool2d", "MaxPool2d"},
    "torch.nn.modules.sparse": {"Embedding"},
}
_MAX_NESTING = 16


class _Module:
    """Stands in for a pickled nn.Module: it holds the attributes and does nothing."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, read_storage: Callable[[str], bytes]) -> None:
        super().__init__(io.BytesIO(data))
        self._read_storage = read_storage
        self._storages: dict[str, NDArray[Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is handed, so classes and functions are fresh ones.
        if name in _MODULE_CLASSES.get(module, ()):
            return type(name, (_Module,), {})
        match module, name:
            case "torch", _ if name in _STORAGE_TYPES:
                return _STORAGE_TYPES[name]
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _view_of(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "collections", "OrderedDict":
                return OrderedDict
            case "__builtin__" | "builtins", "set":
                return set
        raise ModelError(
            f"its pickle names {module}.{name}, which is not on the allowed list. Nothing was run. "
            "If you trust the file, load it yourself and save only its state dict."
        )

    def persistent_load(self, identity: Any) -> NDArray[Any]:
        _, data_type, key, _, _ = identity
        if key not in self._storages:
            self._storages[key] = _array_of(self._read_storage(key), data_type)
        return self._storages[key]


def is_torch_archive(archive: zipfile.ZipFile) -> bool:
    return _pickle_member(archive) is not None


def read_torch_archive(data: bytes) -> dict[str, Any]:
    """A saved state dict, or a saved module's tensors and `num_heads`, under dotted names."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        member = _pickle_member(archive)
        if member is None:
            raise ModelError("it is a zip, but not one that torch.save wrote.")
        folder = member.removesuffix("data.pkl")
        if (
            f"{folder}byteorder" in archive.namelist()
            and archive.read(f"{folder}byteorder") == b"big"
        ):
            raise ModelError("it was written on a big-endian machine, which is not supported.")
        return _unpickle(archive.read(member), lambda key: archive.read(f"{folder}data/{key}"))


def refuse_bare_pickle(data: bytes) -> NoReturn:
    """Raises the most telling error for a pickle outside a zip."""
    _unpickle(data, lambda key: b"")
    raise ModelError("it is a bare pickle, as PyTorch wrote before 1.6. Save it with a newer one.")


def read_safetensors(data: bytes) -> Weights:
    try:
        tensors = safetensors.deserialize(data)
    except safetensors.SafetensorError as error:
        raise ModelError(f"it is cut off or damaged ({error}). Copy it again.") from None
    return {
        name: _array_of(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
        for name, tensor in tensors
    }


def _pickle_member(archive: zipfile.ZipFile) -> str | None:
    members = (name for name in archive.namelist() if name.split("/")[1:] == ["data.pkl"])
    return next(members, None)


def _unpickle(data: bytes, read_storage: Callable[[str], bytes]) -> dict[str, Any]:
    try:
        flat: dict[str, Any] = {}
        _flatten(_Unpickler(data, read_storage).load(), "", flat, set())
    except ModelError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(f"it is damaged ({error!r}). Copy it again.") from None
    return flat


def _flatten(value: Any, name: str, flat: dict[str, Any], seen: set[int]) -> None:
    if isinstance(value, np.ndarray) or name.endswith(".num_heads"):
        flat[name] = value
    if id(value) in seen or name.count(".") > _MAX_NESTING:
        return
    if isinstance(value, _Module):
        state = vars(value)
        # The authors keep their decoder layers in a plain list, outside `_modules`.
        children: dict[Any, Any] = {
            key: state[key] for key in ("dec_layers", "num_heads") if key in state
        }
        children |= {**state["_parameters"], **state["_buffers"], **state["_modules"]}
    elif isinstance(value, dict):
        children = value
    elif isinstance(value, list):
        children = {str(index): child for index, child in enumerate(value)}
    else:
        return
    seen.add(id(value))
    for key, child in children.items():
        _flatten(child, f"{name}.{key}" if name else str(key), flat, seen)


def _array_of(data: bytes, data_type: str) -> NDArray[Any]:
    if data_type == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if data_type not in _NUMPY_TYPES:
        raise ModelError(f"it holds a tensor of type {data_type}, but weights must be floats.")
    return np.frombuffer(data, _NUMPY_TYPES[data_type])


def _view_of(
    storage: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> NDArray[Any]:
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    step = storage.itemsize
    # Unlike as_strided, the constructor checks the view against the buffer's bounds.
    return np.ndarray(shape, storage.dtype, storage, offset * step, [s * step for s in strides])
