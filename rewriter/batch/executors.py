"""Where jobs run. Both ways yield each job with its outcome, in the order that they finish."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from rewriter import machine
from rewriter.batch import processes
from rewriter.batch.job import Job, Outcome, failed, perform
from rewriter.errors import RewriterError

_CONNECT_SECONDS = 10

Outcomes = Generator[tuple[Job, Outcome], None, None]


def locally(jobs: Sequence[Job], at_a_time: int | None) -> Outcomes:
    # The threads only wait: each job runs in a process of its own.
    pool = ThreadPoolExecutor(at_a_time or machine.cores())
    try:
        futures = {pool.submit(perform, job): job for job in jobs}
        for future in as_completed(futures):
            yield futures[future], _outcome(futures[future], future.result)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        processes.stop_all()


def on_cluster(jobs: Sequence[Job], address: str) -> Outcomes:
    """The scheduler gives the jobs of a worker that dies to another."""
    try:
        distributed: Any = importlib.import_module("distributed")
    except ImportError as error:
        raise RewriterError('--scheduler needs Dask; in a clone of rewriter, run: pip install ".[dask]"') from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise RewriterError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        futures = {client.submit(perform, job, pure=False): job for job in jobs}
        for future in distributed.as_completed(futures):
            yield futures[future], _outcome(futures[future], future.result)
            future.release()  # or its worker's death would make the cluster run it again


def _outcome(job: Job, result: Callable[[], Outcome]) -> Outcome:
    try:
        return result()
    except Exception as error:  # one repository's failure never stops the rest
        return failed(job, f"{type(error).__name__}: {error}")
