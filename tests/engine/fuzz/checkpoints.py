"""Converts the checkpoints that seeds.py wrote to seeds/, with one file changed.

An input is a line that names the file, and then its new contents.
"""

import gc
import logging
import shutil
import sys
import types
import warnings
import zipfile
from pathlib import Path

import atheris
import safetensors.numpy

from ratchet_trt import ModelError
from ratchet_trt.convert import convert, model_file, tensor_bundle


def instrument():
    """atheris's import hook does not see through an editable install's loader."""
    for item in gc.get_objects():
        if type(item) is types.FunctionType and "ratchet_trt.convert" in str(item.__module__):
            atheris.instrument_func(item)


def assemble(folder):
    """Two kinds of checkpoint are fuzzed in parts, and have to be put together."""
    if (folder / "data.pkl").exists():
        with zipfile.ZipFile(folder / "weights.pt", "w") as archive:
            for part in [folder / "data.pkl", *folder.glob("data/*")]:
                archive.write(part, f"weights/{part.relative_to(folder)}")
    if (folder / "tensors").exists():
        parts = (folder / "metadata").iterdir()
        metadata = {part.name: part.read_bytes().decode(errors="replace") for part in parts}
        tensors = safetensors.numpy.load_file(folder / "tensors")
        model_file.save_sealed(tensors, metadata, folder / "in.ratchet")
    return next((f for f in folder.iterdir() if f.suffix in (".zip", ".ratchet")), folder)


def test_one_input(data):
    line, _, contents = data.partition(b"\n")
    if line not in originals:
        return
    name = Path(line.decode())
    (work / name).write_bytes(contents)
    try:
        convert(assemble(work / name.parts[0]), work / "out.ratchet")
    except ModelError:
        pass
    finally:
        (work / name).write_bytes(originals[line])


if __name__ == "__main__":
    # Checksums would keep nearly every change from the readers. The seeds were made to match.
    zipfile.ZipExtFile._update_crc = lambda *_: None
    tensor_bundle.crc32c = lambda _: 0
    logging.disable()
    warnings.simplefilter("ignore")

    seeds = Path("seeds")
    files = [file for file in seeds.rglob("*") if file.is_file() and file.name != "tensors"]
    originals = {bytes(file.relative_to(seeds)): file.read_bytes() for file in files}
    shutil.rmtree("work", ignore_errors=True)
    work = shutil.copytree(seeds, Path("work"))
    for case in seeds.iterdir():
        convert(assemble(work / case.name), work / "out.ratchet")  # each seed must be accepted
    instrument()
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
