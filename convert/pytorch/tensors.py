"""A checkpoint's tensors, each of which must find its place."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ...errors import ModelError
from ..checkpoint import Shape
from ..state_dicts import is_weight, unwrapped
from ..torch_objects import Saved, Skipped

Floats = NDArray[np.float32]
_NAMED_SPARES = 5
_OF_THE_OPTIMISER = re.compile(r"(^|\.)(optim\w*|opt|state\.\d+|(lr_)?schedul\w+|scaler)\.")


class Tensors:
    """Those that have not been taken yet."""

    def __init__(self, saved: Saved, ignored: Iterable[str]) -> None:
        named = {unwrapped(name): value for name, value in saved.items()}
        parts = [re.compile(rf"(^|\.){re.escape(part)}(\.|$)") for part in ignored]
        self.left: dict[str, Floats] = {}
        for name, value in named.items():
            if any(part.search(name) for part in (*parts, _OF_THE_OPTIMISER)):
                continue
            if isinstance(value, np.ndarray) and is_weight(value):
                self.left[name] = value
            elif isinstance(value, Skipped) and (value.is_module or name.endswith("weight")):
                raise ModelError(
                    f"'{name or 'the network'}' is {value.what}. Save a plain state dict, "
                    'or name it in the config\'s "ignore" if the network does not use it.'
                )

    def prefix_of(self, ending: str, what: str) -> str:
        """Of the one module whose tensors include that name."""
        found = [
            name.removesuffix(ending) for name in self.left if f".{name}".endswith(f".{ending}")
        ]
        if len(found) != 1:
            advice = f': {found}. Name the others in the config\'s "ignore"' if found else ""
            raise ModelError(f"expected one {what}, but found {len(found)}{advice}.")
        return found[0]

    def take(self, name: str, shape: Shape | None = None) -> Floats:
        if name not in self.left:
            raise ModelError(f"tensor '{name}' is missing.")
        array = self.left.pop(name).astype(np.float32, copy=False)
        if shape is not None and array.shape != shape:
            raise ModelError(f"tensor '{name}' has shape {list(array.shape)}, not {list(shape)}.")
        if not np.isfinite(array).all():
            raise ModelError(f"tensor '{name}' holds NaN or infinity. Use another checkpoint.")
        return array

    def bias(self, name: str, size: int) -> Floats:
        """A layer that was made with bias=False has none."""
        return self.take(name, (size,)) if name in self.left else np.zeros(size, np.float32)

    def drop(self, prefix: str) -> None:
        self.left = {name: t for name, t in self.left.items() if not name.startswith(prefix)}

    def require_all_taken(self) -> None:
        if self.left:
            names = ", ".join(list(self.left)[:_NAMED_SPARES])
            raise ModelError(
                f"{len(self.left)} tensors have no place in this network: {names}. If the network "
                'never uses them, or only for its mask, name them in the config\'s "ignore".'
            )
