"""Keeps a run's writes in its scratch folder and off the network. It stops accidents, not attacks."""

from __future__ import annotations

import errno
import functools
import glob
import operator
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ...protocol.hazard import Stack
from ...protocol.report import Failure
from ...protocol.request import Attachment

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
DEVICES = (
    *("/dev/null", "/dev/zero", "/dev/ptmx", "/dev/pts"),
    *("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/infiniband"),
)
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "")
SHARED_MEMORY = "/dev/shm"  # where DataLoader workers put their batches
LARGE_MAP = 16 << 20  # bytes

# Audit event: the positions of (path, directory descriptor) among its arguments.
CHANGES_ENTRY: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "shutil.rmtree": ((0, None),),
}
CHANGES_CONTENT = {"os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"}
SENDS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
LOOKS_UP = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
WATCHED = frozenset({"open", *CHANGES_ENTRY, *CHANGES_CONTENT, *SENDS, *LOOKS_UP, *STARTS_PROCESS})
CARRY_OBJECTS = ("sys._getframe", "object.__getattr__", "object.__setattr__", "object.__delattr__", "gc.get_referents")
"""Events whose arguments must not be kept alive until the next."""


class Forbidden(PermissionError):
    def __init__(self, action: str) -> None:
        super().__init__(errno.EACCES, f"the guard stopped it from {action}")

    def failure(self, stack: Stack) -> Failure:
        return Failure("guard", self.strerror or "", stack)


def devices() -> list[str]:
    """NVIDIA's driver names its threads through /proc, and fails to start if it may not."""
    return ["/proc", *(path for pattern in DEVICES for path in glob.glob(pattern))]


class Guard:
    """Python's side of it, which explains a refusal, and stands alone where the kernel cannot help."""

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._scratch = attachment.request.scratch
        self._enforce = attachment.request.guard
        self._folders = tuple(os.path.join(folder, "") for folder in attachment.writable)
        self._devices = devices()
        self._theirs = tuple(path + os.sep for path in glob.glob(f"{SHARED_MEMORY}/*"))

    def install(self) -> None:
        self._divert_torch_save()
        _private_memory_maps()
        if self._attachment.request.layer:
            os.rename, os.replace = _across_mounts(os.rename), _across_mounts(os.replace)
        sys.addaudithook(_hook(self._check))

    def _divert_torch_save(self) -> None:
        """`torch.save` writes from C++, unseen by audit hooks. A checkpoint meant for outside lands in scratch."""
        save = torch.save

        @functools.wraps(save)
        def diverted(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
            if isinstance(f, (str, os.PathLike)):
                self._unlink_from_original(os.fspath(f), keep_content=False)
                if self._enforce and not self._is_inside(os.path.realpath(f)):
                    f = os.path.join(self._scratch, "tmp", os.path.basename(f))
            save(obj, f, *args, **kwargs)

        torch.save = torch.serialization.save = diverted

    def _check(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & WRITING:
                self._check_content(args[0], keep_content=not args[2] & os.O_TRUNC)
        elif event in CHANGES_CONTENT:
            self._check_content(args[0], keep_content=True)
        elif not self._enforce:
            return
        elif event in CHANGES_ENTRY:
            for path, descriptor in CHANGES_ENTRY[event]:
                # A path relative to a descriptor comes from `rmtree`, whose top folder was checked.
                if descriptor is None or args[descriptor] in (None, -1):
                    self._check_entry(event, os.fsdecode(args[path]))
        elif event in SENDS:
            if args[1] is not None and not self._is_own_socket(args[0], args[1]):
                raise Forbidden(f"connecting to {args[1]}")
        elif event in LOOKS_UP:
            if args[0] not in (None, *LOOPBACK, socket.gethostname()):
                raise Forbidden(f"looking up {args[0]}")
        elif not self._attachment.is_confined:
            raise Forbidden("starting a process, which this system cannot confine")

    def _check_content(self, path: Any, *, keep_content: bool) -> None:
        if isinstance(path, int):
            return
        name = os.fsdecode(path)
        self._unlink_from_original(name, keep_content=keep_content)
        real = os.path.realpath(name)
        is_device = real in self._devices or os.path.dirname(real) in self._devices or _names_a_thread(real)
        if self._enforce and not self._is_inside(real) and not is_device:
            raise Forbidden(f"writing {real}")

    def _check_entry(self, event: str, path: str) -> None:
        entry = _entry(path)
        if not self._is_inside(entry) and not (event == "os.mkdir" and os.path.lexists(entry)):
            raise Forbidden(f"changing {entry}")

    def _is_own_socket(self, sock: socket.socket, address: Any) -> bool:
        if sock.family != socket.AF_UNIX:
            return self._attachment.has_loopback and address[0] in (*LOOPBACK, socket.gethostname())
        name = os.fsdecode(address)
        return name.startswith("\0") or self._is_inside(os.path.realpath(name))

    def _unlink_from_original(self, path: str, *, keep_content: bool) -> None:
        """Data is linked into the overlay. Before a write, the link becomes a file of its own."""
        entry = _entry(path)
        if self._is_inside(entry) and os.path.islink(entry) and os.path.isfile(entry):
            original = os.path.realpath(entry)
            if not self._is_inside(original):
                os.remove(entry)
                shutil.copyfile(original if keep_content else os.devnull, entry)

    def _is_inside(self, real: str) -> bool:
        path = real + os.sep
        return path.startswith(self._folders) or (path.startswith(SHARED_MEMORY) and not path.startswith(self._theirs))


def _hook(check: Callable[[str, tuple[Any, ...]], None]) -> Callable[[str, tuple[Any, ...]], None]:
    """Each event sets an attribute, so that only the watched ones run any Python: every `id` and `f_code` is one."""

    def checking(event: str) -> property:
        return property(fset=lambda _, args: check(event, args))

    dropped = dict.fromkeys(CARRY_OBJECTS, property(fset=operator.is_))  # type: ignore[arg-type]
    return functools.partial(setattr, type("Events", (), {**dropped, **{it: checking(it) for it in WATCHED}})())


def _names_a_thread(path: str) -> bool:
    return path.startswith("/proc/") and path.endswith("/comm")


def _across_mounts(rename: Callable[..., None]) -> Any:
    """Folders that share a disk may each have an overlay of their own."""

    def renaming(old: Any, new: Any, **folders: Any) -> None:
        try:
            rename(old, new, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            if os.path.isdir(old):
                shutil.copytree(old, new, symlinks=True, dirs_exist_ok=True)
                shutil.rmtree(old)
            else:
                shutil.copy2(old, new, follow_symlinks=False)
                os.remove(old)

    return functools.partial(renaming)  # which, like the original, does not become a method in a class


def _private_memory_maps() -> None:
    """NumPy opens a map for writing unless told otherwise, and a file that is opened so is first copied whole."""
    numpy: Any = sys.modules.get("numpy")
    if numpy is None:
        return
    construct = numpy.memmap.__new__

    def constructing(kind: type, filename: Any, dtype: Any = "uint8", mode: str = "r+", *rest: Any, **more: Any) -> Any:
        is_large = isinstance(filename, (str, os.PathLike)) and os.path.isfile(filename)
        is_large = is_large and os.path.getsize(filename) > LARGE_MAP and os.path.getmtime(filename) < started
        return construct(
            kind, filename, dtype, "c" if is_large and mode in ("r+", "readwrite") else mode, *rest, **more
        )

    started = time.time()
    numpy.memmap.__new__ = constructing


def _entry(path: str) -> str:
    """The directory entry that `path` names, without following it if it is a link."""
    folder, name = os.path.split(path.rstrip(os.sep) or path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))
