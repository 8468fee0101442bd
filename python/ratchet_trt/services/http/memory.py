"""Lets studies be decoded only as far as they fit in memory together."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from starlette.exceptions import HTTPException

from ...base.memory import available_bytes
from ...errors import ImageError
from ...images import extent_of
from .uploads import MAX_PIXELS, Image

# Shares of what is free. An upload is held up to three times: as it came, parsed, and as views.
_FOR_PIXELS = 0.65
_FOR_UPLOADS = 0.1


def room_for_uploads() -> int:
    return int(_FOR_UPLOADS * available_bytes())


class PixelMemory:
    def __init__(self) -> None:
        self._held = 0
        self._room = int(_FOR_PIXELS * available_bytes())
        self._queue: deque[object] = deque()  # or small studies could starve a large one
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def admitting(self, views: Sequence[Image]) -> Iterator[None]:
        """Waits until the study fits, and refuses one that never would."""
        needed = _bytes_to_read(views)
        if needed > self._room:
            raise HTTPException(
                413,
                f"the study needs {needed // 10**6} MB of memory to decode, but the service "
                f"has {self._room // 10**6} MB for that. Send fewer views, or smaller ones.",
            )
        with self._changed:
            self._queue.append(turn := object())
            self._changed.wait_for(
                lambda: self._queue[0] is turn and self._held + needed <= self._room
            )
            self._queue.popleft()
            self._changed.notify_all()
            self._held += needed
        try:
            yield
        finally:
            with self._changed:
                self._held -= needed
                self._changed.notify_all()


def _bytes_to_read(views: Sequence[Image]) -> int:
    extents = [extent_of(view) for view in views]
    if sum(extent.pixels for extent in extents) > MAX_PIXELS:
        raise ImageError(
            f"{', '.join(view.name for view in views)}: together these have more than "
            f"{MAX_PIXELS // 10**6} megapixels. Send fewer views, or smaller ones."
        )
    return sum(each.kept_bytes for each in extents) + max(each.working_bytes for each in extents)
