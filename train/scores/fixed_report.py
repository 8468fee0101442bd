"""The one report that scores best when it is given to every patient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from .tallies import Grams, bleu, count_grams


def best_fixed_report(cleaned: Sequence[str]) -> int:
    """The index of the report with the best BLEU-4 against all the others.

    A report's k-th use of an n-gram matches in every report that has it k times. Counting those
    once compares all pairs in linear time.
    """
    reports_with = Counter(use for text in cleaned for use in _uses(count_grams(text)))
    all_words = sum(len(text.split()) for text in cleaned)
    totals = np.zeros((len(cleaned), 9))
    for row, text in zip(totals, cleaned, strict=True):
        grams, matches = count_grams(text), [0] * 4
        for gram, k in _uses(grams):
            matches[len(gram) - 1] += reports_with[gram, k] - 1
        written = [order.total() * (len(cleaned) - 1) for order in grams]
        row[:] = *matches, *written, all_words - grams[0].total()
    return int(bleu(totals)[:, 3].argmax())


def _uses(grams: list[Grams]) -> Iterator[tuple[tuple[str, ...], int]]:
    return ((gram, k) for order in grams for gram, count in order.items() for k in range(count))
