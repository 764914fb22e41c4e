"""Several sandboxes, for threads that each run one program at a time."""

from __future__ import annotations

import itertools
import queue
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from rewriter.files.project import Project
from rewriter.sandbox.sandbox import Sandbox
from rewriter.settings import Settings

Result = TypeVar("Result")


class Pool:
    def __init__(self, project: Project, settings: Settings, size: int = 1) -> None:
        self.settings = settings
        self.size = size
        self._all = [Sandbox(project, settings) for _ in range(size)]
        self._idle: queue.LifoQueue[Sandbox] = queue.LifoQueue()
        for sandbox in self._all:
            self._idle.put(sandbox)
        self._shared = tempfile.TemporaryDirectory(prefix="rewriter-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as closing:  # a second Ctrl-C skips none of them
            closing.callback(self._shared.cleanup)
            for sandbox in self._all:
                closing.callback(sandbox.close)

    @contextmanager
    def borrow(self) -> Iterator[Sandbox]:
        sandbox = self._idle.get()
        try:
            yield sandbox
        finally:
            self._idle.put(sandbox)

    def map(self, work: Callable[..., Result], *arguments: Iterable[object]) -> list[Result]:
        """One thread for each sandbox. An interruption does not wait for the work that is left."""
        threads = ThreadPoolExecutor(self.size)
        try:
            return list(threads.map(work, *arguments))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def any(self) -> Sandbox:
        """For a caller that is the only thread running."""
        return self._all[0]

    def shared_file(self) -> str:
        """A new name that every sandbox may write and read."""
        return str(Path(self._shared.name).resolve() / f"weights{next(self._numbers)}")
