"""What every source is read into."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ..errors import RatchetError

Split = Literal["train", "val", "test"]
View = Literal["frontal", "lateral"]

_SPLIT_SPELLINGS: dict[Split, str] = {
    "train": "train(ing)?",
    "val": "val|valid|validate|validation|dev|development",
    "test": "test(ing)?|hold.?out|held.?out",
}
_NAMED_IN_SUMMARY = 3


class DataError(RatchetError):
    """A collection of studies is missing, damaged or inconsistent."""


@dataclass(frozen=True)
class Mark:
    """A box that someone drew round a finding."""

    finding: str
    box: tuple[float, float, float, float]  # left, top, right and bottom, in the image's pixels


@dataclass(frozen=True)
class Image:
    path: Path
    view: View | None = None
    marks: tuple[Mark, ...] = ()


@dataclass(frozen=True)
class Study:
    id: str
    patient: str
    split: Split
    images: tuple[Image, ...]
    findings: str
    impression: str
    tags: tuple[str, ...] | None = None  # None where the source has no tags
    mti: tuple[str, ...] | None = None  # the Medical Text Indexer's, which Open-i has as well
    labels: Mapping[str, bool] = field(default_factory=dict, hash=False)  # without the unknown ones
    traits: dict[str, str] = field(default_factory=dict, compare=False)  # sex, age, view and device


@dataclass(frozen=True)
class Collection:
    studies: tuple[Study, ...]  # each has a report or a label, and at least one image that exists
    missing_images: tuple[Path, ...]
    left_out: tuple[str, ...]  # the ids of the studies with no report or no image
    has_own_splits: bool
    is_a_sites_table: bool = False  # it has labels or accession numbers, and not images and reports
    # Of a table that was joined to a folder of DICOM, each with the reason.
    unmatched_rows: Mapping[str, str] = field(default_factory=dict)
    unmatched_images: Mapping[Path, str] = field(default_factory=dict)

    def split(self, name: str) -> tuple[Study, ...]:
        wanted = split_named(name)
        if wanted is None:
            raise ValueError(f"the split must be train, val or test, not {name!r}")
        return tuple(study for study in self.studies if study.split == wanted)

    def summary(self) -> str:
        """One line for the terminal."""
        sizes = ", ".join(f"{len(self.split(name)):,} {name}" for name in get_args(Split))
        origin = "" if self.has_own_splits else ", split here by patient"
        is_split = self.has_own_splits or not self.is_a_sites_table
        parts = [f"{len(self.studies):,} studies" + (f" ({sizes}{origin})" if is_split else "")]
        if self.unmatched_rows:
            parts.append(f"rows with no image: {len(self.unmatched_rows):,}")
        if self.unmatched_images:
            parts.append(f"files with no row: {len(self.unmatched_images):,}")
        if self.left_out:
            parts.append(f"left out with no report or no image: {len(self.left_out):,}")
        if self.missing_images:
            names = [repr(str(path)) for path in self.missing_images[:_NAMED_IN_SUMMARY]]
            more = ", ..." if len(self.missing_images) > len(names) else ""
            parts.append(f"missing images: {len(self.missing_images):,} ({', '.join(names)}{more})")
        return "; ".join(parts)


def split_named(name: str) -> Split | None:
    for split, spellings in _SPLIT_SPELLINGS.items():
        if re.fullmatch(f"({spellings})(.?set)?", name.strip(), re.IGNORECASE):
            return split
    return None
