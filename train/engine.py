"""The real engine, for a network that has no file yet."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ..convert import write_model
from ..convert.model_file import AnyCheckpoint
from ..loading import load
from ..model import Model


def load_on_cpu(checkpoint: AnyCheckpoint, precision: str = "fp32", threads: int = 1) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ratchet")
        write_model(checkpoint, path, precision=precision)
        return load(path, backend="cpu", threads=threads)
