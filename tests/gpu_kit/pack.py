"""Writes .gpu-kit: what a GPU machine with no network needs beside the tracked files."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pydicom
from pydicom.data import get_testdata_file

ROOT = Path(__file__).resolve().parents[2]
MOST_MIB = 57  # with the tracked files

# With all that they depend on.
PACKAGES = [
    *("scikit-build-core", "pybind11", "nlohmann-json", "ninja"),
    *("msgspec", "pillow", "pydicom", "rich", "safetensors", "tifffile", "typer<0.29"),
    *("platformdirs", "simplejpeg", "webencodings"),
    *("hypothesis", "pytest-benchmark"),
]
# Its dependencies serve only downloads.
ALONE = ["tokenizers<1"]
# They come with PyTorch or pytest.
PRESENT = ["numpy", "typing_extensions", "pytest", "pluggy", "iniconfig", "packaging", "pygments"]


def download(wheels, python, machine):
    glibcs = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in (17, 27, 28))]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += [f"--dest={wheels}", f"--python-version={python}"]
    command += [f"--platform={glibc}_{machine}" for glibc in glibcs]
    subprocess.run([*command, *PACKAGES], check=True)
    subprocess.run([*command, "--no-deps", *ALONE], check=True)
    for wheel in wheels.iterdir():
        if wheel.name.split("-")[0].lower() in PRESENT:
            wheel.unlink()


def write_radiograph(file):
    """Small and uncompressed, since the kit has no room for a JPEG 2000 decoder."""
    image = pydicom.dcmread(get_testdata_file(file.name, download=False))
    image.decompress()
    pixels = image.pixel_array[::4, ::4]
    image.set_pixel_data(pixels, image.PhotometricInterpretation, image.BitsStored)
    image.save_as(file)


def mib_with_tracked_files(kit):
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    files = [*kit.rglob("*"), *(ROOT / name for name in tracked.split("\0"))]
    return sum(file.stat().st_size for file in files if file.is_file()) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    parser.add_argument("--machine", default="x86_64", choices=("x86_64", "aarch64"))
    arguments = parser.parse_args()
    conformance = Path(os.environ.get("RATCHET_DATA", ROOT.parent / "shared")) / "conformance"
    if not conformance.is_dir():
        parser.error(f"{conformance} is missing. Set RATCHET_DATA to the folder above it.")

    kit = ROOT / ".gpu-kit"
    shutil.rmtree(kit, ignore_errors=True)
    shutil.copytree(conformance, kit / "conformance", copy_function=shutil.copyfile)
    for folder in (kit / "conformance").glob("**/"):
        folder.chmod(0o755)  # the source may be read-only
    write_radiograph(kit / "RG1_J2KI.dcm")
    download(kit / "wheels", arguments.python, arguments.machine)
    size = mib_with_tracked_files(kit)
    if size > MOST_MIB:
        sys.exit(f"With the tracked files, the kit has {size:.1f} MiB. The limit is {MOST_MIB}.")
    print(f"Wrote {kit} for Python {arguments.python}: {size:.1f} MiB with the tracked files.")


if __name__ == "__main__":
    main()
