"""From the keywords of `generate` to the engine's options."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from .. import _engine
from ..base.arguments import flag, one_of, string, whole_number

_FLOAT32_LEAST, _FLOAT32_MAX = 1.2e-38, 3.4e38
_COUNTS = ("max_tokens", "min_tokens", "beam_size")
_SAMPLING = ("temperature", "top_k", "top_p")
_OPTIONS = (*_COUNTS, *_SAMPLING, "seed", "prefix", "draft", "strict")


def strictness(given: Mapping[str, Any]) -> bool | None:
    return None if given.get("strict") is None else flag("strict", given["strict"])


def generate_options(
    config: _engine.Config, given: Mapping[str, Any], encode: Callable[[str, str], list[int]]
) -> _engine.GenerateOptions:
    """None stands for an option's default. The engine checks the ranges."""
    for name in given:
        one_of("an option", name, _OPTIONS)
    given = {name: value for name, value in given.items() if value is not None}
    options = _engine.GenerateOptions(config)
    for name in given.keys() & _COUNTS:
        setattr(options, name, whole_number(name, given[name]))
    options.sampling = _sampling(given)
    options.draft = bool(given.get("draft", True))
    # A word's token begins with its space, so a space at the end belongs to the next token.
    if prefix := string("prefix", given.get("prefix", "")).rstrip(" "):
        options.prefix = encode("prefix", prefix)
    return options


def _sampling(given: Mapping[str, Any]) -> _engine.Sampling | None:
    temperature = _real_number("temperature", given.get("temperature", 1))
    top_k = whole_number("top_k", given.get("top_k", 0))
    top_p = _real_number("top_p", given.get("top_p", 1))
    seed = given.get("seed")
    is_whole = isinstance(seed, numbers.Integral) and not isinstance(seed, bool)
    if seed is not None and not (is_whole and 0 <= seed < 2**64):
        raise ValueError(f"seed must be a whole number from 0 to 2**64 - 1, but got {seed!r}.")
    if temperature < 0:
        raise ValueError(f"temperature must be 0 or more, but got {temperature}.")
    if given.keys().isdisjoint(_SAMPLING):
        return None
    if temperature < _FLOAT32_LEAST and top_k >= 0 and 0 <= top_p <= 1:
        return None  # greedy; with a bad filter it goes on to the engine's check
    return _engine.Sampling(max(temperature, _FLOAT32_LEAST), top_k, top_p, seed)


def _real_number(name: str, value: Any) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and abs(value) <= _FLOAT32_MAX):
        raise ValueError(f"{name} must be a finite number, but got {value!r}.")
    return float(value)
