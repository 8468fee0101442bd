"""Facts about the machine and the process, for a benchmark's record."""

from __future__ import annotations

import platform
import resource
from pathlib import Path


def processor_name() -> str:
    return _proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()


def peak_memory_mb() -> float:
    # Linux hands ru_maxrss down from the parent process, so it is only the fallback.
    if peak := _proc_field("self/status", "VmHWM"):
        return int(peak.split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc") / file
    for line in path.read_text().splitlines() if path.exists() else ():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None
