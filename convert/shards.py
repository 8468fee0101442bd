"""A state dict that is split over several files, with an index in JSON that names them."""

from __future__ import annotations

import re

from ..errors import ModelError
from .files import File, folder_of, read_json_object
from .torch_files import read_saved
from .torch_objects import Saved

_INDEX = re.compile(r"(.+\.(?:safetensors|bin|pth?))\.index(?:\.\w+)?\.json")
_NUMBERED = re.compile(r"-\d{5}-of-(?!00001)\d{5}\.")


def is_index(file: File) -> bool:
    return _INDEX.fullmatch(file.name) is not None and file.is_file()


def is_numbered(file: File) -> bool:
    return _NUMBERED.search(file.name) is not None


def whole_name(file: File) -> str:
    """An index stands for the one file that would have held all of its shards."""
    index = _INDEX.fullmatch(file.name)
    return index[1] if index else file.name


def files_of(index: File) -> list[File]:
    places = read_json_object(index).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(n, str) for n in places.values()):
        raise ModelError(f"{index} is no index of shards: it has no 'weight_map' of file names.")
    names = sorted(set(places.values()))
    if any(re.search(r"[/\\\0]", name) for name in names):
        raise ModelError(f"{index} names a shard outside its own folder. Put them all beside it.")
    return [folder_of(index) / name for name in names]


def read_shards(index: File) -> Saved:
    files = files_of(index)
    if missing := next((file for file in files if not file.is_file()), None):
        raise ModelError(f"its shard {missing.name!r} is missing. Put every shard beside it.")
    whole: Saved = {}
    for file in files:
        try:
            saved = read_saved(file)
        except ModelError as error:
            raise ModelError(f"in its shard {file.name!r}: {error}") from None
        if twice := saved.keys() & whole.keys():
            raise ModelError(f"'{min(twice)}' is in two shards. Take them all from one save.")
        whole |= saved
    return whole
