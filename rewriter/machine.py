"""What this system offers. In a container or a cluster job, its cores and memory are not the whole machine's."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from rewriter.errors import RewriterError

PROCESS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([usable, *(math.ceil(quota / period) for quota, period in quotas)])


def megabytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)]) >> 20


def require_fork() -> None:
    if not hasattr(os, "fork"):
        raise RewriterError("running code needs Linux or macOS. On Windows, use WSL; `rewriter check` works here")


def is_alive(pid: int) -> bool:
    if os.name != "posix":
        return True  # on Windows, asking would kill it
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return ") Z " not in _text(Path(f"/proc/{pid}/stat"))


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each above it. Version 2 has no `controller`."""
    for _, controllers, path in (line.split(":", 2) for line in _text(PROCESS).splitlines()):
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                words = " ".join(_text(GROUPS / controller / folder / name) for name in names).split()
                if words and all(map(str.isdigit, words)):
                    yield [int(word) for word in words]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
