"""Checks what callers pass, so that a bad option is a ValueError that names it."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np

_INT32_MAX = 2**31 - 1


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number, but got {value!r}.")
    if abs(int(value)) > _INT32_MAX:
        raise ValueError(f"{name} is far out of range: {value}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but got {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but got {value!r}.")
    return bool(value)


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a string, but got {type(value).__name__}.")
    return value
