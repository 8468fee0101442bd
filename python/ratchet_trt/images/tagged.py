"""One image of a study."""

from __future__ import annotations

from dataclasses import dataclass, field

from .arrays import Pixels


@dataclass(frozen=True, eq=False)
class TaggedPixels:
    """A picture, and what its DICOM header says of it: in upper case, or "" where it is silent."""

    pixels: Pixels = field(repr=False)
    modality: str = ""
    body_part: str = ""
    view_position: str = ""
    presentation_intent: str = ""
    patient_age: str = ""
