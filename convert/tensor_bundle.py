"""Reads TensorFlow's checkpoint format: a sorted table of entries, and shards of raw values."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine import crc32c
from ..errors import ModelError
from .checkpoint import Weights
from .files import File, folder_of, open_binary, read_bytes, size_of

_FOOTER_SIZE = 48
_MAGIC = bytes.fromhex("57fb808b247547db")
_FLOAT32 = 1
_MAX_KEY = 1024
_MAX_AXES = 4


@dataclass(frozen=True)
class _Entry:
    name: str
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    checksum: int


class _Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise ModelError("the index is damaged: a record runs past its end.")
        return self.data[self.at - size : self.at]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ModelError("the index is damaged: a number does not end.")


class _Message:
    """A protocol buffer's fields, by number."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._parts: dict[int, list[bytes]] = {}
        cursor = _Cursor(data)
        while cursor.has_more():
            field, wire_type = divmod(cursor.varint(), 8)
            if wire_type == 0:
                self._numbers[field] = cursor.varint()
            elif wire_type == 2:
                self._parts.setdefault(field, []).append(cursor.take(cursor.varint()))
            else:
                fixed = cursor.take(4 if wire_type == 5 else 8)
                self._numbers[field] = int.from_bytes(fixed, "little")

    def number(self, field: int) -> int:
        return self._numbers.get(field, 0)

    def messages(self, field: int) -> list[_Message]:
        return [_Message(part) for part in self._parts.get(field, [])]


def read_bundle(index: File, wanted: Callable[[str], bool]) -> Weights:
    """The tensors whose keys are `wanted`, each verified against its checksum."""
    records = dict(_table(read_bytes(index)))
    header = _Message(records.pop(b"", b""))
    shards, is_big_endian = header.number(1), header.number(2)
    if is_big_endian:
        raise ModelError("it was written on a big-endian machine, which is not supported.")
    names = {key.decode(errors="replace"): value for key, value in records.items()}
    entries = [_entry(name, _Message(value)) for name, value in names.items() if wanted(name)]
    # In order, because a compressed zip member only seeks forwards well.
    entries.sort(key=lambda entry: (entry.shard, entry.offset))

    tensors: Weights = {}
    prefix = index.name.removesuffix(".index")
    for shard, in_shard in itertools.groupby(entries, lambda entry: entry.shard):
        file = folder_of(index) / f"{prefix}.data-{shard:05}-of-{shards:05}"
        if not file.is_file():
            raise ModelError(f"its values should be in {file}, which is missing.")
        tensors.update(_read_shard(file, in_shard))
    return tensors


def _read_shard(file: File, entries: Iterable[_Entry]) -> Iterator[tuple[str, NDArray[Any]]]:
    with open_binary(file) as stream:
        for entry in entries:
            if entry.offset < stream.tell():
                raise ModelError(f"the index is damaged: '{entry.name}' overlaps another tensor.")
            data = b""
            if entry.offset + entry.size <= size_of(file):
                stream.seek(entry.offset)
                data = stream.read(entry.size)
            if len(data) < entry.size:
                raise ModelError(f"{file} is cut off in '{entry.name}'. Copy it again.")
            if _masked_crc(data) != entry.checksum:
                raise ModelError(
                    f"{file} is damaged: '{entry.name}' fails its checksum. Copy it again."
                )
            yield entry.name, np.frombuffer(data, "<f4").reshape(entry.shape)


def _entry(name: str, message: _Message) -> _Entry:
    shape = tuple(axis.number(1) for part in message.messages(2) for axis in part.messages(2))
    entry = _Entry(name, shape, *(message.number(field) for field in (3, 4, 5, 6)))
    is_whole = len(shape) <= _MAX_AXES and 0 < entry.size == 4 * math.prod(shape)
    if message.number(1) != _FLOAT32 or not is_whole:
        raise ModelError(f"tensor '{name}' is not a whole float32 tensor.")
    return entry


def _masked_crc(data: bytes) -> int:
    crc = crc32c(np.frombuffer(data, np.uint8))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if len(data) < _FOOTER_SIZE or not data.endswith(_MAGIC):
        raise ModelError("it is cut off, or not a TensorFlow checkpoint's index. Copy it again.")
    footer = _Cursor(data[-_FOOTER_SIZE:])
    footer.varint(), footer.varint()  # the meta-index, which is empty
    stored = _Cursor(data)
    for _, handle in _block(_Cursor(data), footer):
        yield from _block(stored, _Cursor(handle))


def _block(stored: _Cursor, handle: _Cursor) -> Iterator[tuple[bytes, bytes]]:
    """Moves `stored` on past the block, so that none is read twice."""
    gap = handle.varint() - stored.at
    if gap < 0:
        raise ModelError("the index is damaged: its blocks overlap.")
    stored.take(gap)
    block, compression = stored.take(handle.varint()), stored.take(1)
    if struct.pack("<I", _masked_crc(block + compression)) != stored.take(4):
        raise ModelError("the index is damaged: a block fails its checksum. Copy it again.")
    if compression != b"\0":
        raise ModelError("its index is compressed, which is not supported.")

    restarts = int.from_bytes(block[-4:], "little")
    cursor, key = _Cursor(block[: -4 * (restarts + 1)]), b""
    while cursor.has_more():
        shared, fresh, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(fresh)
        if len(key) > _MAX_KEY:
            raise ModelError(f"the index is damaged: a name has more than {_MAX_KEY} bytes.")
        yield key, cursor.take(value_size)
