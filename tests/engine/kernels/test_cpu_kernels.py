"""Runs the C++ tests in this folder, which hold each CPU kernel to a slow reference."""

import re
from pathlib import Path

from support import ROOT, c_library, emulator

ONLY_MEASURE_THE_MACHINE = {"multiply_add_flat_out", "read_flat_out"}


def test_each_kernel_agrees_with_its_reference(tmp_path):
    installed = Path(emulator.module().__file__).parent  # which has the static library too
    assert "0 failed" in c_library.run(c_library.kernel_tests(installed, tmp_path))


def test_each_kernel_has_a_test():
    kernels = re.findall(r"\(\*(\w+)\)\(", (ROOT / "engine/src/cpu/kernels/kernels.h").read_text())
    sources = "".join(file.read_text() for file in Path(__file__).parent.glob("*.cc"))
    named = re.findall(r"\w+", " ".join(re.findall(r'TEST_CASE\("(.*)"\)', sources)))
    assert set(kernels) - set(named) == ONLY_MEASURE_THE_MACHINE
