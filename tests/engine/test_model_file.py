import json
import os

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import ratchet_trt
from ratchet_trt import ModelError, _engine
from ratchet_trt.convert import random_checkpoint, write_model
from support import assert_same_report
from support.images import phantom
from support.models import TINY, resealed


def load(path, **options):
    return ratchet_trt.load(path, backend="cpu", **options)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "bad.ratchet"


def test_it_is_a_safetensors_file(tiny_file):
    with safetensors.safe_open(tiny_file, "np") as file:
        assert file.get_tensor("decoder.1.ffn.up").shape == (48, 32)
        assert file.metadata()["format_version"] == "1"
        assert json.loads(file.metadata()["config"])["decoder"]["heads"] == 4


def test_the_checksum_is_crc32c():
    assert _engine.crc32c(np.frombuffer(b"123456789", np.uint8)) == 0xE3069283


@given(st.data())
def test_a_cut_off_file(tiny_file, scratch, data):
    whole = tiny_file.read_bytes()
    scratch.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(ModelError, match=r"bad\.ratchet: is (cut off|empty)"):
        load(scratch)


@settings(max_examples=300)
@given(st.data())
def test_any_flipped_bit_is_noticed(tiny_file, scratch, data):
    altered = bytearray(tiny_file.read_bytes())
    header_end = 8 + int.from_bytes(altered[:8], "little")
    at = data.draw(st.integers(0, header_end) | st.integers(header_end, len(altered) - 1))
    altered[at] ^= 1 << data.draw(st.integers(0, 7))
    scratch.write_bytes(altered)
    with pytest.raises(ModelError, match=r"bad\.ratchet: "):
        load(scratch)


def test_a_newer_version_is_named_before_any_other_fault(tiny_file, scratch):
    newer = tiny_file.read_bytes().replace(b'"format_version":"1"', b'"format_version":"3"')
    scratch.write_bytes(newer)
    with pytest.raises(ModelError, match=r"format version 3.*Upgrade"):
        load(scratch)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t, m: t.pop("decoder.0.self.key"), "'decoder.0.self.key' is missing"),
        (lambda t, m: t["decoder.output"].put(7, np.nan), "'decoder.output' holds NaN"),
        (lambda t, m: m["tokenizer"]["tokens"].pop(), "tokenizer has 299 tokens.*has 300"),
        (lambda t, m: m["config"]["decoder"].update(layers=1), "no use for tensor 'decoder.1"),
        (lambda t, m: m["config"]["tokens"].update(pad=1), "another token than the start"),
        (lambda t, m: m["config"]["decoder"].update(heads=0), r"decoder\.heads is 0"),
        (lambda t, m: m["config"]["encoder"]["steps"].pop(3), r"steps\[3\]\.in_channels is 16"),
        (lambda t, m: m["preprocessing"].update(resize="cubic"), "one of bilinear, nearest, area"),
        (lambda t, m: m.pop("card"), "no 'card'"),
        (
            lambda t, m: m["config"]["decoder"].update(ffn_width=64),
            r"'decoder.0.ffn.up' has shape \[48, 32\], but the config needs \[64, 32\]",
        ),
    ],
)
def test_an_inconsistent_file(tiny_file, scratch, edit, message):
    with pytest.raises(ModelError, match=rf"bad\.ratchet: .*{message}"):
        load(resealed(tiny_file, scratch, edit))


@settings(max_examples=300)
@given(st.data())
def test_a_hostile_config_is_refused_or_runs(tiny_file, scratch, data):
    def edit(_, metadata):
        config = metadata["config"]
        objects = [config["decoder"], config["tokens"], *config["encoder"]["steps"]]
        target = data.draw(st.sampled_from(objects + config["encoder"]["buffers"]))
        value = st.integers(-1, 70) | st.sampled_from([2**31, 2**64, 0.5, True, None, "x", []])
        target[data.draw(st.sampled_from(sorted(target)))] = data.draw(value)

    try:
        report = load(resealed(tiny_file, scratch, edit)).generate(phantom(), max_tokens=3)
    except ModelError:
        return
    assert np.isfinite(report.logprobs).all()


def test_other_things_than_model_files(tmp_path):
    safetensors.numpy.save_file({"w": np.zeros(1)}, tmp_path / "weights")
    (tmp_path / "text").write_text("This is plain text.")
    os.mkfifo(tmp_path / "pipe")
    causes = {
        "weights": "convert",
        "text": "not a .ratchet",
        "pipe": "not a file",
        "gone": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=f"{name}: .*{cause}"):
            load(tmp_path / name)


def test_a_loaded_model_does_not_need_its_file(tiny, tiny_file, tmp_path):
    copy = tmp_path / "modèle \udcff.ratchet"
    copy.write_bytes(tiny_file.read_bytes())
    model = load(copy)
    copy.write_bytes(b"")
    assert_same_report(model.generate(phantom()), tiny.generate(phantom()))


def test_weights_beyond_fp16_are_refused_and_the_old_file_kept(tmp_path):
    checkpoint, path = random_checkpoint(TINY), tmp_path / "large.ratchet"
    checkpoint.weights["decoder.output.weight"][3, 3] = 1e5
    write_model(checkpoint, path)
    with pytest.raises(ModelError, match=r"large\.ratchet: .*range of fp16"):
        write_model(checkpoint, path, precision="fp16")
    with pytest.raises(ModelError, match=r"large\.ratchet: .*range of fp16"):
        load(path, precision="fp16")
    assert load(path).precision == "fp32"
    assert list(tmp_path.iterdir()) == [path]
