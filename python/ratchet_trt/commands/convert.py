"""`ratchet-trt convert`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from ..base.arguments import one_of
from ..base.program import reporting
from ..base.terminal import complain
from .options import HeadsOption, TokenizerOption


def convert(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .ratchet file to write.")],
    source: Annotated[
        Path | None, typer.Argument(readable=False, help="A checkpoint file, a folder or a zip.")
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="fp32|fp16|int8", help="The width of the saved weights.")
    ] = "fp32",
    tokenizer: TokenizerOption = None,
    heads: HeadsOption = None,
    random: Annotated[
        str | None,
        typer.Option(
            metavar="paper|wide|hierarchical", help="A published size with random weights instead."
        ),
    ] = None,
    reports: Annotated[
        Path | None,
        typer.Option(
            readable=False,
            help="Reports to draft from, for speed: one a line, JSON Lines, CSV or a folder.",
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(help="A classifier's outputs: names with commas, or a file with one a line."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(help="A JSON file that says how a network of your own was run.")
    ] = None,
    check: Annotated[
        Path | None, typer.Option(help="An .npz of what your own code gave, to compare with.")
    ] = None,
) -> None:
    """Turn a checkpoint into a model file."""
    from ..convert import PUBLISHED, random_checkpoint, read_checkpoint, write_model
    from ..convert.files import read_json_object
    from ..convert.model_file import PRECISIONS
    from ..convert.reports import with_drafts_from

    with reporting():
        one_of("--precision", precision, PRECISIONS)
        if source is not None and random is None:
            if source.exists() and output.exists() and source.samefile(output):
                raise ValueError(f"the output would replace the source, {source}. Name another.")
            checkpoint = read_checkpoint(
                source,
                tokenizer=tokenizer,
                heads=heads,
                labels=None if labels is None else _names(labels),
                config=read_json_object(config) if config else None,
                check=check,
            )
        elif random is not None and not any((source, tokenizer, heads, labels, config, check)):
            checkpoint = random_checkpoint(PUBLISHED[one_of("--random", random, PUBLISHED)])
        else:
            raise ValueError(
                "give either a SOURCE, or --random without the options that describe one."
            )
        if reports is not None:
            checkpoint = with_drafts_from(checkpoint, reports)
        write_model(checkpoint, output, precision=precision)
        complain(f"Wrote {output}: {precision}, {output.stat().st_size / 1e6:.1f} MB.")


def _names(labels: str) -> list[str]:
    """A blank between two commas stands for an output to leave out, but a blank line does not."""
    from ..convert.files import read_text

    if os.path.isfile(labels):
        labels = read_text(Path(labels))
    elif re.search(r"\.(txt|csv|json)$", labels, re.IGNORECASE):
        raise ValueError(f"{labels}: there is no such file of labels.")
    lines = [
        line.strip().rstrip(",;")
        for line in labels.strip().strip("[]").splitlines()
        if line.strip()
    ]
    if len(lines) == 1:  # whose last output may be a blank
        lines = [labels.strip().strip("[]")]
    return [name for line in lines for name in re.split(r"[,;\t]", line)]
