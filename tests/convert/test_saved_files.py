"""The many ways in which PyTorch's users save the same weights."""

import argparse
import collections
import datetime
import enum
import functools
import json
import pickle
import re
import shutil
import subprocess
import sys
import types
import zipfile

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import ratchet_trt
from ratchet_trt import ModelError
from ratchet_trt.convert import convert, read_checkpoint
from ratchet_trt.convert.networks import Ratchet
from support.models import save_tokenizer
from support.tensorflow_checkpoint import save_tf2020

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 203839488\n"
save_old = functools.partial(torch.save, _use_new_zipfile_serialization=False)
compiled = functools.partial(torch.compile, backend="eager")


@pytest.fixture
def network(tiny_checkpoint, tmp_path):
    """With its tokenizer in `tmp_path`."""
    save_tokenizer(tiny_checkpoint.tokenizer, tmp_path)
    return Ratchet.from_checkpoint(tiny_checkpoint)


@pytest.fixture
def state(network):
    return network.state_dict()


@pytest.fixture
def converts(tiny_checkpoint):
    def check(source, expected=tiny_checkpoint):
        actual = read_checkpoint(source)
        assert actual.architecture == expected.architecture
        return all(np.array_equal(actual.weights[n], w) for n, w in expected.weights.items())

    return check


