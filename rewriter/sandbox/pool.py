"""Several sandboxes, for threads that each run one program at a time."""

from __future__ import annotations

import functools
import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Self, TypeVar

from rewriter import machine
from rewriter.files.project import Project
from rewriter.settings import Settings

if TYPE_CHECKING:
    from rewriter.sandbox.sandbox import Sandbox

Result = TypeVar("Result")


class Pool:
    def __init__(self, project: Project, settings: Settings, size: int = 1) -> None:
        machine.require_fork()  # these import what only such a system has
        from rewriter.files.scratch import Scratch
        from rewriter.sandbox.sandbox import Sandbox

        self.settings = settings
        self.size = size
        self._shared = Scratch()
        self._all = [Sandbox(project, settings, share=size, shared=self._shared.path) for _ in range(size)]
        self._idle: queue.LifoQueue[Sandbox] = queue.LifoQueue()
        for sandbox in self._all:
            self._idle.put(sandbox)
        self._numbers = itertools.count()
        self._spare = ThreadPoolExecutor(max(size - 1, 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as closing:  # a second Ctrl-C skips none of them
            closing.callback(self._shared.close)
            for sandbox in self._all:
                closing.callback(sandbox.close)
            closing.callback(self._spare.shutdown, wait=False, cancel_futures=True)

    def report_to(self, progress: Callable[[str], None]) -> None:
        """It hears of a long run every few seconds."""
        for sandbox in self._all:
            sandbox.progress = progress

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

    def meanwhile(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Begins when a sandbox is spare. Call the result to get the work's, which is done then if it has not begun."""
        if self.size == 1:
            return functools.cache(work)
        begun = self._spare.submit(work)
        return functools.cache(lambda: work() if begun.cancel() else begun.result())

    def any(self) -> Sandbox:
        """For a caller that is the only thread running."""
        return self._all[0]

    def shared_file(self) -> str:
        """A new name that every sandbox may write and read."""
        return str(self._shared.path / f"weights{next(self._numbers)}")
