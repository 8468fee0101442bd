"""Printing that is safe on a terminal."""

from __future__ import annotations

import re
import sys
from typing import TextIO

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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
