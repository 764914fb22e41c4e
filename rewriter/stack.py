"""Spares deeply recursive work a cost that CPython has from 3.11 on.

It keeps frames in chunks of 16 kB, and asks the system for one each time that a call crosses the end of the last. A
frame that is too large for that gets a chunk of its own, whose rest then holds all the frames below it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def in_one_chunk(work: Callable[[], Result]) -> Result:
    return work()


in_one_chunk.__code__ = in_one_chunk.__code__.replace(co_stacksize=2**16)
