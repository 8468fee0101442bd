"""The real engine, for a network that has no file yet."""

from __future__ import annotations

import tempfile
from pathlib import Path

from torch import nn

from ..api.loading import load
from ..api.model import Model
from ..convert import write_model
from ..convert.checkpoint import Weights
from ..convert.model_file import AnyCheckpoint


def load_on_cpu(checkpoint: AnyCheckpoint, precision: str = "fp32", threads: int = 1) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ratchet")
        write_model(checkpoint, path, precision=precision)
        return load(path, backend="cpu", threads=threads)


def weights_of(network: nn.Module) -> Weights:
    tensors = network.state_dict().items()
    return {name: tensor.cpu().numpy() for name, tensor in tensors if tensor.is_floating_point()}
