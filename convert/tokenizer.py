"""Byte-level BPE tokenizers, as the authors and the `tokenizers` package save them."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..errors import ModelError
from .files import File, find_in_checkout, folder_of, read_json_object, read_text

if TYPE_CHECKING:
    from ..base.text_encoder import TextEncoder

SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>", "<mask>")
_AUTHORS_VOCABULARY = "preprocessing/mimic/mimic-vocab.json"


@dataclass(frozen=True)
class Tokenizer:
    tokens: tuple[str, ...]  # by id, in GPT-2's spelling
    merges: tuple[str, ...]  # each a pair of tokens with a space between them
    origin: str = field(default="given", compare=False)
    whole: str | None = field(default=None, compare=False, repr=False)  # its tokenizer.json

    def __post_init__(self) -> None:
        if self.tokens[:3] != SPECIAL_TOKENS[:3]:
            raise ModelError(
                f"the tokenizer {self.origin} must begin with <pad>, <s> and </s>, "
                f"but begins with {list(self.tokens[:3])}."
            )
        try:
            "".join(self.tokens + self.merges).encode()
        except (TypeError, UnicodeEncodeError):
            raise ModelError(f"the tokenizer {self.origin} holds what is not text.") from None

    def to_json(self) -> str:
        fields = {"kind": "byte_bpe", "tokens": self.tokens, "merges": self.merges}
        fields |= {"whole": self.whole} if self.whole else {}
        return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Tokenizer:
        fields = json.loads(text)
        parts = tuple(fields["tokens"]), tuple(fields["merges"])
        return cls(*parts, "in the model file", fields.get("whole"))

    def encoder(self) -> TextEncoder:
        from ..base.text_encoder import TextEncoder  # late, since most conversions need none

        return TextEncoder(self.tokens, self.merges, self.whole)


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


def _read_whole_tokenizer(content: dict[str, Any], file: File) -> tuple[dict[str, Any], list[str]]:
    model = content["model"]
    try:
        steps = json.dumps([content.get("pre_tokenizer"), content.get("decoder")])
        if model.get("type", "BPE") != "BPE" or "ByteLevel" not in steps:
            raise ModelError(f"the tokenizer {file} is not a byte-level BPE, which RATCHET needs.")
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
