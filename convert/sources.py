"""Finds the checkpoint in a file, a folder or a zip, with its tokenizer and settings."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ..errors import ModelError
from . import torch_files, variants
from .checkpoint import NOT_FOR_DIAGNOSIS, Checkpoint, measure
from .files import (
    File,
    find_in_checkout,
    folder_of,
    open_binary,
    open_zip,
    read_bytes,
    read_json_object,
    walk,
)
from .model_file import AnyCheckpoint
from .stored_model import read_model
from .tensor_bundle import read_bundle
from .tokenizer import find_tokenizer, read_tokenizer
from .variants import Variant

_log = logging.getLogger(__name__)
_ZIP_MAGIC = b"PK"
_AUTHORS_DEFAULT_HEADS = 8


def read_checkpoint(
    source: str | os.PathLike[str],
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    heads: int | None = None,
) -> AnyCheckpoint:
    """Reads any supported checkpoint, or a model file. Raises ModelError with the file's name."""
    path = Path(source)
    if path.suffix == ".ratchet":
        if tokenizer is not None or heads is not None:
            raise ValueError("a model file has its own tokenizer and heads. Leave both out.")
        return read_model(path)

    file: File = path
    try:
        with contextlib.ExitStack() as stack:
            file = _locate(Path(os.path.normpath(path.absolute())), stack)
            variant = _read_weights(file)
            if variant.name == "tf2020":
                variant = _with_hparams(variant, file, heads)
            words = find_tokenizer(file) if tokenizer is None else read_tokenizer(Path(tokenizer))
        weights = {
            name: array.astype(np.float32, copy=False) for name, array in variant.weights.items()
        }
        architecture = measure(weights, variant.conventions, _settled_heads(variant, heads))
        card = {
            "name": file.name.removesuffix(".index"),
            "source": f"A {variant.name} checkpoint.",
            "data": "Not stated by the checkpoint.",
            "licence": "That of the checkpoint and of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
        }
        checkpoint = Checkpoint(architecture, weights, words, card)
    except ModelError as error:
        raise ModelError(f"{file}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise ModelError(
            f"{file}: the zip is cut off or damaged ({error}). Copy it again."
        ) from None
    except (OSError, RuntimeError) as error:  # the latter for encryption
        raise ModelError(f"{file}: cannot be read: {error}.") from None
    _log.info("Read %s as %s, with the tokenizer %s.", file, variant.name, words.origin)
    return checkpoint


def _locate(path: Path, stack: contextlib.ExitStack) -> File:
    if path.is_dir():
        return _only_checkpoint_in(path)
    # A TensorFlow checkpoint goes by its prefix, its index or any of its shards.
    index = path.with_name(re.sub(r"\.data-\d+-of-\d+$", "", path.name) + ".index")
    if index.is_file():
        return index
    if not path.is_file():
        raise ModelError("there is no such file or folder.")
    if path.name == "checkpoint":
        return _only_checkpoint_in(path.parent)
    if _starts_as_zip(path):
        archive = open_zip(stack.enter_context(path.open("rb")))
        if not torch_files.is_torch_archive(archive):
            return _only_checkpoint_in(zipfile.Path(archive))
    return path


def _starts_as_zip(file: File) -> bool:
    with open_binary(file) as stream:
        return stream.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC


def _only_checkpoint_in(folder: File) -> File:
    found = [file for file in walk(folder) if _is_checkpoint(file) and not _is_superseded(file)]
    if not found:
        raise ModelError("holds no checkpoint: no *.index, *.pt, *.pth or *.safetensors file.")
    if len(found) > 1:
        raise ModelError(
            f"holds {len(found)} checkpoints: {', '.join(map(str, found))}. "
            "Name the one to convert, after unpacking it if it is in a zip."
        )
    return found[0]


def _is_checkpoint(file: File) -> bool:
    if not file.is_file():  # reading a pipe would wait for ever
        return False
    if file.name.endswith(".pth"):  # Python's own path files share the suffix
        return _starts_as_zip(file)
    # variables.index belongs to a SavedModel, such as the authors' chest X-ray validator.
    return file.name.endswith((".index", ".pt", ".safetensors")) and file.name != "variables.index"


def _is_superseded(file: File) -> bool:
    """Whether the folder's `checkpoint` file names another of a training run's snapshots."""
    pointer = folder_of(file) / "checkpoint"
    if not re.fullmatch(r"ckpt-\d+\.index", file.name) or not pointer.is_file():
        return False
    with open_binary(pointer) as stream:
        start = stream.read(4096)
    newest = re.search(rb'^model_checkpoint_path:.*(ckpt-\d+)"', start, re.MULTILINE)
    if newest is None:
        return False
    name = f"{newest[1].decode()}.index"
    return name != file.name and (folder_of(file) / name).is_file()


def _read_weights(file: File) -> Variant:
    if file.name.endswith(".index"):
        return variants.from_tensorflow(read_bundle(file, variants.is_tensorflow_weight))
    data = read_bytes(file)
    if data[8:9] == b"{":
        return variants.from_pytorch(torch_files.read_safetensors(data))
    if data.startswith(_ZIP_MAGIC):
        return variants.from_pytorch(torch_files.read_torch_archive(data))
    if data.startswith(b"\x80"):
        torch_files.refuse_bare_pickle(data)
    raise ModelError(
        "is not a checkpoint. Expected a TensorFlow index, a PyTorch or safetensors file, "
        "a folder or a zip. Unpack any other archive first."
    )


def _with_hparams(variant: Variant, weights: File, given_heads: int | None) -> Variant:
    """Adds the head count, which a tf2020 checkpoint leaves to the source tree's settings."""
    if given_heads is not None:
        return variant
    file = find_in_checkout(weights, "model/hparams.json")
    hparams = {} if file is None else read_json_object(file)
    heads = hparams.get("n_head", _AUTHORS_DEFAULT_HEADS)
    if not isinstance(heads, int):
        raise ModelError(f"n_head in {file} must be a whole number, but is {heads!r}.")
    sizes = measure(variant.weights, variant.conventions, heads=1)
    actual = {"d_model": sizes.width, "n_layer": sizes.layers, "dff": sizes.ffn_width}
    if "n_head" not in hparams or any(hparams.get(key, n) != n for key, n in actual.items()):
        _log.warning(
            "No model/hparams.json describes this checkpoint, so it is taken to have %d heads. "
            "If it was trained with another number, its reports will be wrong: give --heads.",
            heads,
        )
    return dataclasses.replace(variant, heads=heads)


def _settled_heads(variant: Variant, given: int | None) -> int:
    heads = variant.heads if given is None else given
    if not isinstance(heads, int):
        raise ModelError("it does not say how many attention heads it has. Give --heads.")
    if variant.heads not in (None, heads):
        raise ModelError(f"it has {variant.heads} attention heads, but --heads says {given}.")
    return heads
