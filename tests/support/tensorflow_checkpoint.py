"""Writes a checkpoint of any size in the layout of the authors' 2020 TensorFlow code."""

import struct

import numpy as np

from ratchet_trt._engine import crc32c

DECODER_NAMES = {
    "decoder.output": "final_layer",
    "projection": "encoder/fc",
    "layers.": "dec_layers/",
    "self_attention": "mha1",
    "cross_attention": "mha2",
    "query": "wq",
    "key": "wk",
    "value": "wv",
    "output": "dense",
    "self_norm": "layernorm1",
    "cross_norm": "layernorm2",
    "ffn_norm": "layernorm3",
    "ffn_up": "ffn/layer_with_weights-0",
    "ffn_down": "ffn/layer_with_weights-1",
    ".": "/",
}
NORM_PARTS = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def save_tf2020(checkpoint, prefix, shards=1):
    tensors, numbers = {}, {}
    for name, array in checkpoint.weights.items():
        layer, part = name.rsplit(".", 1)
        if "norm" in layer:
            part = NORM_PARTS[part]
        elif "embedding" in layer:
            part = "embeddings"
        elif part == "weight":
            part, array = "kernel", array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
        if layer.startswith("encoder."):
            layer = (
                f"encoder/base_model/layer_with_weights-{numbers.setdefault(layer, len(numbers))}"
            )
        else:
            for ours, theirs in DECODER_NAMES.items():
                layer = layer.replace(ours, theirs)
        tensors[f"transformer/{layer}/{part}/.ATTRIBUTES/VARIABLE_VALUE"] = array

    prefix.parent.mkdir(parents=True, exist_ok=True)
    data = [bytearray() for _ in range(shards)]
    records = [(b"", number(1, shards))]
    for count, (key, array) in enumerate(sorted(tensors.items())):
        shard, values = count % shards, array.tobytes()
        shape = b"".join(part_of(2, number(1, extent)) for extent in array.shape)
        entry = number(1, 1) + part_of(2, shape) + number(3, shard) + number(4, len(data[shard]))
        records.append((key.encode(), entry + number(5, len(values)) + b"\x35" + checksum(values)))
        data[shard] += values
    for shard, values in enumerate(data):
        prefix.with_name(f"{prefix.name}.data-{shard:05}-of-{shards:05}").write_bytes(values)
    prefix.with_name(f"{prefix.name}.index").write_bytes(table(records))


def varint(value):
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def number(field, value):
    return varint(field * 8) + varint(value)


def part_of(field, data):
    return varint(field * 8 + 2) + varint(len(data)) + data


def checksum(data):
    crc = crc32c(np.frombuffer(data, np.uint8))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def table(records):
    file = bytearray()

    def add_block(entries):
        body = b"".join(b"\0" + varint(len(k)) + varint(len(v)) + k + v for k, v in entries)
        body += struct.pack("<II", 0, 1)
        handle = varint(len(file)) + varint(len(body))
        file.extend(body + b"\0" + checksum(body + b"\0"))
        return handle

    blocks = [records[start : start + 40] for start in range(0, len(records), 40)]
    index = [(block[-1][0], add_block(block)) for block in blocks]
    footer = (add_block([]) + add_block(index)).ljust(40, b"\0")
    return bytes(file) + footer + bytes.fromhex("57fb808b247547db")
