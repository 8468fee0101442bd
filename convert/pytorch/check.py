"""Compares an imported model with what its owner's own code gave, stage by stage."""

from __future__ import annotations

import dataclasses
import logging
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _engine
from ...errors import ModelError
from ...images import read_image
from ..lowered import LoweredModel
from ..model_file import write_model
from .settings import Settings

_log = logging.getLogger(__name__)
Array = NDArray[Any]
_TOLERANCE = 2e-3  # of a stage's spread, or for probabilities of 1
_GREY_TOLERANCE = 1.5 / 255  # Pillow rounds to 8 bits after each axis
_SUSPECTS = {
    "input": '"image_size", "resize", "short_side", "mean" and "std"',
    "memory": '"feature_relu" and "memory_relu"',
    "logits": '"heads", "norm_first", "activation", "embedding_scale" and "positions"',
    "probabilities": "that you saved the sigmoid of each output",
}


def check_against(
    model: LoweredModel, settings: Settings, outputs: Path, kept: Sequence[bool] = ()
) -> None:
    """Raises ModelError for the first stage that differs. `kept` is of a classifier's outputs."""
    saved = _read(outputs, ("logits", "token_ids") if model.tokenizer else ("probabilities",))
    if kept and saved["probabilities"].size == len(kept):
        saved["probabilities"] = saved["probabilities"].ravel()[list(kept)]
    for stage, error, limit in _errors(model, settings, saved):
        if not error <= limit:
            raise ModelError(
                f"{outputs}: the first stage that differs is '{stage}', by {error:.2g} where the "
                f"limit is {limit:.2g}. Check {_SUSPECTS[stage]}, and that your network was in "
                "eval() mode. Nothing was written."
            )
        _log.info("Checked '%s': it differs by %.2g.", stage, error)


def _read(file: Path, last_stage: tuple[str, ...]) -> dict[str, Array]:
    try:
        with np.load(file, allow_pickle=False) as archive:
            saved = dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(f"{file}: expected a file from numpy.savez ({error}).") from None
    if missing := [name for name in ("image", "input", *last_stage) if name not in saved]:
        raise ModelError(f"{file}: it lacks the arrays {', '.join(missing)}.")
    if odd := [name for name, array in saved.items() if array.dtype.kind not in "fiub"]:
        raise ModelError(f"{file}: the array {odd[0]} holds no numbers.")
    return saved


def _errors(
    model: LoweredModel, settings: Settings, saved: dict[str, Array]
) -> Iterator[tuple[str, float, float]]:
    """Each stage starts from the owner's own input, so that an error cannot hide a later one."""
    ours = _prepare(_open(model), read_image(saved["image"])).views[0].pixels
    theirs = _as_grey(saved["input"], settings)
    yield (
        "input",
        _distance(np.broadcast_to(ours, (len(theirs), *ours.shape)), theirs),
        _GREY_TOLERANCE,
    )

    unresized = {"size": len(ours), "resize": "squash"}
    engine = _open(dataclasses.replace(model, preprocessing=unresized))
    study = _prepare(engine, theirs[0])
    if not model.tokenizer:
        (report,) = engine.generate([study], _engine.GenerateOptions(engine.config))
        probabilities = np.array([seen.probability for seen in report.observations])
        yield (
            "probabilities",
            _distance(probabilities, saved["probabilities"].ravel()),
            _TOLERANCE / 2,
        )
        return
    if "memory" in saved:
        cells = engine.features(study).reshape(-1, engine.config.decoder.width)
        yield "memory", _distance(cells, saved["memory"].squeeze()) / cells.std(), _TOLERANCE
    logits = engine.logits(study, saved["token_ids"].reshape(-1).astype(int).tolist())
    yield (
        "logits",
        _distance(logits.squeeze(), saved["logits"].squeeze()) / logits.std(),
        _TOLERANCE,
    )


def _as_grey(normalised: Array, settings: Settings) -> Array:
    """[channels, size, size], from 0 to 1 again."""
    planes = normalised.reshape(-1, *normalised.shape[-2:])
    mean, deviation = settings.normalisation(len(planes))
    grey: Array = planes * deviation[:, None, None] + mean[:, None, None]
    return grey


def _distance(ours: Array, theirs: Array) -> float:
    return float(np.abs(ours - theirs).max()) if ours.shape == theirs.shape else np.inf


def _open(model: LoweredModel) -> _engine.Model:
    with tempfile.TemporaryDirectory() as folder:
        write_model(model, path := Path(folder, "model.ratchet"))
        return _engine.Model(path, None, None, None)


def _prepare(engine: _engine.Model, pixels: Array) -> _engine.PreparedStudy:
    return engine.prepare([(np.ascontiguousarray(pixels, np.float32), "", "", "", "", "")], False)
