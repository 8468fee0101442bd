"""Arrays that a frozen network makes once for each image, mapped from disk."""

from __future__ import annotations

import hashlib
import itertools
import logging
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...base.atomic import replacing
from ...convert.hierarchical.networks import Hierarchical
from ...data import Study
from ...images import read_image
from ..distributed import Workers
from ..views import presence, some_of

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 8  # so that a CPU's cache holds their activations
_ROWS_PER_LINE = 1000


@dataclass(frozen=True)
class Cache:
    """Its file is named after all that it was made from, so a stale one is never read."""

    path: Path
    rows: NDArray[Any]
    workers: Workers

    @classmethod
    def of(
        cls,
        stem: Path,
        sources: Iterable[nn.Module | str],
        count: int,
        make: Callable[[range], Tensor],
        workers: Workers,
    ) -> Cache:
        path = stem.with_name(f"{stem.name}-{_digest(sources)}.npy")
        if workers.leads and not path.exists():
            with replacing(path) as partial:
                _fill(partial, stem.name, count, make)
        workers.wait()
        return cls(path, np.load(path, mmap_mode="r"), workers)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Sequence[int]) -> Tensor:
        """As float32 on the device. Bytes are pixels, and come back from 0 to 1."""
        values = torch.from_numpy(self.rows[list(rows)]).to(self.workers.device)
        return values / 255 if values.dtype == torch.uint8 else values.float()

    def through(
        self, name: str, module: nn.Module, function: Callable[[Tensor], Tensor], copies: int = 1
    ) -> Cache:
        """`function` of each row, several times over if it is random. It uses only `module`."""

        def make(rows: range) -> Tensor:
            return function(self[[row % len(self) for row in rows]]).half()

        sources: list[nn.Module | str] = [self.path.name, module.eval(), str(copies)]
        return Cache.of(self.path.with_name(name), sources, copies * len(self), make, self.workers)


def _digest(sources: Iterable[nn.Module | str]) -> str:
    digest = hashlib.sha256()
    for source in sources:
        if isinstance(source, str):
            digest.update(source.encode(errors="replace"))
        else:
            for tensor in source.state_dict().values():
                digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:12]


@torch.no_grad()
def _fill(path: Path, name: str, count: int, make: Callable[[range], Tensor]) -> None:
    store = None
    for first in range(0, count, _ROWS_AT_ONCE):
        if first % _ROWS_PER_LINE == 0:
            _log.info("%s %d/%d", name, first, count)
        torch.manual_seed(first)
        part = make(range(first, min(first + _ROWS_AT_ONCE, count))).cpu().numpy()
        if store is None:
            store = np.lib.format.open_memmap(path, "w+", part.dtype, (count, *part.shape[1:]))
        store[first : first + len(part)] = part
    assert store is not None, "there is always a study to learn from"
    store.flush()


def _identity(path: Path) -> str:
    status = path.stat()
    return f"{path.resolve()} {status.st_size} {status.st_mtime_ns}"


def as_bytes(pixels: Tensor) -> Tensor:
    return (pixels * 255).round().to(torch.uint8)


def lung_crops(network: Hierarchical, paths: Sequence[Path], stem: Path, workers: Workers) -> Cache:
    """Each image as the engine will crop it: [images, 1, rows, columns]."""

    def make(rows: range) -> Tensor:
        return as_bytes(network.crops([read_image(paths[row]) for row in rows]))

    sources: list[nn.Module | str] = [network.lungs.eval(), *map(_identity, paths)]
    return Cache.of(stem, sources, len(paths), make, workers)


@dataclass(frozen=True)
class Cropped:
    """Studies, and their images' crops in the same order."""

    studies: Sequence[Study]
    crops: Cache
    rows: list[range]  # of each study

    @classmethod
    def of(
        cls, network: Hierarchical, studies: Sequence[Study], stem: Path, workers: Workers
    ) -> Cropped:
        paths = [image.path for study in studies for image in study.images]
        starts = itertools.accumulate((len(study.images) for study in studies), initial=0)
        rows = [range(*pair) for pair in itertools.pairwise(starts)]
        return cls(studies, lung_crops(network, paths, stem, workers), rows)

    def by_image(self, values: Tensor) -> Tensor:
        """From one row for each study to one for each image."""
        return values.repeat_interleave(torch.tensor([len(rows) for rows in self.rows]), dim=0)

    def views_of(
        self, studies: Sequence[int], rng: random.Random | None = None
    ) -> tuple[list[int], Tensor]:
        """Their rows, of which `rng` leaves some out, and which views are present."""
        chosen = [some_of(self.rows[study], rng) for study in studies]
        return [row for rows in chosen for row in rows], presence(chosen).to(
            self.crops.workers.device
        )
