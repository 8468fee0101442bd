"""Recognises a source by its content and reads its rows."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import charset_normalizer

from .records import Record, missing_column, read_record
from .study import DataError, split_named

Rows = Iterator[tuple[str, Any]]  # each with its place

_MANIFEST_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_MIMIC_FILE = re.compile(r"MIMIC_AP_PA_(train|validate|test)\.csv")
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20


def read_records(source: Path) -> Iterator[Record]:
    try:
        for file in _files(source) if source.is_dir() else [source]:
            mimic = _MIMIC_FILE.fullmatch(file.name)
            defaults = {"split": mimic[1], "view": "frontal"} if mimic else {}
            for place, row in _rows(file):
                yield read_record(row, place, defaults)
    except OSError as error:
        raise DataError(f"cannot read {error.filename or source}: {error.strerror}") from None


def _files(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    if mimic := [file for file in files if _MIMIC_FILE.fullmatch(file.name)]:
        return mimic
    manifests = [file for file in files if file.suffix.lower() in _MANIFEST_SUFFIXES]
    if len(manifests) > 1:
        names = ", ".join(file.name for file in manifests[:5])
        raise DataError(f"{folder} holds several manifests ({names}); name the one to read")
    found = manifests or sorted([*folder.glob("[!.]*.xml"), *folder.glob("*/[!.]*.xml")])
    if not found:
        raise DataError(f"{folder} holds no manifest (.jsonl, .json or .csv) and no Open-i XML")
    return found


def _rows(file: Path) -> Rows:
    if tarfile.is_tarfile(file):
        return _archive_rows(file)
    data = file.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{file} is a workbook or a zip archive; save the sheet as CSV")
    encodings = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
    decoded = charset_normalizer.from_bytes(data, cp_isolation=encodings).best()
    if decoded is None:
        raise DataError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    text = re.sub("\r\n?", "\n", str(decoded))
    if re.match(r"\s*<", text):
        return iter([(str(file), _open_i_row(data, str(file)))])
    return _json_rows(text, file) if re.match(r"\s*[\[{]", text) else _table_rows(text, file)


def _json_rows(text: str, file: Path) -> Rows:
    """JSON Lines, a list of studies, or R2Gen's lists of studies by split."""
    rows = [row for line, value in _json_values(text, file) for row in _unpack(value, file, line)]
    for place, row in rows:
        if not isinstance(row, dict):
            raise DataError(f"{place}: expected an object, found a {type(row).__name__}")
    if rows and (missing := missing_column({name for _, row in rows for name in row})):
        raise DataError(f"{rows[0][0]}: no field holds {missing}")
    yield from rows


def _json_values(text: str, file: Path) -> Iterator[tuple[int, Any]]:
    decoder, next_value = json.JSONDecoder(), re.compile(r"\S")
    line, start, end = 1, 0, 0
    while found := next_value.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # In JSON Lines, the parser notices an unclosed object only on the next line.
            at = line if error.colno == 1 and error.lineno == line + 1 else error.lineno
            raise DataError(f"{file}, line {at}: not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise DataError(f"{file}, line {line}: not valid JSON (too deep or too long)") from None
        yield line, value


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


def _table_rows(text: str, file: Path) -> Rows:
    delimiter, header_line, header = _find_header(text, file)
    named = [name.casefold() for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise DataError(f"{file}, line {header_line}: two columns are named {repeated[0]!r}")
    lines = itertools.islice(io.StringIO(text), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{file}, line {header_line + 1}"
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise DataError(
                    f"{place}: {len(cells)} cells under {len(header)} columns;"
                    f" put text that holds {delimiter!r} in double quotes"
                )
            if any(cells) and cells != header:
                yield place, dict(itertools.zip_longest(header, cells, fillvalue=""))
            place = f"{file}, line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise DataError(f"{place}: not valid CSV ({error}); check its quotes") from None


def _find_header(text: str, file: Path) -> tuple[str, int, list[str]]:
    """The delimiter, line and names of the header, which may follow a title or `sep=`."""
    top = list(itertools.islice(io.StringIO(text), _ROWS_ABOVE_HEADER))
    seen: set[str] = set()
    for (number, line), delimiter in itertools.product(enumerate(top, 1), _DELIMITERS):
        cells = csv.reader(
            [line[: csv.field_size_limit()].replace("\0", "")],
            delimiter=delimiter,
            skipinitialspace=True,
        )
        names = [name.strip() for name in next(cells)]
        if not missing_column(names):
            return delimiter, number, names
        seen.update(names)
    missing = missing_column(seen) or "both the image and the report"
    raise DataError(f"{file}, line 1: expected a header with a column for {missing}")


def _archive_rows(file: Path) -> Rows:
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
        yield place, _open_i_row(reports[name], place)


def _open_i_row(xml: bytes, place: str) -> dict[str, Any]:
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
