"""Where the fuzzers start: files that are valid, and as small as their formats allow."""

import dataclasses
import io
import shutil
import zipfile
from unittest import mock

import safetensors.numpy
import safetensors.torch
import tokenizers
import torch

from ratchet_trt.convert import Tokenizer, random_checkpoint, write_model
from ratchet_trt.convert.drafts import draft_table
from ratchet_trt.convert.model_file import PRECISIONS
from ratchet_trt.convert.networks import Ratchet
from ratchet_trt.convert.stored_model import read_header
from support import tensorflow_checkpoint
from support.hierarchical import small_with
from support.models import resealed, save_tokenizer, tiny_with

TOKENS = ("<pad>", "<s>", "</s>", "Ġ", "a", "Ġa", ".", "Ċ", "Ã")
FUZZED = [
    "torch/weights.pt",
    "vocabulary/vocab.json",
    "vocabulary/merges.txt",
    "pickle/data.pkl",
    "safetensors/weights.safetensors",
    "safetensors/tokenizer.json",
    "tensorflow/ckpt-1.index",
    "tensorflow/checkpoint",
    "tensorflow/model/hparams.json",
    "zip/checkout.zip",
    "model/metadata/architecture",
    "model/metadata/tokenizer",
    "model/metadata/drafts",
]


def smallest(**changes):
    sizes = {"stem_channels": 2, "blocks": (1,), "growth": 1, "bottleneck": 2, "image_size": 9}
    sizes |= {"layers": 1, "width": 4, "heads": 2, "head_width": 2, "ffn_width": 3}
    arch = tiny_with(vocabulary_size=len(TOKENS), impression_token=7, **sizes | changes)
    return dataclasses.replace(
        random_checkpoint(arch),
        tokenizer=Tokenizer(TOKENS, ("Ġ a",)),
        drafts=draft_table([[5, 4, 6]] * 3),
    )


def smallest_hierarchical():
    sizes = {"rows": 9, "columns": 8, "views": 2, "patch_size": 3, "patch_steps": (2, 1)}
    sizes |= {"lung_size": 4, "lung_widths": (1, 1), "lung_strides": (2, 2)}
    sizes |= {"stem_widths": (1,), "stem_strides": (2,), "block_widths": (2,)}
    sizes |= {"block_strides": (2,), "patch_block_strides": (1,)}
    sizes |= {"embedding_width": 2, "abnormality_width": 2, "abnormality_threshold": 0.25}
    sizes |= {"tags": ("a", "b", "c"), "top_tags": 2, "tag_head_width": 1, "tag_width": 2}
    sizes |= {"layers": 1, "impression_layers": 1, "width": 4, "heads": 2, "head_width": 2}
    arch = small_with(vocabulary_size=len(TOKENS), impression_token=7, ffn_width=3, **sizes)
    checkpoint = random_checkpoint(arch)
    checkpoint.weights["decoder.output.bias"][7] += 5  # so that the impression's layers run
    return dataclasses.replace(checkpoint, tokenizer=Tokenizer(TOKENS, ("Ġ a",)))


def write_models(corpus, folder):
    """For model_file.cc."""

    def shorten(tensors, metadata):
        tensors["decoder.positions"] = tensors["decoder.positions"][:4]
        metadata["config"]["decoder"]["positions"] = 4
        del metadata["architecture"]

    changes = [
        {"blocks": (1, 1)},
        {"resize": "area", "views": 2},
        {"resize": "nearest", "head_width": 4},
    ]
    seeds = [("hierarchical", "fp32", smallest_hierarchical())]
    seeds += [(p, p, smallest(**change)) for p, change in zip(PRECISIONS, changes, strict=True)]
    for name, precision, checkpoint in seeds:
        write_model(checkpoint, folder / "long.ratchet", precision=precision)
        whole = resealed(folder / "long.ratchet", folder / "short.ratchet", shorten).read_bytes()
        end = 8 + int.from_bytes(whole[:8], "little")
        digits = whole.index(b"crc32c:") + 7
        header = whole[8:digits] + b"00000000" + whole[digits + 8 : end]
        (corpus / name).write_bytes(bytes([0, 0, 0, 1, 0, 0, 0, 0]) + header + b"\n" + whole[end:])
    (corpus / "as it is").write_bytes(whole.replace(b"\n", b" "))


def write_images(corpus, folder):
    """For image.cc, which takes strings from the start of its input and numbers from the end."""
    for index, resize in enumerate(("bilinear", "nearest", "area")):
        write_model(
            smallest(resize=resize, image_size=17, views=1 + index), folder / f"{resize}.ratchet"
        )
        strings = b"DX\\ left knee\\ LL\\ abc\x3ebcd\x3fcde\x00fgh\\ "
        (corpus / resize).write_bytes(3 * strings + bytes([index + 3]) * 90)


def write_checkpoints(corpus, folder):
    """For checkpoints.py: a folder for each kind of source."""
    checkpoint = smallest()
    state = Ratchet.from_checkpoint(checkpoint).state_dict()
    for case in ("torch", "pickle", "vocabulary", "safetensors", "tensorflow"):
        save_tokenizer(checkpoint.tokenizer, folder / case)
    torch.save(state, folder / "torch/weights.pt")

    nested = {"model": state, "epoch": 1, "sizes": [1.5, {2}], "module": torch.nn.ReLU()}
    torch.save(nested, saved := io.BytesIO())
    zipfile.ZipFile(saved).extractall(folder)
    (folder / "archive/data.pkl").rename(folder / "pickle/data.pkl")
    (folder / "archive/data").rename(folder / "pickle/data")
    shutil.rmtree(folder / "archive")

    for case in ("vocabulary", "safetensors"):
        safetensors.torch.save_file(state, folder / case / "weights.safetensors")
    files = [folder / "safetensors" / name for name in ("vocab.json", "merges.txt")]
    whole = tokenizers.ByteLevelBPETokenizer(*map(str, files))
    whole.save(str(folder / "safetensors/tokenizer.json"), pretty=False)

    with mock.patch.object(tensorflow_checkpoint, "crc32c", return_value=0):
        tensorflow_checkpoint.save_tf2020(checkpoint, folder / "tensorflow/ckpt-1", shards=2)
    (folder / "tensorflow/checkpoint").write_text('model_checkpoint_path: "ckpt-1"\n')
    (folder / "tensorflow/model").mkdir()
    (folder / "tensorflow/model/hparams.json").write_text('{"n_head": 2, "d_model": 4}')
    shutil.make_archive(folder / "zip/checkout", "zip", folder, "tensorflow")

    write_model(checkpoint, folder / "model/tensors", precision="int8")
    (folder / "model/metadata").mkdir()
    for key, value in read_header(folder / "model/tensors")[0].items():
        (folder / "model/metadata" / key).write_text(value, "utf-8")

    for index, name in enumerate(FUZZED):
        (corpus / str(index)).write_bytes(f"{name}\n".encode() + (folder / name).read_bytes())
    # Short ones run far more often, and these lead into the authors' PyTorch variant.
    for protocol in (2, 4):
        layers = [{"mha1": {"num_heads": 2}}]
        short = {"final_layer": torch.nn.Linear(2, 1), "decoder": {"dec_layers": layers}}
        torch.save(short, saved := io.BytesIO(), pickle_protocol=protocol)
        pickled = zipfile.ZipFile(saved).read("archive/data.pkl")
        (corpus / f"zip {protocol}").write_bytes(b"torch/weights.pt\n" + saved.getvalue())
        (corpus / f"pickle {protocol}").write_bytes(b"pickle/data.pkl\n" + pickled)
