"""A folder of engines for one model on one kind of GPU, with a manifest that vouches for them."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
import platform
from dataclasses import dataclass
from pathlib import Path

from ...base.atomic import replacing
from ...errors import BackendError
from ..stored_model import StoredModel
from .graphs import GRAPH_VERSION, task_graph
from .library import Library, Progress

_log = logging.getLogger(__name__)
_MANIFEST = "manifest.json"
_GB10 = 121


@dataclass(frozen=True)
class Fingerprint:
    """Everything that an engine is tied to."""

    model: str
    precision: str
    graph_version: int
    library: str
    platform: str
    architecture: int
    gpu: str

    @classmethod
    def of(
        cls, model: Path, precision: str, library: Library, architecture: int, gpu: str = ""
    ) -> Fingerprint:
        return cls(
            model=_digest(model.read_bytes()),
            precision=precision,
            graph_version=GRAPH_VERSION,
            library=library.identity,
            platform=f"{platform.system()} {platform.machine()}",
            architecture=architecture,
            gpu="" if library.is_rtx else gpu,  # RTX tunes for the card when it loads an engine
        )

    def short_name(self) -> str:
        return _digest(repr(self).encode())[:24]


def graphs_of(model: Path, precision: str) -> dict[str, bytes]:
    """The graph of each of the runtime's tasks, by name."""
    stored = StoredModel.read(model, narrowed_to=precision)
    tasks = stored.config.gpu_tasks
    return {task.name: task_graph(stored, precision, task).SerializeToString() for task in tasks}


def write_onnx(graphs: dict[str, bytes], folder: Path) -> None:
    for name, graph in graphs.items():
        _write(folder / f"{name}.onnx", graph)


def build_engines(
    graphs: dict[str, bytes], fingerprint: Fingerprint, library: Library, progress: Progress
) -> dict[str, bytes]:
    if library.is_rtx and (fingerprint.architecture, fingerprint.precision) == (75, "fp32"):
        raise BackendError("tensorrt_rtx has no fp32 for sm_75. Use fp16, or install tensorrt.")
    if fingerprint.architecture == _GB10 and platform.machine() != "aarch64":
        raise BackendError(
            f"sm_{_GB10} is found only in Arm machines, and engines run only on the kind of "
            f"processor that built them. Build on an Arm machine, not on {platform.machine()}."
        )
    engines: dict[str, bytes] = {}
    for name, graph in graphs.items():
        _log.info("Building the %s engine (%d of %d).", name, len(engines) + 1, len(graphs))
        engines[name] = library.build(graph, fingerprint.architecture, progress)
    return engines


def write_engines(engines: dict[str, bytes], fingerprint: Fingerprint, folder: Path) -> None:
    for name, engine in engines.items():
        _write(folder / f"{name}.engine", engine)
    digests = {name: _digest(engine) for name, engine in engines.items()}
    manifest = {**dataclasses.asdict(fingerprint), "sha256": digests}
    _write(folder / _MANIFEST, json.dumps(manifest, indent=2).encode())


def read_engines(folder: Path, fingerprint: Fingerprint) -> dict[str, bytes]:
    """Raises BackendError unless all are whole and fit: TensorRT may crash on a damaged one."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        for field, needed in dataclasses.asdict(fingerprint).items():
            if manifest[field] != needed:
                raise ValueError(f"their {field} is {manifest[field]!r}, but {needed!r} is needed")
        engines = {name: (folder / f"{name}.engine").read_bytes() for name in manifest["sha256"]}
        for name, engine in engines.items():
            if _digest(engine) != manifest["sha256"][name]:
                raise ValueError(f"{name}.engine is damaged")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BackendError(
            f"{folder}: these engines cannot be used: {error}. Run `ratchet-trt build` again."
        ) from None
    return engines


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
