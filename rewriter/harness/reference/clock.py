"""Shows the project's own code the same time in every run, so that what it prints can be compared."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections.abc import Callable

from ..trace.stacks import Stacks

START, TICK = 1_700_000_000.0, 0.01  # seconds; each look at the clock advances it


def steady_clock(stacks: Stacks) -> None:
    ticks = itertools.count()

    class Clock:
        """Not a function, which would turn into a method where a class keeps it."""

        def __init__(self, real: Callable[[], float]) -> None:
            functools.update_wrapper(self, real)
            self._real = real

        def __call__(self) -> float:
            return START + TICK * next(ticks) if stacks.file(sys._getframe(1).f_code.co_filename) else self._real()

    for name in ("time", "perf_counter", "monotonic"):
        setattr(time, name, Clock(getattr(time, name)))
