"""The rows of a table, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import itertools
from pathlib import Path

from .cells import as_text
from .records import Lacks, Rows
from .study import DataError

_DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 20


def table_rows(text: str, file: Path, lacks: Lacks) -> Rows:
    delimiter, header_line, header = _find_header(text, file, lacks)
    check_header(header, f"{file}, line {header_line}")
    lines = itertools.islice(io.StringIO(text), header_line, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{file}, line {header_line + 1}"
    try:
        for row in reader:
            cells = list(map(as_text, row))
            if any(cells[len(header) :]):
                raise DataError(
                    f"{place}: {len(cells)} cells under {len(header)} columns;"
                    f" put text that holds {delimiter!r} in double quotes"
                )
            if any(cells) and [cell.strip() for cell in row] != header:
                yield place, dict(itertools.zip_longest(header, cells, fillvalue=""))
            place = f"{file}, line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise DataError(f"{place}: not valid CSV ({error}); check its quotes") from None


def check_header(header: list[str], place: str) -> None:
    named = [name.casefold() for name in header if name]
    if repeated := [name for name in named if named.count(name) > 1]:
        raise DataError(f"{place}: two columns are named {repeated[0]!r}")


def _find_header(text: str, file: Path, lacks: Lacks) -> tuple[str, int, list[str]]:
    """The delimiter, line and names of the header, which may follow a title or `sep=`.

    The delimiter is the one that yields the needed columns, so nothing rests on counting commas.
    """
    top = list(itertools.islice(io.StringIO(text), ROWS_ABOVE_HEADER))
    seen: set[str] = set()
    for (number, line), delimiter in itertools.product(enumerate(top, 1), _DELIMITERS):
        cells = csv.reader(
            [line[: csv.field_size_limit()].replace("\0", "")],
            delimiter=delimiter,
            skipinitialspace=True,
        )
        names = [name.strip() for name in next(cells)]
        if not lacks(names):
            return delimiter, number, names
        seen.update(names)
    missing = lacks(seen) or "both the image and the report"
    raise DataError(f"{file}, line 1: expected a header with a column for {missing}")
