"""The CUDA emulator in tests/engine/emulator, whose device memory is the host's."""

import contextlib
import ctypes
import functools
import importlib
import math
import traceback

import numpy as np

from . import unavailable

WORK = ctypes.CFUNCTYPE(ctypes.c_bool)


@functools.cache
def module():
    try:
        return importlib.import_module("ratchet_trt._emulated_gpu")
    except ImportError:
        unavailable("the package was built without the CUDA emulator. Use `make test`.")


@functools.cache
def library():
    calls = ctypes.CDLL(module().__file__)
    calls.emulator_variable.restype = ctypes.POINTER(ctypes.c_int64)
    calls.emulator_current_device.restype = ctypes.POINTER(ctypes.c_int)
    calls.emulator_allocate.restype = calls.emulator_new_stream.restype = ctypes.c_void_p
    return calls


def variable(name):
    return library().emulator_variable(name.encode()).contents


def current_device():
    return library().emulator_current_device().contents


@contextlib.contextmanager
def setting(target, value):
    before, target.value = target.value, value
    try:
        yield
    finally:
        target.value = before


def as_work(function):
    """Wraps a function for `enqueue`. The result must outlive the work."""

    def work():
        try:
            function()
        except Exception:
            traceback.print_exc()
            return False
        return True

    return WORK(work)


def enqueue(stream, work):
    return library().emulator_enqueue(ctypes.c_void_p(stream), work) == 0


def synchronize(stream):
    return library().emulator_synchronize(ctypes.c_void_p(stream)) == 0


def allocate(size):
    return module().call_on_device(0, lambda: library().emulator_allocate(ctypes.c_size_t(size)))


def array_at(address, dtype, shape):
    size = np.dtype(dtype).itemsize * math.prod(shape)
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)
