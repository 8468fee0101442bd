"""What a checkpoint's tensors cannot tell, and so its owner must."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...errors import ModelError
from ..architecture import Share, Size
from ..image_steps import Json

_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
_Number = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
_QUESTIONS = {
    "heads": "nhead",
    "norm_first": "true or false, as the decoder's layers were given",
    "activation": '"relu" or "gelu"',
    "positions": '"interleaved" or "split" sines and cosines, or "none"',
    "embedding_scale": '1, or "sqrt" for the root of the width',
    "start_token": "its id or its text",
    "end_token": "its id or its text",
    "feature_relu": "whether a ReLU follows the DenseNet's features, as it always does in timm",
    "memory_relu": "whether a ReLU follows their projection",
    "image_size": "the side of the network's input",
    "resize": '"squash" for Resize((n, n)), or "crop" for Resize(short_side) and CenterCrop',
    "mean": "as given to Normalize, or 0",
    "std": "as given to Normalize, or 1",
}
PREPROCESSING = ("image_size", "resize", "mean", "std")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/import.md explains each."""

    image_size: Size | None = None
    resize: Literal["squash", "crop", "area"] | None = None
    short_side: Size | None = None
    mean: _Number | tuple[_Number, ...] | None = None
    std: _Positive | tuple[_Positive, ...] | None = None
    feature_relu: bool | None = None
    memory_relu: bool | None = None
    heads: Size | None = None
    norm_first: bool | None = None
    activation: Literal["relu", "gelu"] | None = None
    positions: Literal["interleaved", "split", "none"] | None = None
    embedding_scale: _Positive | Literal["sqrt"] | None = None
    start_token: int | str | None = None
    end_token: int | str | None = None
    layer_norm_eps: Share = 1e-5  # PyTorch's default
    tensors: dict[Literal["embedding", "output", "positions", "projection"], str] = {}
    ignore: tuple[str, ...] = ()

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Settings:
        try:
            return msgspec.convert(dict(fields), cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"the config is wrong: {error}.") from None

    def require(self, names: Iterable[str]) -> None:
        """Asks for all that is missing at once."""
        if missing := [name for name in names if getattr(self, name) is None]:
            questions = "".join(f'\n  "{name}": {_QUESTIONS[name]}' for name in missing)
            raise ModelError(
                "its tensors cannot tell how it was run, and a guess would give wrong reports. "
                f"Give --config a JSON file with:{questions}"
            )

    def or_else(self, **conventions: Any) -> Settings:
        missing = {
            name: value for name, value in conventions.items() if getattr(self, name) is None
        }
        return msgspec.structs.replace(self, **missing)

    def normalisation(self, channels: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The mean and the deviation of each channel."""
        mean, deviation = (np.array(values, np.float64).ravel() for values in (self.mean, self.std))
        if {len(mean), len(deviation)} - {1, channels}:
            raise ModelError(f'"mean" and "std" need 1 value, or {channels}: one for each channel.')
        return np.resize(mean, channels), np.resize(deviation, channels)

    def preprocessing(self) -> Json:
        recipe = {"size": self.image_size, "resize": self.resize}
        if self.resize == "crop":
            return recipe | {"short_side": self.short_side or self.image_size}
        if self.short_side:
            raise ValueError('"short_side" needs "resize": "crop".')
        return recipe
