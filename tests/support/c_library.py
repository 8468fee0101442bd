"""Builds libratchet and C programs, and runs tests/engine/c/write_reports.c."""

import functools
import itertools
import json
import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import nlohmann_json
import numpy as np

from . import ROOT, unavailable

STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SANITIZERS = {"address": "address,undefined,fuzzer-no-link", "thread": "thread"}
# A test's build parses the headers once for each library, and not for each file.
AS_ONE_FILE = {"CMAKE_UNITY_BUILD": "ON", "CMAKE_UNITY_BUILD_BATCH_SIZE": "0"}
PIXEL_TYPES = {"uint8": 1, "uint16": 2, "float32": 3}


def run(*command, **variables):
    """Returns what a command printed. It must succeed."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **variables}
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")[-8000:]
    return done.stdout.decode()


def build(source, folder, **settings):
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", source, "-B", folder, "-GNinja", "--no-warn-unused-cli", *defines)
    run("cmake", "--build", folder)


def build_engine(source, folder, **settings):
    json_folder = Path(*nlohmann_json.__path__, "include")
    settings |= AS_ONE_FILE
    build(source, folder, NLOHMANN_JSON_INCLUDE_DIR=json_folder, RATCHET_CUDA="OFF", **settings)


def compiled(source, prefix, compiler="cc"):
    """A C program, built as pkg-config says for the copy that is installed in `prefix`."""
    if not shutil.which("pkg-config"):
        unavailable("needs pkg-config: apt install pkg-config")
    (description,) = prefix.rglob("ratchet.pc")
    flags = run("pkg-config", "--cflags", "--libs", "ratchet", PKG_CONFIG_PATH=description.parent)
    program, rpath = prefix / source.stem, f"-Wl,-rpath,{description.parents[1]}"
    run(compiler, *STRICT_C, "-pthread", source, *flags.split(), rpath, "-o", program)
    return program


def kernel_tests(library_folder, folder, compiler="c++"):
    """The program of tests/engine/kernels, linked with the engine that is in `library_folder`."""
    if not Path("/usr/include/doctest").is_dir():
        unavailable("needs doctest: apt install doctest-dev")
    sources = sorted((ROOT / "tests/engine/kernels").glob("*.cc"))
    lines = ["#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN", *(f'#include "{s}"' for s in sources)]
    (folder / "kernels.cc").write_text("\n".join(lines))
    flags = ["-std=c++20", f"-I{ROOT}/engine/src", f"-L{library_folder}", "-lratchet_engine"]
    run(compiler, folder / "kernels.cc", *flags, "-o", folder / "kernels")
    return folder / "kernels"


@functools.cache
def sanitized(sanitizer):
    """The folder of the programs that tests/engine/c/CMakeLists.txt builds."""
    for suffix in ("-19", ""):
        clang = shutil.which(f"clang{suffix}")
        if clang and int(run(clang, "-dumpversion").partition(".")[0]) >= 16:
            break
    else:
        unavailable("needs Clang 16 or later: apt install clang-19 libclang-rt-19-dev llvm-19")
    folder = ROOT / "build" / sanitizer
    compilers = {"CMAKE_C_COMPILER": clang, "CMAKE_CXX_COMPILER": f"clang++{suffix}"}
    build_engine(ROOT / "tests/engine/c", folder, SANITIZERS=SANITIZERS[sanitizer], **compilers)
    return folder


class Failure(Exception):  # noqa: N818
    """Its text is the status and the message."""


@dataclass
class Written:
    model: dict
    reports: list


def write_reports(command, model, studies, **options):
    """A study is a list of views. A view is an array, or a dict with `pixels` and other fields."""
    arguments, data = [], b""
    for study in studies:
        for view in study:
            fields = dict(view) if isinstance(view, dict) else {"pixels": view}
            pixels = fields.pop("pixels")
            padding = fields.pop("padding", 0) * b"\xff"
            stored = padding.join(row.tobytes() for row in pixels)
            fields["rows"], fields["columns"] = pixels.shape
            fields["type"] = PIXEL_TYPES[pixels.dtype.name]
            fields["row_stride"] = len(padding) and len(padding) + pixels[0].nbytes
            arguments += [*fields.items(), ("byte_count", len(stored))]
            data += stored
        arguments.append(("end_of_study", ""))
    arguments += [("prefix", token) for token in options.pop("prefix", ())]
    arguments += {"backend": "cpu", "threads": 1, **options}.items()

    words = [f"{name}={value}" for name, value in arguments]
    done = subprocess.run([*command, model, *words], input=data, capture_output=True)
    if done.returncode or done.stderr:
        raise Failure(f"{done.returncode}: {done.stderr.decode(errors='replace')}")
    described, *reports = json.loads(re.sub(r",(?=[]}])", "", done.stdout.decode()))
    return Written(described, reports)


def assert_as_in_python(report, expected, atol=0):
    plain = json.loads(json.dumps(expected.to_dict()))
    sentences = [warning.pop("sentence") for warning in plain["warnings"]]
    assert report["warning_sentences"] == [-1 if index is None else index for index in sentences]
    for seen, true in zip(report["observations"], expected.observations, strict=True):
        state = ("absent", "uncertain", "present")[seen["state"]]
        assert (seen["name"], state, seen["image"]) == (true.name, true.state, true.image)
        assert (tuple(seen["box"]), tuple(seen["grid"])) == (true.box, true.evidence.grid)
        values = [true.probability, *true.evidence.shares.flat]
        np.testing.assert_allclose([seen["probability"], *seen["map"]], values, 0, atol)
    for name in (
        "text",
        "findings",
        "impression",
        "stop_reason",
        "warnings",
        "token_ids",
        "tokens",
    ):
        assert report[name] == plain[name], name
    assert report["shape"] == list(expected.head_attention.shape[1:])
    assert report["grids"] == [list(view.grid or [0] * 4) for view in expected.views]
    for name in ("logprobs", "attention", "head_attention"):
        np.testing.assert_allclose(report[name], np.ravel(getattr(expected, name)), 0, atol)
    if atol == 0:
        for name in ("sentences", "token_images", "token_boxes"):
            assert report[name] == plain[name], name
    _assert_same_assessment(report, plain, atol)


def _assert_same_assessment(report, plain, atol):
    if plain["abnormality"] is None:
        assert report["abnormality"] == report["tags"] == report["regions"] == []
        return
    names, probabilities, flags = zip(*report["tags"], strict=True)
    true_names, true_probabilities = zip(*plain["tags"], strict=True)
    assert names == true_names
    assert list(itertools.compress(names, flags)) == plain["reported_tags"]
    np.testing.assert_allclose(probabilities, true_probabilities, 0, atol)
    np.testing.assert_allclose(report["abnormality"], [plain["abnormality"]], 0, atol)
    assert len(report["regions"]) == len(plain["crops"])
    for index, regions in enumerate(report["regions"]):
        assert regions["lungs"] == (plain["lung_boxes"][index] or [0] * 4)
        assert regions["crop"] == (plain["crops"][index] or [0] * 4)
        assert regions["patches"] == (plain["patch_boxes"][index] or [[0] * 4] * 16)
        patch_map = np.ravel(plain["patch_map"][index])
        np.testing.assert_allclose(regions["patch_map"], patch_map, 0, atol)


def assert_example_agrees(command, model, model_file, views, folder):
    """Runs examples/report.c on views of 8 or 16 bits."""
    files = [folder / f"{index}.pgm" for index in range(len(views))]
    for file, view in zip(files, views, strict=True):
        white = 2 ** int(view.max()).bit_length() - 1
        header = b"P5\n# 1 view\n%d %d\n%d\n" % (*view.shape[::-1], white)
        file.write_bytes(header + view.astype(view.dtype.newbyteorder(">")).tobytes())
    report = model.generate(views)
    assert report.sentences
    assert report.warnings
    lines = [
        f"{report.text}\n",
        *(
            f"{seen.name} {seen.state} {seen.probability:.3f}, box {' '.join(map(str, seen.box))}"
            for seen in report.observations
            if seen.state != "absent"
        ),
        *(f"view {s.image}, box {' '.join(map(str, s.box))}: {s.text}" for s in report.sentences),
        *(f"warning {warning.code}: {warning.message}" for warning in report.warnings),
        f"{report.to_dict()['notice']}\n",
    ]
    assert run(*command, model_file, *files) == "\n".join(lines)
