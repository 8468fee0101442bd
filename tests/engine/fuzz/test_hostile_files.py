"""Small files that would crash, hang or take gigabytes if a reader trusted them."""

import io
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import torch
from seeds import smallest

import ratchet_trt
from ratchet_trt import ModelError, _engine
from ratchet_trt.convert import convert, random_checkpoint, read_checkpoint, write_model
from ratchet_trt.convert.networks import Ratchet
from support.models import resealed, save_tokenizer, tiny_with
from support.tensorflow_checkpoint import checksum, number, part_of, table, varint


@pytest.fixture
def file(tmp_path):
    write_model(smallest(), tmp_path / "bad.ratchet")
    return tmp_path / "bad.ratchet"


def edit_header(file, edit):
    whole = file.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    header["__metadata__"]["checksum"] = "crc32c:00000000"
    edit(header)
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    data = struct.pack("<Q", len(text)) + text + whole[end:]
    crc = _engine.crc32c(np.frombuffer(data, np.uint8))
    file.write_bytes(data.replace(b"crc32c:00000000", b"crc32c:%08x" % crc))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda h: h.update(x=[{}] * 1_000_000), "header.x has no 'dtype'"),
        (lambda h: h.update({"x" * 10**6: {"dtype": "I8", "shape": [1] * 10**5}}), "data_offsets"),
        (lambda h: h.update(x=h["decoder.output"]), "its tensors overlap"),
        (lambda h: h["__metadata__"].update(card='{"\\\\":' + "[" * 10**6), "nested too deeply"),
    ],
)
def test_a_model_files_header(file, edit, message):
    edit_header(file, edit)
    with pytest.raises(ModelError, match=message):
        ratchet_trt.load(file, backend="cpu")


def test_brackets_in_a_string_are_no_nesting(file):
    write_model(smallest().with_card({"name": '\\"' + "[" * 99}), file)
    assert ratchet_trt.load(file, backend="cpu").card["name"] == '\\"' + "[" * 99


def pool_for_ever(_, metadata):
    encoder = metadata["config"]["encoder"]
    encoder["buffers"].append(encoder["buffers"][0])
    pool = {**encoder["steps"][1], "source": 0, "target": len(encoder["buffers"]) - 1}
    pool |= {"in_channels": 1, "out_channels": 1, "kernel": 15, "stride": 1, "padding": 7}
    encoder["steps"][:0] = [pool] * 1000


def lengthen(tensors, metadata):
    tensors["decoder.positions"] = np.zeros((65_536, 4), np.float32)
    metadata["config"]["decoder"]["positions"] = 65_536


@pytest.mark.parametrize(
    ("sizes", "edit", "message"),
    [
        ({"image_size": 224}, pool_for_ever, "image steps' windows would take"),
        ({"heads": 256}, lengthen, "attention record would take"),
        ({"head_width": 4096}, lengthen, "key/value cache would take"),
        ({}, lambda _, m: m["tokenizer"]["tokens"].insert(5, "a" * 1025), "at most 1024 bytes"),
    ],
)
def test_a_small_model_that_would_cost_too_much(file, sizes, edit, message):
    write_model(smallest(**sizes), file)
    with pytest.raises(ModelError, match=message):
        ratchet_trt.load(resealed(file, file, edit), backend="cpu")


def test_the_largest_image_needs_a_coarse_grid(file):
    write_model(random_checkpoint(tiny_with(image_size=2048, blocks=(1, 1, 1, 1))), file)
    with pytest.raises(ModelError, match="attention grid would take"):
        write_model(smallest(image_size=2048), file)


@pytest.mark.parametrize(
    "edit",
    [
        lambda _, m: m.pop("architecture"),
        lambda _, m: m["architecture"].update(layers=10**6),
        lambda _, m: m["architecture"].update(growth=0),
        lambda _, m: m["architecture"].update(width="wide"),
        lambda _, m: m["architecture"].update(position_code="learnt"),
        lambda _, m: m["architecture"].update(blocks=[2]),
        lambda _, m: m["tokenizer"].pop("merges"),
    ],
)
def test_what_only_the_converter_reads_of_a_model_file(file, edit):
    with pytest.raises(ModelError, match="does not describe its tensors"):
        read_checkpoint(resealed(file, file, edit))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return data.getvalue()


def claiming(offset, value):
    """A zip with one number changed in its directory."""
    data = bytearray(zipped({"a.pt": b"\x80" * 10_000}))
    struct.pack_into("<I", data, data.index(b"PK\1\2") + offset, value)
    return data


def as_torch(program):
    return zipped({"w/data.pkl": b"\x80\x04" + program + b".", "w/data/0": bytes(400)})


def tensor(shape, key="0"):
    def pushed(value):
        return pickle.dumps(value, 2)[2:-1]

    storage = pushed(("storage", "F32", key, "cpu", 100)) + b"Q"
    layout = pushed(0) + pushed(shape) + pushed((1,) * len(shape))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"tR"


def saved(arrays):
    return safetensors.numpy.save({name: np.zeros(s, np.float32) for name, s in arrays.items()})


