"""What a trained model's card says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..convert.findings import Finding


def about_findings(findings: Sequence[Finding], validation_studies: int) -> dict[str, str]:
    if not findings:
        return {}
    names = ", ".join(finding.name.replace("_", " ") for finding in findings)
    return {
        "limits": f"It judges only these, and can rule out one that is there: {names}.",
        "calibration": f"On the {validation_studies:,} studies of its val split.",
    }


def inherited(card: Mapping[str, str], first: Mapping[str, str]) -> dict[str, str]:
    """The card of a fine-tuned model. What bound the first model binds this one."""
    return {
        **card,
        "source": f"Fine-tuned from '{first.get('name')}'",
        "data": f"{card['data']} Before that: {first.get('data')}",
        "licence": f"{card['licence']} Also: {first.get('licence')}",
    }
