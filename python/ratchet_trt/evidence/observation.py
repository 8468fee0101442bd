"""What a model judged of one finding."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .views import Box


@dataclass(frozen=True, eq=False)
class EvidenceMap:
    shares: NDArray[np.float32]
    """Each cell's share of the evidence."""
    grid: tuple[float, float, float, float]
    """Where the cells lie in the view. A second reader's differ from the attention's."""
    seen: Box


@dataclass(frozen=True)
class Observation:
    name: str
    probability: float
    """That the finding is there. The model's card says on which data it was calibrated."""
    state: Literal["present", "uncertain", "absent"]
    image: int
    """The index of the view that shows it best."""
    box: Box
    """Left, top, right and bottom in that view. It means nothing for a finding that is absent."""
    evidence: EvidenceMap | None = field(default=None, repr=False, compare=False)

    @property
    def label(self) -> str:
        return self.name.replace("_", " ").capitalize()

    @property
    def percent(self) -> str:
        """Rounding must not make a doubt look like none."""
        rounded = round(100 * self.probability)
        return "under 1%" if rounded < 1 else "over 99%" if rounded > 99 else f"{rounded}%"

    def __str__(self) -> str:
        return f"{self.label}: {self.state} ({self.percent})"

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("name", "probability", "state", "image", "box")}
