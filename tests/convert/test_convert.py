import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch

import ratchet_trt
from ratchet_trt import ModelError
from ratchet_trt.convert import PUBLISHED, convert, random_checkpoint, read_checkpoint
from ratchet_trt.convert.checkpoint import weight_shapes
from ratchet_trt.convert.networks import Ratchet
from support import VARIANTS
from support.models import ODD_SIZES, TINY, save_tokenizer, tiny_with
from support.tensorflow_checkpoint import save_tf2020


def assert_same(actual, expected):
    assert actual.architecture == expected.architecture
    assert actual.tokenizer == expected.tokenizer
    assert all(np.array_equal(actual.weights[name], w) for name, w in expected.weights.items())


def zipped(folder, archive, base="."):
    files = list((folder / base).rglob("*"))
    path = archive.with_suffix(".zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, True, 1, strict_timestamps=False) as zip_:
        for file in files:
            zip_.write(file, file.relative_to(folder))
    return path


@pytest.fixture
def state(tiny_checkpoint, tmp_path):
    """Our own network's state dict, with its tokenizer in `tmp_path`."""
    save_tokenizer(tiny_checkpoint.tokenizer, tmp_path)
    return Ratchet.from_checkpoint(tiny_checkpoint).state_dict()


@pytest.fixture
def checkout(tmp_path):
    """A tf2020 checkout of a network that is no DenseNet-121, and its checkpoint."""
    checkpoint = random_checkpoint(
        tiny_with(image_size=224, blocks=(3, 1, 2), heads=2, head_width=16)
    )
    folder = tmp_path / "RATCHET"
    save_tf2020(checkpoint, folder / "checkpoints/train0/ckpt-7", shards=2)
    save_tokenizer(checkpoint.tokenizer, folder / "preprocessing/mimic", "mimic-")
    (folder / "model").mkdir()
    (folder / "model/hparams.json").write_text('{"n_head": 2, "d_model": 32}')
    return folder, checkpoint


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_our_own_weights_need_no_flags(save, tmp_path):
    checkpoint = random_checkpoint(ODD_SIZES["all odd"])
    save_tokenizer(checkpoint.tokenizer, tmp_path)
    save(Ratchet.from_checkpoint(checkpoint).state_dict(), tmp_path / "weights.pt")
    assert_same(read_checkpoint(tmp_path / "weights.pt"), checkpoint)
    assert_same(read_checkpoint(tmp_path), checkpoint)


def test_a_training_scripts_nesting_and_layouts(state, tiny_checkpoint, tmp_path):
    nested = {
        f"module.{name}": t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t
        for name, t in state.items()
    }
    torch.save({"epoch": 3, "model": nested, "best": torch.ones(1)}, tmp_path / "run.pt")
    assert_same(read_checkpoint(tmp_path / "run.pt"), tiny_checkpoint)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_other_float_types(state, tmp_path, save, dtype):
    state = {name: t.to(dtype) for name, t in state.items()}
    save(state, tmp_path / "weights.pt")
    weight = read_checkpoint(tmp_path).weights["projection.weight"]
    assert np.array_equal(weight, state["projection.weight"].float())


def test_heads_must_be_known_and_agree(state, tmp_path, caplog):
    torch.save(state, tmp_path / "weights.pt")
    with pytest.raises(ModelError, match="has 4 attention heads, but --heads says 2"):
        read_checkpoint(tmp_path, heads=2)
    del state["architecture_json"]
    torch.save(state, tmp_path / "weights.pt")
    with pytest.raises(ModelError, match="Give --heads"):
        read_checkpoint(tmp_path)
    with pytest.raises(ModelError, match="cannot be split into 5 heads"):
        read_checkpoint(tmp_path, heads=5)
    assert read_checkpoint(tmp_path, heads=2).architecture.head_width == 16
    assert "are assumed" in caplog.text


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: [s.pop(k) for k in list(s) if "decoder.layers" in k], "no decoder layers"),
        (lambda s: s.pop("encoder.norm0.bias"), "'encoder.norm0.bias' is missing"),
        (lambda s: s.update(extra=torch.ones(2)), "'extra' has no place"),
        (lambda s: s["projection.bias"].fill_(torch.inf), "'projection.bias' holds NaN or inf"),
        (lambda s: s.update({"projection.bias": torch.ones(2)}), r"shape \[2\].*needs \[32\]"),
        (lambda s: s.clear(), "holds no RATCHET"),
    ],
)
def test_a_bad_state_dict(state, tmp_path, edit, message):
    edit(state)
    torch.save(state, tmp_path / "weights.pt")
    with pytest.raises(ModelError, match=rf"weights\.pt: .*{message}"):
        convert(tmp_path / "weights.pt", tmp_path / "out" / "model.ratchet")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))]
)
def test_a_pickle_is_never_run(tmp_path, save):
    class Payload:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "proof"))

    save({"weights": Payload()}, tmp_path / "trap.pt")
    with pytest.raises(ModelError, match=r"trap\.pt: .*shutil\.copy.*not on the allowed list"):
        read_checkpoint(tmp_path / "trap.pt")
    assert not (tmp_path / "proof").exists()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_a_cut_off_checkpoint(state, tmp_path, save):
    path = tmp_path / "weights.pt"
    save(state, path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ModelError, match=r"weights\.pt: .*cut off"):
        read_checkpoint(path)


