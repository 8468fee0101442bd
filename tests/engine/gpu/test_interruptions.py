"""Real signals during the real TensorRT-RTX builder, whose bindings swallow exceptions."""

import os
import signal
import threading

import pytest

from ratchet_trt.convert.stored_model import StoredModel
from ratchet_trt.convert.tensorrt.graphs import step_graph


@pytest.fixture(scope="module")
def graph(tiny_file):
    return step_graph(StoredModel.read(tiny_file), "fp16").SerializeToString()


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def number(request):
    before = signal.getsignal(request.param)
    yield request.param
    signal.signal(request.param, before)


def sending_from_the_log(number, logger, monkeypatch):
    """The handler then runs within a callback, as it does for a signal during native code."""
    sent = []

    def log(*_):
        if not sent:
            sent.append(number)
            os.kill(os.getpid(), number)

    monkeypatch.setattr(type(logger), "log", log)


def test_a_signal_stops_a_build(rtx, graph, number, monkeypatch):
    signal.signal(number, signal.default_int_handler)
    sending_from_the_log(number, rtx.logger, monkeypatch)
    steps = []
    with pytest.raises(KeyboardInterrupt):
        rtx.build(graph, 86, steps.append)
    assert len(steps) <= 1
    assert signal.getsignal(number) is signal.default_int_handler


def test_a_handler_that_only_takes_note_does_not(rtx, graph, number, monkeypatch):
    noted = []
    signal.signal(number, lambda *_: noted.append(number))
    sending_from_the_log(number, rtx.logger, monkeypatch)
    assert rtx.build(graph, 86, lambda _: None)
    assert noted == [number]


def test_a_build_on_another_thread(rtx, graph):
    built = []
    thread = threading.Thread(target=lambda: built.append(rtx.build(graph, 86, lambda _: None)))
    thread.start()
    thread.join()
    assert built[0]
