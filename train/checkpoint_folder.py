"""The folder in which a run keeps what it needs to resume."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.atomic import replacing
from ..data import DataError, Study

VERSION = 1


@contextlib.contextmanager
def claim(folder: Path, settings: dict[str, object], studies: Sequence[Study]) -> Iterator[None]:
    """Refuses a folder that is in use, or whose checkpoints are those of another run."""
    folder.mkdir(parents=True, exist_ok=True)
    record, run = folder / "run.json", _describe(settings, studies)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DataError(f"{folder} is in use by another run. Give another --work.") from None
        if any(folder.glob("*.pt")) and record.exists():
            _require_same(record, run)
        else:
            for cache in ("views.json", "nih.json", "features.npy"):
                (folder / cache).unlink(missing_ok=True)
            with replacing(record) as partial:
                partial.write_text(json.dumps(run, indent=2))
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        yield


def _require_same(record: Path, run: dict[str, object]) -> None:
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (ValueError, TypeError):
        raise DataError(f"{record} is damaged. Delete its folder to start again.") from None
    if changed := [name for name in run if _differs(earlier.get(name, run[name]), run[name])]:
        raise DataError(
            f"{record.parent} holds a run that differs in its {', '.join(changed)}. "
            "Repeat that run's command to resume it, or give another --work."
        )


def _differs(earlier: object, now: object) -> bool:
    """A setting that the record lacks is newer than it, and defaults to what happened then."""
    if isinstance(earlier, dict) and isinstance(now, dict):
        return any(_differs(earlier[name], now[name]) for name in earlier.keys() & now.keys())
    return earlier != now


def _describe(settings: dict[str, object], studies: Sequence[Study]) -> dict[str, object]:
    """Names images without their folder, so that the data may move."""
    digest = hashlib.sha256()
    for study in studies:
        images = [(image.path.name, image.view) for image in study.images]
        fields = (study.patient, study.split, images, study.findings, study.impression, study.tags)
        digest.update(json.dumps(fields).encode())
    run = settings | {"studies": digest.hexdigest(), "version": VERSION}
    del run["precision"]  # it touches only the model file
    return dict(json.loads(json.dumps(run)))
