"""Picks one network's weights out of all that a training script saved."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ..errors import ModelError
from .architecture import ARCHITECTURE_KEY
from .torch_objects import Saved, Skipped

# What DataParallel, DistributedDataParallel, torch.compile, FSDP and activation checkpointing add
# to the names below the module that they wrap.
_WRAPPERS = r"(?:(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.)*"
_OUTPUT_LAYER = re.compile(rf"(?:decoder\.{_WRAPPERS}output|final_layer)\.{_WRAPPERS}weight$")
_OLD_DENSE_LAYER = re.compile(r"(\.denselayer\d+\.(?:norm|relu|conv))\.([12])\b")
_PARTS = ("encoder.", "projection.", "tagger.", "head.", "decoder.", "final_layer.")
_WEIGHTS = (".weight", ".bias", ".running_mean", ".running_var")


def network_in(saved: Saved) -> dict[str, Any]:
    """Its weights, `num_heads` and architecture, under the names that the bare network has."""
    prefix = _prefix_of_network(saved)
    network: dict[str, Any] = {}
    for saved_name, value in saved.items():
        name = unwrapped(saved_name.removeprefix(prefix))
        if saved_name.startswith(prefix) and _belongs(name, value):
            if name in network:
                raise ModelError(f"it holds '{name}' twice. Save one state dict alone.")
            network[name] = value
    return network


def unwrapped(name: str) -> str:
    """A tensor's name in the bare network, as today's torchvision would give it."""
    return _OLD_DENSE_LAYER.sub(r"\1\2", re.sub(rf"(?<![^.]){_WRAPPERS}", "", name))


def _prefix_of_network(saved: Saved) -> str:
    outputs = [match for name in saved if (match := _OUTPUT_LAYER.search(name))]
    # A statistic of each weight may go by that weight's name.
    outputs = [match for match in outputs if is_weight(saved[match.string])] or outputs[:1]
    prefixes = [match.string[: match.start()] for match in outputs]
    if len(prefixes) > 1:
        raise ModelError(f"it holds several networks ({prefixes}). Save one state dict alone.")
    if prefixes:
        return prefixes[0]
    message = "it holds no RATCHET: it has no decoder layers and no output layer."
    if any(".denselayer1." in name for name in saved):
        message += " If it is a classifier, name its outputs with --labels."
    skipped = [value for value in saved.values() if isinstance(value, Skipped)]
    if skipped:
        message += (
            f" Skipped, and not run: an object that is {max(skipped, key=_is_module).what}. "
            "If that is the network and you trust the file, load it and save its state dict."
        )
    raise ModelError(message)


def _is_module(value: Any) -> bool:
    return isinstance(value, Skipped) and value.is_module


def is_weight(value: Any) -> bool:
    # An empty tensor's other axes can have any length, and summing would allocate them.
    is_array = isinstance(value, np.ndarray) and value.ndim > 0 and value.size > 0
    return is_array and value.dtype.kind == "f"


def _belongs(name: str, value: Any) -> bool:
    """Raises for what is no weight, but stands where the network has a weight or a layer."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and name != ARCHITECTURE_KEY:
        value = Skipped.of_type("U8")
    if not isinstance(value, Skipped):
        return name == ARCHITECTURE_KEY or isinstance(value, int) or is_weight(value)
    if f"{name}.".startswith(_PARTS) and (value.is_module or name.endswith(_WEIGHTS)):
        raise ModelError(
            f"'{name}' is {value.what}. A network must have RATCHET's own layers, "
            "with plain tensors of 16, 32 or 64-bit floats as their weights."
        )
    return False
