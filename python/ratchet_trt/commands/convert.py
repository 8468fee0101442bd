"""`ratchet-trt convert`."""

from __future__ import annotations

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
) -> None:
    """Turn a checkpoint into a model file."""
    from ..convert import PUBLISHED, random_checkpoint, read_checkpoint, write_model
    from ..convert.model_file import PRECISIONS
    from ..convert.reports import with_drafts_from

    with reporting():
        one_of("--precision", precision, PRECISIONS)
        if source is not None and random is None:
            if source.exists() and output.exists() and source.samefile(output):
                raise ValueError(f"the output would replace the source, {source}. Name another.")
            checkpoint = read_checkpoint(source, tokenizer=tokenizer, heads=heads)
        elif random is not None and (source, tokenizer, heads) == (None, None, None):
            checkpoint = random_checkpoint(PUBLISHED[one_of("--random", random, PUBLISHED)])
        else:
            raise ValueError("give either a SOURCE, or --random without --tokenizer and --heads.")
        if reports is not None:
            checkpoint = with_drafts_from(checkpoint, reports)
        write_model(checkpoint, output, precision=precision)
        complain(f"Wrote {output}: {precision}, {output.stat().st_size / 1e6:.1f} MB.")
