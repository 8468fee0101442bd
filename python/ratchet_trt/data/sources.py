"""Recognises a source by its content and reads its rows."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..base.text_files import NOT_UNICODE, decode
from . import open_i
from .records import Lacks, Record, Rows, missing_column, read_record
from .study import DataError, split_named
from .tables import table_rows
from .workbooks import workbook_rows

_MANIFEST_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_MIMIC_FILE = re.compile(r"MIMIC_AP_PA_(train|validate|test)\.csv")
_parse_json = functools.partial(json.loads, parse_float=str)  # so that an ID of 2.1E+15 shows


def read_records(
    source: Path, needs_image: bool = True, findings: Sequence[str] = ()
) -> Iterator[Record]:
    """A column may be named after one of `findings`, beside those with a fixed name."""
    lacks = functools.partial(missing_column, image=needs_image, findings=findings)
    with naming_unreadable(source):
        for file in _files(source) if source.is_dir() else [source]:
            mimic = _MIMIC_FILE.fullmatch(file.name)
            defaults = {"split": mimic[1], "view": "frontal"} if mimic else {}
            for place, row in _rows(file, lacks):
                yield read_record(row, place, defaults, findings)


@contextlib.contextmanager
def naming_unreadable(source: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {error.filename or source}: {error.strerror}") from None


def text_of(data: bytes, file: Path) -> str:
    try:
        return re.sub("\r\n?", "\n", decode(data))
    except UnicodeDecodeError:
        raise DataError(f"{file} {NOT_UNICODE}") from None


def _files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    if mimic := [file for file in files if _MIMIC_FILE.fullmatch(file.name)]:
        return mimic
    manifests = [file for file in files if file.suffix.lower() in _MANIFEST_SUFFIXES]
    manifests = manifests or [file for file in files if file.suffix.lower() == ".xlsx"]
    if len(manifests) > 1:
        names = ", ".join(file.name for file in manifests[:5])
        raise DataError(f"{folder} holds several manifests ({names}); name the one to read")
    found = manifests or sorted([*folder.glob("[!.]*.xml"), *folder.glob("*/[!.]*.xml")])
    if not found:
        raise DataError(f"{folder} holds no manifest (.jsonl, .json or .csv) and no Open-i XML")
    return found


def _rows(file: Path, lacks: Lacks) -> Rows:
    if tarfile.is_tarfile(file):
        return open_i.archive_rows(file)
    data = file.read_bytes()
    if data.startswith(b"PK\x03\x04"):
        return workbook_rows(data, file, lacks)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{file} is an old or locked workbook; save the sheet as xlsx or CSV")
    text = text_of(data, file)
    if re.match(r"\s*<", text):
        return iter([(str(file), open_i.row_of(data, str(file)))])
    return (_json_rows if re.match(r"\s*[\[{]", text) else table_rows)(text, file, lacks)


def _json_rows(text: str, file: Path, lacks: Lacks) -> Rows:
    """JSON Lines, a list of studies, or R2Gen's lists of studies by split."""
    rows = [row for line, value in _json_values(text, file) for row in _unpack(value, file, line)]
    for place, row in rows:
        if not isinstance(row, dict):
            raise DataError(f"{place}: expected an object, found a {type(row).__name__}")
    if rows and (missing := lacks({name for _, row in rows for name in row})):
        raise DataError(f"{rows[0][0]}: no field holds {missing}")
    yield from rows


def _json_values(text: str, file: Path) -> list[tuple[int, Any]]:
    """One document, or else one on each line."""
    line = 0
    try:
        try:
            return [(1, _parse_json(text))]
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        values = []
        for line, content in enumerate(text.split("\n"), 1):
            if content.strip():
                values.append((line, _parse_json(content)))
        return values
    except json.JSONDecodeError as error:
        at = line or error.lineno
        raise DataError(f"{file}, line {at}: not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise DataError(f"{file}, line {line or 1}: not valid JSON (too deep or long)") from None


def _unpack(value: Any, file: Path, line: int) -> Rows:
    if isinstance(value, list):
        for number, row in enumerate(value, 1):
            yield f"{file}, entry {number}", row
    elif isinstance(value, dict) and all(
        split_named(name) and isinstance(rows, list) for name, rows in value.items()
    ):
        for split, rows in value.items():
            for number, row in enumerate(rows, 1):
                in_split = {**row, "split": split} if isinstance(row, dict) else row
                yield f"{file}, {split} entry {number}", in_split
    else:
        yield f"{file}, line {line}", value
