"""Replacing files so that each is, at any moment, wholly old or wholly new, and a repair is never left half made."""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from rewriter import machine
from rewriter.errors import RewriterError

JOURNAL_VERSION = 1
_STAGED = re.compile(r"\.rewriter-(\d+)-\w+(?:(-journal)|-own)?\.tmp")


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
    """Write every file, or raise `WriteError` and leave every file as it was. After a kill, see `tidy_up`."""
    with contextlib.ExitStack() as cleanup:
        staged = []
        for item in replacements:
            with _blame(item.path):
                status = _require_writable(root, item)
                # The old bytes are staged too: a rollback must not need room on a disk that has just filled up.
                new, old = (_stage(item.path, data, status, cleanup) for data in (item.new, item.old))
                staged.append((item, new, old))
        if len(staged) > 1:
            first = replacements[0].path
            rows = [[os.path.relpath(i.path, first.parent), old.name, _digest(i.new)] for i, _, old in staged]
            with _blame(first):
                _stage(
                    first, json.dumps({"version": JOURNAL_VERSION, "files": rows}).encode(), None, cleanup, "-journal"
                )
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


def tidy_up(leftovers: Iterable[Path]) -> list[Path]:
    """Removes what a killed process had staged, and undoes a repair that it had begun. Gives the files put back."""
    names = ((path, _STAGED.fullmatch(path.name)) for path in leftovers)
    orphans = {path: bool(name[2]) for path, name in names if name and not machine.is_alive(int(name[1]))}
    restored = [file for path, is_journal in orphans.items() if is_journal for file in _undo(path)]
    for path in sorted(orphans, key=lambda path: not orphans[path]):
        with contextlib.suppress(OSError):
            path.unlink()
    return restored


def _undo(journal: Path) -> Iterator[Path]:
    try:
        rows = json.loads(journal.read_bytes())["files"]
    except (OSError, ValueError):
        return  # it was cut off before any file was replaced
    files = {Path(os.path.normpath(journal.parent / name)): (old, digest) for name, old, digest in rows}
    written = [path for path, (_, digest) in files.items() if path.is_file() and _digest(path.read_bytes()) == digest]
    for path in written if len(written) < len(files) else ():
        if _STAGED.fullmatch(files[path][0]) and (old := path.with_name(files[path][0])).exists():
            with _blame(path, "is half of a repair that was cut off, and cannot be put back"):
                os.replace(old, path)
            yield path


def write_whole(path: Path, data: bytes) -> None:
    """Create or replace a file of our own: a report, a baseline, a batch's state."""
    with contextlib.ExitStack() as cleanup, _blame(path):
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a device or a pipe must not be replaced
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        tidy_up(path.parent.glob(".rewriter-*-own.tmp"))
        os.replace(_stage(path, data, path.stat() if path.exists() else None, cleanup, "-own"), path)


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def _require_writable(root: Path, item: Replacement) -> os.stat_result:
    if Path(os.path.realpath(item.path)) != item.path or not item.path.is_relative_to(root):
        raise WriteError(item.path, "it is reached through a symbolic link, which a write never follows")
    status = item.path.stat()
    if not status.st_mode & stat.S_IWUSR or not os.access(item.path, os.W_OK):
        raise WriteError(item.path, "it is read-only")
    if item.path.read_bytes() != item.old:
        raise WriteError(item.path, "it changed while the repair was being verified")
    return status


def _stage(path: Path, data: bytes, like: os.stat_result | None, cleanup: contextlib.ExitStack, kind: str = "") -> Path:
    staged = path.with_name(f".rewriter-{os.getpid()}-{os.urandom(6).hex()}{kind}.tmp")
    mode = 0o666 if like is None else 0o600
    cleanup.callback(staged.unlink, missing_ok=True)
    with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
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
