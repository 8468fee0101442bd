"""What a user would otherwise write: PyTorch eager, encoding once, with a key/value cache."""

from __future__ import annotations

import math
from pathlib import Path

import torch

from ..convert.architecture import END_TOKEN, START_TOKEN
from ..convert.model_file import read_model
from ..convert.networks import Ratchet
from ..images.arrays import Pixels


class PyTorchPeer:
    name = f"PyTorch {torch.__version__.split('+')[0]} eager, fp32"

    def __init__(self, model_file: Path, threads: int) -> None:
        torch.set_num_threads(threads)
        self._network = Ratchet.from_checkpoint(read_model(model_file))

    @torch.inference_mode()
    def generate(self, preprocessed: Pixels, tokens: int) -> list[int]:
        decoder = self._network.decoder
        cache = decoder.start(self._network.encode(torch.from_numpy(preprocessed)[None, None]))
        ids = [START_TOKEN]
        for _ in range(tokens):
            logits = decoder(torch.tensor([ids[-1:]]), cache)[0][0, 0]
            logits[END_TOKEN] = -math.inf
            ids.append(int(logits.argmax()))
        return ids[1:]
