"""The spool's `failed/`: images that got no report, each beside a note that says why."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from pathlib import Path

from .durable import write

DEFAULT_BYTES = 10 * 10**9
_SKIPPED = "Skipped: "
_SHARE_AFTER_CLEARING = 0.9  # so that the folder is not listed for every image

_log = logging.getLogger(__name__)


class FailedImages:
    """Only what was skipped, as no chest radiograph, is ever deleted to keep within the bound."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self._most_bytes = folder, most_bytes
        self._lock = threading.Lock()
        self._bytes = self._measure()  # too high, once the operator has removed some

    def keep(self, image: Path, reason: str, skipped: bool = False) -> Path:
        """Returns the note."""
        note, size = self.folder / f"{image.stem}.txt", image.stat().st_size
        with self._lock:
            write(note, f"{_SKIPPED * skipped}{reason}\n".encode(errors="backslashreplace"))
            image.replace(self.folder / image.name)
            self._bytes += size
        self.make_room()
        return note

    def unread_from(self, study: str) -> list[Path]:
        """Those that might have changed the study's report."""
        return [image for image in self.folder.glob(f"{study}-*.dcm") if not _was_skipped(image)]

    def make_room(self) -> bool:
        """Returns whether there is room."""
        with self._lock:
            if self._bytes > self._most_bytes:
                self._bytes = self._measure()
            if self._bytes > self._most_bytes:
                self._clear_skipped()
            return self._bytes <= self._most_bytes

    def _clear_skipped(self) -> None:
        skipped = sorted(filter(_was_skipped, self.folder.glob("*.dcm")), key=os.path.getmtime)
        for image in skipped:
            if self._bytes <= _SHARE_AFTER_CLEARING * self._most_bytes:
                break
            self._bytes -= image.stat().st_size
            image.unlink()
            image.with_suffix(".txt").unlink()
            _log.info("Deleted the skipped image %s, to make room.", image.name)

    def _measure(self) -> int:
        return sum(image.stat().st_size for image in self.folder.glob("*.dcm"))


def _was_skipped(image: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return image.with_suffix(".txt").read_bytes().startswith(_SKIPPED.encode())
    return False
