"""Reports without their images."""

from __future__ import annotations

from pathlib import Path

from .sections import sections
from .sources import naming_unreadable, read_records, text_of

_TABLES = (".jsonl", ".csv", ".tsv")


def read_training_reports(source: Path) -> list[tuple[str, str]]:
    """The findings and impression of each row of a manifest, .txt file in a folder, or line."""
    with naming_unreadable(source):
        if source.is_dir():
            files = [f for f in sorted(source.rglob("*")) if _is_report(f.relative_to(source))]
            reports = [sections(text_of(file.read_bytes(), file)) for file in files]
        elif source.suffix.lower() in _TABLES:
            records = read_records(source, needs_image=False)
            reports = [(r.findings, r.impression) for r in records if r.split in (None, "train")]
        else:
            reports = list(map(sections, text_of(source.read_bytes(), source).split("\n")))
    return [report for report in reports if any(report)]


def _is_report(name: Path) -> bool:
    return name.suffix.lower() == ".txt" and not any(part.startswith(".") for part in name.parts)
