"""The options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ..api.loading import BACKENDS, PRECISIONS

ModelOption = Annotated[str, typer.Option(help="A .ratchet file or a bundled model.")]
BackendOption = Annotated[str, typer.Option(metavar="|".join(BACKENDS), help="What to run on.")]
PrecisionOption = Annotated[
    str, typer.Option(metavar="|".join(PRECISIONS), help="The width of the weights.")
]
ThreadsOption = Annotated[
    int | None, typer.Option(help="CPU threads.", show_default="the usable cores, up to 8")
]
DeviceOption = Annotated[int, typer.Option(help="The index of the GPU.")]
EnginesOption = Annotated[
    Path | None, typer.Option(help="A folder from `build`, in place of the engine cache.")
]
TokenizerOption = Annotated[
    Path | None, typer.Option(help="A tokenizer.json, a vocab.json, or their folder.")
]
HeadsOption = Annotated[
    int | None, typer.Option(min=1, help="Attention heads, where the files do not say.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
