"""Greedy int8 decoding ranks a large vocabulary roughly, and must still choose exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ratchet_trt import ModelError
from ratchet_trt.convert import random_checkpoint
from support import assert_same_report
from support.images import phantom
from support.models import LARGE_VOCABULARY, tiny_with

LENGTH = {"min_tokens": 60, "max_tokens": 60}


@pytest.mark.parametrize("sharpness", [1, 2, 4, 30])
@pytest.mark.parametrize("end_bias", [0, 200])
def test_the_tokens_are_those_of_the_full_layer(kernels, sharpness, end_bias, load_checkpoint):
    checkpoint = random_checkpoint(LARGE_VOCABULARY)
    checkpoint.weights["decoder.output.weight"] *= sharpness
    checkpoint.weights["decoder.output.bias"][2] += end_bias  # banned, though far in the lead
    model = load_checkpoint(checkpoint, precision="int8")
    report = model.generate(phantom(), **LENGTH)

    logits = model.logits(phantom(), [1, *report.token_ids[:-1]]).astype(np.float64)
    exact = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    logits[:, 2] = -np.inf
    assert report.token_ids == logits.argmax(axis=1).tolist()
    assert_allclose(report.logprobs, exact[range(60), report.token_ids], atol=0.025)
    assert np.abs(report.logprobs - exact[range(60), report.token_ids]).mean() < 0.015


def pruned(weights):
    weights[np.abs(weights) < np.quantile(np.abs(weights), 0.8)] = 0


def with_outliers(weights):
    weights[:, 0] = 40 * weights.std()


@pytest.mark.parametrize("distort", [pruned, with_outliers])
def test_weights_that_round_unevenly(distort, load_checkpoint):
    checkpoint = random_checkpoint(tiny_with(width=256, vocabulary_size=5000, layers=1))
    distort(checkpoint.weights["decoder.output.weight"])
    checkpoint.weights["decoder.layers.0.ffn_norm.bias"] -= 0.5  # so errors of one sign add up
    model = load_checkpoint(checkpoint, precision="int8")
    report, exact = (model.generate(phantom(), top_k=k, **LENGTH) for k in (None, 1))
    assert report.token_ids == exact.token_ids
    assert_allclose(report.logprobs, exact.logprobs, atol=0.025)


def test_threads_batches_and_drafts_change_nothing(kernels, load_checkpoint):
    checkpoint, images = random_checkpoint(LARGE_VOCABULARY), [phantom(seed) for seed in range(7)]
    alone = load_checkpoint(checkpoint, precision="int8", threads=1)
    model = load_checkpoint(checkpoint, saved_as="int8", threads=3)
    for image, report in zip(images, model.generate_many(images, **LENGTH), strict=True):
        assert_same_report(report, alone.generate(image, draft=False, **LENGTH))
        assert_same_report(report, model.generate(image, **LENGTH))
        exact = model.generate(image, top_k=1, **LENGTH)
        assert exact.token_ids == report.token_ids
        assert exact.logprobs != report.logprobs  # or there was no shortlist to test


def test_an_overflow_is_still_an_error(kernels, load_checkpoint):
    checkpoint = random_checkpoint(LARGE_VOCABULARY)
    checkpoint.weights["decoder.layers.0.ffn_up.weight"] *= 1e30
    with pytest.raises(ModelError, match="overflowed"):
        load_checkpoint(checkpoint, precision="int8").generate(phantom())
