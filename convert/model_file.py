"""The one writer of .ratchet files, whose format docs/model-file.md specifies."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

from .. import _engine
from ..base.arguments import one_of
from ..base.atomic import replacing
from ..errors import ModelError
from .canonical import lower
from .checkpoint import Checkpoint, Weights
from .hierarchical import canonical as hierarchical
from .hierarchical.checkpoint import HierarchicalCheckpoint
from .image_steps import Json
from .lowered import LoweredModel, is_imported
from .rounding import narrowed

AnyCheckpoint = Checkpoint | HierarchicalCheckpoint
AnyModel = AnyCheckpoint | LoweredModel

PRECISIONS = ("fp32", "fp16", "int8")
_CHECKSUM_MARKER = b'"checksum":"crc32c:'


def write_model(
    checkpoint: AnyModel, output: str | os.PathLike[str], *, precision: str = "fp32"
) -> None:
    """Writes a model file, which appears whole and accepted by the engine, or not at all."""
    one_of("precision", precision, PRECISIONS)
    path = Path(output)
    with _not_written(path):
        config, tensors, preprocessing = _lowered(checkpoint)
    metadata = {"card": json.dumps(dict(checkpoint.card))}
    if checkpoint.tokenizer:
        metadata["tokenizer"] = checkpoint.tokenizer.to_json()
    if not isinstance(checkpoint, LoweredModel):
        metadata["architecture"] = checkpoint.architecture.to_json()
    if checkpoint.drafts:
        metadata["drafts"] = json.dumps({"orders": checkpoint.drafts}, separators=(",", ":"))
    write_parts(path, config | {"precision": precision}, preprocessing, tensors, metadata)


def write_parts(
    path: Path, config: Json, preprocessing: Json, tensors: Weights, metadata: dict[str, str]
) -> None:
    """As `write_model`, for any kind of model. It rounds `tensors` to the config's precision."""
    header = {
        "format_version": str(_least_version(config)),
        "config": json.dumps(config, separators=(",", ":")),
        "preprocessing": json.dumps(preprocessing),
    }
    with _not_written(path):
        rounded = narrowed(tensors, config["precision"])
    write_sealed(path, rounded, header | metadata)


def write_sealed(path: Path, tensors: Weights, metadata: dict[str, str]) -> None:
    with _not_written(path):
        if _holds_something_else(path):
            raise ModelError("another kind of file is there already. Name the output *.ratchet.")
        with replacing(path) as partial:
            save_sealed(tensors, metadata, partial)
            _engine.check_file(partial)


def _least_version(config: Json) -> int:
    """So that a model with nothing of format 2 in it still loads in a release that lacks that."""
    return 2 if "head" in config or is_imported(config) else 1


@contextlib.contextmanager
def _not_written(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{path}: not written: {error}") from None
    except OSError as error:
        raise ModelError(f"{path}: cannot be written: {error.strerror}.") from None


def _lowered(checkpoint: AnyModel) -> tuple[Json, Weights, Json]:
    """The config, the tensors and the preprocessing."""
    if isinstance(checkpoint, LoweredModel):
        tensors = {n: np.ascontiguousarray(t, np.float32) for n, t in checkpoint.tensors.items()}
        return checkpoint.config, tensors, checkpoint.preprocessing
    if isinstance(checkpoint, Checkpoint):
        arch = checkpoint.architecture
        return *lower(checkpoint), {"size": arch.image_size, "resize": arch.resize}
    frame = {"rows": checkpoint.architecture.rows, "columns": checkpoint.architecture.columns}
    return *hierarchical.lower(checkpoint), {**frame, "resize": "area"}


def check_output(path: Path) -> None:
    """Raises now what would keep `write_model` from writing there after hours of training."""
    if path.is_dir() or _holds_something_else(path):
        raise ModelError(f"{path}: another kind of file is there. Name the output *.ratchet.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise ModelError(f"{path}: its folder cannot be written to.")


def _holds_something_else(path: Path) -> bool:
    """Keeps a slip of the hand from replacing a checkpoint."""
    if path.suffix == ".ratchet" or not path.exists() or path.stat().st_size == 0:
        return False
    try:
        _engine.check_file(path)
    except ModelError:
        return True
    return False


def save_sealed(tensors: Weights, metadata: dict[str, str], path: Path) -> None:
    """Saves a safetensors file, and fills in its checksum."""
    data = safetensors.numpy.save(tensors, {**metadata, "checksum": "crc32c:00000000"})
    with path.open("wb") as file:
        file.write(data)
        file.seek(data.index(_CHECKSUM_MARKER) + len(_CHECKSUM_MARKER))
        file.write(b"%08x" % _engine.crc32c(np.frombuffer(data, np.uint8)))
