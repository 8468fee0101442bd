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

VERSION = 2
# A folder of version 1 has these stages in other forms. Its networks are carried on all the same.
_REDESIGNED = ("dropout", "imagenet", "ranking", "writing")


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
            stale = ["features.npy"] if _is_carried_on(record, run) else []
        else:
            stale = ["views*.json", "nih.json", "features.npy"]
        for cache in (file for pattern in stale for file in folder.glob(pattern)):
            cache.unlink()
        with replacing(record) as partial:
            partial.write_text(json.dumps(run, indent=2))
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        yield


def _is_carried_on(record: Path, run: dict[str, object]) -> bool:
    """Raises unless the run is the recorded one. True if that had stages in an earlier form."""
    try:
        earlier = dict(json.loads(record.read_bytes()))
    except (ValueError, TypeError):
        raise DataError(f"{record} is damaged. Delete its folder to start again.") from None
    is_carried_on = earlier.pop("version", 1) == 1 and any(map(earlier.get, ("tagging", "ranking")))
    compared = [name for name in run if not (is_carried_on and name in _REDESIGNED)]
    if changed := [name for name in compared if _differs(earlier.get(name, run[name]), run[name])]:
        raise DataError(
            f"{record.parent} holds a run that differs in its {', '.join(changed)}. "
            "Repeat that run's command to resume it, or give another --work."
        )
    return is_carried_on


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
        if study.labels or any(image.marks for image in study.images):
            digest.update(repr([study.labels, [image.marks for image in study.images]]).encode())
    run = settings | {"studies": digest.hexdigest(), "version": VERSION}
    del run["precision"]  # it touches only the model file
    return dict(json.loads(json.dumps(run)))
