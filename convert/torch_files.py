"""Reads PyTorch's files without PyTorch, and without running what a pickle names."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import safetensors
from numpy.typing import NDArray

from ..errors import ModelError
from . import pickles
from .checkpoint import Weights
from .files import open_zip, read_bytes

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
_MAX_NAME = 256
_MAX_AXES = 8
_MAX_SHARING = 16  # tied weights are views of one storage, and each may be copied


def _find_class(module: str, name: str) -> Any:
    if name in _MODULE_CLASSES.get(module, ()):
        return pickles.Instance
    match module, name:
        case "torch", _ if name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        case "torch._utils", "_rebuild_tensor_v2":
            return lambda *arguments: _view_of(*arguments[:4])
        case "torch._utils", "_rebuild_parameter":
            return lambda tensor, *_: tensor
        case "collections", "OrderedDict":
            return lambda: {}
        case "__builtin__" | "builtins", "set":
            return lambda *_: None
    raise ModelError(
        f"its pickle names {module}.{name}, which is not on the allowed list. Nothing was run. "
        "If you trust the file, load it yourself and save only its state dict."
    )


def is_torch_archive(archive: zipfile.ZipFile) -> bool:
    return _pickle_member(archive) is not None


def read_torch_archive(data: bytes) -> dict[str, Any]:
    """A saved state dict, or a saved module's tensors and `num_heads`, under dotted names."""
    with open_zip(io.BytesIO(data)) as archive:
        member = _pickle_member(archive)
        if member is None:
            raise ModelError("it is a zip, but not one that torch.save wrote.")
        folder = member.removesuffix("data.pkl")

        def read(name: str) -> bytes:
            file = zipfile.Path(archive, folder + name)
            return read_bytes(file) if file.is_file() else b""

        if read("byteorder") == b"big":
            raise ModelError("it was written on a big-endian machine, which is not supported.")
        return _unpickle(read("data.pkl"), lambda key: read(f"data/{key}"))


def refuse_bare_pickle(data: bytes) -> NoReturn:
    """Raises the most telling error for a pickle outside a zip."""
    _unpickle(data, lambda key: b"")
    raise ModelError("it is a bare pickle, as PyTorch wrote before 1.6. Save it with a newer one.")


def read_safetensors(data: bytes) -> Weights:
    try:
        return {
            name: _array_of(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
            for name, tensor in safetensors.deserialize(data)
        }
    except (safetensors.SafetensorError, ValueError) as error:
        raise ModelError(f"it is cut off or damaged ({error}). Copy it again.") from None


def _pickle_member(archive: zipfile.ZipFile) -> str | None:
    members = (name for name in archive.namelist() if name.split("/")[1:] == ["data.pkl"])
    return next(members, None)


def _unpickle(data: bytes, read_storage: Callable[[str], bytes]) -> dict[str, Any]:
    storages: dict[str, NDArray[Any]] = {}

    def storage_of(identity: Any) -> NDArray[Any]:
        match identity:
            case (_, str(data_type), str(key), _, _):
                if key not in storages:
                    storages[key] = _array_of(read_storage(key), data_type)
                return storages[key]
        raise ValueError("a storage has no name")

    flat: dict[str, Any] = {}
    try:
        _flatten(pickles.load(data, _find_class, storage_of), "", flat, set())
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(f"it is damaged ({error!r}). Copy it again.") from None
    if sum(map(np.size, flat.values())) > _MAX_SHARING * (sum(map(len, storages.values())) + 1):
        raise ModelError(
            "its tensors repeat the same values many times. Save one state dict alone."
        )
    return flat


def _flatten(value: Any, prefix: str, flat: dict[str, Any], seen: set[int]) -> None:
    is_heads = prefix.endswith(".num_heads.") and isinstance(value, int) and abs(value) < 2**31
    if is_heads or isinstance(value, np.ndarray):
        flat[prefix[:-1]] = value
    if id(value) in seen:
        return
    if isinstance(value, pickles.Instance):
        state = value.state
        groups = [state[key] for key in ("_parameters", "_buffers", "_modules")]
        # The authors keep their decoder layers in a plain list, outside `_modules`.
        children: dict[Any, Any] = {
            key: state[key] for key in ("dec_layers", "num_heads") if key in state
        }
    elif isinstance(value, dict | list):
        groups, children = [], value if isinstance(value, dict) else dict(enumerate(value))
    else:
        return
    seen.add(id(value))
    for key, child in children.items():
        if len(prefix) + len(str(key)) < _MAX_NAME:
            _flatten(child, f"{prefix}{key}.", flat, seen)
    for group in groups:
        if isinstance(group, dict):
            _flatten(group, prefix, flat, seen)


def _array_of(data: bytes, data_type: str) -> NDArray[Any]:
    if data_type == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if data_type not in _NUMPY_TYPES:
        raise ModelError(f"it holds a tensor of type {data_type}, but weights must be floats.")
    return np.frombuffer(data, _NUMPY_TYPES[data_type])


def _view_of(storage: Any, offset: Any, shape: Any, strides: Any) -> NDArray[Any]:
    if not (
        isinstance(storage, np.ndarray)
        and max(len(shape), len(strides)) <= _MAX_AXES
        and all(isinstance(n, int) and 0 <= n < 2**40 for n in (offset, *shape, *strides))
    ):
        raise ValueError("a tensor has no proper layout")
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    step = storage.itemsize
    # Unlike as_strided, the constructor checks the view against the buffer's bounds.
    return np.ndarray(shape, storage.dtype, storage, offset * step, [s * step for s in strides])
