"""10,000 reports from 8 threads. RATCHET_MODEL names a model other than the starter."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ratchet_trt
from support import assert_same_report
from support.images import dicom, dicom_bytes, encoded, phantom

OPTIONS = [{}, {"draft": False}, {"temperature": 1, "seed": 1}, {"beam_size": 2}]


def resident_megabytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def test_endurance(show):
    pictures = [phantom(seed, 200 + 7 * seed, 380 - 5 * seed) for seed in range(25)]
    files = [encoded(p) if i % 2 else dicom_bytes(dicom(p)) for i, p in enumerate(pictures)]
    cases = [(file, options) for file in files for options in OPTIONS]
    with ratchet_trt.load(os.environ.get("RATCHET_MODEL", "starter")) as model:
        expected = [model.generate(file, **options) for file, options in cases]

        def check(number):
            file, options = cases[number % len(cases)]
            assert_same_report(model.generate(file, **options), expected[number % len(cases)])

        resident = []
        with ThreadPoolExecutor(8) as pool:
            for _ in range(10):
                list(pool.map(check, range(1000)))
                resident.append(resident_megabytes())
    growth = max(resident) / resident[0] - 1
    figures = ", ".join(f"{megabytes:.0f}" for megabytes in resident)
    show(f"all as from one thread; MB resident after each 1,000: {figures} ({growth:+.1%})")
    assert growth <= 0.05
