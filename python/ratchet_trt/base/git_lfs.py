"""The few lines of text that a clone without Git LFS holds in place of a large file."""

from __future__ import annotations

import contextlib
import re
import zipfile
from pathlib import Path

from ..errors import ModelError

POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/")


def is_pointer(file: Path | zipfile.Path) -> bool:
    with contextlib.suppress(OSError):  # which the file's own reader explains
        if file.is_file():  # a pipe can be read only once
            with file.open("rb") as stream:
                return POINTER.match(stream.read(64)) is not None
    return False


def refuse_pointer(file: Path | zipfile.Path) -> None:
    if is_pointer(file):
        raise ModelError(
            f"{file} is a Git LFS pointer, not the file itself. Run 'git lfs install' and "
            "'git lfs pull' in a clone of its repository, or download the file on its own."
        )
