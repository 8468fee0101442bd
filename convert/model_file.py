"""The one writer of .ratchet files, whose format docs/model-file.md specifies."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from safetensors import SafetensorError

from .. import _engine
from .._atomic import replacing
from ..errors import ModelError
from ..options import one_of
from .architecture import Architecture
from .canonical import Json, lift, lower
from .checkpoint import Checkpoint, Weights
from .hierarchical import canonical as hierarchical
from .hierarchical.architecture import HierarchicalArchitecture
from .hierarchical.checkpoint import HierarchicalCheckpoint
from .tokenizer import Tokenizer

AnyCheckpoint = Checkpoint | HierarchicalCheckpoint

PRECISIONS = ("fp32", "fp16", "int8")
_CHECKSUM_MARKER = b'"checksum":"crc32c:'
_ROW_SCALES = ".row_scales"
_TABLES = ("decoder.positions", "lungs.anchors")  # which stay fp32


def write_model(
    checkpoint: AnyCheckpoint, output: str | os.PathLike[str], *, precision: str = "fp32"
) -> None:
    """Writes a model file, which appears whole and accepted by the engine, or not at all."""
    one_of("precision", precision, PRECISIONS)
    arch, path = checkpoint.architecture, Path(output)
    try:
        if _holds_something_else(path):
            raise ModelError("another kind of file is there already. Name the output *.ratchet.")
        config, tensors, preprocessing = _lowered(checkpoint)
        metadata = {
            "format_version": str(_engine.FORMAT_VERSION),
            "config": json.dumps({**config, "precision": precision}, separators=(",", ":")),
            "preprocessing": json.dumps(preprocessing),
            "tokenizer": checkpoint.tokenizer.to_json(),
            "architecture": arch.to_json(),
            "card": json.dumps(dict(checkpoint.card)),
        }
        if checkpoint.drafts:
            metadata["drafts"] = json.dumps({"orders": checkpoint.drafts}, separators=(",", ":"))
        with replacing(path) as partial:
            save_sealed(_narrowed(tensors, precision), metadata, partial)
            _engine.check_file(partial)
    except ModelError as error:
        raise ModelError(f"{path}: not written: {error}") from None
    except OSError as error:
        raise ModelError(f"{path}: cannot be written: {error.strerror}.") from None


def _lowered(checkpoint: AnyCheckpoint) -> tuple[Json, Weights, Json]:
    """The config, the tensors and the preprocessing."""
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


def read_metadata(path: Path) -> dict[str, str]:
    """A model file's metadata, once the engine has checked the whole file."""
    try:
        return _engine.check_file(path)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


@dataclass(frozen=True)
class StoredModel:
    """A model file's contents, with every tensor as float32."""

    metadata: dict[str, str]
    config: dict[str, Any]
    tensors: Weights

    @classmethod
    def read(cls, path: Path, narrowed_to: str = "fp32") -> StoredModel:
        metadata = read_metadata(path)
        try:
            tensors = _widened(_narrowed(_widened(safetensors.numpy.load_file(path)), narrowed_to))
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        return cls(metadata, json.loads(metadata["config"]), tensors)

    @property
    def is_hierarchical(self) -> bool:
        return bool(self.config["kind"] == "hierarchical")

    @property
    def views(self) -> int:
        return int(self.config.get("views") or 1)

    @property
    def cells(self) -> int:
        encoder = self.config["encoder"]
        grid = encoder["buffers"][encoder["steps"][-1]["target"]]
        return int(grid["rows"] * grid["columns"])


def read_model(path: Path) -> AnyCheckpoint:
    """A model file as a checkpoint again: for another precision, or to run in PyTorch."""
    try:
        return _as_checkpoint(StoredModel.read(path))
    except (LookupError, TypeError, ValueError, RecursionError, SafetensorError) as error:
        # The engine checks only what it needs to run the file.
        raise ModelError(
            f"{path}: its metadata does not describe its tensors ({error!r}). "
            "Convert the original checkpoint instead."
        ) from None


def read_ratchet(path: Path) -> Checkpoint:
    """`read_model`, for a use that has no place for a hierarchical model."""
    checkpoint = read_model(path)
    if not isinstance(checkpoint, Checkpoint):
        raise ModelError(f"{path}: expected a RATCHET, but this is a hierarchical model.")
    return checkpoint


def _as_checkpoint(stored: StoredModel) -> AnyCheckpoint:
    tokenizer = Tokenizer.from_json(stored.metadata["tokenizer"])
    card = json.loads(stored.metadata["card"])
    drafts = json.loads(stored.metadata["drafts"])["orders"] if "drafts" in stored.metadata else ()
    if stored.is_hierarchical:
        sizes = HierarchicalArchitecture.from_json(stored.metadata["architecture"])
        weights = hierarchical.lift(sizes, stored.tensors)
        return HierarchicalCheckpoint(sizes, weights, tokenizer, card, drafts)
    arch = Architecture.from_json(stored.metadata["architecture"])
    return Checkpoint(arch, lift(arch, stored.tensors), tokenizer, card, drafts)


def _widened(stored: Weights) -> Weights:
    tensors = {
        name: array.astype(np.float32, copy=False)
        for name, array in stored.items()
        if not name.endswith(_ROW_SCALES)
    }
    for name in tensors:
        if name + _ROW_SCALES in stored:
            tensors[name] *= stored[name + _ROW_SCALES][:, None]
    return tensors


def _narrowed(tensors: Weights, precision: str) -> Weights:
    """Rounds the matrices as the engine does when it loads a wider file. Vectors stay fp32."""
    narrowed = dict(tensors)
    for name, tensor in tensors.items():
        if precision == "fp32" or tensor.ndim == 1 or name in _TABLES:
            continue
        largest = np.abs(tensor).max(axis=1)
        if precision == "int8" and name.startswith("decoder."):
            scales = np.maximum(largest / np.float32(127), np.finfo(np.float32).tiny)
            narrowed[name] = np.rint(tensor / scales[:, None]).astype(np.int8)
            narrowed[name + _ROW_SCALES] = scales
        elif largest.max() > np.finfo(np.float16).max:
            raise ModelError(
                f"tensor '{name}' holds {largest.max():g}, which is beyond the range of fp16. "
                "Use precision fp32."
            )
        else:
            narrowed[name] = tensor.astype(np.float16)
    return narrowed
