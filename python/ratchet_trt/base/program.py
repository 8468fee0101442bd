"""What every command-line program does with its log, its errors and Ctrl-C."""

from __future__ import annotations

import contextlib
import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

import typer

from ..errors import RatchetError
from .terminal import complain


def new_app() -> typer.Typer:
    # Typer's own tracebacks would print local variables, and those can hold patient data.
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(("warning: " if record.levelno > logging.INFO else "") + record.getMessage())


def _repeat_lost_interrupt(fault: sys.UnraisableHookArgs) -> None:
    """Python drops a Ctrl-C that lands in a finalizer, such as that of a thread which has ended."""
    if not issubclass(fault.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(fault)
        return
    main = threading.main_thread().ident
    threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()  # once this is over


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Shows the package's log, and exits with 1 for bad input and 2 for bad usage."""
    log, handler = logging.getLogger("ratchet_trt"), _ToStandardError()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    usual_hook, sys.unraisablehook = sys.unraisablehook, _repeat_lost_interrupt
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
            yield
    except BrokenPipeError:
        raise  # Typer ends quietly
    except (RatchetError, OSError, ValueError) as error:
        complain(f"error: {error}")
        raise typer.Exit(2 if isinstance(error, ValueError) else 1) from None
    finally:
        sys.unraisablehook = usual_hook
        log.removeHandler(handler)
