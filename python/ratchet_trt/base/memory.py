"""How much more memory this process can take, in a container too."""

from __future__ import annotations

import contextlib
import re
import resource
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
# By the controllers that /proc names: the limit, the use, and the cache that can be given up.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes() -> int:
    machine = 1024 * _field(Path("/proc/meminfo"), "MemAvailable")
    return max(min([machine, *_left_by_cgroups(), *_left_by_ulimit()]), 0)


def _left_by_cgroups() -> Iterator[int]:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if files := _CGROUP_FILES.get(controllers):
            for level in (Path(group), *Path(group).parents):
                folder = _CGROUPS / controllers / level.relative_to("/")
                with contextlib.suppress(OSError, ValueError):  # not mounted, or "max"
                    limit, used = (int((folder / name).read_text()) for name in files[:2])
                    yield limit - used + _field(folder / "memory.stat", files[2])


def _left_by_ulimit() -> Iterator[int]:
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - 1024 * _field(Path("/proc/self/status"), used)


def _field(file: Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
