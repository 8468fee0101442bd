"""TensorRT's fp16 graphs in ONNX's reference evaluator, which unlike onnxruntime really rounds."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from ratchet_trt.convert import random_checkpoint, write_model
from ratchet_trt.convert.stored_model import StoredModel
from ratchet_trt.convert.tensorrt.graphs import encoder_graph, step_graph
from support.models import tiny_with

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SIDE = 16


@pytest.fixture
def stored(tmp_path):
    sizes = tiny_with(stem_channels=7, growth=5, blocks=(2,), image_size=SIDE, layers=1)
    write_model(random_checkpoint(sizes), tmp_path / "model.ratchet")
    model = StoredModel.read(tmp_path / "model.ratchet")
    model.tensors.update({name: tensor.copy() for name, tensor in model.tensors.items()})
    return model


def encode(stored, grey):
    images = np.full((1, 1, SIDE, SIDE), grey, np.float32)
    return ReferenceEvaluator(encoder_graph(stored, "fp16")).run(None, {"images": images})[0]


def step(stored, change=lambda inputs: None):
    graph = step_graph(stored, "fp16")
    inputs = {}
    for tensor in graph.graph.input:
        shape = [axis.dim_value for axis in tensor.type.tensor_type.shape.dim]
        inputs[tensor.name] = np.ones(shape, np.float16 if "." in tensor.name else np.int32)
    change(inputs)
    return ReferenceEvaluator(graph).run(["logits"], inputs)[0]


@pytest.mark.parametrize("sign", [1, -1], ids=["before a ReLU", "before the pooling"])
def test_an_overflow_in_the_encoder_is_not_lost(stored, sign):
    steps = stored.config.networks[0].steps
    stem = stored.tensors[steps[0].name]
    stem[0] = 0
    stem[0, 23:25] = sign * 36_000
    for later in steps:
        if later.preactivation:
            stored.tensors[f"{later.name}.preactivation.scale"][0] = -1e-4
    assert np.isfinite(encode(stored, 0.5)).all()
    assert not np.isfinite(encode(stored, 1)).any()


def test_an_overflow_in_a_key_is_not_lost_in_the_softmax(stored):
    stored.tensors["decoder.0.cross.query"][0] = 0
    stored.tensors["decoder.0.cross.query.bias"][0] = -1

    def overflow(inputs):
        inputs["cross.0.keys"][0, 0, 0, 0] = np.inf

    assert np.isfinite(step(stored)).all()
    assert np.isnan(step(stored, overflow)).all()


def test_an_overflow_in_the_feed_forward_is_not_lost(stored):
    stored.tensors["decoder.0.cross.norm.shift"][0] = 1e5
    stored.tensors["decoder.0.ffn.up"][:, 0] = -1e-3
    assert np.isnan(step(stored)).all()


def test_logits_tell_apart_what_fp16_could_not(stored):
    tensors = stored.tensors
    tensors["decoder.0.ffn.norm.scale"][:2], tensors["decoder.0.ffn.norm.shift"][:2] = 0, 1
    tensors["decoder.output"][5:7] = tensors["decoder.output.bias"][5:7] = 0
    tensors["decoder.output"][5:7, :2] = [[32, 0], [32, 2**-8]]
    assert step(stored)[0, 5:7].tolist() == [32, 32 + 2**-8]
