"""A collection's own ways of saying each tag and of saying that all is well.

A decoder that learns whole reports recites them, with their nodules and measurements, for images
that show none. Reports composed from a phrasebook say only what a tagger can see.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from ..data import Study
from ..scoring.fixed_report import References
from ..scoring.observations import (
    NO_FINDING,
    OBSERVATIONS,
    asserted_observations,
    read_observations,
)
from ..scoring.words import r2gen_clean
from .data.text import sentences_of

_MOST_WORDS = 10
_COMMON_SHARE = 0.005  # of the reports, for a word to be plain
_CUE_PRECISION = 0.5  # of the reports with a cue word, this many have its tag
_LEAST_PHRASES = 3  # of a tag alone, to tell it
_STOCK_CANDIDATES = 600
_OWN_STOCK_SHARE = 0.3  # sampling and `explain` need a decoder that knows other normal wordings
_LUNGS = r"\bclear|lungs\b.*\b(normal|unremarkable)"
_SUBJECTS = {
    **dict.fromkeys(("Lung Opacity", "Consolidation"), rf"{_LUNGS}|opacit|consolidat|air ?space"),
    **dict.fromkeys(("Atelectasis", "Lung Lesion", "Pneumonia"), _LUNGS),
    "Edema": rf"{_LUNGS}|vascula",
    "Cardiomegaly": "heart|cardi(ac|omediastin)",
    "Fracture": "bon[ey]|osseous|skelet",
}
_ALL_IS_WELL = re.compile(
    r"(?!.*\b(but|otherwise|upper|top|mild\w*|\w+ed with|views?)\b)"
    r".*\b(no|normal|clear|unremarkable|intact|negative)\b",
    re.IGNORECASE,
)
# The tagger is not taught sides or lobes, so a phrase must not name one. The box shows the place.
_PLACE = re.compile(
    r" ?\b((in|at|within|of|on|over|along|involving) )?((the|both) )?"
    r"(left|right|bilateral(ly)?|(bi)?basilar|basal|retrocardiac|lingular?|perihilar|lung bases?)\b"
    r"(,?[ -](left|right|and|greater than|sided|upper|mid\w*|lower|lobes?|lungs?|bas\w+|apex)\b)*"
    r"(?<! and)",
    re.IGNORECASE,
)
# Nor is it taught sizes.
_DEGREE = re.compile(
    r"\b((very |to )?(small|large|tiny|trace|(mild|moderate|severe|minimal|slight|marked)(ly)?)"
    r"([ -]sized?)? )+",
    re.IGNORECASE,
)
# What is left of a place, or a denial of what another phrase of the report may assert.
_SAYS_MORE = re.compile(
    r"\d|\b(lobes?|bases?|hemi\w+|upper|lower|mid\w*|tip|in which|no|not|without|clear|normal)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Phrase:
    text: str
    tags: frozenset[str]  # that it speaks of


class Phrasebook:
    """`truth` has each study's tags. Only those in `told` are ever put into words."""

    def __init__(
        self, studies: Sequence[Study], truth: Sequence[set[str]], told: Sequence[str]
    ) -> None:
        self.studies, self.truth = studies, truth
        reports = [sentences_of(s.findings) + sentences_of(s.impression) for s in studies]
        self._own = _plain_phrases(reports, truth, told)
        self._pool = {
            tag: [phrase for own in self._own for phrase in own if tag in phrase.tags]
            for tag in told
        }
        alone = {tag: [p.text for p in self._pool[tag] if p.tags == {tag}] for tag in told}
        self.tags = [tag for tag in told if len(alone[tag]) >= _LEAST_PHRASES]
        self._briefly = {tag: _commonest(alone[tag]) for tag in self.tags}
        self.stock = _stock_sentences([study.findings for study in studies if study.findings])
        self._normal_impression = _commonest(_chain(stock_in(s.impression) for s in studies))

    def compose(
        self, study: int, tags: Set[str], rng: random.Random
    ) -> tuple[list[Phrase], list[Phrase]]:
        """The findings and the impression for `tags`, in the study's own words where it has them.

        Findings come first and in one order, so that a decoder cannot lose its place among them.
        """
        said: list[Phrase] = []
        left = set(tags)
        for tag in (tag for tag in self.tags if tag in left):
            own, others = (
                [phrase for phrase in phrases if tag in phrase.tags and phrase.tags <= left]
                for phrases in (self._own[study], self._pool[tag])
            )
            said.append(own[0] if own else rng.choice(others))
            left -= said[-1].tags

        stock, conclusion = self.stock, [self._normal_impression]
        if rng.random() < _OWN_STOCK_SHARE:
            stock = stock_in(self.studies[study].findings) or stock
            conclusion = stock_in(self.studies[study].impression) or conclusion
        said += [self._about(t) for t in stock if not any(_contradicts(t, tag) for tag in tags)]
        summary = [Phrase(self._briefly[tag], frozenset([tag])) for tag in self.tags if tag in tags]
        return said, summary or [self._about(text) for text in conclusion if text]

    def _about(self, text: str) -> Phrase:
        return Phrase(text, frozenset(tag for tag in self.tags if _contradicts(text, tag)))


