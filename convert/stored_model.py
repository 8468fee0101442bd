"""Reads a model file, once the engine has checked and lowered it."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from .. import _engine
from ..base.git_lfs import refuse_pointer
from ..errors import ModelError
from .architecture import Architecture
from .canonical import lift
from .checkpoint import Checkpoint, Weights
from .findings import findings_in
from .hierarchical import canonical as hierarchical
from .hierarchical.architecture import HierarchicalArchitecture
from .hierarchical.checkpoint import HierarchicalCheckpoint
from .lowered import LoweredModel, is_imported
from .model_file import AnyCheckpoint, AnyModel
from .rounding import narrowed, widened
from .tokenizer import Tokenizer


def read_header(path: Path) -> tuple[dict[str, str], _engine.Config]:
    """A model file's metadata, and its lowered config."""
    refuse_pointer(path)
    try:
        return _engine.check_file(path)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def checksum_of(path: Path) -> str:
    return read_header(path)[0]["checksum"]


def kind_of(metadata: dict[str, str]) -> str:
    return str(json.loads(metadata["config"])["kind"])


@dataclass(frozen=True)
class StoredModel:
    """A model file's contents, with every tensor as float32."""

    metadata: dict[str, str]
    config: _engine.Config
    tensors: Weights
    views: int  # of the studies that graphs are made for; by default all that it reads

    @classmethod
    def read(cls, path: Path, narrowed_to: str = "fp32") -> StoredModel:
        metadata, config = read_header(path)
        try:
            tensors = widened(narrowed(widened(safetensors.numpy.load_file(path)), narrowed_to))
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        return cls(metadata, config, tensors, config.views)

    def parts_of(self, memory: int) -> int:
        return self.views if memory == 0 else self.config.decoder.memories[memory].parts

    def rows_of(self, memory: int) -> int:
        return self.parts_of(memory) * self.config.decoder.memories[memory].part_rows

    def key_value_names(self, memory: int) -> list[str]:
        """The projections of each sublayer that attends to it."""
        readers = (each for each in self.config.decoder.sublayers if each.memory == memory)
        return [f"{reader.name}.{part}" for reader in readers for part in ("key", "value")]


def read_model(path: Path) -> AnyModel:
    """A model file as a checkpoint again: for another precision, or to run in PyTorch."""
    try:
        return _as_checkpoint(StoredModel.read(path))
    except (LookupError, TypeError, ValueError, RecursionError, SafetensorError) as error:
        # The engine checks only what it needs to run the file.
        raise ModelError(
            f"{path}: its metadata does not describe its tensors ({error!r}). "
            "Convert the original checkpoint instead."
        ) from None


def read_trainable(path: Path) -> AnyCheckpoint:
    """`read_model`, for a use that needs the network in PyTorch."""
    checkpoint = read_model(path)
    if isinstance(checkpoint, LoweredModel):
        raise ModelError(f"{path}: was imported, so only its own code can run it in PyTorch.")
    return checkpoint


def read_ratchet(path: Path) -> Checkpoint:
    """`read_model`, for a use that has no place for a hierarchical model."""
    checkpoint = read_trainable(path)
    if not isinstance(checkpoint, Checkpoint):
        raise ModelError(f"{path}: expected a RATCHET, but this is a hierarchical model.")
    return checkpoint


def read_hierarchical(path: Path) -> HierarchicalCheckpoint:
    checkpoint = read_trainable(path)
    if not isinstance(checkpoint, HierarchicalCheckpoint):
        raise ModelError(f"{path}: expected a hierarchical model, but this is a RATCHET.")
    return checkpoint


def _as_checkpoint(stored: StoredModel) -> AnyModel:
    if stored.config.labels:
        raise ValueError("a classifier has no checkpoint")
    card = json.loads(stored.metadata["card"])
    drafts = json.loads(stored.metadata["drafts"])["orders"] if "drafts" in stored.metadata else ()
    if is_imported(config := json.loads(stored.metadata["config"])):
        words = Tokenizer.from_json(stored.metadata["tokenizer"]) if stored.config.writes else None
        preprocessing = json.loads(stored.metadata["preprocessing"])
        return LoweredModel(config, preprocessing, stored.tensors, words, card, drafts)
    tokenizer = Tokenizer.from_json(stored.metadata["tokenizer"])
    # The config has the last word on thresholds, since `calibrate` changes only that.
    findings = findings_in(config)
    if kind_of(stored.metadata) == "hierarchical":
        sizes = HierarchicalArchitecture.from_json(stored.metadata["architecture"])
        sizes = dataclasses.replace(sizes, observations=findings)
        weights = hierarchical.lift(sizes, stored.tensors)
        return HierarchicalCheckpoint(sizes, weights, tokenizer, card, drafts)
    arch = Architecture.from_json(stored.metadata["architecture"])
    arch = dataclasses.replace(arch, observations=findings)
    return Checkpoint(arch, lift(arch, stored.tensors), tokenizer, card, drafts)
