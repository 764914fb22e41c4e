"""The processes of one run. Each leaves marks in the results folder, which tell the server when the run is over."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import sys

PARENT_DEATH_SIGNAL, ADOPT_ORPHANS = 1, 36


class Family:
    def __init__(self, results: str) -> None:
        self._results = results

    def path(self, pid: int, mark: str) -> str:
        return os.path.join(self._results, f"{pid}.{mark}")

    def mark(self, mark: str, text: str = "") -> None:
        descriptor = os.open(self.path(os.getpid(), mark), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(descriptor, text.encode())
        os.close(descriptor)

    def join(self) -> None:
        self.mark(f"of{os.getppid()}")

    def _marks(self) -> list[tuple[int, str]]:
        names = (name.partition(".") for name in os.listdir(self._results))
        return [(int(pid), mark) for pid, _, mark in names if pid.isdigit()]

    @property
    def backwards(self) -> int:
        """A process adds a byte to its mark for each."""
        return max((os.path.getsize(self.path(*mark)) for mark in self._marks() if mark[1] == "trains"), default=0)

    def awaited(self) -> tuple[set[int], set[int]] | None:
        """Once a process has trained enough: those that still train, and its siblings, which may yet."""
        marks = self._marks()
        stopped = {pid for pid, mark in marks if mark == "stopped"}
        if not stopped:
            return None
        busy = {pid for pid, _ in marks if (pid, "report") not in marks and _is_alive(pid)}
        parents = {mark for pid, mark in marks if pid in stopped and mark.startswith("of")}
        training, siblings = ({pid for pid, mark in marks if mark in wanted} for wanted in ({"trains"}, parents))
        return training & busy, siblings & busy


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def adopt_orphans() -> None:
    """Launchers start their workers in sessions of their own, which no signal to a group would reach."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(ADOPT_ORPHANS, 1, 0, 0, 0)


def end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def kill_all(leader: int) -> None:
    """Returns when this process has no child left."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(leader, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(leader, 0)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in _children():
                    os.kill(pid, signal.SIGKILL)
                os.wait()


def _children() -> list[int]:
    found = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(path.split("/")[2]))
    return found
