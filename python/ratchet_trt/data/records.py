"""One row of any source, and what its fields mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from .cells import as_identifier, as_list, as_text
from .sections import sections
from .study import DataError, Split, View, split_named

Rows = Iterator[tuple[str, Any]]  # each with its place
Lacks = Callable[[Iterable[str]], "str | None"]  # as `missing_column`

# Column names without case, spaces or punctuation. Where a row has several, the first here wins.
_STUDY = ("studyid", "study", "accession", "id")
_PATIENT = ("patientid", "patient", "subjectid", "mrn")
_SPLIT = ("split", "subset")
_IMAGE = ("imagepath", "dicompath", "path", "images", "image", "file")
_VIEW = ("view", "viewposition", "projection")
_FINDINGS = ("findings",)
_IMPRESSION = ("impression",)
_REPORT = ("report", "reports", "text")
_TAGS = ("mesh", "tags")
_MTI = ("mti", "mtitags")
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


def missing_column(names: Iterable[str], image: bool) -> str | None:
    """What a row with these columns lacks to describe a study, in words."""
    keys = {_key(name) for name in names}
    if image and keys.isdisjoint(_IMAGE) and not any(map(_ONE_OF_SEVERAL_IMAGES.fullmatch, keys)):
        return "the image (image, images, file or path)"
    if keys.isdisjoint(_FINDINGS + _IMPRESSION + _REPORT):
        return "the report (findings, impression, report or text)"
    return None


def read_record(row: Mapping[str, Any], place: str, defaults: Mapping[str, str]) -> Record:
    fields = {**defaults, **_by_key(row)}
    try:
        images = dict(_images(fields))
        first_image = next(iter(images), "")
        from_path = match.groupdict() if (match := _MIMIC_PATH.search(first_image)) else {}
        findings, impression = sections(_text(fields, _REPORT))
        study = as_identifier(_text(fields, _STUDY), "study")
        patient = as_identifier(_text(fields, _PATIENT), "patient")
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
        )
    except ValueError as error:
        raise DataError(f"{place}: {error}") from None


@cache
def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _by_key(row: Mapping[str, Any]) -> dict[str, Any]:
    return {_key(name): value for name, value in row.items()}


def _value(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _text(fields: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return next(filter(None, (as_text(fields.get(name), name) for name in names)), "")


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
