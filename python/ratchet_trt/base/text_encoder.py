"""From text to a model's token ids. The engine has only the other direction."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ..errors import ModelError


class TextEncoder:
    """A special token's name in a text is only text."""

    def __init__(
        self, tokens: Sequence[str], merges: Sequence[str], whole: str | None, spaces_between: bool
    ) -> None:
        """`whole` is the model's tokenizer.json. Without one, it works as the authors' does."""
        try:
            self._tokenizer = (
                Tokenizer.from_str(whole) if whole else _like_the_authors(tokens, merges)
            )
        except Exception as error:  # the library has no class of its own
            raise ModelError(
                f"the tokenizer cannot be used: {error}. "
                "Convert the checkpoint with the tokenizer that it was trained with."
            ) from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if isinstance(self._tokenizer.model, models.BPE):
            self._tokenizer.model.dropout = None
        self._tokenizer.encode_special_tokens = True
        self._spaces_between = spaces_between
        if not spaces_between:
            self._tokenizer.decoder = decoders.ByteLevel()

    def id_of(self, token: str) -> int | None:
        id_: int | None = self._tokenizer.token_to_id(token)
        return id_

    def encode(self, text: str) -> list[int]:
        """Drops what the vocabulary cannot spell."""
        text = text.encode(errors="ignore").decode()
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def encode_exactly(self, name: str, text: str) -> list[int]:
        """Exactly, but for what the tokenizer's own normalizer changes."""
        ids, normalizer = self.encode(text), self._tokenizer.normalizer
        is_text = text.encode(errors="ignore").decode() == text
        expected = normalizer.normalize_str(text) if normalizer and is_text else text
        decoded = self._tokenizer.decode(ids)
        if self._spaces_between:  # such a tokenizer does not keep a text's spaces
            decoded, expected = (re.sub(r"[\s\u2581]", "", each) for each in (decoded, expected))
        if decoded not in (expected, f" {expected}"):
            raise ValueError(f"{name} holds a character that this model's tokens cannot spell.")
        return ids


def _like_the_authors(tokens: Sequence[str], merges: Sequence[str]) -> Tokenizer:
    ids = {token: index for index, token in enumerate(tokens)}
    pairs = [(left, right) for left, _, right in (merge.partition(" ") for merge in merges)]
    for left, right in pairs:
        if not {left, right, left + right} <= ids.keys():
            raise ValueError(f"it merges {left!r} and {right!r}, but lacks their tokens")
    bpe = Tokenizer(models.BPE(ids, pairs))
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return bpe
