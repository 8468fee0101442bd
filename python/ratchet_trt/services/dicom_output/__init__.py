"""A report as DICOM: a Structured Report and heat maps, in new series of the images' study."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.errors import BytesLengthException

from ...errors import ImageError
from ...images import ImageSource
from ...report import Report
from .author import Author
from .heat_map import heat_maps
from .instance import join_study, read_source
from .structured_report import structured_report

__all__ = ["Author", "DicomFiles", "write_dicom"]


@dataclass(frozen=True)
class DicomFiles:
    report: bytes
    heat_maps: dict[int, bytes]
    """By the index of each view that was read."""


def write_dicom(
    report: Report, views: Sequence[Path], author: Author, pictures: Sequence[ImageSource] = ()
) -> DicomFiles:
    """Each call makes new UIDs. Raises ImageError for a view that belongs to no DICOM study.

    `pictures` are the views, if they are decoded already.
    """
    # What identifies the study is copied as it is, even where it breaks the standard.
    with pydicom.config.disable_value_validation():
        try:
            sources = [read_source(view) for view in views]
            maps = heat_maps(report, pictures or views, sources, author)
            return DicomFiles(
                _encoded(structured_report(report, sources, author), sources[0]),
                {index: _encoded(image, sources[0]) for index, image in maps.items()},
            )
        except (NotImplementedError, BytesLengthException):  # pydicom's words for a damaged VR
            raise ImageError(
                f"{', '.join(map(str, views))}: its identifiers are damaged. Copy it again."
            ) from None


def _encoded(instance: Dataset, source: Dataset) -> bytes:
    join_study(instance, source)
    file = io.BytesIO()
    instance.save_as(file, enforce_file_format=True)
    return file.getvalue()
