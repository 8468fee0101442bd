"""The hierarchical model on the TensorRT back end: on the emulator, and on a real GPU."""

import functools

import pytest
from numpy.testing import assert_allclose

import ratchet_trt
from ratchet_trt.convert import write_model
from ratchet_trt.convert.hierarchical.networks import Hierarchical
from support import platforms
from support.hierarchical import (
    SMALL,
    assert_as_pytorch,
    assert_bundled_is_as_on_the_cpu,
    lively,
    small_with,
    study_of,
)

SHORT = {"min_tokens": 12, "max_tokens": 12}
PLATFORMS = [
    "emulator+onnxruntime",
    "emulator+pytorch",
    pytest.param("gpu+tensorrt", marks=pytest.mark.gpu),
    pytest.param("gpu+pytorch", marks=pytest.mark.gpu),
]
checkpoint_of = functools.cache(lively)


@pytest.fixture(scope="module", params=PLATFORMS)
def load(request, engine_cache, tmp_path_factory):
    def load(arch, backend="tensorrt", precision="fp32"):
        path = tmp_path_factory.mktemp("hierarchical") / "model.ratchet"
        write_model(checkpoint_of(arch), path)
        return ratchet_trt.load(path, backend=backend, precision=precision, threads=1)

    with platforms.platform(request.param, engine_cache):
        yield load


@pytest.fixture(scope="module")
def model(load):
    with load(SMALL) as model:
        yield model


def network_of(arch):
    return Hierarchical.from_checkpoint(checkpoint_of(arch))


@pytest.mark.parametrize("views", [5, 1, 2])
def test_gives_pytorchs_tags_and_tokens(model, views):
    assert model.execution == "CUDA graphs"
    assert assert_as_pytorch(model, network_of(SMALL), study_of(views)).reported_tags


def test_a_prefix_across_the_impression_token_and_a_report_after_it(model):
    network = network_of(SMALL)
    assert assert_as_pytorch(model, network, study_of(2), prefix="a<pad> b\nc<pad>\n").impression
    # The slot's history still holds the impression token, beyond the position at first.
    assert_as_pytorch(model, network, study_of(2), tokens=12, prefix="a b c d e")


def test_one_decoder_and_one_view(load):
    arch = small_with(impression_layers=None, views=1, layers=1)
    assert_as_pytorch(load(arch), network_of(arch), study_of(1), tokens=12, prefix="a\nb")


@pytest.mark.parametrize(
    ("studies", "options"),
    [(17, {}), (2, {"beam_size": 4}), (1, {"beam_size": 3, "prefix": "a b\n"})],
    ids=["batch", "beams", "beams in the impression"],
)
def test_batches_and_beams_are_as_on_the_cpu(load, model, studies, options):
    batch = [study_of(1 + seed % 3, seed) for seed in range(studies)]
    expected = list(load(SMALL, "cpu").generate_many(batch, **SHORT, **options))
    assert any(report.impression for report in expected)
    assert len({len(report.findings) for report in expected}) >= min(studies, 3)  # sections mix
    for report, on_cpu in zip(
        model.generate_many(batch, **SHORT, **options), expected, strict=True
    ):
        assert (report.token_ids, report.reported_tags) == (on_cpu.token_ids, on_cpu.reported_tags)
        assert_allclose(report.logprobs, on_cpu.logprobs, atol=2e-3)
        assert_allclose(report.head_attention, on_cpu.head_attention, atol=2e-4)


def test_fp16_stays_close(load):
    arch = small_with(layers=1, impression_layers=1, views=1)
    narrow, cpu = load(arch, precision="fp16"), load(arch, "cpu", "fp16")
    study, text = study_of(1), "The heart is large.\nCardiomegaly."
    report, expected = narrow.explain(study, text), cpu.explain(study, text)
    assert report.abnormality == pytest.approx(expected.abnormality, abs=0.01)
    assert_allclose(report.patch_map, expected.patch_map, atol=0.01)
    assert_allclose(report.logprobs, expected.logprobs, atol=0.1)


@pytest.mark.parametrize("load", [PLATFORMS[0], *PLATFORMS[2:]], indirect=True)
def test_the_bundled_model(load):
    assert_bundled_is_as_on_the_cpu("tensorrt")
