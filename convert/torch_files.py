"""Reads PyTorch's two formats and safetensors, without PyTorch."""

from __future__ import annotations

import io
import pickle
import zipfile
from functools import partial
from typing import Any

import safetensors

from ..errors import ModelError
from . import pickles
from .files import ZIP_MAGICS, File, open_zip, read_bytes, start_of
from .torch_objects import FLOAT_TYPES, Saved, Skipped, Storage, array_of, flatten

_OLD_FORMAT = 0x1950A86A20F9469CFC6C  # the first pickle in a file of the format from before 1.6
_MAGICS = (*ZIP_MAGICS, pickle.PROTO, b"L%d" % _OLD_FORMAT)
_BIG_ENDIAN = "it was written on a big-endian machine, which is not supported."
# Each storage class's type of value, spelled as in safetensors, and its size in bytes.
_STORAGES = {
    "Float": ("F32", 4),
    "Half": ("F16", 2),
    "BFloat16": ("BF16", 2),
    "Double": ("F64", 8),
    "ComplexFloat": ("C64", 8),
    "ComplexDouble": ("C128", 16),
    "Long": ("I64", 8),
    "Int": ("I32", 4),
    "QInt32": ("QI32", 4),
    "Short": ("I16", 2),
    "Char": ("I8", 1),
    "Byte": ("U8", 1),
}
_MAX_SHARING = 16  # tied weights are views of one storage, and each may be copied


def is_torch_archive(archive: zipfile.ZipFile) -> bool:
    return _pickle_member(archive) is not None


def starts_as_torch(file: File) -> bool:
    return start_of(file).startswith(_MAGICS)


def read_saved(file: File, is_classifier: bool = False) -> Saved:
    """A saved state dict, or a saved module's tensors and `num_heads`, under dotted names."""
    data = read_bytes(file)
    try:
        if data[8:9] == b"{":
            return _read_safetensors(data)
        if data.startswith(_MAGICS):
            read = _read_archive if data.startswith(ZIP_MAGICS) else _read_old_format
            return _tensors_in(*read(data), is_classifier)
    except (safetensors.SafetensorError, zipfile.BadZipFile) as error:
        raise ModelError(f"it is cut off or damaged ({error}). Copy it again.") from None
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(f"it is damaged or cut off ({error!r}). Copy it again.") from None
    raise ModelError(
        "is not a checkpoint. Expected a TensorFlow index, a PyTorch or safetensors file, "
        "a folder or a zip. Unpack any other archive first."
    )


def _read_safetensors(data: bytes) -> Saved:
    return {
        name: array_of(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])
        if tensor["dtype"] in (*FLOAT_TYPES, "U8")
        else Skipped.of_type(tensor["dtype"])
        for name, tensor in safetensors.deserialize(data)
    }


def _pickle_member(archive: zipfile.ZipFile) -> str | None:
    members = (name for name in archive.namelist() if name.split("/")[1:] == ["data.pkl"])
    return next(members, None)


def _read_archive(data: bytes) -> tuple[Any, _Storages]:
    with open_zip(io.BytesIO(data)) as archive:
        member = _pickle_member(archive)
        if member is None:
            raise ModelError("it is a zip, but not one that torch.save wrote.")
        folder = member.removesuffix("data.pkl")
        if not any(info.CRC for info in archive.infolist()):  # after set_crc32_options(False)
            for info in archive.infolist():
                del info.CRC  # zipfile checks only a member that has one

        def read(name: str) -> bytes:
            file = zipfile.Path(archive, folder + name)
            return read_bytes(file) if file.is_file() else b""

        if read("byteorder") == b"big":
            raise ModelError(_BIG_ENDIAN)
        storages = _Storages()
        root = pickles.load(io.BytesIO(read("data.pkl")), storages.named)
        for key, storage in storages.items():
            storage.data = read(f"data/{key}")
    return root, storages


def _read_old_format(data: bytes) -> tuple[Any, _Storages]:
    """Five pickles, the last of which lists the storages that follow it."""
    stream, storages = io.BytesIO(data), _Storages()
    load = partial(pickles.load, stream, storages.named)
    if (first := load()) != _OLD_FORMAT:  # a bare pickle, whose contents make the clearest error
        return first, storages
    _version, system, root, keys = (load() for _ in range(4))
    if not system["little_endian"]:
        raise ModelError(_BIG_ENDIAN)
    if not all(isinstance(key, str) for key in keys):
        raise ValueError("a storage has no name")
    for key in keys:
        count, storage = stream.read(8), storages[key]
        size = int.from_bytes(count, "little") * storage.item_size
        storage.data = stream.read(size)
        if len(count) < 8 or len(storage.data) < size:
            raise ValueError("it ends within a tensor")
    return root, storages


class _Storages(dict[str, Storage]):
    def named(self, identity: Any) -> Any:
        """What a pickle's persistent ID stands for."""
        match identity:
            case ("module", str(name), *_):  # the old format adds each class's source code
                return name
            case (_, str(), str(), _, _, (_, start, _)) if start != 0:
                raise ModelError("it has views of storages, as before PyTorch 0.4. Save it again.")
            case (_, str(kind), str(key), *_):
                if key not in self:
                    kind = kind[-32:].rpartition(".")[2].removesuffix("Storage")
                    self[key] = Storage(*_STORAGES.get(kind, (kind, 1)))
                return self[key]
        raise ValueError("a storage has no name")


def _tensors_in(root: Any, storages: _Storages, is_classifier: bool) -> Saved:
    saved = flatten(root, is_classifier)
    stored = sum(len(storage.data) for storage in storages.values())
    if sum(getattr(value, "size", 0) for value in saved.values()) > _MAX_SHARING * stored:
        raise ModelError(
            "its tensors repeat the same values many times. Save one state dict alone."
        )
    return saved
