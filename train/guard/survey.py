"""Counts the warnings that the compiled engine gives from pixels alone.

python -m ratchet_trt.train.guard.survey DATA val|test|wild
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from ... import ImageError, Model, load, read_image
from ...base.arguments import one_of
from .chests import indiana, indiana_studies, other_hospitals
from .negatives import Painter, Plane


def _codes(model: Model, pixels: Plane) -> str:
    warnings = model._prepare(
        pixels, strict=False
    ).study.warnings  # a whole report takes far longer
    return " + ".join(warning.code for warning in warnings) or "no warning"


def survey_split(model: Model, data: Path, split: str) -> None:
    def count(name: str, pictures: Iterable[Plane]) -> None:
        counts = Counter(_codes(model, picture) for picture in pictures)
        print(f"{name} ({counts.total()}):", ", ".join(f"{n} {c}" for c, n in counts.most_common()))

    frontals = {
        "IU X-ray": indiana(data, split, "frontal"),
        "other hospitals": other_hospitals(data, split),
    }
    for source, files in frontals.items():
        pictures = list(map(read_image, files))
        count(f"{source}, frontal", pictures)
        count(f"{source}, negative", (1 - picture for picture in pictures))
        count(f"{source}, turned", (np.rot90(p, turns) for p in pictures for turns in (1, 2, 3)))
    count("IU X-ray, lateral", map(read_image, indiana(data, split, "lateral")))
    painter = Painter([Image.open(file).convert("L") for file in frontals["IU X-ray"]], seed=1)
    count("drawn", filter(np.ptp, (painter.negative() for _ in range(1000))))

    chosen = Counter(
        study[model._prepare([file for _, file in study], strict=False).study.views[0].index][0]
        for study in indiana_studies(data, split)
        if sorted(view for view, _ in study) == ["frontal", "lateral"]
    )
    print(f"frontal view chosen in {chosen['frontal']} of {chosen.total()} studies")


def survey_wild(model: Model, data: Path) -> None:
    for file in sorted(data.glob("wild/*/*")):
        try:
            result = _codes(model, read_image(file))
        except ImageError:
            result = "not read"
        print(f"{file.parent.name}/{file.name}: {result}")


def main(
    data: Annotated[Path, typer.Argument(exists=True, help="Holds iu-xray, lung-boxes and wild.")],
    split: Annotated[str, typer.Argument(help="val, test or wild.")],
) -> None:
    """Measure the guard."""
    with load(backend="cpu", threads=1) as model:
        if one_of("split", split, ("val", "test", "wild")) == "wild":
            survey_wild(model, data)
        else:
            survey_split(model, data, split)


if __name__ == "__main__":
    typer.run(main)
