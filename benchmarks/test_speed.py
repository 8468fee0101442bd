"""The CPU figures of `ratchet-trt-bench` as pytest-benchmark cases. None asserts a time."""

import json
import subprocess
import sys

import pytest

import ratchet_trt
from ratchet_trt.bench import sample_image
from ratchet_trt.bench.comparison import exactly
from ratchet_trt.convert import PUBLISHED, random_checkpoint, write_model

TOKENS = 128
FULL_LENGTH = exactly(TOKENS)


@pytest.fixture(scope="module", params=["fp32", "fp16", "int8"])
def paper_file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "paper.ratchet"
    write_model(random_checkpoint(PUBLISHED["paper"]), path, precision=request.param)
    return path


@pytest.fixture(scope="module")
def model(paper_file):
    with ratchet_trt.load(paper_file, backend="cpu") as loaded:
        yield loaded


def test_load(benchmark, paper_file):
    assert benchmark(ratchet_trt.load, paper_file, backend="cpu").card["name"] == "random"


def test_report(benchmark, model):
    report = benchmark(model.generate, sample_image(), **FULL_LENGTH)
    benchmark.extra_info.update(report.timings, per_token_ms=report.timings["decode"] / TOKENS)
    assert len(report.tokens) == TOKENS


def test_first_token(benchmark, model):
    assert len(benchmark(model.generate, sample_image(), **exactly(1, draft=True)).tokens) == 1


def test_batch_of_16(benchmark, model):
    studies = [sample_image()] * 16
    reports = benchmark.pedantic(
        lambda: list(model.generate_many(studies, **FULL_LENGTH)), rounds=3
    )
    assert len(reports) == len(studies)


def test_whole_process(benchmark, paper_file):
    """Peak memory means something only in a process of its own. It goes into `extra_info`."""
    command = [sys.executable, "-m", "ratchet_trt.commands.bench", "--backend", "cpu"]
    command += ["--model", paper_file, "--runs", "3", "--json"]
    figures = json.loads(benchmark.pedantic(subprocess.check_output, (command,)))
    benchmark.extra_info.update(figures)
    assert figures["tokens"] == TOKENS


@pytest.mark.parametrize("paper_file", ["fp32"], indirect=True)
def test_pytorch_eager(benchmark, model, paper_file):
    from ratchet_trt.bench.pytorch_peers import EagerPeer

    peer = EagerPeer(paper_file, "cpu", "fp32")
    ids = benchmark.pedantic(peer.generate, (model.preprocess(sample_image()), TOKENS), rounds=3)
    assert ids == model.generate(sample_image(), **FULL_LENGTH).token_ids
