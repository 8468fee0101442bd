"""Runs a decoder in a helper process, where it may crash, hang or swell without harm."""

from __future__ import annotations

import atexit
import contextlib
import functools
import math
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from ..errors import ImageError
from .arrays import NO_MEMORY

MOST_BYTES = 3 << 30
LEAST_SECONDS = 20
_PIXELS_A_SECOND = 10**6  # an eighth of the slowest decoder's rate on one core of a server

_Argument = TypeVar("_Argument")
_Result = TypeVar("_Result")


def run_isolated(
    decode: Callable[[_Argument], _Result], argument: _Argument, pixels: int
) -> _Result:
    """`decode` is a module's function. Whatever goes wrong with it is an ImageError."""
    seconds = LEAST_SECONDS + math.ceil(pixels / _PIXELS_A_SECOND)
    answer = _helper_of(os.getpid()).ask((decode, argument, seconds), seconds)
    if isinstance(answer, ImageError):
        raise answer
    return cast("_Result", answer)


class _Helper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, request: object, seconds: int) -> Any:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = _start()
            process, is_late = self._process, threading.Event()

            def give_up() -> None:
                is_late.set()
                process.kill()

            deadline = threading.Timer(seconds, give_up)
            try:
                deadline.start()
                _send(request, cast("IO[bytes]", process.stdin))
                return pickle.load(cast("IO[bytes]", process.stdout))
            except (OSError, EOFError, pickle.UnpicklingError):
                self._stop()
                fault = f"did not finish within {seconds} s" if is_late.is_set() else "crashed"
                return ImageError(f"is probably damaged: its decoder {fault}.")
            except BaseException:
                self._stop()  # or the next caller would get this image
                raise
            finally:
                deadline.cancel()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.kill()


@functools.cache
def _helper_of(process_id: int) -> _Helper:
    """A forked child must not share its parent's pipes."""
    return _Helper()


def _start() -> subprocess.Popen[bytes]:
    path = os.pathsep.join(sys.path)
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": path, "PYTHONSAFEPATH": "1", "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent, which must not blame the image
    )


def _send(value: object, stream: IO[bytes]) -> None:
    pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _serve() -> None:
    """Answers until its input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders print
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to a whole service
    with contextlib.suppress(ValueError):  # a lower limit is in force
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    with contextlib.suppress(OSError):  # where memory runs out sooner, the kernel kills this one
        Path("/proc/self/oom_score_adj").write_text("1000")
    with contextlib.suppress(EOFError):
        while True:
            _send(_answer(*pickle.load(sys.stdin.buffer)), answers)


def _answer(decode: Callable[[Any], object], argument: object, seconds: int) -> object:
    signal.alarm(2 * seconds)  # for a parent that is killed while it waits
    try:
        return decode(argument)
    except ImageError as error:
        return error.with_traceback(None)
    except MemoryError:
        return ImageError(NO_MEMORY)
    finally:
        signal.alarm(0)


if __name__ == "__main__":
    _serve()
