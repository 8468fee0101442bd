"""The one report that scores best when it is given to every patient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from .tallies import Grams, bleu, count_grams


class References:
    """Scores one text against every report at once.

    A text's k-th use of an n-gram matches in every report that has it k times. Counting those once
    makes each comparison independent of the number of reports.
    """

    def __init__(self, cleaned: Sequence[str]) -> None:
        self._reports_with = Counter(use for text in cleaned for use in _uses(count_grams(text)))
        self._reports, self._words = len(cleaned), sum(len(text.split()) for text in cleaned)

    def bleu4(self, cleaned: str, *, is_one_of_them: bool = False) -> float:
        grams, matches, own = count_grams(cleaned), [0] * 4, int(is_one_of_them)
        for gram, k in _uses(grams):
            matches[len(gram) - 1] += self._reports_with[gram, k] - own
        written = [order.total() * (self._reports - own) for order in grams]
        totals = [*matches, *written, self._words - own * grams[0].total()]
        return float(bleu(np.array(totals, float))[3])


def best_fixed_report(cleaned: Sequence[str]) -> int:
    """The index of the report with the best BLEU-4 against all the others."""
    references = References(cleaned)
    return int(np.argmax([references.bleu4(text, is_one_of_them=True) for text in cleaned]))


def _uses(grams: list[Grams]) -> Iterator[tuple[tuple[str, ...], int]]:
    return ((gram, k) for order in grams for gram, count in order.items() for k in range(count))
