"""libratchet as `cmake --install` leaves it, against Python's results."""

import json
import re

import numpy as np
import pytest
from pydicom.data import get_testdata_file

import ratchet_trt
from ratchet_trt.convert import random_checkpoint, write_model
from support import c_library, unavailable
from support.c_library import ROOT, Failure, assert_as_in_python, assert_example_agrees, run
from support.hierarchical import small_with, study_of
from support.images import dicom, phantom
from support.models import FINDINGS, attentive, judging, scripted, tiny_with

# Compiling the engine again would take minutes. tests/engine/arm builds it without Python.
BUILD = ROOT / "build" / "dev"
STRICT, LENIENT = 1, 2


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not BUILD.is_dir():
        unavailable("needs the build that `make test` makes.")
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--build", BUILD, "--target", "ratchet", "ratchet_emulated")
    run("cmake", "--install", BUILD / "engine", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def program(prefix):
    return c_library.compiled(ROOT / "tests/engine/c/write_reports.c", prefix)


@pytest.fixture
def in_c(program, tmp_path):
    """Runs the model that `load_checkpoint` wrote."""
    return lambda *studies, **options: c_library.write_reports(
        [program], tmp_path / "model.ratchet", studies, **options
    )


def test_it_exports_the_header_and_needs_only_the_system(prefix):
    (library,) = prefix.rglob("libratchet.so.0")
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    declared = re.findall(r"(?m)^\w.* (ratchet_\w+)\(", (prefix / "include/ratchet.h").read_text())
    assert set(exported) == {"RATCHET_0", *(f"{name}@@RATCHET_0" for name in declared)}
    needed = re.findall(r"NEEDED\s+([a-z]+)", run("objdump", "-p", library))
    assert set(needed) <= {
        "ld",
        "libc",
        "libdl",
        "libgcc",
        "libm",
        "libpthread",
        "librt",
        "libstdc",
    }


@pytest.mark.parametrize("found_by", ["pkg-config", "find_package"])
def test_the_example_on_a_real_radiograph(prefix, found_by, tmp_path):
    if found_by == "pkg-config":
        example = c_library.compiled(ROOT / "examples/report.c", prefix)
    else:
        c_library.build(ROOT / "examples", tmp_path, CMAKE_PREFIX_PATH=prefix)
        example = tmp_path / "report"
    chest = ratchet_trt.read_image(get_testdata_file("RG1_J2KI.dcm"))[::3, ::3]
    views = [phantom(), np.rint(chest * 4095).astype(np.uint16)]
    starter = prefix / "share/ratchet/starter.ratchet"
    model = ratchet_trt.load(starter, backend="cpu")
    assert_example_agrees([example], model, starter, views, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_tokens": 9, "max_tokens": 9},
        {"beam_size": 3, "max_tokens": 9},
        {"temperature": 1.5, "seed": 0, "max_tokens": 9},
        {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "seed": 2**64 - 1, "max_tokens": 9},
    ],
)
def test_options(load_checkpoint, in_c, options):
    expected = load_checkpoint(attentive(), threads=1).generate(phantom(), **options)
    (report,) = in_c([phantom()], **options).reports
    assert_as_in_python(report, expected)
    assert min(report["timings"]) > 0


def test_sections_prefixes_and_given_texts(load_checkpoint, in_c):
    pieces = ["No", " change", ".", "\n", "Fi\u0100ne", "!"]  # with a NUL
    model = load_checkpoint(scripted(pieces, impression_token=6, image_size=64), threads=1)
    assert_as_in_python(in_c([phantom()]).reports[0], model.generate(phantom()))

    model = load_checkpoint(attentive(), threads=1)
    text, long_text = "Clear.", "é" * 70
    (report,) = in_c([phantom()], prefix=model.encode(text), max_tokens=9).reports
    assert_as_in_python(report, model.generate(phantom(), prefix=text, max_tokens=9))
    (report,) = in_c([phantom()], prefix=model.encode(long_text), only_prefix=1).reports
    assert_as_in_python(report, model.explain(phantom(), long_text))


