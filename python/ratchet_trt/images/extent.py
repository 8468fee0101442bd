"""How large a file's picture is, by its header alone."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Extent:
    pixels: int
    bytes_a_pixel: int
    file_bytes: int

    @property
    def kept_bytes(self) -> int:
        """The picture, once it is read."""
        return 4 * self.pixels

    @property
    def working_bytes(self) -> int:
        """What the hungriest decoder holds besides, while it reads."""
        return self.pixels * (2 + 5 * self.bytes_a_pixel) + 3 * self.file_bytes
