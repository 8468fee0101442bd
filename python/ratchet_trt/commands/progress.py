"""A count on standard error: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time

from ..base.terminal import complain

_SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._shown, self._bar = time.monotonic(), None
        if total > 1 and sys.stderr.isatty():
            from rich import console, progress  # which would slow every start

            self._bar = progress.Progress(
                *progress.Progress.get_default_columns(),
                progress.MofNCompleteColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,  # results must pass through unchanged
                redirect_stderr=False,
            )
            self._task = self._bar.add_task(label, total=total)

    def __enter__(self) -> Progress:
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar:
            self._bar.advance(self._task, count)
            self._bar.start()
        elif time.monotonic() - self._shown > _SECONDS_BETWEEN_LINES:
            complain(f"{self._label}: {self._done}/{self._total}")
            self._shown = time.monotonic()

    def clear(self) -> None:
        """Makes way for other output, until the next `advance`."""
        if self._bar:
            self._bar.stop()
