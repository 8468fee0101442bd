"""Optional dependencies."""

from __future__ import annotations

import importlib.util


def require_extra(extra: str, *modules: str) -> None:
    """Raises ModuleNotFoundError, with the command that helps, if one of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"this needs {module}. In a checkout of ratchet_trt, run: pip install '.[{extra}]'",
                name=module,
            )
