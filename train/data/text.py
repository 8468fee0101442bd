"""From reports to the text that a network learns, and to its tokenizer."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence

import tokenizers
from tokenizers import models, pre_tokenizers, trainers

from ...convert.tokenizer import SPECIAL_TOKENS, Tokenizer
from ...data import Study

SECTION_BREAK = "\n"

_SENTENCE_BREAK = re.compile(r"(?<=\.)\s+|(?<=[a-z]\.)(?=[A-Z])")
_LIST_NUMBER = re.compile(r"^\d\.(?!\d)\s*")
# "Stable cardiomegaly" is still a finding without its first word. "Stable heart size" is not.
_STILL_THERE = re.compile(
    r"^(there (is|are) )?(stable|persistent|unchanged|redemonstration of) (?=(\w+ ){0,3}"
    r"(cardiomegaly|opacit|atelecta|effusion|enlarge|scarring|granuloma|degenerative))",
    re.IGNORECASE,
)
# A sentence with a de-identification mark has lost words, and one about an earlier study or a
# telephone call describes something that the model never sees.
_UNLEARNABLE = re.compile(
    r"XXXX|___|\b(prior|previous(ly)?|compar\w+|interval|again|unchanged|changed|stable|stably"
    r"|since|persist\w+|re-?demonstrat\w+|remains?|new(ly)?|improv\w+|worsen\w+|resol(ved|ution)"
    r"|(in|de)creased in size|no longer|continue[ds]|similar|earlier"
    r"|(no|without) (\w+ )?change|discussed|dr)\b",
    re.IGNORECASE,
)


def sentences_of(section: str, *, raw: bool = False) -> list[str]:
    """The sentences that one study can support, each with a capital and a full stop."""
    if raw:
        return [part for part in re.split(r"(?<=\.) ", " ".join(section.split())) if part]
    kept = []
    for part in _SENTENCE_BREAK.split(section.replace("x-XXXX", "x-ray")):
        sentence = _STILL_THERE.sub("", " ".join(_LIST_NUMBER.sub("", part).split())).strip(" .")
        if re.search(r"[^\W\d]{2}", sentence) and not _UNLEARNABLE.search(sentence):
            kept.append(f"{sentence[0].upper()}{sentence[1:]}.")
    return kept


def train_tokenizer(texts: Iterable[str], vocabulary_size: int) -> Tokenizer:
    """A byte-level BPE like the authors': no lower-casing and no added space."""
    bpe = tokenizers.Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size,
        min_frequency=2,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(texts, trainer)
    model = json.loads(bpe.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    return Tokenizer(tuple(tokens), tuple(map(" ".join, model["merges"])))


def fit_tokenizer(
    studies: Sequence[Study], vocabulary_size: int, *, raw: bool = False, more: Sequence[str] = ()
) -> tuple[Tokenizer, int]:
    """A tokenizer of the studies' reports, and its token for the break between their sections."""
    sections = (text for study in studies for text in (study.findings, study.impression))
    texts = (" ".join(sentences_of(text, raw=raw)) for text in sections)
    tokenizer = train_tokenizer([*texts, *more], vocabulary_size)
    (section_break,) = tokenizer.encoder().encode(SECTION_BREAK)
    return tokenizer, section_break
