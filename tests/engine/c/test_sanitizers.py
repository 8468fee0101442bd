"""The engine under AddressSanitizer with UBSan, and under ThreadSanitizer."""

import dataclasses

import numpy as np
import pytest

from ratchet_trt.convert import random_checkpoint, write_model
from ratchet_trt.convert.drafts import draft_table
from support import c_library
from support.c_library import Failure, assert_as_in_python, run, write_reports
from support.hierarchical import small_with, study_of
from support.images import phantom
from support.models import LARGE_VOCABULARY, ODD_SIZES, resealed, scripted, tiny_with

PRECISIONS = ("fp32", "fp16", "int8")
# Its first block is large enough for Winograd's convolution.
ODD = dataclasses.replace(ODD_SIZES["all odd"], blocks=(1, 1, 1), layers=2, views=2)
FOLDED = tiny_with(image_size=21, resize="area", width=19, heads=3, head_width=23, views=3)


@pytest.fixture(scope="module", params=c_library.SANITIZERS)
def programs(request):
    return c_library.sanitized(request.param)


@pytest.fixture
def compare(programs, load_checkpoint, tmp_path):
    """Two callers share a model of three threads, and each must get what Python gets."""

    def check(checkpoint, studies, precision="fp32", saved_as="fp32", **options):
        options = {"max_tokens": 5, **options}
        model = load_checkpoint(checkpoint, saved_as, precision=precision, threads=1)
        expected = list(model.generate_many(studies, **options))
        options |= {"precision": precision, "threads": 3, "callers": 2}
        options["prefix"] = model.encode(options.pop("prefix", ""))
        file = tmp_path / "model.ratchet"
        written = write_reports([programs / "write_reports"], file, studies, **options)
        for pair in zip(written.reports, 2 * expected, strict=True):
            assert_as_in_python(*pair)
        return expected

    return check


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("arch", [ODD, FOLDED], ids=["odd sizes", "folded"])
def test_each_kernel(compare, kernels, arch, precision):
    compare(random_checkpoint(arch), [[phantom(0, 31, 90), phantom(1)]], precision)


@pytest.mark.parametrize("saved_as", ["fp16", "int8"])
def test_narrow_files(compare, saved_as):
    compare(random_checkpoint(FOLDED), [[phantom()]], "auto", saved_as)


@pytest.mark.parametrize(
    "options",
    [
        {"beam_size": 16, "prefix": "No"},
        {"temperature": 2, "top_k": 30, "top_p": 0.9, "seed": 1},
        {"min_tokens": 256, "max_tokens": 256},
    ],
    ids=["beams", "sampling", "every position"],
)
def test_decoding(compare, options):
    compare(random_checkpoint(tiny_with(image_size=16)), [[phantom()]], "int8", **options)


@pytest.mark.parametrize(("precision", "beam_size"), [("fp32", 1), ("int8", 3)])
def test_a_hierarchical_model(compare, kernels, precision, beam_size):
    checkpoint = random_checkpoint(small_with(views=2, layers=1, impression_layers=1))
    studies = [study_of(1), study_of(3)]
    reports = compare(checkpoint, studies, precision, prefix="a\nb", beam_size=beam_size)
    assert all(report.impression and report.reported_tags for report in reports)


def test_batches(compare):
    studies = [[phantom(seed + view) for view in range(1 + seed % 4)] for seed in range(17)]
    compare(random_checkpoint(FOLDED), studies, max_tokens=3)


def test_drafts(compare):
    checkpoint = scripted([f" w{index}" for index in range(12)], image_size=33)
    table = draft_table([[*range(3, 10), 4, 5]] * 9)  # right at first
    drafting = dataclasses.replace(checkpoint, drafts=table)
    (report,) = compare(drafting, [[phantom()]], max_tokens=20)
    assert 1 < report.passes < len(report.tokens)


def test_the_shortlist(compare, kernels):
    arch = dataclasses.replace(LARGE_VOCABULARY, image_size=16, layers=1)
    compare(random_checkpoint(arch), [[phantom()], [phantom(1)]], "int8", "int8", max_tokens=2)


def test_misuse_callbacks_and_cancelling(programs, tmp_path):
    pieces = ["The", " lungs", " are", " very", " clear", "."]
    write_model(scripted(pieces, image_size=33), tmp_path / "model.ratchet")
    assert run(programs / "boundary", tmp_path / "model.ratchet") == "".join(pieces) + "\n"


def test_damaged_files(programs, tiny_file, tmp_path):
    def overflow(tensors, _):
        tensors["decoder.embedding"][:] = np.finfo(np.float32).max

    whole, file = tiny_file.read_bytes(), tmp_path / "bad.ratchet"
    damaged = [whole[:5], whole[:500], whole[:-1], whole[:-1] + b"?", whole.replace(b"[", b"{")]
    for contents in [*damaged, resealed(tiny_file, file, overflow).read_bytes()]:
        file.write_bytes(contents)
        with pytest.raises(Failure, match=r"^4: \S+bad\.ratchet: .*\.$"):
            write_reports([programs / "write_reports"], file, [[phantom()]], precision="int8")
