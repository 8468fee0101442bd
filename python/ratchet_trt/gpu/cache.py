"""The engines that `load` builds on first use."""

from __future__ import annotations

import contextlib
import fcntl
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from ..convert.tensorrt.engines import Fingerprint, read_engines, write_engines
from ..errors import BackendError

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    if chosen := os.environ.get("RATCHET_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ratchet_trt"


def open_cached(
    fingerprint: Fingerprint,
    build: Callable[[], dict[str, bytes]],
    open_engines: Callable[[dict[str, bytes]], _T],
) -> _T:
    """Opens the cached engines, or else builds them while other processes wait for the result."""
    folder = cache_folder() / fingerprint.short_name()
    with _locked(folder):
        try:
            return open_engines(read_engines(folder, fingerprint))
        except BackendError as error:
            _log.debug("%s", error)
        _log.info("Building TensorRT engines in %s. This happens once, and takes minutes.", folder)
        engines = build()
        try:
            write_engines(engines, fingerprint, folder)
        except OSError as error:
            warnings.warn(
                f"The engines cannot be saved in {folder} ({error.strerror}), so each load will "
                "build them again. Set RATCHET_CACHE to a folder that can be written.",
                RuntimeWarning,
                stacklevel=2,
            )
    return open_engines(engines)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock only saves work: the manifest's digests are what keeps a reader safe."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("a")), fcntl.LOCK_EX)
        yield