def test_a_tensor_cannot_reach_outside_its_storage(state, tmp_path):
    torch.save(state, tmp_path / "whole.pt")
    with (
        zipfile.ZipFile(tmp_path / "whole.pt") as whole,
        zipfile.ZipFile(tmp_path / "short.pt", "w") as short,
    ):
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[: -4 if name.endswith("data/1") else None])
    with pytest.raises(ModelError, match=r"short\.pt: it is damaged"):
        read_checkpoint(tmp_path / "short.pt")


def test_tokenizer_forms(state, tiny_checkpoint, tmp_path):
    torch.save(state, tmp_path / "weights.pt")
    whole = tokenizers.ByteLevelBPETokenizer(
        str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt")
    )
    whole.save(str(tmp_path / "whole.json"))
    windows = tmp_path / "windows"
    windows.mkdir()
    for name, encoding in (("vocab.json", "utf-16"), ("merges.txt", "utf-8-sig")):
        text = (tmp_path / name).read_text(encoding="utf-8")
        (windows / name).write_text(text + "\n\n", encoding=encoding, newline="\r\n")
    for source in ("whole.json", "vocab.json", "merges.txt", "windows"):
        checkpoint = read_checkpoint(tmp_path / "weights.pt", tokenizer=tmp_path / source)
        assert checkpoint.tokenizer == tiny_checkpoint.tokenizer


def test_a_whole_tokenizer_keeps_its_normalizer(state, tmp_path):
    torch.save(state, tmp_path / "weights.pt")
    parts = str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt")
    theirs = tokenizers.ByteLevelBPETokenizer(*parts, add_prefix_space=True, lowercase=True)
    expected = theirs.encode("The Heart").ids
    theirs.enable_padding(length=40)
    theirs.save(str(tmp_path / "whole.json"))
    convert(tmp_path / "weights.pt", tmp_path / "a.ratchet", tokenizer=tmp_path / "whole.json")
    convert(tmp_path / "a.ratchet", tmp_path / "b.ratchet", precision="int8")
    model = ratchet_trt.load(tmp_path / "b.ratchet", backend="cpu")
    assert model.encode("The Heart") == expected
    assert model.decode(expected) == " the heart"


