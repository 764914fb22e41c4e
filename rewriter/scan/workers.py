"""Spreads files over processes when there are enough of them to pay for it."""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rewriter import machine
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.scan.modules import Library
from rewriter.scan.rules.walk import Walker
from rewriter.scan.suspect import Report
from rewriter.stack import in_one_chunk

FILES_PER_TASK = 24
WALKS_BEFORE_COLLECTING = 150

_walker: Walker | None = None


def reports(project: Project, names: Sequence[str], jobs: int | None, allowance: int) -> dict[str, Report]:
    # Neighbours import the same files, so a task is a run of them.
    tasks = [names[start : start + FILES_PER_TASK] for start in range(0, len(names), FILES_PER_TASK)]
    count = min(jobs or machine.cores(), len(tasks) // 2) if len(tasks) > 3 else 1
    if count > 1:
        import multiprocessing
        from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

        # A daemon, such as a Dask worker, may not have children.
        if not multiprocessing.current_process().daemon:
            pool = ProcessPoolExecutor(count, initializer=_start, initargs=(project, allowance))
            try:
                return {name: report for done in pool.map(_work, tasks) for name, report in done.items()}
            except BrokenExecutor:
                raise RewriterError("a worker was killed; memory may have run out. Try --jobs 1") from None
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
    return _walk(Walker(Library(project), allowance), names)


def _start(project: Project, allowance: int) -> None:
    import multiprocessing

    global _walker
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    _walker = Walker(Library(project), allowance)


def _work(names: Sequence[str]) -> dict[str, Report]:
    assert _walker is not None
    return _walk(_walker, names)


def _walk(walker: Walker, names: Sequence[str]) -> dict[str, Report]:
    found = {}
    with _tuned_for_trees():
        for name in names:
            walks = walker.walks
            found[name] = in_one_chunk(partial(walker.report, name))
            # Only a walk leaves cycles behind. What survives is syntax trees, which need never be searched for any.
            if walker.walks > max(walks, WALKS_BEFORE_COLLECTING):
                gc.collect()
            gc.freeze()
    return found


@contextmanager
def _tuned_for_trees() -> Iterator[None]:
    """Syntax trees are deep, and so numerous that the collector's usual pace would double the time."""
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    sys.setrecursionlimit(max(limit, 3000))
    gc.set_threshold(500_000)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sys.setrecursionlimit(limit)
