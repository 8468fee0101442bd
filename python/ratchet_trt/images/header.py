"""DICOM attributes, as writers leave them: absent, empty, in lower case or with decimal commas."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import re
import zlib
from typing import IO, BinaryIO, cast

import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

_MAX_DEFLATED_HEADER = 4 << 20
_LAST_DUMMY_DATE = "19700101"  # an anonymiser may give every date this value, or an earlier one
MANUFACTURER = "ratchet_trt"  # our own output is known by this, so it must never change
# Anonymisers and templates reuse UIDs, and two patients must never share a report.
_STUDY = (
    *("StudyInstanceUID", "PatientID", "PatientName", "IssuerOfPatientID", "PatientBirthDate"),
    *("PatientSex", "StudyDate", "AccessionNumber"),
)

# SNOMED codes, each beside its older form, as the defined terms of BodyPartExamined and
# ViewPosition. A code's meaning is free text, and may be in any language.
_TERMS = {
    code: term
    for term, codes in {
        "CHEST": ("816094009", "51185008", "T-D3000", "39607008", "T-28000"),
        "AP": ("399348003", "R-10206"),
        "PA": ("272479007", "R-40888", "R-10214"),
        "LL": ("399173006", "R-10236"),
        "RL": ("399198007", "R-10232"),
        "LATERAL": ("399067008", "R-102CD"),
    }.items()
    for code in codes
}


def read_header(file: IO[bytes]) -> Dataset:
    """The attributes before the pixel data, on which no memory is spent."""
    if is_deflated(file):
        # pydicom would inflate the whole file.
        start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), _MAX_DEFLATED_HEADER)
        return pydicom.dcmread(io.BytesIO(start), force=True, stop_before_pixels=True)
    file.seek(0)
    return pydicom.dcmread(file, force=True, stop_before_pixels=True)


def is_deflated(file: IO[bytes]) -> bool:
    """Leaves the file at the start of its dataset."""
    stream = cast(BinaryIO, file)
    read_preamble(stream, force=True)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    return bool(meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian)


def written(dataset: Dataset, keyword: str) -> str:
    """A value as text. It bypasses pydicom's checks, whose warnings quote it."""
    value = dataset.get_item(keyword).value if keyword in dataset else None
    if isinstance(value, MultiValue):
        value = "\\".join(map(str, value))
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    return "" if value is None else str(value).strip("\0 ")


def study_identity(dataset: Dataset) -> tuple[str, ...]:
    """What all views of one study agree in. A name's empty last parts do not count."""
    return tuple(written(dataset, keyword).rstrip("^=") for keyword in _STUDY)


def text(dataset: Dataset, keyword: str) -> str:
    """The first value, in upper case."""
    return written(dataset, keyword).partition("\\")[0].strip().upper()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """The values of a decimal or integer string, as far as they are numbers."""
    values = []
    with contextlib.suppress(ValueError):
        for part in written(dataset, keyword).replace(",", ".").split("\\"):
            values.append(float(part))
    return list(itertools.takewhile(math.isfinite, values))


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def presentation_intent(dataset: Dataset) -> str:
    kind = uid.UID(text(dataset, "SOPClassUID"), validation_mode=pydicom.config.IGNORE)
    is_raw = kind.name.endswith("For Processing")
    return "FOR PROCESSING" if is_raw else text(dataset, "PresentationIntentType")


def patient_age(dataset: Dataset) -> str:
    """As PatientAge has it, or else from the dates."""
    days = (
        text(dataset, f"{kind}Date") for kind in ("PatientBirth", "Study", "Acquisition", "Content")
    )
    born, *taken = (re.sub(r"[./-]", "", day) for day in days)
    day = next(filter(None, taken), "")
    stated = text(dataset, "PatientAge")
    has_dates = re.fullmatch(r"[0-9]{8} [0-9]{8}", f"{born} {day}") and born <= day
    if re.search("[1-9]", stated) or not has_dates or born == day <= _LAST_DUMMY_DATE:
        return stated
    return f"{(int(day) - int(born)) // 10_000:03}Y"


def body_part(dataset: Dataset) -> str:
    return text(dataset, "BodyPartExamined") or _coded(dataset, "AnatomicRegionSequence")


def view_position(dataset: Dataset) -> str:
    return text(dataset, "ViewPosition") or _coded(dataset, "ViewCodeSequence")


def _coded(dataset: Dataset, keyword: str) -> str:
    items = dataset.get(keyword)
    if not items or not isinstance(items[0], Dataset):
        return ""
    return _TERMS.get(text(items[0], "CodeValue")) or text(items[0], "CodeMeaning")
