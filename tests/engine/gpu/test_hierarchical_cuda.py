"""Hierarchical models on the cuda back end: on the emulator, and on a real GPU."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import ratchet_trt
from ratchet_trt import BackendError
from ratchet_trt.convert import PUBLISHED, random_checkpoint, write_model
from ratchet_trt.convert.drafts import draft_table
from ratchet_trt.convert.hierarchical.networks import Hierarchical
from support import assert_same_report, emulator, platforms
from support.hierarchical import (
    assert_as_pytorch,
    assert_bundled_is_as_on_the_cpu,
    lively,
    small_with,
    study_of,
)

ON_GPU = pytest.param("gpu+cuda", marks=pytest.mark.gpu)
# The emulator's time goes by blocks, so these have few pixels, and the second few layers too.
NARROW = small_with(rows=21, columns=18, patch_size=5, patch_steps=(5, 4), heads=2, width=30)
LEAN = dataclasses.replace(NARROW, views=1, layers=1, impression_layers=1)


def exactly(tokens):
    return {"min_tokens": tokens, "max_tokens": tokens}


@pytest.fixture(scope="module", params=["emulator+cuda", ON_GPU])
def platform(request, engine_cache):
    with platforms.platform(request.param, engine_cache) as name:
        yield name


@pytest.fixture(scope="module")
def load(platform, tmp_path_factory):
    def load(checkpoint, precision="fp32", backend="cuda"):
        path = tmp_path_factory.mktemp("hierarchical") / "model.ratchet"
        write_model(checkpoint, path)
        return ratchet_trt.load(path, backend=backend, precision=precision, threads=1)

    return load


@pytest.fixture(scope="module")
def checkpoint():
    return lively(NARROW)


@pytest.fixture(scope="module")
def network(checkpoint):
    return Hierarchical.from_checkpoint(checkpoint)


@pytest.fixture(scope="module")
def model(load, checkpoint):
    with load(checkpoint) as model:
        yield model


@pytest.fixture(scope="module")
def lean():
    return lively(LEAN)


@pytest.mark.parametrize("views", [5, 1, 2])  # the first leaves its views in the slot
def test_gives_pytorchs_tags_and_tokens(model, network, views):
    assert model.execution == "CUDA graphs"
    assert assert_as_pytorch(model, network, study_of(views), tokens=12).reported_tags


@pytest.mark.parametrize("prefix", ["\n", "a<pad> b\nc<pad>\n", "~" * 35 + "\nab\n"])
def test_a_pass_may_straddle_the_sections(model, network, prefix):
    tokens = len(model.encode(prefix)) + 3
    assert_as_pytorch(model, network, study_of(2), tokens=tokens, prefix=prefix)


def test_beams_keep_their_tags_and_each_sections_cache(model, load, checkpoint):
    cpu = load(checkpoint, backend="cpu")
    for prefix in ("", "a\n"):
        options = {"beam_size": 4, "prefix": prefix, **exactly(8)}
        report, expected = (m.generate(study_of(2), **options) for m in (model, cpu))
        assert report.token_ids == expected.token_ids
        assert_allclose(report.logprobs, expected.logprobs, atol=2e-3)
        assert_allclose(report.head_attention, expected.head_attention, atol=2e-4)


@pytest.mark.parametrize(
    "changes",
    [{"impression_layers": None}, {"abnormality_threshold": 1.0}],
    ids=["one decoder", "normal"],
)
def test_variants_match_pytorch(load, changes):
    checkpoint = lively(dataclasses.replace(LEAN, **changes))
    network = Hierarchical.from_checkpoint(checkpoint)
    report = assert_as_pytorch(load(checkpoint), network, study_of(1), tokens=8, prefix="a\n")
    assert (report.tags[0][0] == "normal") == ("abnormality_threshold" in changes)


def test_fp16_stays_close_and_batches_and_drafts_change_no_bit(load, lean):
    studies, options = [study_of(1, seed) for seed in range(16)], exactly(8)
    cpu = load(lean, "fp16", "cpu")
    table = draft_table([cpu.generate(study, **options).token_ids for study in studies] * 3)
    model = load(dataclasses.replace(lean, drafts=table), "fp16")

    tokens = [1, *model.encode("a b\nc d")]
    logits, expected = (m.logits(studies[0], tokens) for m in (model, cpu))
    assert np.abs(logits - expected).mean() < 0.02 * expected.std()

    batch = list(model.generate_many(studies, draft=False, **options))
    turn = LEAN.impression_token
    turns = {report.token_ids.index(turn) for report in batch if turn in report.token_ids}
    assert len(turns) > 1  # so a pass mixes the sections
    drafted = [model.generate(study, **options) for study in studies]
    for report, in_batch in zip(drafted, batch, strict=True):
        assert_same_report(report, in_batch)
        assert (report.tags, report.abnormality) == (in_batch.tags, in_batch.abnormality)
    assert any(turn in report.token_ids[:-1] and report.passes < 4 for report in drafted)


@pytest.mark.parametrize("platform", ["emulator+cuda"], indirect=True)
@pytest.mark.parametrize(
    "tensor",
    [
        "encoder.blocks.0.first.depthwise",
        "patches.blocks.1.second.depthwise",
        "decoder.0.tags.key",
        "decoder.impression.0.cross.key",
    ],
)
def test_a_weight_lost_on_its_way_fails_the_self_test(load, lean, tensor, tmp_path):
    write_model(lean, tmp_path / "lean.ratchet")
    start = load_file(tmp_path / "lean.ratchet")[tensor].view(np.uint32)[0, 0]
    with (
        emulator.setting(emulator.variable("lost_upload"), start),
        pytest.raises(BackendError, match="failed its self-test"),
    ):
        load(lean)


@pytest.mark.parametrize("platform", [ON_GPU], indirect=True)
def test_the_published_widths(load):
    checkpoint = random_checkpoint(PUBLISHED["hierarchical"])
    network = Hierarchical.from_checkpoint(checkpoint)
    assert_as_pytorch(load(checkpoint), network, study_of(2), prefix="a b c\n")
    assert load(checkpoint, "fp16").verify().passed


def test_the_bundled_model(platform):
    assert_bundled_is_as_on_the_cpu("cuda")
