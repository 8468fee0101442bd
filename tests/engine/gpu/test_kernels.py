"""The kernels under sanitizers on the emulator, and their machine code against GPUs' limits."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ratchet_trt
from ratchet_trt.convert import random_checkpoint, write_model
from support import ROOT, emulator, unavailable
from support.hierarchical import small_with
from support.models import resealed, tiny_with

HERE = Path(__file__).parent
SOURCES = ROOT / "engine" / "src"
KERNELS = sorted(SOURCES.glob("*/*.cu"))
BARRIERS = [
    f"{path.name}:{number}"
    for path in [*KERNELS, *sorted(SOURCES.glob("cuda/*-inl.h"))]
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line
]

# Nothing fills a pack or a tile. The stem takes two chunks or more, and a head two slabs.
RAGGED = tiny_with(
    image_size=13,
    stem_channels=7,
    blocks=(1, 1),
    growth=5,
    bottleneck=19,
    layers=1,
    width=21,
    heads=1,
    head_width=67,
    ffn_width=33,
    vocabulary_size=37,
)
# The 16 patches end within a block of the product.
RAGGED_HIERARCHY = small_with(
    rows=9,
    columns=7,
    views=2,
    stem_widths=(5,),
    stem_strides=(1,),
    block_widths=(9, 11),
    block_strides=(2, 1),
    patch_size=3,
    patch_steps=(2, 1),
    patch_block_strides=(2, 1),
    layers=1,
    impression_layers=1,
    width=13,
    heads=1,
    head_width=5,
    ffn_width=9,
    vocabulary_size=37,
    impression_token=20,
)
POSITIONS = 3


def in_parallel(commands):
    """Returns what each printed."""

    def run(command):
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(run, commands))


@pytest.fixture(scope="module")
def model_files(tmp_path_factory):
    """By kind and sanitizer. More views or a hierarchy move addresses, but no barrier."""

    def shorten(tensors, metadata):
        tensors["decoder.positions"] = tensors["decoder.positions"][:POSITIONS]
        metadata["config"]["decoder"]["positions"] = POSITIONS

    folder = tmp_path_factory.mktemp("ragged")

    def write(name, architecture):
        write_model(random_checkpoint(architecture), folder / "long.ratchet")
        return resealed(folder / "long.ratchet", folder / f"{name}.ratchet", shorten)

    short, hierarchical = write("short", RAGGED), write("hierarchical", RAGGED_HIERARCHY)
    wider = resealed(short, folder / "views.ratchet", lambda _, m: m["config"].update(views=2))
    return {
        "ratchet": {"thread": short, "address": wider},
        "hierarchical": {"address": hierarchical},
    }


@pytest.fixture(scope="module")
def write_reports(tmp_path_factory, model_files):
    """Runs write_reports.cc with the kernels compiled for a sanitizer."""
    folder = tmp_path_factory.mktemp("sanitized")
    installed = Path(emulator.module().__file__).parent
    (folder / "all.cc").write_text("".join(f'#include "{path}"\n' for path in KERNELS))
    compiler = ["c++", "-std=c++20", "-O1", "-g1", f"-I{SOURCES}", f"-I{HERE.parent / 'emulator'}"]
    rest = [HERE / "write_reports.cc", f"-L{installed}", "-lratchet_emulator", "-lratchet_engine"]
    sanitizers = {"address": "address,alignment,bounds", "thread": "thread"}
    in_parallel(
        [*compiler, f"-fsanitize={checks}", folder / "all.cc", *rest, "-o", folder / name]
        for name, checks in sanitizers.items()
    )

    def run(kind, sanitizer, precision, **variables):
        options = dict.fromkeys(("TSAN_OPTIONS", "UBSAN_OPTIONS"), "halt_on_error=1")
        options["ASAN_OPTIONS"] = "detect_leaks=0"  # the emulator counts leaks itself
        command = [folder / sanitizer, model_files[kind][sanitizer], precision]
        environment = {**os.environ, **options, **variables}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("kind", "sanitizer"),
    [("ratchet", "address"), ("ratchet", "thread"), ("hierarchical", "address")],
)
def test_a_cpp_program_under_sanitizers(write_reports, model_files, kind, sanitizer, precision):
    done = write_reports(kind, sanitizer, precision)
    assert (done.returncode, done.stderr) == (0, "")
    image = (np.arange(64 * 64, dtype=np.float32) % 61 / 64).reshape(64, 64)
    expected = ratchet_trt.load(model_files[kind][sanitizer], backend="cpu").generate(
        image, min_tokens=POSITIONS, max_tokens=POSITIONS, strict=False
    )
    assert list(map(int, done.stdout.split())) == expected.token_ids


@pytest.mark.parametrize("barrier", BARRIERS)
def test_removing_any_barrier_is_caught(write_reports, barrier):
    done = write_reports("ratchet", "thread", "fp16", RATCHET_EMULATOR_REMOVE_BARRIER=barrier)
    assert "ThreadSanitizer: data race" in done.stderr


# From "Technical Specifications per Compute Capability" in the CUDA C++ Programming Guide: resident
# threads and KB of shared memory for each multiprocessor. All have 64 K registers.
MULTIPROCESSORS = {
    "sm_75": (1024, 64),
    "sm_80": (2048, 164),
    "sm_87": (1536, 164),
    "sm_90": (2048, 228),
    "sm_100": (2048, 228),
    "sm_120": (1536, 100),
}


@pytest.fixture(scope="module")
def nvcc():
    return (
        shutil.which("nvcc")
        or shutil.which("/usr/local/cuda/bin/nvcc")
        or unavailable("needs nvcc, from the CUDA toolkit.")
    )


@pytest.mark.parametrize("architecture", MULTIPROCESSORS)
def test_every_kernel_fits(nvcc, architecture, tmp_path):
    if architecture not in subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split():
        unavailable(f"{architecture} needs a newer CUDA toolkit.")
    command = [nvcc, "-std=c++20", f"-I{SOURCES}", f"-arch={architecture}", "-cubin"]
    command += ["--resource-usage", "--keep", "--keep-dir", tmp_path, "-odir", tmp_path]
    printed = "".join(in_parallel([*command, path] for path in KERNELS))
    text = "".join(path.read_text() for path in tmp_path.glob("*.ptx"))
    blocks = dict(re.findall(r"\.entry (\w+)\([^)]*\)\s*\.maxntid (\d+)", text))
    usages = re.findall(
        r"properties for (\w+)\s+(\d+) bytes stack.*\n.*Used (\d+) reg(.*)", printed
    )
    assert len(usages) == len(blocks) == text.count(".entry") > 0

    resident_threads, shared_kb = MULTIPROCESSORS[architecture]
    for kernel, stack, registers, rest in usages:
        threads = int(blocks[kernel])
        shared = sum(map(int, re.findall(r"(\d+) bytes smem", rest)))
        assert int(stack) == 0, kernel  # so nothing is spilled
        assert threads <= min(1024, resident_threads), kernel
        assert int(registers) <= min(255, 65536 // threads), kernel
        assert shared <= 1024 * min(48, shared_kb), kernel  # more has to be asked for at run time


def test_jetpacks_toolkit_builds_the_runtime(tmp_path):
    old_nvcc = os.environ.get("RATCHET_OLDEST_NVCC") or unavailable(
        "this needs nvcc 12.6, which JetPack 6 has. Set RATCHET_OLDEST_NVCC to its path."
    )
    assert "release 12.6" in subprocess.check_output([old_nvcc, "--version"], text=True)
    cmake = Path(sys.executable).with_name("cmake")
    settings = {
        "CMAKE_CUDA_COMPILER": old_nvcc,
        "CMAKE_CUDA_ARCHITECTURES": 87,
        "CMAKE_CUDA_FLAGS": "-Xptxas=--warning-as-error",  # so that a spill fails
        "CMAKE_BUILD_TYPE": "None",  # for the host's code, which is not run
        "CMAKE_OPTIMIZE_DEPENDENCIES": "ON",  # leaves out the CPU's library
        "Python_EXECUTABLE": sys.executable,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    in_parallel([[cmake, "-S", SOURCES.parent, "-B", tmp_path, *options]])
    in_parallel([[cmake, "--build", tmp_path, "--target", "ratchet_gpu", "--parallel", "2"]])
    assert b"project_panels" in (tmp_path / "libratchet_gpu.a").read_bytes()
