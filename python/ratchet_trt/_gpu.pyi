from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._engine import Accelerator

_T = TypeVar("_T")

class _BoundNetwork(Protocol):
    def can_capture(self, stream: int) -> bool: ...
    def enqueue(self, stream: int) -> bool: ...

def describe_device(device: int) -> tuple[str, int, int, int]: ...
def call_on_device(device: int, function: Callable[[], _T]) -> _T: ...
def make_accelerator(
    device: int,
    bind: Callable[[str, dict[str, tuple[int, str, tuple[int, ...]]]], _BoundNetwork],
) -> Accelerator: ...
def read_memory(address: int, size: int, stream: int) -> NDArray[np.uint8]: ...
