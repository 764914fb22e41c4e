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
    def __init__(self, project: Project, settings: Settings) -> None:
        machine.require_fork()  # these import what only such a system has
        from rewriter.sandbox.interpreter import Interpreter
        from rewriter.sandbox.sandbox import Sandbox

        self.settings = settings
        self.size = 1
        self._interpreter = Interpreter(settings)
        self._new = functools.partial(Sandbox, project, settings, self._interpreter)
        self._all = [self._new("0")]
        self._idle: queue.LifoQueue[Sandbox] = queue.LifoQueue()
        self._idle.put(self._all[0])
        self._numbers = itertools.count()
        self._spare: ThreadPoolExecutor | None = None

    def widen(self, size: int) -> None:
        """Before any run. Without `--jobs` runs may outnumber the cores, so that none that is due waits for others."""
        self.size = size
        ahead = size - 1 if size == 1 or self.settings.jobs else size
        self._spare = ThreadPoolExecutor(ahead) if ahead else None
        for _ in range(ahead):
            self._all.append(self._new(str(len(self._all))))
            self._idle.put(self._all[-1])
        for sandbox in self._all:
            sandbox.cores = max(machine.cores() // size, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as closing:  # a second Ctrl-C skips none of them
            closing.callback(self._interpreter.close)
            for sandbox in self._all:
                closing.callback(sandbox.close)
            if self._spare:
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
        """One thread for each core. An interruption does not wait for the work that is left."""
        threads = ThreadPoolExecutor(self.size)
        try:
            return list(threads.map(work, *arguments))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def meanwhile(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Begins when a sandbox is spare. Call the result to get the work's, which is done then if it has not begun."""
        if self._spare is None:
            return functools.cache(work)
        begun = self._spare.submit(work)
        return functools.cache(lambda: work() if begun.cancel() else begun.result())

    def any(self) -> Sandbox:
        """For a caller that is the only thread running."""
        return self._all[0]

    def shared_file(self) -> str:
        """A new name that every sandbox may write and read."""
        return str(self._interpreter.shared / f"weights{next(self._numbers)}")
