"""Files on disk and inside a zip, behind one type."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..errors import ModelError

File = Path | zipfile.Path

_MAX_DEPTH = 5
_LEVELS_TO_CHECKOUT = 3  # checkpoints/train0, checkpoints, and the checkout itself


def open_binary(file: File) -> IO[bytes]:
    return file.open("rb")


def folder_of(file: File) -> File:
    return cast("File", file.parent)


def walk(folder: File, depth: int = _MAX_DEPTH) -> Iterator[File]:
    """The files below a folder, without hidden ones and what macOS adds to a zip."""
    entries: list[File] = list(folder.iterdir())
    for entry in sorted(entries, key=str):
        if entry.name.startswith((".", "__MACOSX")):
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
    """Decodes UTF-8, or the UTF-16 and UTF-32 that Windows tools write."""
    data = file.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ModelError(f"{file} is not UTF-8 text: {error}.") from None


def read_json_object(file: File) -> dict[str, Any]:
    try:
        value = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{file} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ModelError(f"{file} must hold a JSON object, but holds a {type(value).__name__}.")
    return value