def test_pixels_of_each_type_and_stride_in_more_than_one_batch(load_checkpoint, in_c):
    model = load_checkpoint(attentive(), threads=1)
    wide, real = phantom(1).astype(np.uint16), phantom(2) / np.float32(255)
    arrays = [phantom() // 4, wide // 4, wide * 16, wide * 257, real, real * 1.001 - 0.0005]
    studies = [[{"pixels": a, "padding": padding}] for padding in (0, 1, 8) for a in arrays]
    expected = model.generate_many(3 * arrays, max_tokens=4)
    for pair in zip(in_c(*studies, max_tokens=4).reports, expected, strict=True):
        assert_as_in_python(*pair)


def test_header_hints_and_strictness(load_checkpoint, in_c):
    model = load_checkpoint(attentive(), threads=1)
    headers = [{"Modality": "CT"}, {"BodyPartExamined": "KNEE", "ViewPosition": "LL"}]
    hints = [{"modality": "ct"}, {"body_part": "Left knee", "view_position": "LL"}]
    datasets = [dicom(phantom(seed), **header) for seed, header in enumerate(headers)]
    views = [
        {"pixels": ratchet_trt.read_image(d), **h} for d, h in zip(datasets, hints, strict=True)
    ]
    reports = in_c(views[:1], views[1:], views[::-1], max_tokens=4, flags=LENIENT).reports
    for report, study in zip(reports, [*datasets, datasets[::-1]], strict=True):
        assert_as_in_python(report, model.generate(study, max_tokens=4, strict=False))
    with pytest.raises(Failure, match=r"^3: The DICOM Modality is CT"):
        in_c(views[:1])
    raw = [{"pixels": phantom(), "presentation_intent": "for processing"}]
    assert in_c(raw).reports[0]["warnings"][0]["code"] == "unprocessed"
    with pytest.raises(Failure, match=r"^3: The image is FOR PROCESSING"):
        in_c(raw, flags=STRICT)


def test_observations_a_second_reader_and_a_childs_age(load_checkpoint, in_c, tmp_path):
    write_model(judging(effusion=0.9, edema=0.01), second := tmp_path / "second.ratchet")
    model = load_checkpoint(attentive(tiny_with(observations=FINDINGS[1:2])), second_reader=second)
    text, child = "No edema. No effusion.", dicom(phantom(), PatientAge="005Y")
    views = [phantom(), {"pixels": ratchet_trt.read_image(child), "patient_age": "005y"}]
    written = in_c(
        views[:1], views[1:], second_reader=second, prefix=model.encode(text), only_prefix=1
    )
    assert written.model["observations"] == ["mass", "effusion", "edema"]
    for report, study in zip(written.reports, [phantom(), child], strict=True):
        assert_as_in_python(report, model.explain(study, text))
    assert [report["warning_sentences"] for report in written.reports] == [[1], [-1, 0, 1]]


def test_deep_values_are_scaled_as_in_python(load_checkpoint, in_c):
    model = load_checkpoint(attentive(), threads=1)
    hot, offset = phantom(1, 300, 200) * np.uint16(16), phantom(2) * np.uint16(9) + 20000
    hot[5, 5] = 65535
    for report, pixels in zip(in_c([hot], [offset]).reports, (hot, offset), strict=True):
        assert_as_in_python(report, model.generate(pixels))


@pytest.mark.parametrize(("threshold", "tags"), [(0.0, 16), (1.0, 1)], ids=["abnormal", "normal"])
def test_a_hierarchical_model(load_checkpoint, in_c, threshold, tags):
    checkpoint = random_checkpoint(small_with(views=2, abnormality_threshold=threshold))
    expected = load_checkpoint(checkpoint, threads=1).generate(study_of(3), max_tokens=9)
    (report,) = in_c(study_of(3), max_tokens=9).reports
    assert_as_in_python(report, expected)
    assert len(report["tags"]) == tags


def test_what_it_says_of_a_model(load_checkpoint, in_c):
    checkpoint = random_checkpoint(tiny_with(head_width=32, views=3))
    model = load_checkpoint(checkpoint, precision="int8", threads=2, fold_attention=False)
    written = in_c([phantom()], precision="int8", threads=2, no_folding=1, max_tokens=4)
    assert_as_in_python(written.reports[0], model.generate(phantom(), max_tokens=4))
    assert json.loads(written.model.pop("card")) == model.card
    assert written.model == {
        "version": ratchet_trt.__version__,
        "backend": "cpu",
        "precision": "int8",
        "why_not_cuda": None,
        "execution": model.execution,
        "threads": 2,
        "max_tokens": 256,
        "max_views": 3,
        "observations": [],
    }


def test_cuda_without_a_gpu(load_checkpoint, in_c, tiny_checkpoint, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    load_checkpoint(tiny_checkpoint)
    with pytest.raises(
        Failure, match=r"^5: (cannot find a GPU|this libratchet has no GPU)"
    ) as error:
        in_c(backend="cuda")
    described = in_c(backend="auto").model
    assert (described["backend"], f"5: {described['why_not_cuda']}") == ("cpu", str(error.value))


def test_cuda_on_the_emulator(load_checkpoint, in_c, monkeypatch):
    model = load_checkpoint(random_checkpoint(tiny_with(image_size=16, layers=1)), threads=1)
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/engine/emulator/libratchet_emulated.so"))
    written = in_c([phantom()], backend="auto", precision="fp32", max_tokens=4)
    assert (written.model["backend"], written.model["why_not_cuda"]) == ("cuda", None)
    assert_as_in_python(written.reports[0], model.generate(phantom(), max_tokens=4), atol=1e-4)
    with pytest.raises(Failure, match=r"^5: there is no GPU 9"):
        in_c(backend="cuda", device=9)


def test_running_out_of_memory(program, tiny_file):
    limited = ["prlimit", f"--as={450 << 20}", program]
    large = np.resize(phantom(), (10_000, 10_000))
    with pytest.raises(Failure, match=r"^6: out of memory"):
        c_library.write_reports(limited, tiny_file, [[large]])
