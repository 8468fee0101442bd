"""Checks that every back end must pass on the results recorded by the authors' own code."""

import json
from types import SimpleNamespace

import numpy as np
import torch
from numpy.testing import assert_allclose

IMAGES = ("portrait", "landscape", "small")


def read_case(variant, folder, file):
    return SimpleNamespace(
        variant=variant,
        file=file,
        image=lambda name: folder / "images" / f"{name}.png",
        expected=json.loads((folder / "expected.json").read_text()),
        arrays=dict(np.load(folder / "expected.npz")),
    )


def check_report(case, model, name):
    expected = case.expected["images"][name]
    report = model.generate(case.image(name), max_tokens=case.expected["max_new_tokens"])
    assert report.token_ids == expected["token_ids"]
    assert report.text == expected["text"]
    assert report.stop_reason == ("end" if expected["ended_by_eos"] else "limit")

    count = len(report.token_ids)
    attention = case.arrays[f"{name}.cross_attention"][:count].reshape(count, -1, 1, 7, 7)
    assert_allclose(report.head_attention, attention, atol=1e-4, rtol=0)
    assert_allclose(report.attention, attention.mean(axis=1), atol=1e-4, rtol=0)

    logits = case.arrays[f"{name}.logits"]
    given = [1, *report.token_ids][: len(logits)]
    assert_allclose(model.logits(case.image(name), given), logits, atol=1e-3, rtol=0)
    logprobs = torch.tensor(logits).log_softmax(1)[range(count), report.token_ids]
    assert_allclose(report.logprobs, logprobs, atol=1e-3, rtol=0)
    assert_allclose(model.preprocess(case.image(name)), case.arrays[f"{name}.input"], atol=2e-7)


def check_given_tokens(case, model):
    logits = model.logits(case.image("portrait"), case.arrays["long.token_ids"])
    assert_allclose(logits[-8:], case.arrays["long.logits"], atol=1e-3, rtol=0)

    logits = model.logits(case.image("portrait"), case.arrays["pad.token_ids"])
    # No key/value cache can match tf2023 at a second pad; docs/convert.md says why.
    rows = [row for row in range(8) if (case.variant, row) != ("tf2023", 5)]
    assert_allclose(logits[rows], case.arrays["pad.logits"][rows], atol=1e-3, rtol=0)