def test_a_wrong_or_missing_tokenizer(state, tmp_path):
    torch.save(state, tmp_path / "weights.pt")
    save_tokenizer(random_checkpoint(tiny_with(vocabulary_size=290)).tokenizer, tmp_path)
    with pytest.raises(ModelError, match=r"vocab\.json has 290 tokens, but .* has 300"):
        read_checkpoint(tmp_path)
    (tmp_path / "vocab.json").write_text('{"<pad>": 0, "a": 2}')
    with pytest.raises(ModelError, match="ids are not 0 to 1"):
        read_checkpoint(tmp_path)
    (tmp_path / "merges.txt").write_text("")
    with pytest.raises(ModelError, match=r"merges\.txt is empty"):
        read_checkpoint(tmp_path)
    (tmp_path / "vocab.json").unlink()
    with pytest.raises(ModelError, match="found no tokenizer"):
        read_checkpoint(tmp_path)


def test_every_way_to_name_a_tensorflow_checkpoint(checkout, tmp_path):
    folder, checkpoint = checkout
    run = folder / "checkpoints/train0"
    sources = [
        *(folder, run, run / "ckpt-7", run / "ckpt-7.index", run / "ckpt-7.data-00001-of-00002"),
        zipped(tmp_path, tmp_path / "download", "RATCHET"),
        zipped(folder / "checkpoints", folder / "checkpoints/published", "train0"),
    ]
    for source in sources:
        assert_same(read_checkpoint(source), checkpoint)


def test_the_newest_snapshot_is_chosen_and_a_tie_is_refused(checkout):
    folder, checkpoint = checkout
    run = folder / "checkpoints/train0"
    save_tf2020(random_checkpoint(TINY), run / "ckpt-8")
    with pytest.raises(ModelError, match=r"2 checkpoints: .*ckpt-7.*ckpt-8"):
        read_checkpoint(folder)
    (run / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/train0/ckpt-7"\n')
    assert_same(read_checkpoint(folder), checkpoint)


def test_a_guessed_head_count_is_a_warning(checkout, caplog):
    folder, _ = checkout
    assert read_checkpoint(folder, heads=4).architecture.heads == 4
    assert "--heads" not in caplog.text
    for hparams, heads in (({"dff": 48}, 8), ({"n_head": 2, "n_layer": 6}, 2)):
        caplog.clear()
        (folder / "model/hparams.json").write_text(json.dumps(hparams))
        assert read_checkpoint(folder).architecture.heads == heads
        assert "--heads" in caplog.text


def test_dots_in_a_path_do_not_lead_into_another_checkout(checkout, tmp_path, monkeypatch):
    other = random_checkpoint(tiny_with(image_size=224, vocabulary_size=290))
    save_tf2020(other, tmp_path / "other/ckpt-1")
    save_tokenizer(other.tokenizer, tmp_path / "other")
    monkeypatch.chdir(checkout[0])
    assert_same(read_checkpoint("../other", heads=4), other)


def test_the_output_never_replaces_a_checkpoint(checkout):
    shard = checkout[0] / "checkpoints/train0/ckpt-7.data-00000-of-00002"
    with pytest.raises(ModelError, match="another kind of file"):
        convert(checkout[0], shard)
    assert_same(read_checkpoint(checkout[0]), checkout[1])


@pytest.mark.parametrize("name", ["ckpt-7.index", "ckpt-7.data-00001-of-00002"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda b: b[:-9], "cut off"), (lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:], "checksum")],
)
def test_a_damaged_tensorflow_checkpoint(checkout, name, damage, message):
    file = checkout[0] / "checkpoints/train0" / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ModelError, match=f"{name}.*{message}"):
        read_checkpoint(checkout[0])


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_authors_checkouts_as_zips(checkouts, variant, tmp_path):
    archive = zipped(checkouts[variant], tmp_path / "checkout")
    assert_same(read_checkpoint(archive), read_checkpoint(checkouts[variant]))


@pytest.mark.parametrize(("name", "values"), [("paper", 50_957_574), ("wide", 139_166_982)])
def test_published_sizes_have_the_authors_number_of_values(name, values):
    assert sum(np.prod(shape) for _, shape in weight_shapes(PUBLISHED[name])) == values
