"""The words of a report, as the text scores count them and as rules match them."""

from __future__ import annotations

import re

_LIST_NUMBER = re.compile(r"1\. |\.?( [2-5]\. )")
_PUNCTUATION = re.compile(r"""[.,?;*!%^&_+():<=>@\[\]{}"'/\\]""")


def r2gen_clean(report: str) -> str:
    """As R2Gen does: lower case, no list numbers or punctuation, and each full stop a word."""
    text = re.sub(r"\.+", ".", " ".join(report.split()))
    text = _LIST_NUMBER.sub(lambda number: ". " if number[1] else "", text)
    sentences = (_PUNCTUATION.sub("", sentence) for sentence in text.lower().split(". "))
    return " ".join(f"{' . '.join(sentences)} .".split()) if text else ""


def any_of(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{alternatives})\b")
