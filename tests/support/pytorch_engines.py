"""Stands in for TensorRT's engines with PyTorch: on a real GPU, or over the CUDA emulator."""

from types import SimpleNamespace

import numpy as np
import torch

from ratchet_trt.convert import read_checkpoint
from ratchet_trt.convert.networks import Ratchet
from ratchet_trt.convert.static_networks import image_cache, static_step

from . import emulator


class PyTorchEngines:
    def __init__(self, model, precision, device, emulated):
        torch.backends.cudnn.allow_tf32 = False
        self._emulated = emulated
        self._device = "cpu" if emulated else f"cuda:{device.index}"
        self._dtype = torch.float16 if precision == "fp16" else torch.float32
        self._network = Ratchet.from_checkpoint(read_checkpoint(model)).to(
            self._device, self._dtype
        )
        if not emulated:
            torch.cuda.synchronize()  # the runtime's stream does not wait for the default one

    def bind(self, network, tensors):
        views = {name: self._view(*tensor) for name, tensor in tensors.items()}
        compute = self._encode if network == "encoder" else self._step
        run = torch.no_grad()(lambda: compute(views))
        work = emulator.as_work(run)

        def enqueue(stream):
            if self._emulated:
                return emulator.enqueue(stream, work)
            # PyTorch pools temporaries by stream, so a captured graph's stay with this session.
            with torch.cuda.stream(torch.cuda.ExternalStream(stream, self._device)):
                run()
            return True

        return SimpleNamespace(can_capture=lambda stream: True, enqueue=enqueue)

    def _view(self, address, dtype, shape):
        if self._emulated:
            return torch.from_numpy(emulator.array_at(address, dtype, shape))
        interface = {"data": (address, False), "typestr": np.dtype(dtype).str, "shape": shape}
        holder = SimpleNamespace(__cuda_array_interface__={**interface, "version": 2})
        return torch.as_tensor(holder, device=self._device)

    def _encode(self, views):
        views["image_cache"].copy_(image_cache(self._network, views["images"].to(self._dtype)))

    def _step(self, views):
        layers = range(self._network.arch.layers)
        names = [f"{layer}.{part}" for layer in layers for part in ("keys", "values")]
        text = [views[f"self.{name}"].clone() for name in names]  # appending is the runtime's job
        image = [views[f"cross.{name}"] for name in names]
        history, position = views["history"].long(), views["position"].long()
        is_absent = None
        if (present := views.get("cross.present")) is not None:
            cells = image[0].shape[2] // present.shape[1]
            is_absent = (present == 0)[:, :, None].expand(-1, -1, cells).flatten(1)
        results = static_step(self._network, history, position, text, image, is_absent)
        for name, result in zip(("logits", "attention", "new_rows"), results, strict=True):
            views[name].copy_(result)
