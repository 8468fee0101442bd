"""Inputs that the tests make for themselves."""

import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports home by default

ROOT = Path(__file__).parents[2]
VARIANTS = ("tf2020", "tf2023", "torch2021")


def unavailable(reason):
    """Skips for a user, and fails in CI."""
    if os.environ.get("RATCHET_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def assert_same_report(actual, expected):
    assert actual.token_ids == expected.token_ids
    assert actual.logprobs == expected.logprobs
    assert actual.head_attention.tobytes() == expected.head_attention.tobytes()
    assert actual.sentences == expected.sentences
    assert (actual.text, actual.stop_reason) == (expected.text, expected.stop_reason)
