"""pycocoevalcap's scorers. Each gives a tally for every pair of a written and a true report.

Its jars are run directly, since its wrappers can wait for ever and download SPICE's models.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pycocoevalcap
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from .tallies import Array, ratio

Pairs = Sequence[tuple[str, str]]  # cleaned; the written report, then the true one

# METEOR 1.5's parameters for English, and its weights for exact, stem, synonym and paraphrase.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_METEOR_COLUMNS = 23
_JAVA_OPTIONS = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-XX:+UseSerialGC")


class UnavailableError(Exception):
    """Why a score is left out."""


def rouge_tally(pairs: Pairs) -> Array:
    return _with_count([Rouge().calc_score([written], [true]) for written, true in pairs])


def cider_tally(pairs: Pairs) -> Array:
    """Words are weighed by their rarity among these true reports, so give each just once."""
    _, scores = Cider().compute_score(
        {index: [true] for index, (_, true) in enumerate(pairs)},
        {index: [written] for index, (written, _) in enumerate(pairs)},
    )
    return _with_count(scores)


def mean(totals: Array) -> Array:
    """The score from tallies of ROUGE-L, CIDEr or SPICE."""
    return ratio(totals[..., 0], totals[..., 1])


def meteor_tally(pairs: Pairs) -> Array:
    def field(text: str) -> str:
        return text.replace("|", " ")

    lines = "".join(f"SCORE ||| {field(true)} ||| {field(written)} \n" for written, true in pairs)
    arguments = ["-Xmx2G", "-jar", "meteor-1.5.jar", "-", "-", "-stdio", "-l", "en", "-norm"]
    rows = _java(_folder("meteor"), arguments, lines, seconds=300 + len(pairs)).splitlines()
    counts = [row.split() for row in rows if len(row.split()) == _METEOR_COLUMNS]
    if len(counts) != len(pairs):
        raise UnavailableError(f"Java scored {len(counts)} of {len(pairs)} reports")
    tally = np.array(counts, np.float64)
    is_whole_match = (tally[:, 21:] == tally[:, :2]).all(axis=1) & (tally[:, 20] == 1)
    tally[is_whole_match, 20] = 0  # METEOR counts no chunk for these
    return tally


def meteor(totals: Array) -> Array:
    """The columns come in pairs, for the written and the true report, except the chunks."""
    words, function_words, matches, chunks, matched = np.split(totals, [2, 4, 20, 21], axis=-1)
    by_stage = matches.reshape(*totals.shape[:-1], 4, 2, 2)  # stage, content or function, report
    weighted = np.einsum("...skr,s,k->...r", by_stage, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
    length = _DELTA * (words - function_words) + (1 - _DELTA) * function_words
    precision, recall = np.moveaxis(ratio(weighted, length), -1, 0)
    f_mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    return f_mean * (1 - _GAMMA * ratio(chunks[..., 0], matched.mean(axis=-1)) ** _BETA)


def spice_tally(pairs: Pairs) -> Array:
    folder = _folder("spice")
    if not (folder / "lib" / "stanford-corenlp-3.6.0-models.jar").is_file():
        raise UnavailableError(
            "its models are not installed (python -m pycocoevalcap.spice.get_stanford_models)"
        )
    items = [
        {"image_id": index, "test": written, "refs": [true]}
        for index, (written, true) in enumerate(pairs)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        given, scored = Path(scratch, "in.json"), Path(scratch, "out.json")
        given.write_text(json.dumps(items))
        arguments = ["-Xmx8G", "-jar", "spice-1.0.jar", str(given), "-out", str(scored), "-silent"]
        _java(folder, arguments, "", seconds=300 + 10 * len(pairs))
        results = sorted(json.loads(scored.read_text()), key=lambda item: int(item["image_id"]))
    return _with_count([float(item["scores"]["All"]["f"] or 0) for item in results])


def _with_count(scores: Sequence[float]) -> Array:
    return np.column_stack([scores, np.ones(len(scores))])


def _folder(scorer: str) -> Path:
    return Path(next(iter(pycocoevalcap.__path__)), scorer)


def _java(folder: Path, arguments: list[str], text: str, seconds: int) -> str:
    java = shutil.which("java")
    if java is None:
        raise UnavailableError("it needs Java, which is not on the PATH")
    try:
        done = subprocess.run(
            [java, *_JAVA_OPTIONS, *arguments],
            cwd=folder,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"Java did not finish in {seconds} s") from None
    if done.returncode:
        # Only the exception's name, since its message may quote a report.
        exception = re.search(r"\w+(Exception|Error)\b", done.stderr)
        raise UnavailableError(f"Java failed ({exception[0] if exception else done.returncode})")
    return done.stdout
