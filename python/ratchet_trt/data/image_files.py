"""Finds the file that a source means by an image's name."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from . import open_i
from .study import DataError

_IMPLIED_SUFFIXES = ("", ".png", ".jpg", ".dcm")  # Open-i names an image without one
_ABSOLUTE = re.compile(r"(?:[a-z]:|file:)?/", re.IGNORECASE)  # with a drive, a server or neither


class ImageFiles:
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._moved_from: dict[Path, str] = {}

    def find(self, name: str, place: str) -> Path | None:
        """A path from another machine finds the file that has the longest ending in common."""
        if not _is_foreign(name):
            return self._first([name, *open_i.dicom_names(name)])
        parts = list(filter(None, name.split("/")))
        path = self._first("/".join(parts[start:]) for start in range(len(parts)))
        if path and (other := self._moved_from.setdefault(path, name)).lower() != name.lower():
            raise DataError(
                f"{place}: {name!r} and {other!r} are paths on another drive or machine, and both"
                f" end like {str(path)!r}. Make the paths relative to the folder of images"
            )
        return path

    def expected(self, name: str) -> Path:
        return Path(name) if _ABSOLUTE.match(name) else self._folders[0] / name

    def advice(self, missing: str) -> str:
        example = f"such as {str(self.expected(missing))!r}"
        if _is_foreign(missing):
            example += (
                ", which is a path on another drive or machine."
                f" No file in {str(self._folders[0])!r} ends like it"
            )
        return f"{example}; give their folder with --images"

    def _first(self, names: Iterable[str]) -> Path | None:
        paths = (
            folder / (spelling + suffix)
            for name in names
            for suffix in _IMPLIED_SUFFIXES
            for spelling in _spellings(name)
            for folder in self._folders
        )
        return next(filter(os.path.isfile, paths), None)


def _is_foreign(name: str) -> bool:
    return bool(_ABSOLUTE.match(name)) and not os.path.isdir(Path(name).parent)


def _spellings(name: str) -> Iterable[str]:
    """macOS and Windows spell an accented letter differently."""
    return dict.fromkeys([name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))])
