"""What one cell holds, after spreadsheets, databases and data frames have handled it."""

from __future__ import annotations

import json
import re
from typing import Any

_NO_VALUE = re.compile(
    r"[(<\[]?(?:n[/.]?a\.?|-?nan|nat|null|none|missing|unknown|undefined)[)>\]]?|\\n|[-\u2013\u2014.?]+"
    r"|#(?:n/?[adv]|n/a n/a|(?:null|num|ref|value|div/0)!|name\?)",  # a formula that failed
    re.IGNORECASE,
)
# 12e34 may be a hash, so an exponent needs a sign or a fraction. A float holds 15 digits.
_ROUNDED = re.compile(r"\d+(?:[.,]\d+e\+?|e\+)\d+|\d{16,}[.,]0+", re.IGNORECASE)


def as_text(value: Any, what: str = "a cell") -> str:
    """Empty for NA, NULL and the other ways to write that there is no value."""
    if value is not None and not isinstance(value, str | int | float):
        raise ValueError(f"expected text for {what}, found a {type(value).__name__}")
    text = str(value).replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").strip()
    return "" if _NO_VALUE.fullmatch(text) else text


def as_identifier(text: str, what: str) -> str:
    if _ROUNDED.fullmatch(text):
        raise ValueError(
            f"the {what} is {text[:40]!r}: a spreadsheet has rounded the IDs, so different ones"
            " may look alike. Export them again from their source, with that column as text"
        )
    return re.sub(r"^(\d+)\.0$", r"\1", text)  # pandas writes 7.0 in a column that has gaps


def as_list(value: Any) -> list[Any]:
    """A list, or a cell that holds one: ["a", "b"], or a; b, or a | b, or one item a line."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*["'{\]]""", value):
        try:
            value = json.loads(value)
        except (RecursionError, ValueError):
            raise ValueError('a list is damaged; write it as ["a", "b"] or as a; b') from None
    if isinstance(value, str):
        return [item for item in re.split(r"[;|\n]", value) if item.strip()]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
