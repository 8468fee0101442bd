"""The engines that `load` builds on first use."""

from __future__ import annotations

import contextlib
import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import filelock
import platformdirs

from ..convert.tensorrt.engines import Fingerprint, read_engines, write_engines
from ..errors import BackendError

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("RATCHET_CACHE") or platformdirs.user_cache_dir("ratchet_trt"))


def open_cached(
    fingerprint: Fingerprint,
    build: Callable[[], dict[str, bytes]],
    open_engines: Callable[[dict[str, bytes]], _T],
) -> _T:
    """Opens the cached engines, or else builds them while other processes wait for the result."""
    folder = cache_folder() / fingerprint.short_name()
    with contextlib.ExitStack() as stack:
        # The lock only saves work: the manifest's digests are what keeps a reader safe.
        with contextlib.suppress(OSError):
            stack.enter_context(filelock.FileLock(folder / "lock"))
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
