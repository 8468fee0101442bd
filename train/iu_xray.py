"""The Indiana University collection, as a folder of images beside `studies.jsonl`."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

# A sentence with a de-identification mark has lost words, and one about an earlier study
# describes something that the model never sees.
_UNLEARNABLE = re.compile(
    r"XXXX|\b(prior|previous(ly)?|compar\w+|interval|again|unchanged|stable|since|persist\w+"
    r"|redemonstrat\w+|remains?|new|improv\w+|discussed|dr)\b",
    re.IGNORECASE,
)
_SENTENCE_BREAK = re.compile(r"(?<=\.)\s+|(?<=[a-z]\.)(?=[A-Z])")
_LIST_NUMBER = re.compile(r"^\d\.(?!\d)\s*")


@dataclass(frozen=True)
class Study:
    frontal_views: tuple[Path, ...]
    findings: str
    impression: str
    tags: frozenset[str]  # the head term of each MeSH tag


def read_studies(folder: Path, split: str) -> list[Study]:
    """The studies of one split that have a frontal view, with their text cleaned."""
    studies = []
    for line in (folder / "studies.jsonl").read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        views = tuple(
            folder / image["file"]
            for image in record["images"]
            if image["view"] == "frontal" and not image.get("flagged")
        )
        if record["split"] == split and views:
            tags = frozenset(tag.split("/")[0].strip() for tag in record["mesh"])
            findings, impression = clean(record["findings"]), clean(record["impression"])
            studies.append(Study(views, findings, impression, tags))
    return studies


def clean(section: str) -> str:
    """Keeps the sentences that one image can support, each with a capital and a full stop."""
    kept = []
    for raw in _SENTENCE_BREAK.split(section.replace("x-XXXX", "x-ray")):
        sentence = " ".join(_LIST_NUMBER.sub("", raw).split()).strip(" .")
        if re.search("[A-Za-z]{2}", sentence) and not _UNLEARNABLE.search(sentence):
            kept.append(f"{sentence[0].upper()}{sentence[1:]}.")
    return " ".join(kept)
