"""TensorRT's engines as the networks of the C++ runtime.

Python owns TensorRT's objects, so the build needs none of its headers. The runtime calls
`enqueue` to capture a CUDA graph, and from then on replays that graph without Python.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..base.gpu import Device, Tensors
from ..convert.tensorrt.engines import Fingerprint, build_engines, graphs_of, read_engines
from ..convert.tensorrt.interruptions import held_interruption
from ..convert.tensorrt.library import Library, find_library
from ..errors import BackendError
from .engine_cache import open_cached

_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32"}


class Engines:
    """A model's engines on one device, which must be current for each call."""

    def __init__(self, library: Library, device: Device, serialized: dict[str, bytes]) -> None:
        self.library, self._call_on_device = library, device.caller()
        self._engines: dict[str, Any] = {}
        with held_interruption():
            try:
                self._runtime = library.module.Runtime(library.logger)
            except TypeError:  # how the bindings report a null pointer
                advice = "Install the build that suits this driver."
                raise library.failure("start", advice) from None
            for name, data in serialized.items():
                self._engines[name] = library.load(self._runtime, name, data)

    def __del__(self) -> None:
        # TensorRT's destructors need their context, and the last reference may drop on any thread.
        try:
            self._call_on_device(self._release)
        except Exception:  # in a forked child, or too late in the interpreter's exit
            return

    def _release(self) -> None:
        self._engines.clear()
        self._runtime = None

    @classmethod
    def open(cls, model: Path, precision: str, device: Device, folder: Path | None) -> Engines:
        """From what `ratchet-trt build` wrote to `folder`, or else from the cache."""
        library = find_library(device.architecture, device.driver)
        fingerprint = Fingerprint.of(model, precision, library, device.architecture, device.kind)
        if folder is not None:
            return device.call(lambda: cls(library, device, read_engines(folder, fingerprint)))
        return device.call(
            lambda: open_cached(
                fingerprint,
                build=lambda: build_engines(
                    graphs_of(model, precision), fingerprint, library, progress=lambda _: None
                ),
                open_engines=lambda serialized: cls(library, device, serialized),
            )
        )

    def tensors_of(self, network: str) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Each input's and output's type and shape."""
        if (engine := self._engines.get(network)) is None:
            raise BackendError(f"the {network} engine is missing. Build the engines again.")
        names = map(engine.get_tensor_name, range(engine.num_io_tensors))
        types = {name: engine.get_tensor_dtype(name).name for name in names}
        return {
            name: (_TYPE_NAMES.get(kind, kind), tuple(engine.get_tensor_shape(name)))
            for name, kind in types.items()
        }

    def bind(self, network: str, tensors: Tensors) -> BoundEngine:
        actual = self.tensors_of(network)
        for name in sorted(actual.keys() | tensors.keys()):
            needed = tensors[name][1:] if name in tensors else None
            if actual.get(name) != needed:
                raise BackendError(
                    f"the {network} engine has tensor '{name}' as {actual.get(name)}, but the "
                    f"runtime needs {needed}. Delete the engines, and build them again."
                )
        with held_interruption():
            context = self._engines[network].create_execution_context()
        if context is None:
            raise self.library.failure(f"set up the {network} engine", "Free some GPU memory.")
        for name, (address, _, _) in tensors.items():
            if not context.set_tensor_address(name, address):
                raise self.library.failure(f"use the buffer for '{name}'", "Please report this.")
        return BoundEngine(context, self)


class BoundEngine:
    def __init__(self, context: Any, engines: Engines) -> None:
        self._context = context
        self._engines = engines  # a context must not outlive its engine, nor that its runtime

    def can_capture(self, stream: int) -> bool:
        return not self._engines.library.is_rtx or bool(self._context.is_stream_capturable(stream))

    def enqueue(self, stream: int) -> bool:
        with held_interruption():
            return bool(self._context.execute_async_v3(stream))
