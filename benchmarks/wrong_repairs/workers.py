"""Shares the seeds out among processes, each with a warm product of its own."""

from __future__ import annotations

import atexit
import functools
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

from benchmarks.wrong_repairs.product import Product
from benchmarks.wrong_repairs.programs import Program
from benchmarks.wrong_repairs.trial import Trial, attempt


def trials(programs: Sequence[Program], steps: int | None, jobs: int) -> Iterator[Trial]:
    workers = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        for future in as_completed([workers.submit(_attempt, program, steps) for program in programs]):
            yield future.result()
    finally:
        workers.shutdown(cancel_futures=True)


@functools.cache
def _product(steps: int | None) -> Product:
    product = Product(steps)
    atexit.register(product.close)
    return product


def _attempt(program: Program, steps: int | None) -> Trial:
    return attempt(_product(steps), program)
