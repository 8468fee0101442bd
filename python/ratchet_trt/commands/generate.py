"""`ratchet-trt generate`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__
from ..api.loading import find_model
from ..base.program import reporting
from ..base.terminal import complain
from ..report import DRAFT_NOTICE
from .batch import Batch
from .cluster import Cluster
from .dicom_results import DicomResults
from .options import (
    Hardware,
    JsonOption,
    MaxTokensOption,
    ModelOption,
    SecondReaderOption,
    StrictOption,
    with_hardware,
)
from .results import ResultFolder, stamp
from .studies import find_inputs, group_studies


@with_hardware
def generate(
    hardware: Hardware,
    inputs: Annotated[
        list[Path], typer.Argument(readable=False, help="Images, or folders of them.")
    ],
    model: ModelOption = "starter",
    second_reader: SecondReaderOption = None,
    max_tokens: MaxTokensOption = None,
    min_tokens: Annotated[int, typer.Option(help="The shortest report, in tokens.")] = 0,
    beam_size: Annotated[int | None, typer.Option(help="Search with this many beams.")] = None,
    temperature: Annotated[float | None, typer.Option(help="Sample at this temperature.")] = None,
    top_k: Annotated[int | None, typer.Option(help="Sample from this many tokens.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Sample from this much probability.")] = None,
    seed: Annotated[int | None, typer.Option(help="Make sampling repeatable.")] = None,
    prefix: Annotated[str | None, typer.Option(help="Begin each report with this text.")] = None,
    strict: StrictOption = None,
    no_draft: Annotated[
        bool, typer.Option("--no-draft", help="Forbid speculative decoding.")
    ] = False,
    on_ray: Annotated[
        bool, typer.Option("--ray", help="Spread the work over the running Ray cluster.")
    ] = False,
    as_json: JsonOption = False,
    as_html: Annotated[
        bool, typer.Option("--html", help="Write a page with the image and its report.")
    ] = False,
    as_dicom: Annotated[
        bool, typer.Option("--dicom", help="With -o, add a Structured Report and heat maps.")
    ] = False,
    csv: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Write a worklist, with a row for each study."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", file_okay=False, help="Write the results here. A second run resumes."
        ),
    ] = None,
) -> None:
    """Write a draft report for each image, or for each DICOM study in a folder."""
    given = {
        "max_tokens": max_tokens,
        "min_tokens": min_tokens,
        "beam_size": beam_size,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "seed": seed,
        "prefix": prefix,
        "strict": strict,
        "draft": False if no_draft else None,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if on_ray and hardware.threads is None:
        hardware.threads = 1
    with (
        reporting(),
        hardware.load(model, second_reader) as loaded,
        contextlib.ExitStack() as stack,
    ):
        loaded.generate_many([], **options)  # refuses a bad option before anything is written
        settings = [
            __version__,
            stamp(find_model(model)),
            loaded.backend,
            loaded.precision,
            {"max_tokens": 128} | options,
            *([stamp(find_model(second_reader))] if second_reader else []),
        ]
        found = find_inputs(inputs, output, csv)
        dicom = DicomResults(loaded, find_model(model), output) if as_dicom else None
        studies = group_studies(found)
        if as_html and output is None and (as_json or len(studies) > 1):
            raise ValueError("--html prints the page of one study and nothing else. Add -o DIR.")
        cluster = Cluster(loaded) if on_ray else None
        batch = Batch(loaded, options, found, as_json, as_html, cluster, dicom)
        if csv:
            from .worklist import worklist

            batch.add_row = stack.enter_context(worklist(csv, loaded.observations))
        if not as_json:
            complain(DRAFT_NOTICE)
        try:
            if output is None:
                batch.print(studies)
            else:
                with ResultFolder(output) as folder:
                    batch.save(studies, folder, settings)
        finally:
            if output or found.in_folders or len(found.names) > 1:
                complain(batch.summary(studies))
    raise typer.Exit(1 if batch.counts["failed"] or found.empty_folders else 0)
