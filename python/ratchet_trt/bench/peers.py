"""What users would otherwise write, on the same weights."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from ..gpu import Device
from ..images.arrays import Pixels
from ..model import Model

_log = logging.getLogger(__name__)


class Peer(Protocol):
    name: str

    def generate(self, preprocessed: Pixels, tokens: int) -> list[int]:
        """Greedy decoding with a key/value cache, and with the end token banned."""


def installed_peers(model: Model, path: Path, device: int) -> Iterator[Peer]:
    """The peers for the hardware that `model` runs on, loaded one at a time."""
    if _is_installed("torch", "pip install '.[peers]'"):
        import torch

        from .pytorch_peers import EagerPeer, GraphPeer

        if model.backend == "cpu":
            torch.set_num_threads(model.threads)
            yield EagerPeer(path, "cpu", "fp32")
        elif torch.cuda.is_available():
            yield EagerPeer(path, f"cuda:{device}", model.precision)
            yield GraphPeer(path, f"cuda:{device}", model.precision)
        else:
            _log.warning("PyTorch is left out, because this build of it cannot use the GPU.")
    if model.backend == "tensorrt" and _is_installed("pycuda", "pip install pycuda"):
        from .pycuda_peer import PyCudaPeer

        yield PyCudaPeer(path, Device.find(device), model.precision)


def _is_installed(module: str, command: str) -> bool:
    found = importlib.util.find_spec(module) is not None
    if not found:
        _log.warning("%s is left out, because it is not installed. Run: %s", module, command)
    return found
