"""One row of any source, and what its fields mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .cells import as_identifier, as_list, as_text
from .findings import column_key, finding_named
from .labels import read_labels, read_marks
from .sections import sections
from .study import DataError, Mark, Split, View, split_named

Rows = Iterator[tuple[str, Any]]  # each with its place
Lacks = Callable[[Iterable[str]], "str | None"]  # as `missing_column`

# Column names without case, spaces or punctuation. Where a row has several, the first here wins.
_ACCESSION = ("accession", "accessionnumber", "accessionno", "accessionnr", "accno", "acc")
_STUDY = ("studyid", "study", "accession", "id")
_PATIENT = ("patientid", "patient", "subjectid", "mrn")
_SPLIT = ("split", "subset")
_IMAGE = ("imagepath", "dicompath", "path", "images", "image", "file")
_VIEW = ("view", "viewposition", "projection")
_FINDINGS = ("findings",)
_IMPRESSION = ("impression",)
_REPORT = ("report", "reports", "text", "reporttext")
_TAGS = ("mesh", "tags")
_MTI = ("mti", "mtitags")
_TRAITS = {
    "sex": ("sex", "patientsex", "gender", "patientgender"),
    "age": ("age", "patientage"),
    "view": _VIEW,
    "device": ("device", "manufacturer", "station", "stationname"),
}
_ONE_OF_SEVERAL_IMAGES = re.compile(r"frontal|lateral|image\d+")

_VIEW_SPELLINGS: dict[View, str] = {"frontal": r"front|pa\b|ap\b", "lateral": r"lat|ll\b|rl\b"}
_MIMIC_PATH = re.compile(r"\bp(?P<patient>\d{8})/s(?P<study>\d{8})/")


@dataclass
class Record:
    """What one row says about a study. Other rows may add to it."""

    place: str  # the file and line, for errors
    id: str
    patient: str
    split: Split | None
    findings: str
    impression: str
    tags: tuple[str, ...] | None
    mti: tuple[str, ...] | None
    images: dict[str, View | None] = field(default_factory=dict)
    labels: dict[str, bool] = field(default_factory=dict)
    marks: dict[str, tuple[Mark, ...]] = field(default_factory=dict)  # by image
    traits: dict[str, str] = field(default_factory=dict)
    accession: str | None = None  # in a table that names no images, which are found by this


def missing_column(names: Iterable[str], image: bool, findings: Sequence[str] = ()) -> str | None:
    """What a row with these columns lacks to describe a study, in words."""
    keys = {column_key(name) for name in names}
    if image and not _names_images(keys) and keys.isdisjoint(_ACCESSION):
        return "the image (image, images, file or path) or the accession number"
    has_labels = any(finding_named(key, findings) for key in keys)
    if keys.isdisjoint(_FINDINGS + _IMPRESSION + _REPORT) and not has_labels:
        return "the report (findings, impression, report or text) or a finding (such as effusion)"
    return None


def _names_images(keys: Iterable[str]) -> bool:
    return any(key in _IMAGE or _ONE_OF_SEVERAL_IMAGES.fullmatch(key) for key in keys)


def read_record(
    row: Mapping[str, Any], place: str, defaults: Mapping[str, str], other_findings: Sequence[str]
) -> Record:
    fields = {**defaults, **_by_key(row)}
    try:
        images = dict(_images(fields))
        first_image = next(iter(images), "")
        from_path = match.groupdict() if (match := _MIMIC_PATH.search(first_image)) else {}
        findings, impression = sections(_text(fields, _REPORT))
        study = as_identifier(_text(fields, _STUDY), "study")
        patient = as_identifier(_text(fields, _PATIENT), "patient")
        accession = None
        if not _names_images(fields) and not fields.keys().isdisjoint(_ACCESSION):
            study = accession = as_identifier(_text(fields, _ACCESSION), "accession number")
        return Record(
            place=place,
            id=study or from_path.get("study") or first_image or place,
            patient=patient or from_path.get("patient", ""),
            split=_split(_text(fields, _SPLIT)),
            findings=_text(fields, _FINDINGS) or findings,
            impression=_text(fields, _IMPRESSION) or impression,
            tags=_tags(fields, _TAGS),
            mti=_tags(fields, _MTI),
            images=images,
            labels=read_labels(fields, other_findings),
            marks=read_marks(fields.get("boxes"), list(images)),
            traits={name: text for name in _TRAITS if (text := _trait(fields, _TRAITS[name]))},
            accession=accession,
        )
    except ValueError as error:
        raise DataError(f"{place}: {error}") from None


def _by_key(row: Mapping[str, Any]) -> dict[str, Any]:
    return {column_key(name): value for name, value in row.items()}


def _value(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _text(fields: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return next(filter(None, (as_text(fields.get(name), name) for name in names)), "")


def _trait(fields: Mapping[str, Any], names: tuple[str, ...]) -> str:
    value = _value(fields, names)
    return as_text(value) if isinstance(value, str | int) else ""


def _tags(fields: Mapping[str, Any], names: tuple[str, ...]) -> tuple[str, ...] | None:
    tags = _value(fields, names)
    if tags is None:
        return None
    return tuple(filter(None, (as_text(tag, "a tag") for tag in as_list(tags))))


def _images(fields: Mapping[str, Any]) -> Iterator[tuple[str, View | None]]:
    if _text(fields, ("flagged",)).casefold() in ("true", "yes", "1"):
        return
    items, views = as_list(_value(fields, _IMAGE)), as_list(_value(fields, _VIEW))
    if len(views) != len(items):  # such as "PA and lateral", which describes the study
        views = [None] * len(items)
    for key, value in fields.items():
        if _ONE_OF_SEVERAL_IMAGES.fullmatch(key):
            items, views = items + as_list(value), views + [key] * len(as_list(value))
    for item, view in zip(items, views, strict=True):
        if isinstance(item, dict):
            inner = _by_key(item)
            if _value(inner, _IMAGE) is None:
                raise ValueError('an image has no "file" or "path"')
            yield from _images(inner)
        elif name := as_text(item, "an image"):
            yield name.replace("\\", "/"), _view(str(view))


def _view(name: str) -> View | None:
    for view, spellings in _VIEW_SPELLINGS.items():
        if re.match(spellings, name.strip(), re.IGNORECASE):
            return view
    return None


def _split(name: str) -> Split | None:
    split = split_named(name)
    if name and split is None:
        raise ValueError(f"the split must be train, val or test, not {name[:40]!r}")
    return split
