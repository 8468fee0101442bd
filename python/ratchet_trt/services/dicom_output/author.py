"""The model, as a result names it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ...api.model import Model


@dataclass(frozen=True)
class Author:
    name: str
    checksum: str
    """Tells apart the models that share a name."""
    cautions: str

    @classmethod
    def of(cls, model: Model, file: Path) -> Author:
        name = str(model.card.get("name", "")).strip() or file.stem
        cautions = (str(model.card.get(key, "")) for key in ("intended_use", "limits"))
        return cls(name, model.checksum, " ".join(cautions).strip())

    def __str__(self) -> str:
        return f"{self.name} ({self.checksum})"
