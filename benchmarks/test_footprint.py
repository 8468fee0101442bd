"""Memory, start-up and idling, each in processes of their own. None asserts a time."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ratchet_trt.bench.timing import timed

LAUNCHES = 7

# It imports only what a user's program would.
PROGRAM = """
import sys, time
import ratchet_trt

started = time.perf_counter()
model = ratchet_trt.load(sys.argv[1], backend="cpu", threads=2)
load_ms = (time.perf_counter() - started) * 1000
report = model.generate(sys.argv[2], min_tokens=128, max_tokens=128, strict=False)

started = time.process_time()
time.sleep(1)
idle_ms = (time.process_time() - started) * 1000

with open("/proc/self/status") as status:
    peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
print([len(report.tokens), load_ms, peak_kib * 1024 / 1e6, idle_ms])
"""


@pytest.fixture(params=[512, 2048], ids="{} pixels".format)
def png(request, radiograph, tmp_path):
    picture = Image.fromarray(np.rint(radiograph * 255).astype(np.uint8))
    picture.resize((request.param, request.param)).save(tmp_path / "chest.png")
    return tmp_path / "chest.png"


@pytest.mark.skipif(sys.platform != "linux", reason="the peak of memory is read from /proc")
def test_load_memory_and_idling(int8_file, png, show):
    command = [sys.executable, "-c", PROGRAM, int8_file("paper"), png]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(LAUNCHES)]
    tokens, load_ms, peak_mb, idle_ms = zip(*runs, strict=True)
    assert set(tokens) == {128}
    show(
        f"loaded in {statistics.median(load_ms):.0f} ms; at most {max(peak_mb):.0f} MB resident; "
        f"{statistics.median(idle_ms):.1f} ms of CPU time in the idle second after a report"
    )


@pytest.mark.parametrize("size", ["starter", "paper"])
def test_launch_to_exit(size, int8_file, png, show):
    command = [Path(sys.executable).with_name("ratchet-trt"), "generate", png]
    command += ["--model", size if size == "starter" else int8_file(size)]

    def launch():
        return subprocess.run(command, capture_output=True, check=True).stdout

    expected = launch()  # and now the files are in the page cache
    times, outputs = zip(*(timed(launch) for _ in range(LAUNCHES)), strict=True)
    assert expected.strip()
    assert set(outputs) == {expected}
    show(f"{statistics.median(times):.0f} ms")
