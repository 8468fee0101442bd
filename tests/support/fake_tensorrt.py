"""Stands in for TensorRT over the CUDA emulator. An engine is its ONNX graph, run by onnxruntime.

Only what the product uses is here, and test_building.py checks each name against the real module.
"""

import enum
from types import SimpleNamespace

import onnxruntime

from . import emulator

__version__ = "10.3.0"

calls = SimpleNamespace(builds=0, enqueues=0, destroyed_on=[])

DataType = enum.Enum("DataType", ["FLOAT", "HALF", "INT32"])
BuilderFlag = enum.IntEnum("BuilderFlag", ["TF32", "REQUIRE_USER_ALLOCATION"])
ComputeCapability = enum.Enum("ComputeCapability", ["SM86"])
EngineValidity = enum.Enum("EngineValidity", ["VALID", "INVALID"])
EngineInvalidityDiagnostics = enum.IntFlag(
    "EngineInvalidityDiagnostics", ["UNSUPPORTED_CC", "OLD_CUDA_DRIVER"]
)
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", ["STRONGLY_TYPED"])
_TYPES = {
    "tensor(float)": (DataType.FLOAT, "float32"),
    "tensor(float16)": (DataType.HALF, "float16"),
    "tensor(int32)": (DataType.INT32, "int32"),
}


def _require_device():
    assert emulator.current_device().value >= 0, "TensorRT was called with no current context"


class ILogger:
    Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING"])


class IProgressMonitor:
    pass


class ITimingCache:
    def serialize(self):
        return b""


class IBuilderConfig:
    progress_monitor = None

    def clear_flag(self, flag):
        pass

    def set_flag(self, flag):
        pass

    def set_compute_capability(self, compute_capability, index):
        return True

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache()

    def set_timing_cache(self, cache, ignore_mismatch):
        return True


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network.graph = model
        return True


class Builder:
    def __init__(self, logger):
        _require_device()

    def create_network(self, flags):
        return SimpleNamespace()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        calls.builds += 1
        return network.graph


class Runtime:
    def __init__(self, logger):
        _require_device()

    def __del__(self):
        calls.destroyed_on.append(emulator.current_device().value)

    def get_engine_validity(self, serialized_engine):
        return EngineValidity.VALID, 0

    def deserialize_cuda_engine(self, serialized_engine):
        return ICudaEngine(serialized_engine)


class ICudaEngine:
    def __init__(self, graph):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(graph, options)
        self._tensors = {
            t.name: t for t in self._session.get_inputs() + self._session.get_outputs()
        }

    @property
    def num_io_tensors(self):
        return len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_dtype(self, name):
        return _TYPES[self._tensors[name].type][0]

    def get_tensor_shape(self, name):
        return self._tensors[name].shape

    def create_execution_context(self):
        _require_device()
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._arrays = engine, {}
        session, arrays = engine._session, self._arrays

        def run():
            inputs = {tensor.name: arrays[tensor.name] for tensor in session.get_inputs()}
            for tensor, values in zip(
                session.get_outputs(), session.run(None, inputs), strict=True
            ):
                arrays[tensor.name][...] = values

        self._work = emulator.as_work(run)

    def set_tensor_address(self, name, memory):
        tensor = self._engine._tensors[name]
        self._arrays[name] = emulator.array_at(memory, _TYPES[tensor.type][1], tensor.shape)
        return memory % 256 == 0

    def is_stream_capturable(self, stream_handle):
        return True

    def execute_async_v3(self, stream_handle):
        calls.enqueues += 1
        return emulator.enqueue(stream_handle, self._work)
