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
    MaxTokensOption,
    ModelOption,
    SecondReaderOption,
    with_hardware,
)
from .scored_studies import DataArgument, ImagesOption, read_studies, write_reports

if TYPE_CHECKING:
    from ..data import Collection, Study
    from ..scoring.diagnosis import Diagnosis
    from ..scoring.evaluation import Evaluation
    from ..scoring.outcomes import Outcomes

_SECTIONS = {"findings": "findings", "both": "findings and impression"}
_TOKENIZATION = "R2Gen's cleaning, which counts full stops; whole references"
_PAGE_TITLE = "How the model did on these studies"
Record = dict[str, Any]


@with_hardware
def evaluate(
    hardware: Hardware,
    data: DataArgument,
    model: ModelOption = "starter",
    second_reader: SecondReaderOption = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="train, val, test or all.", show_default="test, or all of a site's table"
        ),
    ] = None,
    sections: Annotated[
        str, typer.Option(metavar="|".join(_SECTIONS), help="`both` adds the impression.")
    ] = "findings",
    images: ImagesOption = None,
    max_tokens: MaxTokensOption = None,
    beam_size: Annotated[int, typer.Option(help="Search with this many beams.")] = 1,
    as_json: JsonOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Save the reports as JSON Lines."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write a page for a governance meeting.")
    ] = None,
) -> None:
    """Score a model on your studies: each finding, and the text beside two controls."""
    with reporting():
        from ..scoring import evaluation
        from ..scoring.diagnosis import diagnose
        from ..scoring.outcomes import Outcomes

        with_impression = one_of("--sections", sections, _SECTIONS) == "both"
        _refuse_to_replace(output, DRAFT_NOTICE, "saved reports")
        _refuse_to_replace(html, _PAGE_TITLE, "such a page")
        options = {"max_tokens": max_tokens, "beam_size": beam_size}
        with hardware.load(model, second_reader) as loaded:
            collection = read_studies(data, images, loaded)
            split = split or _usual_split(collection)
            studies, not_scored = evaluation.studies_to_score(collection, split, with_impression)
            with_text = evaluation.with_true_text(studies, with_impression) if loaded.writes else []
            if with_text:
                require_extra("evaluate", "evaluate")
            outcomes = Outcomes.awaiting(studies, loaded.observations)
            written = _records(loaded, outcomes, options)
            # The outcomes hold the observations in far less memory.
            records: dict[str, Record] = {
                r["id"]: r | {"observations": None}
                for r in (_saving(written, output) if output else written)
            }
            failed = {
                name: record["error"] for name, record in records.items() if "error" in record
            }
            if len(records) - len(failed) < 2:
                raise RatchetError(
                    f"{len(failed)} of {len(studies)} studies failed: too many to score"
                )

            complain("Scoring")
            diagnosis = diagnose(outcomes)
            if not diagnosis.findings:
                complain("warning: no column, tag or English report gives any finding's truth.")
            with_text = [study for study in with_text if study.id not in failed]
            text = _score_text(collection, with_text, records, with_impression)
            run = {
                "model": model,
                "checksum": loaded.checksum,
                "second_reader": second_reader,
                "calibration": loaded.card.get("calibration"),
                "backend": loaded.backend,
                "precision": loaded.precision,
                "max_tokens": max_tokens or 128,
                "beam_size": beam_size,
                "data": str(data),
                "split": split,
                "sections": _SECTIONS[sections],
                "tokenization": _TOKENIZATION,
                "studies": len(records) - len(failed),
                "failed": failed,
                "not_scored": not_scored,
                "left_out": collection.left_out,
                "missing_images": list(map(str, collection.missing_images)),
                "unmatched_rows": dict(collection.unmatched_rows),
                "unmatched_images": {str(p): why for p, why in collection.unmatched_images.items()},
                "warnings": Counter(c for r in records.values() for c in r.get("warnings", ())),
            }
            if html:
                _write_page(html, run, outcomes, diagnosis, loaded, options)
        if as_json:
            scores = dataclasses.asdict(text) if text else {}
            say(json.dumps(run | scores | dataclasses.asdict(diagnosis)))
        else:
            _print(run, text, diagnosis)
    raise typer.Exit(1 if failed else 0)


def _refuse_to_replace(file: Path | None, mark: str, what: str) -> None:
    """Guards the manifest, above all, against a slip of the hand."""
    if file and file.exists():
        with file.open("rb") as stream:
            start = stream.read(1000)
        if start and mark.encode() not in start:
            raise ValueError(f"{file} holds something other than {what}. Choose another.")


