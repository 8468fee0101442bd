"""What a hierarchical model says beside its text, in words."""

from __future__ import annotations

from .report_data import ReportData


def assessment_lines(report: ReportData) -> list[str]:
    """Tags that missed their thresholds are left out: in plain text they would read as findings."""
    if report.abnormality is None:
        return []
    tags = "; ".join(" ".join(tag.split()) for tag in report.reported_tags or ())
    return [
        f"The model's probability that the study is abnormal: {report.abnormality:.0%}",
        f"The model's tags: {tags or 'none'}",
    ]
