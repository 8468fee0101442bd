"""The table of `generate --csv`, with a row for each study."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..base.atomic import replacing
from ..data.dicom_folder import read_dicom_header
from ..data.findings import gravity_of
from ..report import DRAFT_NOTICE

AddRow = Callable[[Sequence[Path], Mapping[str, Any]], None]  # a study's views, and its JSON

_FIRST_COLUMNS = ("accession", "patient_id", "input", "urgency", "gravest")
_PRESENT, _NOT_JUDGED = 200, 100  # a mere doubt has its percentage
_NEED_A_LOOK = ("nothing_ruled_out", "unnamed_abnormality", "contradicted", "unreported_finding")
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")
# Where semicolons divide the columns, a spreadsheet starts a cell after each, quoted or not.
_FORMULA_WITHIN = re.compile(r"(?<=[;\t])(?=[\s\"]*[=+\-@])")


@contextlib.contextmanager
def worklist(path: Path, findings: Sequence[str]) -> Iterator[AddRow]:
    """It appears only when it is whole, so that no study can be missing from it unnoticed."""
    if path.exists() and not _is_worklist(path):
        raise ValueError(f"{path} holds something other than a worklist. Choose another.")
    by_finding = [f"{name}{suffix}" for name in findings for suffix in ("", "_state")]
    columns = [*_FIRST_COLUMNS, *by_finding, "warnings", "text", "error", "notice"]
    if len(set(columns)) < len(columns):
        raise ValueError("one of the model's findings has the name of a worklist's own column.")
    # The byte order mark is how Excel knows UTF-8.
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        table = csv.writer(file)
        table.writerow(map(_as_text, columns))

        def add(views: Sequence[Path], record: Mapping[str, Any]) -> None:
            row = _row(views, record)
            table.writerow(_as_text(row.get(name, "")) for name in columns)

        yield add


def _is_worklist(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.readline(100)
    return not start or ",".join(_FIRST_COLUMNS).encode() in start


def _row(views: Sequence[Path], record: Mapping[str, Any]) -> dict[str, Any]:
    header = next(filter(None, map(read_dicom_header, views)), None)
    observations, warnings = record.get("observations", ()), record.get("warnings", ())
    urgency, gravest = max(map(_urgency, observations), default=(0, ""))
    if not observations or any(warning["code"] in _NEED_A_LOOK for warning in warnings):
        urgency = max(urgency, _NOT_JUDGED)
    return {
        **({"accession": header.accession, "patient_id": header.patient} if header else {}),
        "input": record["input"],
        "urgency": urgency,
        "gravest": gravest,
        **{seen["name"]: f"{seen['probability']:.4f}" for seen in observations},
        **{f"{seen['name']}_state": seen["state"] for seen in observations},
        "warnings": " ".join(dict.fromkeys(warning["code"] for warning in warnings)),
        "text": " ".join(record.get("text", "").split()),
        "error": record.get("error", ""),
        "notice": DRAFT_NOTICE,
    }


def _urgency(seen: Mapping[str, Any]) -> tuple[int, str]:
    """A harmless finding that is present comes after a likely grave one."""
    gravity = gravity_of(seen["name"])
    if seen["state"] == "present":
        return (_PRESENT + gravity if gravity else 1), seen["name"]
    if seen["state"] == "uncertain" and gravity:
        return min(1 + round(100 * seen["probability"]), _NOT_JUDGED - 1), seen["name"]
    return 0, ""


def _as_text(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running it."""
    text = _FORMULA_WITHIN.sub("'", re.sub(r"[\r\n]+", " ", str(value)))
    return f"'{text}" if _FORMULA.match(text) else text
