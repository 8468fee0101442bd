"""What evidence adds to every report, and what a picture or a page costs."""

import numpy as np
import pytest

import ratchet_trt
from ratchet_trt.bench import sample_image


@pytest.fixture(scope="module")
def report():
    with ratchet_trt.load(backend="cpu") as model:
        return model.generate(sample_image(), min_tokens=128, max_tokens=128, strict=False)


@pytest.mark.parametrize(("side", "kept"), [(512, 512), (3000, 500)])
def test_thumbnail(benchmark, side, kept):
    pixels = np.random.default_rng(0).random((side, side), np.float32)
    assert benchmark(ratchet_trt.View.of, pixels).thumbnail.shape == (kept, kept)


def test_overlay(benchmark, report):
    assert benchmark(report.overlay).size == report.views[0].size


def test_page(benchmark, report):
    page = benchmark(report.to_html)
    benchmark.extra_info["bytes"] = len(page)
    assert page.count("data:image/png") > len(report.sentences)  # a map for each, and for words
