"""`ratchet-trt train`."""

from __future__ import annotations

import dataclasses
import logging
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..api.loading import find_model
from ..base.arguments import one_of
from ..base.program import reporting
from ..base.terminal import complain
from .extras import require_extra

if TYPE_CHECKING:
    from ..data import Collection
    from ..train.hierarchical.recipe import HierarchicalRecipe
    from ..train.recipes import Recipe

    AnyRecipe = Recipe | HierarchicalRecipe

_FROM_PRESET = "the preset's"


def train(
    data: Annotated[
        list[Path],
        typer.Argument(readable=False, help="A manifest or a known layout, for each hospital."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .ratchet file to write.")],
    preset: Annotated[
        str | None,
        typer.Option(
            help="starter, paper, paper-frozen, tiny, hierarchical or hierarchical-paper.",
            show_default="starter",
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A model to fine-tune, in place of a preset.")
    ] = None,
    images: Annotated[Path | None, typer.Option(help="Where relative image paths start.")] = None,
    views: Annotated[
        int | None,
        typer.Option(
            min=1, max=64, help="The most views of a study to read.", show_default=_FROM_PRESET
        ),
    ] = None,
    work: Annotated[
        Path | None,
        typer.Option(help="For checkpoints. The same folder resumes.", show_default="OUTPUT.work"),
    ] = None,
    epochs: Annotated[float | None, typer.Option(show_default=_FROM_PRESET)] = None,
    batch_size: Annotated[int | None, typer.Option(show_default=_FROM_PRESET)] = None,
    learning_rate: Annotated[float | None, typer.Option(show_default=_FROM_PRESET)] = None,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="The most steps in each stage, for a trial.")
    ] = None,
    imagenet: Annotated[
        str | None, typer.Option(help="DenseNet-121 weights to start from: a file or a hub name.")
    ] = None,
    raw_text: Annotated[
        bool, typer.Option("--raw-text", help="Keep comparisons and de-identification marks.")
    ] = False,
    card: Annotated[
        Path | None, typer.Option(help="A JSON object of entries for the model card.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(metavar="fp32|fp16|int8", show_default=_FROM_PRESET)
    ] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda")] = "auto",
    lung_boxes: Annotated[
        Path | None, typer.Option(help="Hierarchical: a boxes.jsonl to train the lung finder on.")
    ] = None,
    nih: Annotated[
        Path | None, typer.Option(help="Hierarchical: a folder of ChestX-ray14 to pretrain on.")
    ] = None,
    without: Annotated[
        str | None,
        typer.Option(metavar="adnet|impression-decoder", help="Hierarchical: an ablation."),
    ] = None,
) -> None:
    """Train a model on your own studies, or fine-tune one."""
    from ..convert.files import read_json_object
    from ..convert.model_file import PRECISIONS, check_output

    with reporting():
        require_extra("train", "train")
        from ..data import read_collection
        from ..train.hierarchical.recipe import ABLATIONS

        one_of("--device", device, ("auto", "cpu", "cuda"))
        if model is not None and (preset or imagenet):
            raise ValueError("--model is a start of its own. Leave out --preset and --imagenet.")
        recipe = _recipe(preset, model).with_stages(
            **_positive(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate)
        )
        recipe = _with_options(
            recipe,
            architecture=dataclasses.replace(
                recipe.architecture, views=views or recipe.architecture.views
            ),
            precision=one_of("--precision", precision or recipe.precision, PRECISIONS),
            most_steps=max_steps,
            imagenet=imagenet,
            raw_text=raw_text,
            lung_boxes=lung_boxes,
            nih=nih,
            without=without and one_of("--without", without, ABLATIONS),
        )
        if model is not None and output.exists() and find_model(model).samefile(output):
            raise ValueError(f"the output would replace the model, {model}. Name another.")
        check_output(output)
        entries = {"name": output.stem} | (read_json_object(card) if card else {})

        log = logging.getLogger("ratchet_trt")
        if os.environ.get("RANK", "0") != "0":  # under torchrun, one process speaks for all
            log.setLevel(logging.ERROR)
        collections = [read_collection(source, images) for source in data]
        for collection in collections:
            log.info("%s", collection.summary())
            for path in collection.missing_images:
                log.warning("%s: the image is missing.", path)

        folder = work or output.with_suffix(".work")
        _run(collections, recipe, output, folder, device=device, card=entries)
        if log.isEnabledFor(logging.INFO):
            complain(f"Wrote {output}. Score it with `evaluate`; {folder} is no longer needed.")


def _recipe(preset: str | None, model: str | None) -> AnyRecipe:
    from ..convert import Architecture
    from ..convert.stored_model import read_trainable
    from ..train import recipes
    from ..train.hierarchical import recipe as hierarchical

    if model is not None:
        path = find_model(model)
        architecture = read_trainable(path).architecture
        if isinstance(architecture, Architecture):
            return recipes.fine_tuning(path)
        return hierarchical.fine_tuning(path, architecture)
    presets: dict[str, AnyRecipe] = {**recipes.PRESETS, **hierarchical.PRESETS}
    return presets[one_of("--preset", preset or "starter", presets)]


def _with_options(recipe: AnyRecipe, **options: Any) -> AnyRecipe:
    given = {name: value for name, value in options.items() if value}
    if foreign := [name for name in given if not hasattr(recipe, name)]:
        flag = f"--{foreign[0].replace('_', '-')}"
        raise ValueError(f"the '{recipe.name}' recipe has no use for {flag}. Leave it out.")
    return dataclasses.replace(recipe, **given)


def _run(collections: list[Collection], recipe: AnyRecipe, *paths: Path, **options: Any) -> None:
    from ..train import run
    from ..train.hierarchical import run as hierarchical
    from ..train.recipes import Recipe

    if isinstance(recipe, Recipe):
        run.train(collections, recipe, *paths, **options)
    else:
        hierarchical.train(collections, recipe, *paths, **options)


def _positive(**options: float | None) -> dict[str, float]:
    """Those that were given."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if not 0 < value < math.inf:
            raise ValueError(f"--{name.replace('_', '-')} must be above 0, but got {value}.")
    return given