NO_RATCHET = "holds no RATCHET"
CHECKPOINTS = {
    "a vast memo": (lambda: as_torch(b"Nr\xff\xff\xff\x7f"), NO_RATCHET),
    "vast bytes": (lambda: as_torch(b"\x8e" + struct.pack("<Q", 2**40)), "damaged"),
    "a deep key": (lambda: as_torch(b"})" + b"\x85" * 150_000 + b"Ns"), NO_RATCHET),
    "a doubling key": (lambda: as_torch(b"})" + b"q\0h\0\x86" * 99 + b"Ns"), NO_RATCHET),
    "a list in itself": (lambda: as_torch(b"]q\0h\0a"), NO_RATCHET),
    "a shape of text": (lambda: as_torch(tensor(("text", 2**35))), "no proper layout"),
    "a missing storage": (lambda: as_torch(tensor((5,), key="1")), "larger than its storage"),
    "endless views": (lambda: as_torch(b"]" + (tensor((100,)) + b"a") * 99), "repeat the same"),
    "an empty stem": (
        lambda: saved(
            {
                "encoder.base_model.0.conv0.weight": (2**20, 0, 2**10, 2**10),
                "decoder.dec_layers.0.num_heads": 2,
                "final_layer.weight": 1,
            }
        ),
        "found no tokenizer",
    ),
    "two slashes": (lambda: zipped({"//a.pt": b""}), "impossible name"),
    "a long name": (lambda: zipped({"a/" * 30_000: b""}), "impossible name"),
    "many folders": (lambda: zipped({f"{n}/a": b"" for n in range(10_000)}), "holds no checkpoint"),
    "bzip2": (lambda: zipped({"a.pt": b""}, zipfile.ZIP_BZIP2), "Unpack it first"),
    "overlapping members": (lambda: claiming(20, 10**6), "members overlap"),
    "a zip bomb": (lambda: claiming(24, 2**31), "would unpack to 2,147,483,648"),
    "a member beyond the end": (lambda: claiming(42, 2**31), "name or place"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint(name, tmp_path):
    make, message = CHECKPOINTS[name]
    (tmp_path / "bad").write_bytes(make())
    with pytest.raises(ModelError, match=message):
        read_checkpoint(tmp_path / "bad")


@pytest.mark.parametrize("protocol", range(1, 6))
def test_each_pickle_protocol_with_a_training_runs_extras(protocol, tmp_path):
    checkpoint = smallest()
    save_tokenizer(checkpoint.tokenizer, tmp_path)
    state = Ratchet.from_checkpoint(checkpoint).state_dict()
    extras = {(1, 2): {3}, None: [0.5] * 2000, 2**70: (True, "é", -(10**30)), "ema": state}
    torch.save({"model": state, **extras}, tmp_path / "run.pt", pickle_protocol=protocol)
    weights = read_checkpoint(tmp_path).weights
    assert all(np.array_equal(weights[name], w) for name, w in checkpoint.weights.items())


def entry(name, shape, offset=0, size=4):
    axes = b"".join(part_of(2, number(1, extent)) for extent in shape)
    fields = number(1, 1) + part_of(2, axes) + number(4, offset) + number(5, size)
    key = f"decoder/{name}/.ATTRIBUTES/VARIABLE_VALUE"
    return key.encode(), fields + b"\x35" + checksum(bytes(4))


def block_read_twice():
    def block(body):
        body += struct.pack("<II", 0, 1)
        return body + b"\0" + checksum(body + b"\0")

    first, index = block(b""), block(b"\0\0\2\0\x08" * 2)
    footer = bytes(2) + varint(len(first)) + varint(len(index) - 5)
    return first + index + footer.ljust(40, b"\0") + table([])[-8:]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry("a", [2**40], size=2**42)], "is cut off"),
        ([entry("a", [1], offset=2**64)], "is cut off"),
        ([entry("a", [1] * 99)], "not a whole float32"),
        ([entry("a", [0, 2**63], size=0)], "not a whole float32"),
        ([entry("a", [1]), entry("b", [1])], "overlaps another"),
        ([entry("a" * 1024, [1])], "more than 1024 bytes"),
        (None, "blocks overlap"),
    ],
)
def test_a_tensorflow_index(entries, message, tmp_path):
    index = table([(b"", number(1, 1)), *entries]) if entries else block_read_twice()
    (tmp_path / "ckpt.index").write_bytes(index)
    (tmp_path / "ckpt.data-00000-of-00001").write_bytes(bytes(8))
    with pytest.raises(ModelError, match=message):
        read_checkpoint(tmp_path)


def test_a_token_that_is_no_text(tmp_path):
    save_tokenizer(smallest().tokenizer, tmp_path)
    torch.save(Ratchet.from_checkpoint(smallest()).state_dict(), tmp_path / "weights.pt")
    vocabulary = tmp_path / "vocab.json"
    vocabulary.write_text(vocabulary.read_text().replace('"."', r'"\ud800"'))
    with pytest.raises(ModelError, match="holds what is not text"):
        convert(tmp_path, tmp_path / "out.ratchet")


def test_a_pipe_is_no_checkpoint(tmp_path):
    os.mkfifo(tmp_path / "weights.pt")
    with pytest.raises(ModelError, match="holds no checkpoint"):
        read_checkpoint(tmp_path)
