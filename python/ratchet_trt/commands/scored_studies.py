"""What `evaluate` and `calibrate` share: finding the studies, and writing their reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..api.model import Model
from ..base.terminal import complain
from ..errors import ImageError
from ..report import Report
from .progress import Progress

if TYPE_CHECKING:
    from ..data import Collection, Study

DataArgument = Annotated[
    Path, typer.Argument(help="A manifest, an export of a RIS, or a known layout.")
]
ImagesOption = Annotated[
    Path | None,
    typer.Option(
        help="The images' folder, or where their paths start.", show_default="beside DATA"
    ),
]


def read_studies(data: Path, images: Path | None, model: Model) -> Collection:
    """Names all that it leaves out."""
    from ..data import read_collection

    collection = read_collection(data, images, findings=model.observations)
    complain(collection.summary())
    for path in collection.missing_images:
        complain(f"warning: {path}: the image is missing.")
    for name in collection.left_out if collection.is_a_sites_table else ():
        complain(f"warning: row {name}: it has no report or label, or no image.")
    for name, reason in collection.unmatched_rows.items():
        complain(f"warning: row {name}: {reason}.")
    for path, reason in collection.unmatched_images.items():
        complain(f"warning: {path}: {reason}.")
    return collection


def write_reports(
    model: Model, studies: Sequence[Study], options: dict[str, Any]
) -> Iterator[Report | ImageError]:
    views = [[image.path for image in study.images] for study in studies]
    # The collection vouches for its images, and a score must not leave out the hard ones.
    results = model.generate_many(views, errors="return", strict=False, **options)
    with Progress("Writing reports", len(studies)) as progress:
        for study, result in zip(studies, results, strict=True):
            if isinstance(result, ImageError):
                progress.clear()
                complain(f"error: study {study.id}: {result}")
            yield result
            progress.advance()
