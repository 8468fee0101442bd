"""The rows of an Excel workbook."""

from __future__ import annotations

import importlib.util
import io
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .cells import as_text
from .records import Lacks, Rows
from .study import DataError
from .tables import ROWS_ABOVE_HEADER, check_header


def workbook_rows(data: bytes, file: Path, lacks: Lacks) -> Rows:
    """Of the one sheet that has the needed columns."""
    found, seen = [], set[str]()
    for title, rows in _sheets(data, file):
        for number, names in enumerate(rows[:ROWS_ABOVE_HEADER], 1):
            seen.update(names)
            if not lacks(names):
                found.append((title, number, rows))
                break
    if not found:
        missing = lacks(seen) or "both the image and the report"
        raise DataError(f"{file}: expected a sheet with a column for {missing}")
    if len(found) > 1:
        titles = ", ".join(repr(title) for title, _, _ in found)
        raise DataError(f"{file}: the sheets {titles} all list studies. Keep one, or join them")

    title, header_row, rows = found[0]
    header = rows[header_row - 1]
    check_header(header, f"{file}, row {header_row}")
    for number, row in enumerate(rows[header_row:], header_row + 1):
        if any(row) and row != header:
            cells = map(as_text, row[: len(header)])
            yield f"{file}, row {number}", dict(itertools.zip_longest(header, cells, fillvalue=""))


def _sheets(data: bytes, file: Path) -> Iterator[tuple[str, list[list[str]]]]:
    if importlib.util.find_spec("openpyxl") is None:
        raise DataError(f"{file} is a workbook. Save it as CSV, or run: pip install openpyxl")
    import openpyxl

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and the like
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # exporters state them wrongly, and rows would be lost
            read = [(s.title, [[*map(_text, row)] for row in s.values]) for s in sheets]
    except Exception as error:  # the library has no class of its own
        raise DataError(
            f"{file} cannot be read as an xlsx workbook ({type(error).__name__}); save it as CSV"
        ) from None
    yield from read


def _text(value: Any) -> str:
    """A number of over 15 digits is written as a spreadsheet shows it, since it has lost some."""
    if isinstance(value, int | float) and abs(value) >= 1e15:
        return f"{value:.5E}"
    return "" if value is None else str(value).strip()
