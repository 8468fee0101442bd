"""When to try again."""

from __future__ import annotations

import time

_FIRST_SECONDS = 1
_LONGEST_SECONDS = 60


class Backoff:
    def __init__(self) -> None:
        self._seconds, self._due = 0, 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def fail(self) -> int:
        """Returns the seconds until the next try."""
        self._seconds = min(2 * self._seconds or _FIRST_SECONDS, _LONGEST_SECONDS)
        self._due = time.monotonic() + self._seconds
        return self._seconds

    def succeed(self) -> None:
        self._seconds, self._due = 0, 0.0
