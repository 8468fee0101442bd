"""`generate --ray`: batches of studies as tasks, which Ray runs again if their node is lost."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import pickle
import warnings
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from .._engine import MAX_BATCH
from ..api.model import Model
from ..errors import BackendError, ImageError, RatchetError
from ..report import Report
from .extras import require_extra

_Marks: TypeAlias = "list[tuple[int, int, int] | None]"
_HEAD_BYTES = 1 << 16


class Cluster:
    """Joins a running cluster and never starts one, since a new head node calls other hosts."""

    def __init__(self, model: Model) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        require_extra("--ray", "ray")
        import ray

        try:
            ray.init("auto", logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError:
            raise BackendError(
                "no Ray cluster was found. Run this on one of its nodes, after `ray start`, "
                "and set RAY_ADDRESS if there are several."
            ) from None
        self._model = pickle.dumps(model)
        self._needs = ("CPU", model.threads) if model.backend == "cpu" else ("GPU", 1)
        if not self._count_workers():
            raise BackendError(
                f"no node of the Ray cluster has the {self._needs[1]} {self._needs[0]} that a "
                "worker needs. Add one, or change --threads or --backend."
            )
        needs: dict[str, Any] = {f"num_{self._needs[0].lower()}s": self._needs[1]}
        self._task = ray.remote(max_calls=0, **needs)(_write)  # workers stay, with their model

    def generate_many(
        self, studies: list[list[Path]], options: Mapping[str, Any]
    ) -> Iterator[Report | ImageError]:
        """In order, with two batches under way for each worker."""
        import ray

        pending: deque[Any] = deque()
        try:
            for start in range(0, len(studies), MAX_BATCH):
                batch = [(views, _marks(views)) for views in studies[start : start + MAX_BATCH]]
                pending.append(self._task.remote(self._model, Path.cwd(), batch, options))
                while len(pending) > 2 * self._count_workers():
                    yield from ray.get(pending.popleft())
            while pending:
                yield from ray.get(pending.popleft())
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise RatchetError(f"on the Ray cluster: {cause}") from None

    def _count_workers(self) -> int:
        import ray

        resource, amount = self._needs
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        return sum(int(n["Resources"].get(resource, 0)) // amount for n in nodes if n["Alive"])


def _marks(views: list[Path]) -> _Marks:
    """Sizes, times and first bytes: what every machine sees alike of a shared file."""
    marks: _Marks = []
    for view in views:
        try:
            status = view.stat()
            with view.open("rb") if view.is_file() else io.BytesIO() as file:  # never a pipe
                head = zlib.crc32(file.read(_HEAD_BYTES))
            marks.append((status.st_size, int(status.st_mtime), head))
        except OSError:
            marks.append(None)
    return marks


@functools.cache
def _loaded(pickled: bytes) -> Model:
    model: Model = pickle.loads(pickled)
    return model


def _write(
    model: bytes, folder: Path, batch: list[tuple[list[Path], _Marks]], options: Mapping[str, Any]
) -> list[Report | ImageError]:
    warnings.simplefilter("ignore")  # pydicom's quote attributes, and Ray keeps a worker's output
    with contextlib.suppress(OSError):  # absolute paths do without it
        os.chdir(folder)
    # Under the same path, this machine may hold another patient's image.
    is_same = [_marks(views) == marks for views, marks in batch]
    studies = [views for (views, _), same in zip(batch, is_same, strict=True) if same]
    results = _loaded(model).generate_many(studies, errors="return", **options)
    return [
        next(results) if same else _not_shared(views)
        for (views, _), same in zip(batch, is_same, strict=True)
    ]


def _not_shared(views: list[Path]) -> ImageError:
    return ImageError(
        f"{', '.join(map(str, views))}: is missing or different on {os.uname().nodename}. "
        "Mount the archive at the same path on every node."
    )
