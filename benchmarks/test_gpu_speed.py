"""The papers' sizes in fp16 on a real GPU. None asserts a time."""

import dataclasses
import json
import sys

import pytest

from ratchet_trt import bench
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
