"""Reads the checkpoint in a file, a folder or a zip, with its tokenizer and settings."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ..errors import ModelError
from . import shards, torch_files, variants
from .checkpoint import NOT_FOR_DIAGNOSIS, Checkpoint, measure
from .files import File, find_in_checkout, read_json_object
from .model_file import AnyCheckpoint
from .search import locate
from .stored_model import read_model
from .tensor_bundle import read_bundle
from .tokenizer import find_tokenizer, read_tokenizer
from .variants import Variant

_log = logging.getLogger(__name__)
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
            file = locate(Path(os.path.normpath(path.absolute())), stack)
            variant = _read_weights(file)
            if variant.name == "tf2020":
                variant = _with_hparams(variant, file, heads)
            words = find_tokenizer(file) if tokenizer is None else read_tokenizer(Path(tokenizer))
        weights = {
            name: array.astype(np.float32, copy=False) for name, array in variant.weights.items()
        }
        architecture = measure(weights, variant.conventions, _settled_heads(variant, heads))
        card = {
            "name": shards.whole_name(file).removesuffix(".index"),
            "source": f"A {variant.name} checkpoint.",
            "data": "Not stated by the checkpoint.",
            "licence": "That of the checkpoint and of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
        }
        checkpoint = Checkpoint(architecture, weights, words, card)
    except ModelError as error:
        is_named = str(error).startswith(f"{file} ")
        raise ModelError(str(error) if is_named else f"{file}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise ModelError(
            f"{file}: the zip is cut off or damaged ({error}). Copy it again."
        ) from None
    except (OSError, RuntimeError) as error:  # the latter for encryption
        raise ModelError(f"{file}: cannot be read: {error}.") from None
    _log.info("Read %s as %s, with the tokenizer %s.", file, variant.name, words.origin)
    return checkpoint


def _read_weights(file: File) -> Variant:
    if file.name.endswith(".index"):
        return variants.from_tensorflow(read_bundle(file, variants.is_tensorflow_weight))
    if file.name.endswith(".json"):
        return variants.from_pytorch(shards.read_shards(file))
    if shards.is_numbered(file):
        raise ModelError("it is one of several shards. Put their *.index.json file beside them.")
    return variants.from_pytorch(torch_files.read_saved(file))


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