@pytest.fixture
def distributed():
    """In a process group that needs no network."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    yield nn.parallel.DistributedDataParallel
    torch.distributed.destroy_process_group()


def test_wrappers_round_the_whole_or_any_part(network, distributed, converts, tmp_path):
    holder = nn.ModuleDict({"net": network})
    for name, wrap in {
        "net.encoder": compiled,
        "net.decoder.layers.0": compiled,
        "net.decoder.output": nn.DataParallel,
        "net.decoder": nn.DataParallel,
        "net": lambda module: compiled(distributed(module)),
    }.items():
        holder.set_submodule(name, wrap(holder.get_submodule(name)))
        torch.save(holder.net.state_dict(), tmp_path / "w.pt")
        assert converts(tmp_path)


def test_weights_may_be_parameters_or_have_attributes(network, converts, tmp_path):
    state = network.state_dict(keep_vars=True)
    state["projection.bias"].note = state["encoder.norm0.running_var"].note = "frozen"
    torch.save(state, tmp_path / "w.pt")
    assert converts(tmp_path)


@pytest.fixture
def authors(checkouts, monkeypatch, tmp_path):
    """Their pickled module, in empty classes of the same names, with its file in `tmp_path`."""
    shutil.copytree(checkouts["torch2021"], tmp_path, dirs_exist_ok=True)
    for package, names in {
        "model": "",
        "model.transformer": "Transformer Encoder Decoder DecoderLayer MultiHeadAttention",
        "torchvision": "",
        "torchvision.models.densenet": "_DenseBlock _DenseLayer _Transition",
    }.items():
        monkeypatch.setitem(sys.modules, package, module := types.ModuleType(package))
        for name in names.split():
            setattr(module, name, type(name, (nn.Module,), {"__module__": package}))
    (file,) = tmp_path.rglob("*.pt*")
    return torch.load(file, weights_only=False), file


@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
def test_a_pickled_module_may_be_wrapped_but_not_changed(authors, converts):
    module, file = authors
    expected, layer = read_checkpoint(file), module.decoder.dec_layers[0]
    module.decoder = compiled(module.decoder)
    save_old({"model": nn.DataParallel(module), "loss": nn.CrossEntropyLoss(torch.ones(3))}, file)
    assert converts(file, expected)
    layer.ffn[1] = nn.GELU()
    del module.encoder  # which takes long to save
    torch.save(module, file)
    with pytest.raises(ModelError, match=r"ffn\.1' is made by .*GELU"):
        read_checkpoint(file)


class Split(enum.Enum):
    TRAIN = 1


class Settings(dict):
    pass


class Keywords:
    def __getnewargs_ex__(self):
        return tuple(range(40)), {"rate": 0.1}


class Trap:
    def __init__(self, proof):
        self.proof = str(proof)

    def __reduce__(self):
        return shutil.copy, (__file__, self.proof)


@pytest.mark.parametrize(("save", "protocol"), [(torch.save, 2), (torch.save, 5), (save_old, 1)])
def test_what_is_not_a_weight_is_skipped(network, state, converts, tmp_path, save, protocol):
    optimizer = torch.optim.Adam(network.parameters())
    optimizer.state[network.projection.bias] = {"exp_avg": torch.ones(32)}
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5])
    kinds = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    kinds += (torch.uint16, torch.float8_e4m3fn, torch.complex64, torch.complex128)
    extras = {
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "live": [scheduler, nn.GELU(), Trap(tmp_path / "proof")],
        "tensors": [torch.ones(3).to(kind) for kind in kinds],
        "odd": [torch.eye(2).to_sparse(), torch.ones(1).expand(10**6, 10**6), torch.ones(0)],
        "loss": torch.tensor(0.5),
        "numpy": (np.float64(1), np.ones((2, 3)), np.array([None]), np.random.default_rng(0)),
        "arguments": argparse.Namespace(out=tmp_path, device=torch.device("cpu"), to=torch.half),
        "python": [Split.TRAIN, Settings(a=1), Keywords(), collections.deque([1]), Split.__call__],
        "more": [datetime.date.today(), bytearray(2), 1j, range(3), collections.defaultdict(list)],
        "norms": {name: torch.tensor(1.0) for name in state},
    }
    for saved in ({**extras, "module": state}, {**extras, **state}, (Settings(state), extras)):
        save(saved, tmp_path / "run.pt", pickle_protocol=protocol)
        assert converts(tmp_path)
    assert not (tmp_path / "proof").exists()


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("kind", [torch.bool, torch.uint8, torch.int32, torch.float8_e4m3fn])
def test_only_floats_are_weights(state, converts, tmp_path, save, kind):
    save({**state, "decoder.mask": torch.ones(2, 2).to(kind)}, tmp_path / "w.pt")
    assert converts(tmp_path)
    for name in ("projection.bias", "decoder.output.weight"):
        save({**state, name: state[name].to(kind)}, tmp_path / "w.pt")
        with pytest.raises(ModelError, match=f"'{name}' is a tensor of type"):
            read_checkpoint(tmp_path)


def test_two_copies_of_a_weight_are_refused(state, tmp_path):
    torch.save({**state, "projection.module.bias": torch.ones(32)}, tmp_path / "w.pt")
    with pytest.raises(ModelError, match=r"'projection\.bias' twice"):
        read_checkpoint(tmp_path)


class FromPython2(dict):
    def __reduce__(self):
        return collections.OrderedDict, ([list(item) for item in self.items()],)


@pytest.mark.parametrize("name", ["w.pth", "model.pth.tar", "last.ckpt", "pytorch_model.bin"])
def test_the_format_and_keys_of_old_pytorch(state, converts, tmp_path, name):
    old = {"module." + re.sub(r"(layer\d+\.\w+)(\d)\.", r"\1.\2.", k): t for k, t in state.items()}
    assert "module.encoder.denseblock1.denselayer1.norm.1.weight" in old
    save_old({"epoch": 1, "state_dict": FromPython2(old)}, file := tmp_path / name)
    (tmp_path / "paths.pth").write_text("Lib/site-packages\n")
    assert converts(tmp_path)
    whole = file.read_bytes()
    for end in (20, 1000, -1):
        file.write_bytes(whole[:end])
        with pytest.raises(ModelError, match="cut off"):
            read_checkpoint(file)


def test_crcs_are_checked_where_there_are_any(state, converts, tmp_path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(state, file := tmp_path / "w.pt")
    assert zipfile.ZipFile(file).testzip()
    assert converts(file)
    torch.save(state, file)
    weight = state["projection.weight"].numpy().tobytes()
    file.write_bytes(file.read_bytes().replace(weight, weight[::-1]))
    with pytest.raises(ModelError, match=r"damaged \(Bad CRC"):
        read_checkpoint(file)


def sharded(state, folder, safe=True):
    size = sum(tensor.nbytes for tensor in state.values()) // 3
    huggingface_hub.save_torch_state_dict(
        state, folder, max_shard_size=size, safe_serialization=safe
    )
    (index,) = folder.glob("*.safetensors.index.json" if safe else "*.bin.index.json")
    names = set(json.loads(index.read_text())["weight_map"].values())
    return index, sorted(folder / name for name in names)


@pytest.mark.parametrize("safe", [True, False])
def test_every_way_to_name_shards(state, converts, tmp_path, tmp_path_factory, safe):
    sharded(state, tmp_path, safe=False)
    index, files = sharded(state, tmp_path, safe)
    for name in ("training_args.bin", "optimizer.pt", "rng_state.pth"):
        torch.save({}, tmp_path / name)
    archive = shutil.make_archive(tmp_path_factory.mktemp("zip") / "model", "zip", tmp_path)
    assert all(map(converts, [tmp_path, index, *files, archive]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda index, files: files[1].unlink(), "00002-of-.* is missing"),
        (lambda index, files: files[1].write_bytes(files[1].read_bytes()[:-9]), "00002.*cut off"),
        (lambda index, files: files[1].write_text(POINTER), "00002.* is a Git LFS pointer"),
        (lambda index, files: shutil.copy(files[0], files[1]), "is in two shards"),
        (lambda index, files: index.unlink(), r"Put their \*\.index\.json"),
        (lambda index, files: index.write_text("{}"), "no 'weight_map'"),
        (lambda index, files: index.write_text('{"weight_map": {"a": "../b"}}'), "outside"),
        (lambda index, files: index.write_text(POINTER), "json is a Git LFS pointer"),
    ],
)
def test_shards_that_are_not_whole(state, tmp_path, damage, message):
    index, files = sharded(state, tmp_path)
    damage(index, files)
    for source in (tmp_path, files[0]):
        with pytest.raises(ModelError, match=message):
            read_checkpoint(source)


@pytest.mark.parametrize("name", ["w.pt", "w.pth", "w.bin", "w.safetensors", "ckpt-1.index"])
def test_a_git_lfs_pointer_for_the_weights(tmp_path, name):
    (folder := tmp_path / "clone").mkdir()
    (folder / name).write_text(POINTER)
    for source in (folder / name, folder, shutil.make_archive(tmp_path / "main", "zip", folder)):
        with pytest.raises(ModelError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
            read_checkpoint(source)


@pytest.mark.parametrize("name", ["ckpt-1.data-00000-of-00001", "vocab.json", "merges.txt"])
def test_a_git_lfs_pointer_for_another_file(tiny_checkpoint, tmp_path, name):
    save_tf2020(tiny_checkpoint, tmp_path / "ckpt-1", shards=1)
    save_tokenizer(tiny_checkpoint.tokenizer, tmp_path)
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(ModelError, match=f"{name} is a Git LFS pointer"):
        read_checkpoint(tmp_path)


def test_a_git_lfs_pointer_for_a_model_or_reports(tiny_file, tmp_path):
    (pointer := tmp_path / "a.ratchet").write_text(POINTER)
    with_reports = functools.partial(convert, tiny_file, tmp_path / "b.ratchet")
    for read in (ratchet_trt.load, read_checkpoint, lambda file: with_reports(reports=file)):
        with pytest.raises(ModelError, match=r"a\.ratchet is a Git LFS pointer"):
            read(pointer)


def test_tensors_in_a_bare_pickle_are_refused(state, tmp_path):
    (tmp_path / "w.pt").write_bytes(pickle.dumps(state))
    with pytest.raises(ModelError, match=r"pickled without torch\.save"):
        read_checkpoint(tmp_path)


def test_no_pytorch_is_needed(state, tmp_path):
    save_old({"model": state, "arguments": argparse.Namespace()}, tmp_path / "w.pth")
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from ratchet_trt.convert import convert; convert('.', 'out.ratchet')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
