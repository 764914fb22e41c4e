"""Where Linux allows it, a run sees the real folders, but what it writes to them stays in memory and ends with it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import re
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import PurePath

MOUNTS, USERS, NETWORK = 0x20000, 0x10000000, 0x40000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
SET_FLAGS, UP = 0x8914, 1
SYSTEM = {"/proc", "/sys", "/dev", "/run", "/boot", "/snap", "/etc", "/var/lib"}
DEEPEST, WIDEST = 3, 200  # of the folders that hold mount points, and so are covered child by child

entered = 0
"""The namespaces that this process has of its own."""


def enter(wanted: Sequence[str]) -> None:
    """A half-entered user namespace cannot be left, so each way is first tried in a process that we can lose."""
    global entered
    flags = sum({"mounts": MOUNTS, "network": NETWORK}[name] for name in wanted)
    for attempt in (flags, flags | USERS) if flags and sys.platform == "linux" else ():
        if (pid := os.fork()) == 0:
            try:
                _unshare(attempt)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(pid, 0)[1] == 0:
            _unshare(attempt)
            entered = attempt
            return


def _unshare(flags: int) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", flags)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if flags & USERS else ():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if flags & MOUNTS:
        _mount("", "/", flags=RECURSIVE | PRIVATE)
    if flags & NETWORK:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))


def copy_on_write(root: str, layer: str, work: str, *, everywhere: bool, real: Sequence[str], cap: int) -> list[str]:
    """Lays `layer` over the project, and gives the folders that can now be written harmlessly. Raises `OSError`.

    Writes to the folders in `real` still reach the disk.
    """
    if not entered & MOUNTS:
        raise OSError("there is no mount namespace")
    _unshare(MOUNTS)
    points = _mount_points()
    if _holds_mounts(root, points):
        raise OSError("an overlay would hide what is mounted inside the project")
    others = [*_whole_folders("/", points), "/dev/shm"] if everywhere else []
    handles = {}
    for path in (*others, root, layer, *real):
        with contextlib.suppress(OSError):
            handles[path] = f"/proc/self/fd/{os.open(path, os.O_PATH)}"
    _mount("tmpfs", work, "tmpfs", options=f"size={cap}m")
    os.chdir(work)
    options = "userxattr" if entered & USERS else "redirect_dir=on"
    if entered & USERS:
        os.setxattr(".", "user.probe", b"")  # before Linux 6.6 this fails, and a folder could not be replaced

    def cover(number: int, folder: str, *lower: str) -> None:
        os.mkdir(f"upper{number}")
        os.mkdir(f"work{number}")
        layers = f"lowerdir={':'.join(handles[path] for path in lower)},upperdir=upper{number},workdir=work{number}"
        _mount("overlay", folder, "overlay", options=f"{layers},{options}")
        covered.append(folder)

    covered: list[str] = []
    for number, folder in enumerate(others, 1):
        with contextlib.suppress(OSError, KeyError):  # the guard refuses writes there instead
            cover(number, folder, folder)
    cover(0, root, layer, root)
    for folder in real:
        _mount(handles[folder], folder, flags=BIND)
    for handle in handles.values():
        os.close(int(os.path.basename(handle)))
    return covered


def _mount_points() -> dict[str, bool]:
    """Each with whether anything could be written there."""
    with open("/proc/self/mounts", errors="surrogateescape") as table:
        rows = [line.split(" ") for line in table]
    return {
        re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path): kind != "autofs" and flags[:2] == "rw"
        for _, path, kind, flags, *_ in rows
    }


def _holds_mounts(folder: str, points: dict[str, bool]) -> bool:
    return any(point != folder and point.startswith(os.path.join(folder, "")) for point in points)


def _whole_folders(folder: str, points: dict[str, bool]) -> Iterator[str]:
    """The largest that hold no mount point."""
    if folder in SYSTEM:
        return
    if not _holds_mounts(folder, points):
        yield from [folder] if points.get(folder, True) else []
    elif len(PurePath(folder).parts) <= DEEPEST:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            inside = sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
            for child in inside if len(inside) <= WIDEST else ():
                yield from _whole_folders(child, points)


def _mount(source: str, target: str, kind: str = "", *, flags: int = 0, options: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), options.encode())


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
