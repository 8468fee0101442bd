"""Reads the checkpoint in a file, a folder or a zip, with its tokenizer and settings."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ModelError
from . import shards, torch_files, variants
from .checkpoint import NOT_FOR_DIAGNOSIS, Checkpoint, measure
from .files import File, find_in_checkout, read_json_object
from .lowered import LoweredModel
from .model_file import AnyModel
from .pytorch.check import check_against
from .pytorch.classifier import finding_names, read_classifier, with_conventions
from .pytorch.settings import Settings
from .pytorch.tensors import Tensors
from .pytorch.transformer import FIRST_ATTENTION, read_transformer
from .search import locate
from .state_dicts import unwrapped
from .stored_model import read_model
from .tensor_bundle import read_bundle
from .tokenizer import Tokenizer, find_tokenizer, read_tokenizer
from .torch_objects import Saved
from .variants import Variant

_log = logging.getLogger(__name__)
_AUTHORS_DEFAULT_HEADS = 8


def read_checkpoint(
    source: str | os.PathLike[str],
    *,
    tokenizer: str | os.PathLike[str] | None = None,
    heads: int | None = None,
    labels: Sequence[str] | None = None,
    config: Mapping[str, Any] | None = None,
    check: str | os.PathLike[str] | None = None,
) -> AnyModel:
    """Reads any supported checkpoint, or a model file. Raises ModelError with the file's name."""
    path = Path(source)
    if path.suffix == ".ratchet":
        if any(option is not None for option in (tokenizer, heads, labels, config, check)):
            raise ValueError(
                "a model file has its own tokenizer, heads and settings. Leave them out."
            )
        return read_model(path)
    if isinstance(labels, str):
        raise ValueError("labels must be a list of names.")
    settings = Settings.of({**(config or {}), **({"heads": heads} if heads else {})})

    file: File = path
    try:
        with contextlib.ExitStack() as stack:
            file = locate(Path(os.path.normpath(path.absolute())), stack)
            found = _read_weights(file, is_classifier=labels is not None)

            def words() -> Tokenizer:
                return (
                    find_tokenizer(file) if tokenizer is None else read_tokenizer(Path(tokenizer))
                )

            model: AnyModel
            if isinstance(found, Variant):
                if config is not None or check is not None:
                    raise ValueError(f"a {found.name} checkpoint takes no --config or --check.")
                kind, model = found.name, _as_checkpoint(found, file, heads, words())
            elif labels is None:
                tensors = Tensors(found, settings.ignore)
                kind, model = "torch.nn", read_transformer(tensors, words(), settings)
            else:
                tensors = Tensors(found, settings.ignore)
                settings = with_conventions(settings, tensors)
                kind, model = "DenseNet classifier", read_classifier(tensors, labels, settings)
    except ModelError as error:
        is_named = str(error).startswith(f"{file} ")
        raise ModelError(str(error) if is_named else f"{file}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise ModelError(
            f"{file}: the zip is cut off or damaged ({error}). Copy it again."
        ) from None
    except (OSError, RuntimeError) as error:  # the latter for encryption
        raise ModelError(f"{file}: cannot be read: {error}.") from None

    vocabulary = f", with the tokenizer {model.tokenizer.origin}" if model.tokenizer else ""
    _log.info("Read %s as %s%s.", file, kind, vocabulary)
    if check is not None and isinstance(model, LoweredModel):
        kept = list(map(bool, finding_names(labels))) if labels else []
        check_against(model, settings, Path(check), kept)
    return model.with_card(
        {
            "name": shards.whole_name(file).removesuffix(".index"),
            "source": f"A {kind} checkpoint.",
            "data": "Not stated by the checkpoint.",
            "licence": "That of the checkpoint and of its training data.",
            "intended_use": NOT_FOR_DIAGNOSIS,
        }
    )


def _read_weights(file: File, is_classifier: bool) -> Variant | Saved:
    """A variant whose names are known, or else all that was saved."""
    if file.name.endswith(".index"):
        if is_classifier:
            raise ModelError("it is TensorFlow's, but --labels is for a classifier from PyTorch.")
        return variants.from_tensorflow(read_bundle(file, variants.is_tensorflow_weight))
    if file.name.endswith(".json"):
        saved = shards.read_shards(file)
    elif shards.is_numbered(file):
        raise ModelError("it is one of several shards. Put their *.index.json file beside them.")
    else:
        saved = torch_files.read_saved(file, is_classifier)
    is_foreign = is_classifier or any(unwrapped(name).endswith(FIRST_ATTENTION) for name in saved)
    return saved if is_foreign else variants.from_pytorch(saved)


def _as_checkpoint(variant: Variant, file: File, heads: int | None, words: Tokenizer) -> Checkpoint:
    if variant.name == "tf2020":
        variant = _with_hparams(variant, file, heads)
    weights = {
        name: array.astype(np.float32, copy=False) for name, array in variant.weights.items()
    }
    architecture = measure(weights, variant.conventions, _settled_heads(variant, heads))
    return Checkpoint(architecture, weights, words)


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
