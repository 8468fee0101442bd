"""Joins rows into studies, finds their images and keeps the splits apart."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .dicom_folder import DicomFolder
from .image_files import ImageFiles
from .records import Record
from .sources import read_records
from .study import Collection, DataError, Image, Split, Study


def read_collection(
    source: Path, images: Path | None = None, *, findings: Sequence[str] = ()
) -> Collection:
    """Reads a manifest, Open-i's XML, R2Gen's annotation.json or RATCHET's MIMIC-CXR tables.

    Relative image paths start at `images`, or else beside the source or in `images/` there. A table
    that names no images is joined to the DICOM files there, by accession number. `findings` are
    further names for a column of labels.
    """
    records = _join(read_records(source, findings=findings))
    if not records:
        raise DataError(f"{source} holds no studies")
    if images is not None and not os.path.isdir(images):
        raise DataError(f"{images} is not a folder of images")
    beside = source if source.is_dir() else source.parent
    files = ImageFiles([images] if images else [beside, beside / "images"])
    is_export = records[0].accession is not None
    dicom = DicomFolder(images or beside, source) if is_export else None
    has_own_splits = any(record.split for record in records)
    has_tags = any(record.tags for record in records)
    has_mti = any(record.mti for record in records)

    studies, left_out, missing = [], [], []
    first_seen: dict[str, tuple[Split, str]] = {}
    unmatched: dict[str, str] = {}
    for record in records:
        headers = dicom.take(record.accession or "", record.patient) if dicom else []
        if isinstance(headers, str):
            unmatched[record.id] = headers
            continue
        record.patient = headers[0].patient or record.patient if headers else record.patient
        patient = record.patient or record.id
        if has_own_splits and not record.split:
            raise DataError(f"{record.place}: no split, though other studies have one")
        split = record.split or _split_of(patient)
        _keep_apart(f"patient {patient!r}", split, record.place, first_seen)
        found = [Image(header.path) for header in headers]
        for name, view in record.images.items():
            if path := files.find(name, record.place):
                _keep_apart(f"image {os.path.realpath(path)!r}", split, record.place, first_seen)
                found.append(Image(path, view, record.marks.get(name, ())))
            else:
                missing.append(name)
        if found and (record.findings or record.impression or record.labels):
            sections = record.findings, record.impression
            tags = record.tags if has_tags else None
            mti = record.mti if has_mti else None
            studies.append(
                Study(
                    record.id,
                    patient,
                    split,
                    tuple(found),
                    *sections,
                    tags,
                    mti,
                    record.labels,
                    record.traits,
                )
            )
        else:
            left_out.append(record.id)

    if not studies and unmatched:
        name, reason = next(iter(unmatched.items()))
        raise DataError(
            f"{source}: no row has an image in {images or beside}. Of row {name}: {reason}. "
            "Give the folder of DICOM as --images"
        )
    if not studies:
        hint = f". Missing images: {len(missing):,}, {files.advice(missing[0])}" if missing else ""
        raise DataError(f"{source}: no study has both a report and an image{hint}")
    paths = tuple(map(files.expected, missing))
    return Collection(
        tuple(studies),
        paths,
        tuple(left_out),
        has_own_splits,
        is_a_sites_table=is_export or not any(s.findings or s.impression for s in studies),
        unmatched_rows=unmatched,
        unmatched_images=dicom.left_over() if dicom else {},
    )


def _join(records: Iterable[Record]) -> list[Record]:
    """One record a study. Its later rows may repeat a field or leave it blank."""
    studies: dict[str, Record] = {}
    for record in records:
        study = studies.setdefault(record.id, record)
        study.images.update(record.images)
        study.marks.update(record.marks)
        study.traits = record.traits | study.traits
        for name, label in record.labels.items():
            if study.labels.setdefault(name, label) != label:
                raise DataError(
                    f"{record.place}: study {record.id!r} differs in its {name} from {study.place}"
                )
        for name in ("patient", "split", "findings", "impression", "tags", "mti"):
            known, given = getattr(study, name), getattr(record, name)
            if known and given and str(known).split() != str(given).split():
                raise DataError(
                    f"{record.place}: study {record.id!r} differs in its {name} from {study.place}"
                )
            setattr(study, name, known if known or given is None else given)
    return list(studies.values())


def _split_of(patient: str) -> Split:
    """80, 10 and 10%. By hash, so that no patient changes sides when studies are added."""
    tenth = int(hashlib.sha256(patient.encode(errors="replace")).hexdigest(), 16) % 10
    return "test" if tenth == 0 else "val" if tenth == 1 else "train"


def _keep_apart(what: str, split: Split, place: str, seen: dict[str, tuple[Split, str]]) -> None:
    first_split, first_place = seen.setdefault(what, (split, place))
    if first_split != split:
        raise DataError(
            f"{place}: {what} is in {split} here and in {first_split} at {first_place}."
            " That would inflate the scores; keep each patient in one split"
        )