def _plain_phrases(
    reports: Sequence[list[str]], truth: Sequence[Set[str]], told: Sequence[str]
) -> list[list[Phrase]]:
    """Each report's short sentences of common words that assert its told tags and no others."""
    vocabularies = [set(_words(" ".join(report))) for report in reports]
    reports_with = Counter(_chain(vocabularies))
    least = _COMMON_SHARE * len(reports)
    cues = {}
    # Untold tags have cues too, so that a phrase that asserts one of those is left out.
    for tag in set(_chain(truth)).difference(OBSERVATIONS):
        tagged = Counter(_chain(w for w, t in zip(vocabularies, truth, strict=True) if tag in t))
        cues[tag] = {w for w, count in tagged.items() if count > _CUE_PRECISION * reports_with[w]}

    phrases = []
    for report, tags in zip(reports, truth, strict=True):
        own = []
        for text in map(_without_detail, report):
            words = _words(text)
            if len(words) > _MOST_WORDS or any(reports_with[word] < least for word in words):
                continue
            asserted = asserted_observations(text) - {NO_FINDING}
            if not _is_stock(text):
                asserted |= {tag for tag in cues if not cues[tag].isdisjoint(words)}
            if asserted and asserted <= tags & {*told} and not _SAYS_MORE.search(text):
                own.append(Phrase(text, frozenset(asserted)))
        phrases.append(own)
    return phrases


def _stock_sentences(texts: Sequence[str]) -> list[str]:
    """The common normal sentences that together come nearest to all reports, by BLEU-4."""
    references = References([r2gen_clean(text) for text in texts])
    findings = [stock_in(text) for text in texts]
    counts = Counter(_chain(findings))
    cleaned = {text: r2gen_clean(text) for text in counts if len(_words(text)) <= _MOST_WORDS + 2}
    candidates = sorted(cleaned, key=lambda text: -counts[text])[:_STOCK_CANDIDATES]
    denied = {text: read_observations(text).keys() - {NO_FINDING} or {text} for text in cleaned}

    def neighbours(chosen: list[str]) -> Iterator[list[str]]:
        """With a sentence put in, taken out or exchanged, and nothing denied twice."""
        for rest in (chosen, *([*chosen[:i], *chosen[i + 1 :]] for i in range(len(chosen)))):
            yield rest
            covered = set(_chain(denied[text] for text in rest))
            for text in (text for text in candidates if covered.isdisjoint(denied[text])):
                yield from ([*rest[:at], text, *rest[at:]] for at in range(len(rest) + 1))

    def score(sentences: list[str]) -> float:
        return references.bleu4(" ".join(cleaned[text] for text in sentences))

    starts = ([text for text in report if text in cleaned] for report in findings)
    chosen = max(starts, key=score, default=[])
    while (best := max(neighbours(chosen), key=score)) != chosen:
        chosen = best
    return chosen


def _contradicts(stock_sentence: str, tag: str) -> bool:
    """An opacity rules out "The lungs are clear", though that names no observation."""
    subject = _SUBJECTS.get(tag) or re.escape(tag.partition("/")[0])
    speaks_of_it = re.search(subject, stock_sentence, re.IGNORECASE)
    return bool(speaks_of_it) or tag in read_observations(stock_sentence)


def _without_detail(text: str) -> str:
    text = re.sub(r"\b([Aa]) (?=[aeiou])", r"\1n ", _DEGREE.sub("", _PLACE.sub("", text)))
    text = re.sub(r"^[ ,]*(and )?|[ ,]+(?=\.$)", "", text)
    return text[:1].upper() + text[1:]


def stock_in(section: str) -> list[str]:
    return list(filter(_is_stock, sentences_of(section)))


def _is_stock(text: str) -> bool:
    return bool(_ALL_IS_WELL.match(text)) and asserted_observations(text) == {NO_FINDING}


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _chain(groups: Iterable[Iterable[str]]) -> Iterable[str]:
    return (item for group in groups for item in group)


def _commonest(texts: Iterable[str]) -> str:
    counts = Counter(texts)
    return max(counts, key=lambda text: (counts[text], -len(text)), default="")
