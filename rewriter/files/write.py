"""Replacing files so that each is, at any moment, wholly old or wholly new."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rewriter.errors import RewriterError


@dataclass(frozen=True)
class Replacement:
    path: Path
    old: bytes
    new: bytes


class WriteError(RewriterError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path = path
        self.reason = reason


def replace_together(root: Path, replacements: Sequence[Replacement]) -> None:
    """Write every file, or raise `WriteError` and leave every file as it was."""
    with contextlib.ExitStack() as cleanup:
        staged = []
        for item in replacements:
            with _blame(item.path):
                status = _require_writable(root, item)
                # The old bytes are staged too: a rollback must not need room on a disk that has just filled up.
                new, old = (_stage(item.path, data, status, cleanup) for data in (item.new, item.old))
                staged.append((item, new, old))
        try:
            for item, new, _ in staged:
                with _blame(item.path):
                    _require_writable(root, item)
                    os.replace(new, item.path)
        except BaseException:
            for item, new, old in staged:
                if not new.exists():
                    with _blame(item.path, "was repaired, and could not be rolled back with the rest"):
                        os.replace(old, item.path)
            raise


def write_whole(path: Path, data: bytes) -> None:
    """Create or replace a file of our own: a report, a baseline, a batch's state."""
    with contextlib.ExitStack() as cleanup, _blame(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a device or a pipe must not be replaced
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(_stage(path, data, path.stat() if path.exists() else None, cleanup), path)


def _require_writable(root: Path, item: Replacement) -> os.stat_result:
    if Path(os.path.realpath(item.path)) != item.path or not item.path.is_relative_to(root):
        raise WriteError(item.path, "it is reached through a symbolic link, which a write never follows")
    status = item.path.stat()
    if not status.st_mode & stat.S_IWUSR or not os.access(item.path, os.W_OK):
        raise WriteError(item.path, "it is read-only")
    if item.path.read_bytes() != item.old:
        raise WriteError(item.path, "it changed while the repair was being verified")
    return status


def _stage(path: Path, data: bytes, like: os.stat_result | None, cleanup: contextlib.ExitStack) -> Path:
    staged = path.with_name(f".rewriter-{os.urandom(6).hex()}.tmp")
    mode = 0o666 if like is None else 0o600
    with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        cleanup.callback(staged.unlink, missing_ok=True)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if like is not None:
        if hasattr(os, "chown"):
            with contextlib.suppress(PermissionError):
                os.chown(staged, like.st_uid, like.st_gid)
        staged.chmod(stat.S_IMODE(like.st_mode))
    return staged


@contextlib.contextmanager
def _blame(path: Path, what: str = "it cannot be written") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, f"{what}: {error.strerror or error}") from error
