"""Ctrl-C, and the end of a process that is still at work."""

import signal
import subprocess
import sys

import pytest

from support.images import encoded, phantom
from support.waiting import PATIENCE

# The engine is given one batch over and over. Like a real long batch, this heeds no signal.
ENDLESS_BATCH = """
import signal
import ratchet_trt
from ratchet_trt.commands.main import main

def write(*arguments, write=ratchet_trt.Model._write):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("in the engine", flush=True)
    while True:
        write(*arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
ratchet_trt.Model._write = write
model = ratchet_trt.load("model.ratchet", backend="cpu", threads=1)
"""

STILL_AT_WORK = """
import threading
import ratchet_trt

model = ratchet_trt.load("model.ratchet", backend="cpu", threads=2)
pixels = ratchet_trt.read_image("a.png")
unfinished = [model.stream(pixels), model.generate_many([pixels] * 40, max_tokens=2)]
for iterator in unfinished:
    next(iterator)

def forever(work, has_worked):
    while True:
        work()
        has_worked.set()

for work in (
    lambda: model.generate("a.png", max_tokens=2),
    lambda: model.preprocess(pixels),
    lambda: list(model.stream(pixels)),
    lambda: ratchet_trt.load("model.ratchet", backend="cpu", threads=1),
):
    has_worked = threading.Event()
    threading.Thread(target=forever, args=(work, has_worked), daemon=True).start()
    has_worked.wait()
"""


@pytest.fixture
def folder(tiny_file, tmp_path):
    (tmp_path / "model.ratchet").symlink_to(tiny_file)
    (tmp_path / "a.png").write_bytes(encoded(phantom()))
    return tmp_path


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("list(model.generate_many(['a.png'] * 100))", -signal.SIGINT),
        ("list(model.generate_many(iter(['a.png'] * 3)))", -signal.SIGINT),
        ("main()", 130),
    ],
)
def test_ctrl_c_does_not_wait_for_the_batch(call, status, folder):
    arguments = ["generate", "a.png", "--model", "model.ratchet", "--backend", "cpu", "-o", "out"]
    program = [sys.executable, "-c", ENDLESS_BATCH + call, *arguments]
    with subprocess.Popen(program, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == status
        finally:
            process.kill()


@pytest.mark.parametrize("attempt", range(4))
def test_a_process_exits_cleanly_while_daemon_threads_work(attempt, folder):
    program = [sys.executable, "-c", STILL_AT_WORK]
    done = subprocess.run(program, cwd=folder, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")
