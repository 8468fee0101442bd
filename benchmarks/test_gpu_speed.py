"""The papers' sizes in fp16 on a real GPU. None asserts a time."""

import dataclasses
import json
import statistics
import sys

import pytest

import ratchet_trt
from ratchet_trt import bench
from ratchet_trt.bench.timing import timed
from ratchet_trt.convert import PUBLISHED, random_checkpoint, write_model
from support import platforms


def measure(benchmark, capsys, name, **options):
    options |= {"backend": platforms.backend(name), "precision": "fp16"}
    figures = benchmark.pedantic(bench.benchmark, kwargs=options)
    benchmark.extra_info.update(figures)
    with capsys.disabled():
        print(f"\n{name}: {json.dumps(figures, indent=2)}")
    assert figures["gpu"]
    return figures


@pytest.mark.parametrize("name", platforms.REAL)
def test_paper_size(benchmark, name, tmp_path, capsys):
    """With "gpu+pytorch", the C++ loop replays PyTorch's kernels: that is not TensorRT's speed."""
    with platforms.platform(name, tmp_path), pytest.MonkeyPatch.context() as patch:
        if name == "gpu+pytorch":
            patch.setitem(sys.modules, "pycuda", None)  # its peer needs real engines
        figures = measure(benchmark, capsys, name, peers=True)
    assert len(figures["peers"]) >= 2


@pytest.mark.parametrize("name", platforms.REAL)
def test_hierarchical_at_the_published_widths(benchmark, name, tmp_path, capsys):
    path = tmp_path / "hierarchical.ratchet"
    write_model(random_checkpoint(dataclasses.replace(PUBLISHED["hierarchical"], views=2)), path)
    with platforms.platform(name, tmp_path):
        measure(benchmark, capsys, name, model=str(path))


@pytest.mark.parametrize("name", platforms.REAL)
def test_a_report_that_ends_by_itself(name, tmp_path, radiograph, show):
    """A fixed length would hide any passes that run after the end token."""
    with platforms.platform(name, tmp_path):
        model = ratchet_trt.load(backend=platforms.backend(name))
        report = model.generate(radiograph, draft=False)
        assert report.stop_reason == "end"

        def median_ms(**options):
            calls = [lambda: model.generate(radiograph, draft=False, **options)] * 30
            return statistics.median(timed(call)[0] for call in calls)

        same_passes = dict.fromkeys(("min_tokens", "max_tokens"), report.passes)
        show(f"{median_ms():.2f} ms, and {median_ms(**same_passes):.2f} ms at a fixed length")
