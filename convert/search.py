"""Finds the one checkpoint that a file, a folder or a zip stands for."""

from __future__ import annotations

import contextlib
import re
import zipfile
from pathlib import Path

from ..base.git_lfs import is_pointer
from ..errors import ModelError
from . import shards, torch_files
from .files import ZIP_MAGICS, File, folder_of, open_zip, start_of, walk

# The second group counts only without the first, since a download often has its weights in both.
_SUFFIXES = ((".index", ".pt", ".pth", ".safetensors"), (".bin", ".ckpt", ".pth.tar", ".pt.tar"))
_UNMISTAKABLE = (".index", ".pt", ".safetensors")  # Python's own path files end in .pth, say
# The index of a SavedModel, such as the authors' chest X-ray validator, and a trainer's own state.
_NO_WEIGHTS = re.compile(
    r"variables\.index|(optimizer|scheduler|scaler|training_args|rng_state(_\d+)?)\.(pth?|bin)"
)


def locate(path: Path, stack: contextlib.ExitStack) -> File:
    """The checkpoint's only file, or its index. `stack` keeps a zip open."""
    if path.is_dir():
        return _only_checkpoint_in(path)
    # A TensorFlow checkpoint goes by its prefix, its index or any of its shards.
    index = path.with_name(re.sub(r"\.data-\d+-of-\d+$", "", path.name) + ".index")
    if index.is_file():
        return index
    if not path.is_file():
        raise ModelError("there is no such file or folder.")
    if path.name == "checkpoint":
        return _only_checkpoint_in(path.parent)
    if start_of(path).startswith(ZIP_MAGICS):
        archive = open_zip(stack.enter_context(path.open("rb")))
        if not torch_files.is_torch_archive(archive):
            return _only_checkpoint_in(zipfile.Path(archive))
    return _index_of(path) or path


def _index_of(shard: Path) -> Path | None:
    for index in filter(shards.is_index, sorted(shard.parent.glob("[!.]*.json"))):
        try:
            if shard in shards.files_of(index):
                return index
        except ModelError:
            if shards.is_numbered(shard):  # any other file needs no index
                raise
    return None


def _only_checkpoint_in(folder: File) -> File:
    files = [file for file in walk(folder) if file.is_file()]  # reading a pipe would never end
    for suffixes in _SUFFIXES:
        named = [file for file in files if shards.whole_name(file).endswith(suffixes)]
        parts = {str(part) for f in filter(shards.is_index, named) for part in shards.files_of(f)}
        found = [file for file in named if str(file) not in parts and _is_checkpoint(file)]
        # A shard without an index is chosen last, for its error.
        found = [file for file in found if not shards.is_numbered(file)] or found[:1]
        if len(found) > 1:
            raise ModelError(
                f"holds {len(found)} checkpoints: {', '.join(map(str, found))}. "
                "Name the one to convert, after unpacking it if it is in a zip."
            )
        if found:
            return found[0]
    patterns = ", ".join(f"*{suffix}" for suffixes in _SUFFIXES for suffix in suffixes)
    raise ModelError(f"holds no checkpoint among its files named {patterns}.")


def _is_checkpoint(file: File) -> bool:
    if _NO_WEIGHTS.fullmatch(file.name) or _is_superseded(file):
        return False
    is_named = file.name.endswith(_UNMISTAKABLE) or shards.is_index(file)
    return is_named or is_pointer(file) or torch_files.starts_as_torch(file)


def _is_superseded(file: File) -> bool:
    """Whether the folder's `checkpoint` file names another of a training run's snapshots."""
    pointer = folder_of(file) / "checkpoint"
    if not re.fullmatch(r"ckpt-\d+\.index", file.name) or not pointer.is_file():
        return False
    start = start_of(pointer, 4096)
    newest = re.search(rb'^model_checkpoint_path:.*(ckpt-\d+)"', start, re.MULTILINE)
    if newest is None:
        return False
    name = f"{newest[1].decode()}.index"
    return name != file.name and (folder_of(file) / name).is_file()
