from collections.abc import Sequence
from os import PathLike
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

ENCODER_BATCH: int
FORMAT_VERSION: int
MAX_BATCH: int
STEP_BATCH_SIZES: list[int]

def crc32c(data: NDArray[np.uint8], previous: int = 0) -> int: ...
def check_file(path: PathLike[str]) -> dict[str, str]: ...
def measure_limits(threads: int, bytes: int) -> tuple[float, float]: ...
def selected_kernels() -> str: ...
def supported_kernels() -> list[str]: ...
def loops(text: str) -> bool: ...
def cue_of_prior_study(text: str) -> str | None: ...

class Precision:
    __members__: ClassVar[dict[str, Precision]]
    name: str

class Sampling:
    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int | None) -> None: ...

class GenerateOptions:
    max_tokens: int
    min_tokens: int
    beam_size: int
    sampling: Sampling | None
    prefix: list[int]
    only_prefix: bool
    draft: bool

class Sentence:
    text: str
    confidence: float
    image: int
    box: tuple[int, int, int, int]
    token_range: tuple[int, int]

class Warning:
    code: str
    message: str

class Tag:
    name: str
    probability: float
    reported: bool

class Regions:
    lungs: tuple[int, int, int, int] | None
    crop: tuple[int, int, int, int]
    patch_map: list[float]
    patches: list[tuple[int, int, int, int]]

class Report:
    abnormality: float | None
    tags: list[Tag]
    regions: list[Regions | None]
    text: str
    findings: str | None
    impression: str | None
    token_ids: list[int]
    tokens: list[str]
    logprobs: NDArray[np.float32]
    passes: int
    images: int
    attention: NDArray[np.float32]
    head_attention: NDArray[np.float32]
    grids: list[tuple[float, float, float, float] | None]
    token_images: list[int]
    token_boxes: list[tuple[int, int, int, int]]
    sentences: list[Sentence]
    stop_reason: Literal["end", "limit"]
    warnings: list[Warning]
    timings: dict[str, float]

class ChosenView:
    index: int
    pixels: NDArray[np.float32]

class PreparedStudy:
    views: list[ChosenView]
    warnings: list[Warning]

class Generation:
    def next_text(self) -> str | None: ...
    def finish(self) -> list[Report]: ...

class Accelerator: ...

class Agreement:
    tokens: int
    same_tokens: int
    logit_error: float
    attention_error: float
    feature_error: float
    limit: float
    passed: bool

class Model:
    precision: Precision
    threads: int
    card: str
    checksum: str
    tokenizer: str
    positions: int
    max_views: int
    execution: str
    slowdown: str | None
    attention_shape: tuple[int, int, int]

    def __init__(
        self,
        path: PathLike[str],
        precision: Precision | None,
        threads: int | None,
        accelerator: Accelerator | None,
        fold_attention: bool = True,
    ) -> None: ...
    def check(self, options: GenerateOptions) -> None: ...
    def verify(self, tokens_per_report: int) -> Agreement: ...
    def prepare(
        self, views: Sequence[tuple[NDArray[np.float32], str, str, str]]
    ) -> PreparedStudy: ...
    def logits(self, study: PreparedStudy, tokens: Sequence[int]) -> NDArray[np.float32]: ...
    def decode(self, tokens: Sequence[int]) -> str: ...
    def generate(
        self, studies: Sequence[PreparedStudy], options: GenerateOptions
    ) -> list[Report]: ...
    def stream(self, study: PreparedStudy, options: GenerateOptions) -> Generation: ...
