"""The processes of one training run: a single one, or those that torchrun started."""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import functools
import os
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, distributed

from ..errors import BackendError

_LONGEST_WAIT = datetime.timedelta(days=1)  # while the leader reads every image, or validates
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Workers:
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (it is immutable)
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes files."""
        return self.rank == 0

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its mean over the processes, in one exchange."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.size
            distributed.all_reduce(flat)
            for tensor, part in zip(
                tensors, torch.split(flat, [t.numel() for t in tensors]), strict=True
            ):
                tensor.copy_(part.view_as(tensor))

    def fast_products(self) -> torch.autocast:
        """bfloat16, on a CPU that has a matrix unit for it."""
        return torch.autocast("cpu", torch.bfloat16, self.device.type == "cpu" and _has_amx())

    def share(self, batch_size: int) -> int:
        """This process's part of a batch."""
        return -(-batch_size // self.size)


@functools.cache
def _has_amx() -> bool:
    return "amx_bf16" in Path("/proc/cpuinfo").read_text()


@contextlib.contextmanager
def join_workers(device: str = "auto") -> Iterator[Workers]:
    chosen = _choose_device(device)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    else:
        _keep_freed_memory()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Workers(chosen)
        return
    backend = "nccl" if chosen.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_LONGEST_WAIT)
    try:
        yield Workers(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _choose_device(name: str) -> torch.device:
    gpus, index = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    if index >= gpus:
        raise BackendError(
            f"training needs GPU {index}, but PyTorch sees {gpus}. Start one process for each GPU, "
            "or use --device cpu."
        )
    return torch.device("cuda", index)


def _keep_freed_memory() -> None:
    """glibc returns large tensors to the kernel, and each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
