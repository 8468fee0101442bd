"""The output folder of `generate`: its files, and the journal that lets a run resume."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import json
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..base.atomic import replacing
from .dicom_results import HEAT_MAP, REPORT

JOURNAL = "ratchet-results.jsonl"
_RESULT_NAME = r"\.(txt|json|html|sr\.dcm|heat\.dcm)(\.~\d+~)?$"
_log = logging.getLogger(__name__)


def is_result(file: Path) -> bool:
    return bool(re.search(_RESULT_NAME, file.name)) or file.name == JOURNAL


def stamp(file: Path) -> list[object]:
    """Differs once a file has changed. `cp -p` can put back the mtime, but not the ctime."""
    try:
        status = file.stat()
    except OSError:
        return []
    return [os.path.realpath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def fingerprint(settings: object, views: list[Path]) -> str:
    """Stands for all that decides a study's report."""
    return _digest(json.dumps([settings, [[str(view), stamp(view)] for view in views]]).encode())


class _Entry(NamedTuple):
    line: int
    offset: int
    source: str
    """The input's real path."""
    fingerprint: str
    warnings: list[str]
    outputs: dict[str, str]
    """The digest of the file that was written, for each suffix."""


class ResultFolder:
    """Each input gets a line in the journal once its files are whole. Its last line counts."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / JOURNAL
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(folder, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some file systems have no locks
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._journal = self._path.open("ab", buffering=0)
        self._entries, lines, is_cut_off = self._read()
        if is_cut_off:
            self._journal.write(b"\n")
        self._needs_tidying = lines > len(self._entries)

    def __enter__(self) -> ResultFolder:
        return self

    def __exit__(self, *_: object) -> None:
        self._journal.close()
        try:
            if self._needs_tidying and self._is_only_writer():
                self._drop_old_lines()
        finally:
            os.close(self._lock)

    def holds(self, name: Path, fingerprint: str, suffixes: Collection[str]) -> bool:
        """Whether an earlier run left exactly the files that this one would write."""
        entry = self._entries.get(str(name))
        if entry is None or entry.fingerprint != fingerprint:
            return False
        wanted = set(suffixes)
        if REPORT in wanted:  # only a view that was read has a heat map
            wanted |= {HEAT_MAP} & entry.outputs.keys()
        return wanted <= self._intact(name).keys()

    def warnings(self, name: Path) -> list[str]:
        """Those of a report that the folder holds."""
        return self._entries[str(name)].warnings

    def record(self, name: Path) -> dict[str, Any]:
        """The JSON of a report that the folder holds."""
        with self._path.open("rb") as file:
            file.seek(self._entries[str(name)].offset)
            return dict(json.loads(file.readline()))

    def save(
        self,
        name: Path,
        fingerprint: str,
        record: Mapping[str, Any],
        files: Mapping[str, str | bytes],
    ) -> None:
        """Writes a report in each form. `files` has the text or the bytes for each suffix."""
        outputs = self._intact(name) if self.holds(name, fingerprint, ()) else {}
        if not outputs:
            self._clear(name, record)
        for suffix, data in files.items():
            if isinstance(data, str):
                data = (data + "\n").encode("utf-8", "backslashreplace")
            target = self._target(name, suffix)
            if suffix not in outputs and target.is_file() and target.read_bytes() != data:
                _set_aside(target)
            with replacing(target) as partial:
                partial.write_bytes(data)
            outputs[suffix] = _digest(data)
        self._append(name, {**record, "fingerprint": fingerprint, "outputs": outputs})

    def save_reason(self, name: Path, record: Mapping[str, Any]) -> None:
        self._clear(name, record)
        self._append(name, record)

    def _clear(self, name: Path, record: Mapping[str, Any]) -> None:
        """An outdated report would pass for this run's. Another input's is kept, to one side."""
        for suffix in self._intact(name):
            if self._entries[str(name)].source == _source_of(record):
                self._target(name, suffix).unlink(missing_ok=True)
            else:
                _set_aside(self._target(name, suffix))

    def _target(self, name: Path, suffix: str) -> Path:
        return self._folder / f"{name}{suffix}"

    def _intact(self, name: Path) -> dict[str, str]:
        """The journal's outputs for an input, less those that were changed or removed since."""
        intact = {}
        entry = self._entries.get(str(name))
        for suffix, digest in entry.outputs.items() if entry else ():
            with contextlib.suppress(OSError):
                if _digest(self._target(name, suffix).read_bytes()) == digest:
                    intact[suffix] = digest
        return intact

    def _append(self, name: Path, record: Mapping[str, Any]) -> None:
        line = json.dumps({"name": str(name), "source": _source_of(record), **record})
        self._journal.write(line.encode() + b"\n")
        self._needs_tidying |= str(name) in self._entries

    def _read(self) -> tuple[dict[str, _Entry], int, bool]:
        entries, lines, line = {}, 0, b"\n"
        with self._path.open("rb") as file:
            for lines, line in enumerate(file, start=1):
                with contextlib.suppress(ValueError, LookupError, TypeError):
                    record = json.loads(line)
                    name = record["name"]
                    outputs = dict(record.get("outputs", {}))
                    warnings = [warning["message"] for warning in record.get("warnings", ())]
                    source, key = record.get("source", ""), record.get("fingerprint", "")
                    entries[name] = _Entry(
                        lines, file.tell() - len(line), source, key, warnings, outputs
                    )
        return entries, lines, not line.endswith(b"\n")

    def _is_only_writer(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _drop_old_lines(self) -> None:
        current = {entry.line for entry in self._read()[0].values()}
        with (
            replacing(self._path) as partial,
            self._path.open("rb") as old,
            partial.open("wb") as new,
        ):
            new.writelines(line for at, line in enumerate(old, start=1) if at in current)


def _source_of(record: Mapping[str, Any]) -> str:
    return os.path.realpath(str(record["input"]))


def _set_aside(file: Path) -> None:
    names = (f"{file}.~{number}~" for number in itertools.count(1))
    kept = file.rename(next(name for name in names if not os.path.lexists(name)))
    _log.warning("%s was edited or is not this input's report. It is kept as %s.", file, kept)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
