"""What every command-line program does with its log and its errors."""

from __future__ import annotations

import contextlib
import logging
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


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Shows the package's log, and exits with 1 for bad input and 2 for bad usage."""
    log, handler = logging.getLogger("ratchet_trt"), _ToStandardError()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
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
        log.removeHandler(handler)
