"""What each token of any tokenizer.json adds to a text, so that the engine can decode it."""

from __future__ import annotations

import json
import random
import re

import tokenizers

from ..errors import ModelError
from .tokenizer import SPELLING

_TRIALS, _TRIAL_LENGTH = 200, 6


def spellings_of(whole: str, origin: str) -> tuple[str, ...]:
    """In GPT-2's spelling. The tokenizer's own decoder says what each token becomes in a text."""
    try:
        tokenizer = tokenizers.Tokenizer.from_str(whole)
    except Exception as error:  # the library has no class of its own
        raise ModelError(f"the tokenizer {origin} is malformed: {error}.") from None
    tokens = [tokenizer.id_to_token(id_) for id_ in range(tokenizer.get_vocab_size())]
    if None in tokens:
        raise ModelError(f"the tokenizer {origin} has no token {tokens.index(None)}.")

    def decode(*ids: int) -> str:
        return str(tokenizer.decode(list(ids), skip_special_tokens=False))

    # A whole word on each side shows a token's spaces. Most go before it, and some after.
    word = next(
        (id_ for id_ in range(len(tokens)) if re.fullmatch(r"\w+ \w+", decode(id_, id_))), None
    )
    if word is None:
        raise ModelError(f"the tokenizer {origin} has no decoder that puts spaces between words.")
    alone, follows = decode(word), '"BPEDecoder"' in whole
    before, after = (f"{alone} ", alone) if follows else (alone, f" {alone}")
    texts = [
        decode(word, id_, word).removeprefix(before).removesuffix(after)
        for id_ in range(len(tokens))
    ]

    rng = random.Random(0)
    plain = [id_ for id_, text in enumerate(texts) if "\N{REPLACEMENT CHARACTER}" not in text]
    for ids in (rng.choices(plain, k=_TRIAL_LENGTH) for _ in range(_TRIALS)):
        if before + "".join(texts[id_] for id_ in ids) + after != decode(word, *ids, word):
            raise ModelError(f"the tokenizer {origin} does not decode one token after another.")

    has_bytes = "ByteFallback" in json.dumps(json.loads(whole).get("decoder"))
    matches = (has_bytes and re.fullmatch(r"<0x([0-9A-F]{2})>", str(token)) for token in tokens)
    pieces = (bytes.fromhex(m[1]) if m else t.encode() for m, t in zip(matches, texts, strict=True))
    return tuple("".join(SPELLING[byte] for byte in piece) for piece in pieces)
