"""Temporary folders that outlive their owner only until the next one is made, even if the owner was killed."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self

from rewriter import machine
from rewriter.errors import RewriterError

_NAME = re.compile(r"rewriter-(\d+)-\w{8}")


class Scratch:
    def __init__(self) -> None:
        try:
            _sweep()
            self.path = Path(tempfile.mkdtemp(prefix=f"rewriter-{os.getpid()}-")).resolve()
        except OSError as error:
            raise RewriterError(f"no scratch folder can be made: {error.strerror}. Set TMPDIR") from error
        descriptor = os.open(self.path, os.O_RDONLY)
        # This also runs at exit, should a signal arrive before anyone can close it.
        self.close = weakref.finalize(self, _remove, self.path, descriptor)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _remove(folder: Path, descriptor: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.close(descriptor)


def _sweep() -> None:
    """The lock speaks for an owner in another container, whose process number means nothing here."""
    for folder in Path(tempfile.gettempdir()).glob("rewriter-*-*"):
        if (name := _NAME.fullmatch(folder.name)) and not machine.is_alive(int(name[1])):
            with contextlib.suppress(OSError), contextlib.ExitStack() as closing:
                descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
                closing.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
