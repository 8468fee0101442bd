"""A report as text, with all that must not be parted from it."""

from __future__ import annotations

from .report_data import DRAFT_NOTICE, ReportData


def as_text(report: ReportData) -> str:
    cautions = [DRAFT_NOTICE, *(f"WARNING: {_one_line(w.message)}" for w in report.warnings)]
    sections = {"FINDINGS": report.findings, "IMPRESSION": report.impression}
    if report.findings is None:
        sections = {"REPORT": report.text}
    if not report.text:
        sections = {"OBSERVATIONS": "\n".join(map(str, report.observations))}
    named = (f"{name}:\n{text.strip()}" for name, text in sections.items() if text)
    return "\n\n".join(["\n".join(cautions), *named])


def assessment_lines(report: ReportData) -> list[str]:
    """Of a hierarchical model. Tags that it did not report would read as findings here."""
    if report.abnormality is None:
        return []
    tags = "; ".join(map(_one_line, report.reported_tags or ()))
    return [
        f"The model's probability that the study is abnormal: {report.abnormality:.0%}",
        f"The model's tags: {tags or 'none'}",
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())
