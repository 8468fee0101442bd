"""One row of any source, and what its fields mean."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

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
_HEADING = re.compile(
    r"\b(findings?|impressions?|conclusions?|indications?|(?:clinical )?history|comparisons?"
    r"|technique|examination|recommendations?(?:\(s\))?|notification)\s*:"
    r"|^[ \t]*(findings?|impressions?|conclusions?)[ \t]*$",
    re.IGNORECASE | re.MULTILINE,
)
_ENDINGS = ("impression", "conclusion")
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
        return Record(
            place=place,
            id=_text(fields, _STUDY) or from_path.get("study") or first_image or place,
            patient=_text(fields, _PATIENT) or from_path.get("patient", ""),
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
    given = (_as_text(fields[name], name) for name in names if fields.get(name) is not None)
    return next(filter(None, given), "")


def _as_text(value: Any, what: str) -> str:
    if value != value:  # pandas writes NaN for an empty cell
        return ""
    if not isinstance(value, str | int | float):
        raise ValueError(f"expected text for {what}, found a {type(value).__name__}")
    return str(value).replace("\0", "").replace("\N{NO-BREAK SPACE}", " ").strip()


def _list(value: Any) -> list[Any]:
    """A list, or a cell that holds one: ["a", "b"], or a; b, or a | b, or one item a line."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*["'{\]]""", value):
        try:
            value = json.loads(value)
        except (RecursionError, ValueError):
            raise ValueError('a list is damaged; write it as ["a", "b"] or as a; b') from None
    if isinstance(value, str):
        return [item for item in re.split(r"[;|\n]", value) if item.strip()]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _tags(fields: Mapping[str, Any], names: tuple[str, ...]) -> tuple[str, ...] | None:
    tags = _value(fields, names)
    return None if tags is None else tuple(_as_text(tag, "a tag") for tag in _list(tags))


def _images(fields: Mapping[str, Any]) -> Iterator[tuple[str, View | None]]:
    if _text(fields, ("flagged",)).casefold() in ("true", "yes", "1"):
        return
    items, views = _list(_value(fields, _IMAGE)), _list(_value(fields, _VIEW))
    if len(views) != len(items):  # such as "PA and lateral", which describes the study
        views = [None] * len(items)
    for key, value in fields.items():
        if _ONE_OF_SEVERAL_IMAGES.fullmatch(key):
            items, views = items + _list(value), views + [key] * len(_list(value))
    for item, view in zip(items, views, strict=True):
        if isinstance(item, dict):
            inner = _by_key(item)
            if _value(inner, _IMAGE) is None:
                raise ValueError('an image has no "file" or "path"')
            yield from _images(inner)
        elif name := _as_text(item, "an image"):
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


def sections(report: str) -> tuple[str, str]:
    """The findings and the impression. Text just before the impression is the findings too."""
    opening, *rest = _HEADING.split(report)
    findings, impression = [], []
    for with_colon, alone, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        heading = _key(with_colon or alone)
        if heading.startswith("finding"):
            findings.append(text.strip())
        elif heading.startswith(_ENDINGS):
            impression.append(text.strip())
    # Before a history or a comparison stands a header, which may name the patient.
    opens_with_header = rest and not _key(rest[0] or rest[1]).startswith(_ENDINGS)
    if not findings and not opens_with_header and _key(opening) != "finalreport":  # MIMIC-CXR's
        findings = [opening.strip()]
    return " ".join(findings), " ".join(impression)
