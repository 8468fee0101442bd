"""Tokenizers, as the authors and the `tokenizers` package save them."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..errors import ModelError
from .files import File, find_in_checkout, folder_of, read_json_object, read_text

if TYPE_CHECKING:
    from ..base.text_encoder import TextEncoder

SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>", "<mask>")
# GPT-2 spells a visible Latin-1 byte as itself, and the other 68 as U+0100 onward.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
SPELLING = {byte: chr(byte) for byte in _VISIBLE} | {b: chr(256 + n) for n, b in enumerate(_HIDDEN)}
_AUTHORS_VOCABULARY = "preprocessing/mimic/mimic-vocab.json"


@dataclass(frozen=True)
class Tokenizer:
    tokens: tuple[str, ...]  # by id, in GPT-2's spelling
    merges: tuple[str, ...]  # each a pair of tokens with a space between them
    origin: str = field(default="given", compare=False)
    whole: str | None = field(default=None, compare=False, repr=False)  # its tokenizer.json
    spaces_between: bool = False  # a text has no space at its ends, though its tokens may

    def __post_init__(self) -> None:
        try:
            "".join(self.tokens + self.merges).encode()
        except (TypeError, UnicodeEncodeError):
            raise ModelError(f"the tokenizer {self.origin} holds what is not text.") from None

    def to_json(self) -> str:
        fields: dict[str, Any] = {"kind": "byte_bpe", "tokens": self.tokens, "merges": self.merges}
        fields |= {"whole": self.whole} if self.whole else {}
        fields |= {"spaces_between": True} if self.spaces_between else {}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Tokenizer:
        fields = json.loads(text)
        parts = tuple(fields["tokens"]), tuple(fields["merges"])
        return cls(
            *parts, "in the model file", fields.get("whole"), fields.get("spaces_between", False)
        )

    def filled_to(self, size: int) -> Tokenizer:
        """With more tokens, to which no text is encoded."""
        unused = (f"<unused{index}>" for index in range(len(self.tokens), size))
        return replace(self, tokens=(*self.tokens, *unused))

    def id_of(self, token: int | str | None) -> int:
        id_ = token if isinstance(token, int) else self.encoder().id_of(str(token))
        if id_ is None or not 0 <= id_ < len(self.tokens):
            raise ModelError(f"the tokenizer {self.origin} has no token {token!r}.")
        return id_

    def encoder(self) -> TextEncoder:
        from ..base.text_encoder import TextEncoder  # late, since most conversions need none

        return TextEncoder(self.tokens, self.merges, self.whole, self.spaces_between)


def find_tokenizer(weights: File) -> Tokenizer:
    """The tokenizer in the authors' checkout, or else beside the weights."""
    file = find_in_checkout(weights, _AUTHORS_VOCABULARY) or _tokenizer_in(folder_of(weights))
    if file is None:
        raise ModelError(
            f"found no tokenizer: neither {_AUTHORS_VOCABULARY} in a checkout round the weights, "
            "nor a tokenizer.json or vocab.json beside them. Name one with --tokenizer."
        )
    return read_tokenizer(file)


def read_tokenizer(source: File) -> Tokenizer:
    """Reads a tokenizer.json, a vocab.json with its merges.txt, or a folder that holds either."""
    file = _tokenizer_in(source) if source.is_dir() else source
    if file is not None and file.name.endswith("merges.txt"):
        file = folder_of(file) / file.name.replace("merges.txt", "vocab.json")
    if file is None or not file.is_file():
        raise ModelError(f"there is no tokenizer.json or vocab.json at {source}.")

    content, whole = read_json_object(file), None
    if isinstance(content.get("model"), dict):
        whole = json.dumps(content, separators=(",", ":"))
        if not _is_byte_level(content):
            from .token_pieces import spellings_of  # late, as the encoder is

            return Tokenizer(
                spellings_of(whole, str(file)), (), str(file), whole, spaces_between=True
            )
        ids, merges = _read_whole_tokenizer(content, file)
    else:
        ids, merges = content, _read_merges_beside(file)
    if {id_ for id_ in ids.values() if isinstance(id_, int)} != set(range(len(ids))):
        raise ModelError(
            f"the tokenizer {file} has {len(ids)} tokens, "
            f"but their ids are not 0 to {len(ids) - 1}, each once."
        )
    return Tokenizer(tuple(sorted(ids, key=ids.__getitem__)), tuple(merges), str(file), whole)


def _tokenizer_in(folder: File) -> File | None:
    if (folder / _AUTHORS_VOCABULARY).is_file():
        return folder / _AUTHORS_VOCABULARY
    entries: list[File] = list(folder.iterdir())
    for suffix in ("tokenizer.json", "vocab.json"):
        found = [entry for entry in entries if entry.name.endswith(suffix)]
        if len(found) > 1:
            raise ModelError(f"{folder} holds several tokenizers. Name one with --tokenizer.")
        if found:
            return found[0]
    return None


def _is_byte_level(content: dict[str, Any]) -> bool:
    steps = json.dumps([content.get("pre_tokenizer"), content.get("decoder")])
    return content["model"].get("type", "BPE") == "BPE" and "ByteLevel" in steps


def _read_whole_tokenizer(content: dict[str, Any], file: File) -> tuple[dict[str, Any], list[str]]:
    model = content["model"]
    try:
        added = {token["content"]: token["id"] for token in content.get("added_tokens", [])}
        merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]
        return {**model["vocab"], **added}, merges
    except (KeyError, TypeError, RecursionError) as error:
        raise ModelError(f"the tokenizer {file} is malformed: {error!r}.") from None


def _read_merges_beside(vocabulary: File) -> list[str]:
    stem = vocabulary.name.removesuffix(".json").removesuffix("vocab")
    file = folder_of(vocabulary) / f"{stem}merges.txt"
    if not file.is_file():
        raise ModelError(f"the tokenizer {vocabulary} needs {file.name} beside it.")
    lines = read_text(file).splitlines()
    merges = [line.split() for line in lines if line.strip() and not line.startswith("#version")]
    if not lines:
        raise ModelError(f"{file} is empty. Copy it again.")
    for pair in merges:
        if len(pair) != 2:
            raise ModelError(f"{file} must hold two tokens a line, but has {' '.join(pair)!r}.")
    return [" ".join(pair) for pair in merges]
