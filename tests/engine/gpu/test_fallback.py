"""What `auto` chooses where a GPU is present, and how a slower choice shows."""

import json
import sys
import warnings

import pytest
from typer.testing import CliRunner

import ratchet_trt
from ratchet_trt import BackendError
from ratchet_trt.api.tensorrt import BoundEngine
from ratchet_trt.base import gpu
from ratchet_trt.commands.main import app
from support import emulator
from support.images import encoded, phantom
from support.service import serving

# The command, on a machine whose driver reports a GPU that cannot be used.
BROKEN_GPU = """
from ratchet_trt.base import gpu
from ratchet_trt.commands.main import main
gpu.gpu_is_present = lambda: True
main()
"""


@pytest.fixture
def load(emulated, tiny_file, monkeypatch):
    monkeypatch.setattr(gpu, "gpu_is_present", lambda: True)
    return lambda **options: ratchet_trt.load(tiny_file, **options)


def test_auto_takes_our_own_kernels_in_silence(load):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = load()
    written = model.generate(phantom(), max_tokens=2).to_dict()
    assert (model.backend, model.fallback) == ("cuda", None)
    assert (written["backend"], written["precision"]) == ("cuda", "fp16")


def test_then_tensorrt(load, monkeypatch):
    def refuse(_):
        raise BackendError("no kernel image.")

    monkeypatch.setattr(emulator.module(), "make_cuda_accelerator", refuse)
    with pytest.warns(RuntimeWarning, match="on TensorRT, not the cuda back end: no kernel image"):
        model = load()
    assert model.stream(phantom(), max_tokens=2).report.backend == "tensorrt"
    assert "no kernel image" in model.fallback


def test_then_the_cpu(load, tmp_path):
    for options, cause in (({"precision": "int8"}, "int8"), ({"engines": tmp_path}, "engines")):
        with pytest.warns(RuntimeWarning, match=f"on the CPU, not the GPU.*{cause}"):
            model = load(**options)
        assert (model.backend, cause in model.fallback) == ("cpu", True)
    with pytest.raises(ValueError, match="engines are TensorRT's"):
        load(backend="cuda", engines=tmp_path)


def test_a_capture_that_fails_long_after_loading(load, monkeypatch):
    model = load(backend="tensorrt")
    streams = [model.stream(phantom()) for _ in range(2)]
    assert (model.execution, model.fallback) == ("CUDA graphs", None)
    monkeypatch.setattr(BoundEngine, "can_capture", lambda *_: False)
    with pytest.warns(RuntimeWarning, match="has no CUDA graph") as caught:
        streams += [model.stream(phantom()) for _ in range(2)]
    assert len(caught) == 1
    assert (model.execution, "no CUDA graph" in model.fallback) == ("plain enqueues", True)


def test_info_names_the_back_end(load, tiny_file):
    def info(*options):
        return CliRunner().invoke(app, ["info", str(tiny_file), *options]).stdout

    facts = json.loads(info("--json"))
    assert (facts["backend"], facts["fallback"]) == ("cuda", None)
    with emulator.setting(emulator.variable("device_count"), 0):
        table = " ".join(info().split())
    assert "runs on cpu, fp32" in table
    assert "fallback Running on the CPU, not the GPU" in table


@pytest.mark.parametrize(("backend", "fell_back"), [("auto", True), ("cpu", False)])
def test_a_service_shows_where_it_runs(tiny_file, backend, fell_back):
    program = [sys.executable, "-c", BROKEN_GPU]
    flags = ["--model", tiny_file, "--backend", backend]
    with serving(*flags, program=program, CUDA_VISIBLE_DEVICES="") as service:
        health = service.get("/health").json()
        assert (health["backend"], health["fallback"]) == ("cpu", fell_back)
        assert service.metric('ratchet_backend_info{backend="cpu",precision="fp32"}') == 1
        assert service.metric("ratchet_fallback") == fell_back
        assert service.post(encoded(phantom())).json()["backend"] == "cpu"
        assert ("not the GPU" in service.log.read_text()) == fell_back
