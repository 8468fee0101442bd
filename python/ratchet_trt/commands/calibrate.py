"""`ratchet-trt calibrate`."""

from __future__ import annotations

import datetime
from pathlib import Path
from typing import Annotated

import typer

from ..api.loading import find_model
from ..base.program import reporting
from ..base.terminal import complain, say
from ..errors import ModelError
from ..report import Report
from .options import Hardware, ModelOption, with_hardware
from .scored_studies import DataArgument, ImagesOption, read_studies, write_reports

_LEAST_SENSITIVITY, _MOST_SENSITIVITY = 0.5, 0.999


@with_hardware
def calibrate(
    hardware: Hardware,
    data: DataArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .ratchet file to write.")],
    model: ModelOption = "starter",
    sensitivity: Annotated[
        float, typer.Option(help="The share of true findings that must not be ruled out.")
    ] = 0.95,
    images: ImagesOption = None,
    split: Annotated[
        str | None,
        typer.Option(help="train, val, test or all.", show_default="val if it has one, or all"),
    ] = None,
) -> None:
    """Set a model's probabilities and thresholds on your own patients."""
    with reporting():
        from ..convert.model_file import check_output
        from ..convert.recalibration import stored_findings, write_recalibrated
        from ..scoring.outcomes import Outcomes
        from ..scoring.site_calibration import calibration_table, describe, recalibrate

        if not _LEAST_SENSITIVITY <= sensitivity <= _MOST_SENSITIVITY:
            raise ValueError(
                f"--sensitivity must be from {_LEAST_SENSITIVITY} to {_MOST_SENSITIVITY}, "
                f"but got {sensitivity}."
            )
        path = find_model(model)
        if output.exists() and path.samefile(output):
            raise ValueError(f"the output would replace the model, {model}. Name another.")
        check_output(output)
        with hardware.load(model) as loaded:
            if not loaded.observations:
                raise ModelError(f"{model}: only writes, and so has no thresholds to set.")
            collection = read_studies(data, images, loaded)
            split = split or ("val" if collection.has_own_splits else "all")
            studies = collection.studies if split == "all" else collection.split(split)
            outcomes, failed = Outcomes.awaiting(studies, loaded.observations), 0
            for index, result in enumerate(write_reports(loaded, studies, {"max_tokens": 1})):
                if isinstance(result, Report):
                    outcomes.add(index, result)
                else:
                    failed += 1

        results = recalibrate(stored_findings(path), outcomes, sensitivity)
        where = f"{data.resolve().name}, split {split}, on {datetime.date.today()}"
        record = describe(results, outcomes, sensitivity, where)
        write_recalibrated(path, [result.finding for result in results], record, output)
        say(calibration_table(results))
        complain(f"Wrote {output}. Score it with `evaluate` on other patients than these.")
    raise typer.Exit(1 if failed else 0)
