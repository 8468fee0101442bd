"""The options that several commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from ..api.loading import BACKENDS, PRECISIONS, load
from ..api.model import Model

ModelOption = Annotated[str, typer.Option(help="A .ratchet file or a bundled model.")]
BackendOption = Annotated[str, typer.Option(metavar="|".join(BACKENDS), help="What to run on.")]
PrecisionOption = Annotated[
    str, typer.Option(metavar="|".join(PRECISIONS), help="The width of the weights.")
]
ThreadsOption = Annotated[
    int | None, typer.Option(help="CPU threads.", show_default="the usable cores, up to 8")
]
DeviceOption = Annotated[int, typer.Option(help="The index of the GPU.")]
TokenizerOption = Annotated[
    Path | None, typer.Option(help="A tokenizer.json, a vocab.json, or their folder.")
]
HeadsOption = Annotated[
    int | None, typer.Option(min=1, help="Attention heads, where the files do not say.")
]
SecondReaderOption = Annotated[
    str | None, typer.Option(help="A classifier or a bundled model that checks each report.")
]
MaxTokensOption = Annotated[
    int | None, typer.Option(help="The longest report, in tokens.", show_default="128")
]
StrictOption = Annotated[
    bool | None,
    typer.Option(
        "--strict/--no-strict",
        help="Refuse an image at every doubt, or at none.",
        show_default="only one that is no chest",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@dataclass
class Hardware:
    """What a command runs its model on."""

    backend: BackendOption = "auto"
    precision: PrecisionOption = "auto"
    threads: ThreadsOption = None
    device: DeviceOption = 0
    engines: Annotated[
        Path | None, typer.Option(help="A folder from `build`, in place of the engine cache.")
    ] = None

    def load(self, model: str | Path, second_reader: str | None = None) -> Model:
        return load(model, second_reader=second_reader, **vars(self))


def with_hardware(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a command's first parameter into the options of `Hardware`. Typer has no groups."""
    shared = inspect.signature(Hardware, eval_str=True).parameters
    _, *own = inspect.signature(command, eval_str=True).parameters.values()

    def run(**given: Any) -> None:
        command(Hardware(**{name: given.pop(name) for name in shared}), **given)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(run).update(__signature__=inspect.Signature(parameters))
    return run
