"""What a trained model's card says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def limits_of(told: Sequence[str]) -> str:
    names = "; ".join(told) or "nothing"
    return f"It can report only: {names}. All else is stock text, never checked."


def inherited(card: Mapping[str, str], first: Mapping[str, str]) -> dict[str, str]:
    """The card of a fine-tuned model. What bound the first model binds this one."""
    return {
        **card,
        "source": f"Fine-tuned from '{first.get('name')}'",
        "data": f"{card['data']} Before that: {first.get('data')}",
        "licence": f"{card['licence']} Also: {first.get('licence')}",
    }
