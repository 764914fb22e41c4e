"""Limits on a search. They count work and never time, so a busy machine finds what an idle one does.

The unit is what takes about a second on one idle core.
"""

from __future__ import annotations

TRIAL, LINE, OPERATION, ELEMENT, PRODUCT = 6e-3, 2.3e-6, 9e-5, 5e-9, 4e-12
"""The costs of a trial on real tensors: itself, each line and torch call, each element made and multiplication."""
REHEARSAL, SHAPELESS_STEP = 1.3e-2, 1.1e-4
"""Those of a run on shapeless ones: itself, and each operation, iteration and parameter."""

_spent = 0.0


def spend(work: float) -> None:
    global _spent
    _spent += work


def spent() -> float:
    return _spent


class Budget:
    """All the work from now on counts against it."""

    def __init__(self, work: float) -> None:
        self._end = _spent + work

    @property
    def left(self) -> float:
        return max(self._end - _spent, 0.0)
