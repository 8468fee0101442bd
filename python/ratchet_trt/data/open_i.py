"""The XML in which Open-i publishes IU X-ray's reports."""

from __future__ import annotations

import re
import tarfile
import zlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .records import Rows
from .study import DataError

_IMAGE_ID = re.compile(r"CXR(\d+)_(?:\d+_)?(IM-[\d-]+)")


def dicom_names(image_id: str) -> list[str]:
    """Where NLMCXR_dcm.tgz has an image, and its name without that folder."""
    match = _IMAGE_ID.fullmatch(image_id)
    return [match.expand(name) for name in (r"\1/\1_\2.dcm", r"\1_\2.dcm")] if match else []


def archive_rows(file: Path) -> Rows:
    try:
        with tarfile.open(file) as archive:
            reports = {
                member.name: content.read()
                for member in archive
                if Path(member.name).match("[!.]*.xml")
                and member.isfile()
                and (content := archive.extractfile(member))
            }
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise DataError(f"{file} is a damaged archive ({error}); download it again") from None
    for name in sorted(reports):
        place = f"{file}, {name!r}"
        yield place, row_of(reports[name], place)


def row_of(xml: bytes, place: str) -> dict[str, Any]:
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError as error:
        raise DataError(f"{place}: not valid XML ({error})") from None
    identifier = root.find("uId")
    if identifier is None:
        raise DataError(f"{place}: not a report from Open-i, which would have a <uId>")
    return {
        "id": identifier.get("id"),
        "findings": root.findtext(".//AbstractText[@Label='FINDINGS']"),
        "impression": root.findtext(".//AbstractText[@Label='IMPRESSION']"),
        "mesh": [tag.text for tag in root.iterfind(".//MeSH/major") if tag.text],
        "mti": [tag.text for tag in root.iterfind(".//MeSH/automatic") if tag.text],
        "images": [image.get("id", "") for image in root.iter("parentImage")],
    }
