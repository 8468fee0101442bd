"""Gets Ctrl-C and SIGTERM past TensorRT.

A signal that comes during native code is handled on entering the next Python callback, before any
`try` in it. TensorRT's bindings print what a callback raises, and go on.
"""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any


class Interruption:
    def __init__(self) -> None:
        self.error: BaseException | None = None

    def hold(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Calls `function`, and keeps what it raises for later."""
        try:
            function(*arguments)
        except BaseException as error:
            self.error = error


@contextlib.contextmanager
def held_interruption() -> Iterator[Interruption]:
    """Signal handlers run as usual within this, but what they raise is raised at its end."""
    interruption = Interruption()
    with contextlib.ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():  # only it runs handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    restoring.callback(signal.signal, number, handler)
                    signal.signal(number, partial(interruption.hold, handler))
        try:
            yield interruption
        finally:
            if interruption.error:
                raise interruption.error from None
