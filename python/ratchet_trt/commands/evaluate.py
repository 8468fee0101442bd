"""`ratchet-trt evaluate`."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..api.model import Model
from ..base.arguments import one_of
from ..base.atomic import replacing
from ..base.program import reporting
from ..base.terminal import complain, say, say_table
from ..errors import ImageError, RatchetError
from ..report import DRAFT_NOTICE, Report
from .extras import require_extra
from .options import (
    Hardware,
    JsonOption,
    ModelOption,
    with_hardware,
)
from .progress import Progress

if TYPE_CHECKING:
    from ..data import Study
    from ..scoring.evaluation import Evaluation

_SECTIONS = {"findings": "findings", "both": "findings and impression"}
_TOKENIZATION = "R2Gen's cleaning, which counts full stops; whole references"


@with_hardware
def evaluate(
    hardware: Hardware,
    data: Annotated[
        Path, typer.Argument(help="A manifest, Open-i's XML, annotation.json or MIMIC-CXR tables.")
    ],
    model: ModelOption = "starter",
    split: Annotated[str, typer.Option(help="train, val, test or all.")] = "test",
    sections: Annotated[
        str, typer.Option(metavar="|".join(_SECTIONS), help="`both` adds the impression.")
    ] = "findings",
    images: Annotated[
        Path | None, typer.Option(help="Where image paths start.", show_default="beside DATA")
    ] = None,
    max_tokens: Annotated[int, typer.Option(help="The longest report, in tokens.")] = 128,
    beam_size: Annotated[int, typer.Option(help="Search with this many beams.")] = 1,
    as_json: JsonOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Save the reports as JSON Lines."),
    ] = None,
) -> None:
    """Score a model on your studies, beside a fixed report and shuffled images."""
    with reporting():
        require_extra("evaluate", "evaluate")
        from ..data import read_collection
        from ..scoring import evaluation

        with_impression = one_of("--sections", sections, _SECTIONS) == "both"
        if output and output.exists() and not _holds_reports(output):
            raise ValueError(f"{output} holds something other than saved reports. Choose another.")
        collection = read_collection(data, images)
        complain(collection.summary())
        for path in collection.missing_images:
            complain(f"warning: {path}: the image is missing.")
        if not collection.has_own_splits:
            complain(
                "warning: the data names no splits, so they were made here. Unless `train` made "
                "this model from the same data, it may have learnt the studies that are scored."
            )
        studies, not_scored = evaluation.studies_to_score(collection, split, with_impression)
        fixed = evaluation.choose_fixed_report(collection, studies, with_impression)

        options = {"max_tokens": max_tokens, "beam_size": beam_size}
        with hardware.load(model) as loaded:
            written = _write_reports(loaded, studies, options)
            records = list(_saving(written, output) if output else written)
        failed = {record["id"]: record["error"] for record in records if "error" in record}
        records = [record for record in records if record["id"] not in failed]
        if len(records) < 2:
            raise RatchetError(f"{len(failed)} of {len(studies)} studies failed: too many to score")

        complain("Scoring")
        abnormalities = [record["abnormality"] for record in records]
        result = evaluation.evaluate(
            [study for study in studies if study.id not in failed],
            [(record["findings"], record["impression"]) for record in records],
            fixed,
            with_impression,
            None if None in abnormalities else abnormalities,
        )
        run = {
            "model": model,
            "backend": loaded.backend,
            "precision": loaded.precision,
            **options,
            "data": str(data),
            "split": split,
            "sections": _SECTIONS[sections],
            "tokenization": _TOKENIZATION,
            "studies": len(records),
            "failed": failed,
            "not_scored": not_scored,
            "missing_images": list(map(str, collection.missing_images)),
            "warnings": Counter(code for record in records for code in record["warnings"]),
        }
        if as_json:
            say(json.dumps(run | dataclasses.asdict(result)))
        else:
            _print(run, result)
    raise typer.Exit(1 if failed else 0)


def _holds_reports(file: Path) -> bool:
    """Guards the manifest, which is JSON Lines too, against being overwritten."""
    with file.open("rb") as lines:
        first = lines.readline(1000)
    return not first or DRAFT_NOTICE.encode() in first


def _write_reports(
    model: Model, studies: Sequence[Study], options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    views = [
        [image.path for image in sorted(study.images, key=lambda image: image.view != "frontal")]
        for study in studies
    ]
    # The collection vouches for its images, and a score must not leave out the hard ones.
    results = model.generate_many(views, errors="return", strict=False, **options)
    with Progress("Writing reports", len(studies)) as progress:
        for study, result in zip(studies, results, strict=True):
            if isinstance(result, ImageError):
                progress.clear()
                complain(f"error: study {study.id}: {result}")
            yield {"notice": DRAFT_NOTICE, "id": study.id, **_outcome(result)}
            progress.advance()


def _saving(records: Iterator[dict[str, Any]], output: Path) -> Iterator[dict[str, Any]]:
    with replacing(output) as partial, partial.open("w") as file:
        for record in records:
            print(json.dumps(record), file=file)
            yield record


def _outcome(result: Report | ImageError) -> dict[str, Any]:
    if isinstance(result, ImageError):
        return {"error": str(result)}
    from ..scoring.truth import sections_of

    findings, impression = sections_of(result)
    return {
        "findings": findings,
        "impression": impression,
        "abnormality": result.abnormality,
        "reported_tags": result.reported_tags,
        "warnings": sorted({warning.code for warning in result.warnings}),
    }


def _print(run: dict[str, Any], result: Evaluation) -> None:
    from ..scoring.resampling import RESAMPLES
    from ..scoring.table import observation_table, score_table

    counts = {
        "studies scored": run["studies"],
        "failed": len(run["failed"]),
        f"with no true {run['sections']}": len(run["not_scored"]),
    }
    fixed, resampling = result.fixed_report, f"95%, from {RESAMPLES} resamples of the patients"
    rows = [
        ("model", f"{run['model']} on {run['backend']}, {run['precision']}"),
        ("split", f"{run['split']}: " + ", ".join(f"{n} {k}" for k, n in counts.items() if n)),
        ("sections", run["sections"]),
        ("tokenization", run["tokenization"]),
        ("observations", f"read from the whole report, judged against {result.judged_against}"),
        ("fixed report", f"that of study {fixed.study}, chosen on {fixed.chosen_on}"),
        *_abnormality_rows(result, run["studies"]),
        ("distinct reports", f"{result.distinct_reports} (true: {result.distinct_true_reports})"),
        *([] if "every interval" in result.scores_left_out else [("intervals", resampling)]),
        ("warnings", ", ".join(f"{n} {code}" for code, n in run["warnings"].items()) or "none"),
        *((name, f"left out: {reason}") for name, reason in result.scores_left_out.items()),
    ]
    say_table(rows)
    say(f"\n{score_table(result)}\n\n{observation_table(result)}")


def _abnormality_rows(result: Evaluation, studies: int) -> Iterator[tuple[str, str]]:
    from ..scoring.abnormality import THRESHOLD

    if truth := result.abnormality:
        yield "abnormal", f"{truth.abnormal_studies} of {studies}: each study that {truth.rule}"
        yield "accuracy", f"at {THRESHOLD}; the fixed report always answers {truth.fixed_answer}"
