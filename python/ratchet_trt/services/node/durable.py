"""Writing that survives a power cut."""

from __future__ import annotations

import os
from pathlib import Path

from ...base.atomic import replacing


def write(file: Path, data: bytes) -> None:
    with replacing(file) as partial:
        partial.write_bytes(data)
    sync(file.parent)


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
