"""A report's evidence as Secondary Capture images, which any viewer shows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset, uid

from ...evidence.attention import is_cropped, select, what_was_seen
from ...evidence.drawing import overlay, radiographs, with_findings
from ...evidence.page import by_concern
from ...images import ImageSource
from ...images.geometry import upright_orientation
from ...images.header import body_part, written
from ...report import DRAFT_NOTICE, Report
from .author import Author
from .instance import alert, new_instance, new_uid

_SERIES_NUMBER = 9002
_LONGEST_SIDE = 1024
_LEAST_WIDTH = 512  # for the caption
_MEANING = "Colour shows where the model looked. It is not a lesion's location."
_FINDINGS_MEANING = "Boxes and colour show findings coarsely, and can be wrong."
_INHERITED = ("BurnedInAnnotation", "LossyImageCompression")


def heat_maps(
    report: Report, views: Sequence[ImageSource], sources: Sequence[Dataset], author: Author
) -> dict[int, Dataset]:
    """One for each view that was read, by its index."""
    series, maps = new_uid(), {}
    for index, radiograph in enumerate(radiographs(report.views, views)):
        view = report.views[index]
        if view.grid is None:
            continue
        picture, legend = _drawn(report, index, radiograph)
        seen = what_was_seen(view) if is_cropped(view) else ""
        lines = DRAFT_NOTICE, *legend, seen, f"Model: {author}", alert(report)
        picture = _captioned(picture, "\n".join(filter(None, lines)))
        image = new_instance(uid.SecondaryCaptureImageStorage, "heat map", report, author)
        image.Modality, image.ConversionType = "OT", "WSD"
        image.SeriesInstanceUID, image.SeriesNumber = series, _SERIES_NUMBER
        image.InstanceNumber = index + 1
        image.set_pixel_data(np.asarray(picture), "RGB", 8, generate_instance_uid=False)
        _derive(image, sources[index], legend[0])
        maps[index] = image
    return maps


def _drawn(report: Report, index: int, radiograph: Image.Image) -> tuple[Image.Image, list[str]]:
    """With its legend. A model with observations shows those, and nothing of what is absent."""
    if not report.observations:
        return overlay(radiograph, select(report, image=index)), [_MEANING]
    shown = [seen for seen in by_concern(report) if seen.state != "absent" and seen.image == index]
    legend = [f"{number}. {seen}" for number, seen in enumerate(shown, 1)]
    return with_findings(radiograph, report, shown), [_FINDINGS_MEANING, *legend]


def _derive(image: Dataset, source: Dataset, meaning: str) -> None:
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    image.SourceImageSequence = [reference]
    image.ImageType = ["DERIVED", "SECONDARY"]
    image.DerivationDescription = f"{DRAFT_NOTICE} {meaning}"
    image.PatientOrientation = upright_orientation(source)
    if body_part(source) == "CHEST":
        image.BodyPartExamined = "CHEST"
    else:  # required unless the part is known to be unpaired
        image.Laterality = written(source, "Laterality")
    for keyword in _INHERITED:
        if value := written(source, keyword):
            setattr(image, keyword, value)


def _captioned(picture: Image.Image, caption: str) -> Image.Image:
    """The words go below the picture, where they hide nothing and outlast any export."""
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    width = max(picture.width, _LEAST_WIDTH)
    letter = width // 40
    height = picture.height + (letter + 4) * (caption.count("\n") + 2)
    canvas = Image.new("RGB", (width, height))
    canvas.paste(picture, ((width - picture.width) // 2, 0))
    corner = (letter // 2, picture.height + letter // 2)
    ImageDraw.Draw(canvas).text(corner, caption, "white", ImageFont.load_default(letter))
    return canvas
