"""The part of `pycuda.driver` that the benchmark's peer uses, over the CUDA emulator."""

import ctypes

import numpy as np

from . import emulator

mem_alloc = emulator.allocate
pagelocked_zeros = np.zeros


def init():
    pass


class Device:
    def __init__(self, index):
        self._index, self._before = index, []

    def retain_primary_context(self):
        return self

    def push(self):
        self._before.append(emulator.current_device().value)
        emulator.current_device().value = self._index

    def pop(self):
        emulator.current_device().value = self._before.pop()


class Stream:
    def __init__(self):
        self.handle, self._queued = emulator.library().emulator_new_stream(), []

    def run(self, function):
        self._queued.append(emulator.as_work(function))
        assert emulator.enqueue(self.handle, self._queued[-1])

    def synchronize(self):
        assert emulator.synchronize(self.handle)
        self._queued.clear()


def memset_d8_async(dest, data, count, stream):
    stream.run(lambda: ctypes.memset(dest, data, count))


def memcpy_dtod_async(dest, src, size, stream):
    stream.run(lambda: ctypes.memmove(dest, src, size))


def memcpy_htod_async(dest, src, stream):
    memcpy_dtod_async(dest, src.ctypes.data, src.nbytes, stream)


def memcpy_dtoh_async(dest, src, stream):
    memcpy_dtod_async(dest.ctypes.data, src, dest.nbytes, stream)


class Memcpy2D:
    def set_src_device(self, address):
        self._source = address

    def set_dst_device(self, address):
        self._target = address

    def __call__(self, stream):
        for row in range(self.height):
            target, source = (
                self._target + row * self.dst_pitch,
                self._source + row * self.src_pitch,
            )
            memcpy_dtod_async(target, source, self.width_in_bytes, stream)
