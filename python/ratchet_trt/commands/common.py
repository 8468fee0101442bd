"""What the commands share: options, safe printing, and how errors become an exit status."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TextIO

import typer

from ..errors import RatchetError
from ..loading import BACKENDS, PRECISIONS

ModelOption = Annotated[str, typer.Option(help="A .ratchet file or a bundled model.")]
BackendOption = Annotated[str, typer.Option(metavar="|".join(BACKENDS), help="What to run on.")]
PrecisionOption = Annotated[
    str, typer.Option(metavar="|".join(PRECISIONS), help="The width of the weights.")
]
ThreadsOption = Annotated[
    int | None, typer.Option(help="CPU threads.", show_default="the usable cores, up to 8")
]
DeviceOption = Annotated[int, typer.Option(help="The index of the GPU.")]
EnginesOption = Annotated[
    Path | None, typer.Option(help="A folder from `build`, in place of the engine cache.")
]
TokenizerOption = Annotated[
    Path | None, typer.Option(help="A tokenizer.json, a vocab.json, or their folder.")
]
HeadsOption = Annotated[
    int | None, typer.Option(min=1, help="Attention heads, where the files do not say.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_EXTRAS = {
    "train": ("torch", "huggingface_hub", "charset_normalizer"),
    "evaluate": ("pycocoevalcap", "charset_normalizer"),
    "listen": ("highdicom", "pynetdicom"),
    "serve": ("fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn"),
    "ray": ("ray",),
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def new_app() -> typer.Typer:
    # Typer's own tracebacks would print local variables, and those can hold patient data.
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


def require_extra(user: str, extra: str) -> None:
    """Without importing anything, since some of these take seconds."""
    for module in _EXTRAS[extra]:
        if importlib.util.find_spec(module) is None:
            raise RatchetError(
                f"{user} needs {module}. In a checkout of ratchet_trt, run: "
                f"pip install '.[{extra}]'"
            )


def say(text: str, file: TextIO | None = None) -> None:
    """Prints a line. On a terminal, no file name or model's text can act as an escape sequence."""
    file = file or sys.stdout
    if file.isatty():
        text = _CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    print(
        text.encode(file.encoding, "backslashreplace").decode(file.encoding), file=file, flush=True
    )


def complain(text: str) -> None:
    say(text, sys.stderr)


def say_table(rows: list[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows)
    for label, value in rows:
        say(f"{label:{width}}  {value}".rstrip())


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
