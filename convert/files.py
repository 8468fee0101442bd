"""Files on disk and inside a zip, behind one type."""

from __future__ import annotations

import io
import json
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..base.git_lfs import refuse_pointer
from ..base.text_files import NOT_UNICODE, decode
from ..errors import ModelError

File = Path | zipfile.Path

ZIP_MAGICS = (b"PK\3\4", b"PK\5\6")  # the latter if it is empty
_HIDDEN = (".", "__MACOSX")
_MAX_DEPTH = 5
_LEVELS_TO_CHECKOUT = 3  # checkpoints/train0, checkpoints, and the checkout itself
_MAX_NAME = 1024
# Weights hardly compress, so only a small zip may unpack to many times its size.
_MAX_RATIO, _SMALL = 50, 256 << 20


def open_zip(stream: IO[bytes]) -> zipfile.ZipFile:
    """Refuses a zip that could take far more time or memory than its size suggests."""
    size = stream.seek(0, io.SEEK_END)
    archive = zipfile.ZipFile(stream)
    members = archive.infolist()
    for member in members:
        # zipfile.Path takes quadratic time on a long name, and never ends on two slashes.
        is_named = len(member.filename) <= _MAX_NAME and not member.filename.startswith("//")
        if not (is_named and 0 <= member.header_offset < size):
            raise zipfile.BadZipFile("a member has an impossible name or place")
    if sum(member.compress_size for member in members) > size:
        raise zipfile.BadZipFile("its members overlap")
    # zipfile unpacks the other methods without regard to the size that a member claims.
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise ModelError("the zip is compressed by another method than deflate. Unpack it first.")
    if (unpacked := sum(m.file_size for m in members)) > max(_MAX_RATIO * size, _SMALL):
        raise ModelError(
            f"the zip has {size:,} bytes, but would unpack to {unpacked:,}. "
            "If you trust it, unpack it first."
        )
    return archive


def open_binary(file: File) -> IO[bytes]:
    refuse_pointer(file)
    return file.open("rb")


def start_of(file: File, size: int = 32) -> bytes:
    with open_binary(file) as stream:
        return stream.read(size)


def read_bytes(file: File) -> bytes:
    """In pieces, since in one go a zip's member is unpacked beyond the size that it claims."""
    with open_binary(file) as stream, io.BytesIO() as whole:
        shutil.copyfileobj(stream, whole)
        return whole.getvalue()


def size_of(file: File) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size


def folder_of(file: File) -> File:
    return cast("File", file.parent)


def walk(folder: File, depth: int = _MAX_DEPTH) -> Iterator[File]:
    """The files below a folder or in a whole zip, without hidden ones and what macOS adds."""
    if isinstance(folder, zipfile.Path):  # whose iterdir goes through every name for each folder
        for name in sorted(set(folder.root.namelist())):
            parts = name.split("/")
            if len(parts) <= depth + 1 and all(p and not p.startswith(_HIDDEN) for p in parts):
                yield folder / name
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(_HIDDEN):
            continue
        if not entry.is_dir():
            yield entry
        elif depth:
            yield from walk(entry, depth - 1)


def find_in_checkout(weights: File, relative: str) -> File | None:
    """A file of the authors' source tree, if the weights or their zip lie in such a tree."""
    folder, levels = folder_of(weights), 0
    while levels < _LEVELS_TO_CHECKOUT:
        if (folder / relative).is_file():
            return folder / relative
        if isinstance(folder, zipfile.Path) and not folder.at:
            folder, levels = Path(str(folder.root.filename)).absolute().parent, 0
        else:
            folder, levels = folder_of(folder), levels + 1
    return None


def read_text(file: File) -> str:
    try:
        return decode(read_bytes(file))
    except UnicodeDecodeError:
        raise ModelError(f"{file} {NOT_UNICODE}.") from None


def read_json_object(file: File) -> dict[str, Any]:
    try:
        value = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{file} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ModelError(f"{file} must hold a JSON object, but holds a {type(value).__name__}.")
    return value