def _usual_split(collection: Collection) -> str:
    if collection.has_own_splits:
        return "test"
    if collection.is_a_sites_table:
        return "all"
    complain(
        "warning: the data names no splits, so they were made here. Unless `train` made "
        "this model from the same data, it may have learnt the studies that are scored."
    )
    return "test"


def _records(model: Model, outcomes: Outcomes, options: dict[str, Any]) -> Iterator[Record]:
    """Fills in `outcomes` on the way."""
    for index, result in enumerate(write_reports(model, outcomes.studies, options)):
        if isinstance(result, Report):
            outcomes.add(index, result)
        yield {"notice": DRAFT_NOTICE, "id": outcomes.studies[index].id, **_outcome(result)}


def _saving(records: Iterator[Record], output: Path) -> Iterator[Record]:
    with replacing(output) as partial, partial.open("w") as file:
        for record in records:
            print(json.dumps(record), file=file)
            yield record


def _outcome(result: Report | ImageError) -> Record:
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
        "observations": [seen.to_dict() for seen in result.observations],
    }


def _score_text(
    collection: Collection, studies: Sequence[Study], records: dict[str, Record], both: bool
) -> Evaluation | None:
    from ..scoring import evaluation

    if len(studies) < 2:
        return None
    own = [records[study.id] for study in studies]
    abnormalities = [record["abnormality"] for record in own]
    return evaluation.evaluate(
        studies,
        [(record["findings"], record["impression"]) for record in own],
        evaluation.choose_fixed_report(collection, studies, both),
        both,
        None if None in abnormalities else abnormalities,
    )


def _write_page(
    file: Path,
    run: Record,
    outcomes: Outcomes,
    diagnosis: Diagnosis,
    model: Model,
    options: dict[str, Any],
) -> None:
    from ..scoring.page import render

    def report_of(study: Study) -> Report:
        return model.generate([image.path for image in study.images], strict=False, **options)

    unscored = {
        "Rows with no image": run["unmatched_rows"],
        "Files with no row": run["unmatched_images"],
        "Rows left out": dict.fromkeys(run["left_out"], "it has no report or label, or no image"),
        "Missing images": dict.fromkeys(run["missing_images"], "there is no such file"),
        "Studies that failed": run["failed"],
    }
    facts = [
        *_facts(run),
        ("data", Path(run["data"]).resolve().name),
        ("checksum", run["checksum"]),
    ]
    with replacing(file) as partial:
        partial.write_text(render(facts, outcomes, diagnosis, unscored, report_of))


def _facts(run: Record) -> list[tuple[str, str]]:
    counts = {
        "studies scored": run["studies"],
        "failed": len(run["failed"]),
        f"with no true {run['sections']}": len(run["not_scored"]),
        "rows left out": len(run["left_out"]),
        "rows with no image": len(run["unmatched_rows"]),
        "files with no row": len(run["unmatched_images"]),
    }
    return [
        ("model", f"{run['model']} on {run['backend']}, {run['precision']}"),
        *(
            (key.replace("_", " "), run[key])
            for key in ("second_reader", "calibration")
            if run[key]
        ),
        ("split", f"{run['split']}: " + ", ".join(f"{n} {k}" for k, n in counts.items() if n)),
        ("warnings", ", ".join(f"{n} {code}" for code, n in run["warnings"].items()) or "none"),
    ]


def _print(run: Record, text: Evaluation | None, diagnosis: Diagnosis) -> None:
    from ..scoring import table

    say_table([*_facts(run), *(_about_text(run, text) if text else ()), *table.overall(diagnosis)])
    if text:
        say(f"\n{table.score_table(text)}\n\n{table.observation_table(text)}")
    say(f"\n{table.finding_table(diagnosis)}")


def _about_text(run: Record, result: Evaluation) -> Iterator[tuple[str, str]]:
    from ..scoring.abnormality import THRESHOLD
    from ..scoring.resampling import RESAMPLES

    fixed = result.fixed_report
    yield "sections", run["sections"]
    yield "tokenization", run["tokenization"]
    yield "observations", f"read from the whole report, judged against {result.judged_against}"
    yield "fixed report", f"that of study {fixed.study}, chosen on {fixed.chosen_on}"
    if truth := result.abnormality:
        yield (
            "abnormal",
            f"{truth.abnormal_studies} of {run['studies']}: each study that {truth.rule}",
        )
        yield "accuracy", f"at {THRESHOLD}; the fixed report always answers {truth.fixed_answer}"
    yield "distinct reports", f"{result.distinct_reports} (true: {result.distinct_true_reports})"
    if "every interval" not in result.scores_left_out:
        yield "intervals", f"95%, from {RESAMPLES} resamples of the patients"
    yield from ((name, f"left out: {reason}") for name, reason in result.scores_left_out.items())
