"""The node's folder. docs/dicom.md specifies it, and later releases must open every version."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import glob
import hmac
import json
import os
import re
import secrets
import shutil
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import RatchetError
from .durable import sync, write
from .failed import DEFAULT_BYTES, FailedImages

VERSION = 1
REMEMBERED_IMAGES = 1_000_000
_RESERVE = 64 << 20  # so that a full inbox leaves room for the results that empty it
_IMAGE_NAME = re.compile(r"[0-9a-f]{24}(-[0-9a-f]{24}){2}\.dcm")


def study_of(image: Path) -> str:
    return image.name.split("-")[0]


def instance_of(image: Path) -> str:
    """The same for all copies of an image, intact or not."""
    return image.name.rpartition("-")[0]


class Spool:
    """`store` is for any thread, `results` and `delivered` for one, and the rest for its opener."""

    def __init__(self, folder: Path, most_failed_bytes: int = DEFAULT_BYTES) -> None:
        self._folder = folder
        self._inbox, self._outbox = folder / "inbox", folder / "outbox"
        self._attempts = folder / "attempts"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.ExitStack() as opened:
            opened.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RatchetError(
                    f"{folder}: another node is using this spool. Stop it, or give another folder."
                ) from None
            self._salt = self._read_salt()
            self._memory = opened.enter_context(contextlib.closing(self._open_memory()))
            self._tidy()
            self.failed = FailedImages(folder / "failed", most_failed_bytes)
            self.close = opened.pop_all().close

    def store(self, study: Sequence[str], instance: str, data: bytes) -> Path:
        """Returns once the image would survive a power cut."""
        disk = shutil.disk_usage(self._folder)
        if disk.free - len(data) < min(_RESERVE, disk.total // 4):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not self.failed.make_room():
            raise OSError(errno.EDQUOT, f"{self.failed.folder} is full. Move its images away")
        parts = (json.dumps(study).encode(), instance.encode(), data)
        name = "-".join(hmac.digest(self._salt, part, "sha256").hex()[:24] for part in parts)
        write(image := self._inbox / f"{name}.dcm", data)
        return image

    def studies(self) -> dict[str, list[Path]]:
        """The inbox, in order of arrival."""
        images = (file for file in self._inbox.iterdir() if _IMAGE_NAME.fullmatch(file.name))
        studies = defaultdict(list)
        for image in sorted(images, key=os.path.getmtime):
            studies[study_of(image)].append(image)
        return studies

    def finish_commits(self) -> None:
        """Completes those that were stopped after their rename. `reported` relies on it."""
        for listing in self._in_outbox("instances"):
            self._remember(listing)

    def reported(self, study: str) -> set[str]:
        """The instances of a study that have had their report."""
        query = "SELECT instance FROM reported WHERE instance BETWEEN ? AND ?"
        return {row[0] for row in self._memory.execute(query, (f"{study}-", f"{study}."))}

    def commit(self, images: Sequence[Path], results: Mapping[str, bytes]) -> None:
        """The rename decides: before it nothing can be sent, and after it nothing is redone."""
        name = f"{study_of(images[0])}-{secrets.token_hex(4)}"
        partial = self._outbox / f".{name}.partial"
        instances = "\n".join(map(instance_of, images)).encode()
        try:
            for file, data in {**results, "instances": instances}.items():
                write(partial / file, data)
            partial.rename(self._outbox / name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self._remember(self._outbox / name / "instances")
        for image in images:
            image.unlink()

    def results(self) -> list[Path]:
        """What is yet to be delivered, oldest first."""
        files = sorted(self._in_outbox("*.dcm"), key=os.path.getmtime)
        if files:
            sync(self._outbox)  # a commit may have been stopped just after its rename
        return files

    def delivered(self, result: Path) -> None:
        result.unlink()
        _remove_if_empty(result.parent)

    def begin_attempt(self, study: str) -> int:
        """Returns how many attempts in a row were begun before, and never ended."""
        with (self._attempts / study).open("ab") as tally:
            tally.write(b".")
            return tally.tell() - 1

    def end_attempt(self, study: str) -> None:
        (self._attempts / study).unlink()

    def _in_outbox(self, pattern: str) -> list[Path]:
        """Unlike Path.glob, this one lets another thread remove a folder meanwhile."""
        names = glob.glob(f"*/{pattern}", root_dir=self._outbox)  # noqa: PTH207
        return [self._outbox / name for name in names]

    def _tidy(self) -> None:
        """Makes the folders, and clears them of what a kill left half done."""
        for part in (self._inbox, self._outbox, self._attempts, self._folder / "failed"):
            part.mkdir(mode=0o700, exist_ok=True)
            for partial in part.glob(".*.partial"):
                (shutil.rmtree if partial.is_dir() else os.unlink)(partial)
        sync(self._folder)
        for entry in self._outbox.iterdir():
            _remove_if_empty(entry)
        for study in {tally.name for tally in self._attempts.iterdir()} - self.studies().keys():
            self.end_attempt(study)

    def _remember(self, listing: Path) -> None:
        sync(self._outbox)
        rows = [(instance,) for instance in listing.read_text().split()]
        with self._memory:
            self._memory.executemany("INSERT OR IGNORE INTO reported VALUES (?)", rows)
            self._memory.execute(
                "DELETE FROM reported WHERE rowid <= (SELECT max(rowid) FROM reported) - ?",
                (REMEMBERED_IMAGES,),
            )
        listing.unlink()
        _remove_if_empty(listing.parent)

    def _read_salt(self) -> bytes:
        file = self._folder / "spool.json"
        if not file.exists():
            write(file, json.dumps({"version": VERSION, "salt": secrets.token_hex()}).encode())
        try:
            settings = json.loads(file.read_bytes())
            if settings["version"] != VERSION:
                raise RatchetError(
                    f"{self._folder}: this spool has version {settings['version']}, but this "
                    f"release reads version {VERSION}. Upgrade ratchet_trt."
                )
            return bytes.fromhex(settings["salt"])
        except (ValueError, LookupError, TypeError):
            raise RatchetError(f"{file}: is damaged. Restore it, or give another spool.") from None

    def _open_memory(self) -> sqlite3.Connection:
        file = self._folder / "reported.sqlite"
        try:
            memory = sqlite3.connect(file)
            memory.execute("PRAGMA synchronous = EXTRA")
            memory.execute("CREATE TABLE IF NOT EXISTS reported (instance TEXT UNIQUE)")
        except sqlite3.Error as error:
            raise RatchetError(
                f"{file}: {error}. If it is damaged, remove it: that only forgets duplicates."
            ) from None
        return memory


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
