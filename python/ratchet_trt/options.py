"""Checks what callers pass, so that a bad option is a ValueError that names it."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Mapping
from typing import Any

from . import _engine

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


def generate_options(given: Mapping[str, Any]) -> _engine.GenerateOptions:
    """The engine checks the ranges, which depend on the model."""
    options = _engine.GenerateOptions()
    for name, value in given.items():
        one_of("an option", name, ("max_tokens", "min_tokens", "draft"))
        if name != "draft":  # only a permission, which the engine declines
            setattr(options, name, whole_number(name, value))
    return options
