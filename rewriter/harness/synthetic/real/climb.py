"""Best-first search from one failing trial towards one that runs to its end."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ....protocol.real import RealPlan, ValueRecipe
from .guesses import Guesses
from .moves import TOO_SMALL, Change, Moves, mismatch
from .trial import Trial

_BEHIND = 15
"""The moves to try from a trial before turning to one that got less far."""


@dataclass
class _Node:
    trial: Trial
    moves: Iterator[Change]
    effort: float
    """Grows with each move tried from here, and with each step that got here without progress."""


class Climb:
    def __init__(self, start: Trial, guesses: Guesses, fixed: set[str]) -> None:
        self.best = start
        self._guesses = guesses
        self._fixed = fixed
        self._nodes: list[_Node] = []
        self._seen: set[object] = set()
        self._harmful: set[object] = set()
        self._add(start, 0)

    @property
    def done(self) -> bool:
        return self.best.failure is None or self.best.failure.ran

    def step(self, changed: Callable[[RealPlan, Change], RealPlan | None], run: Callable[[RealPlan], Trial]) -> bool:
        """Run one more trial; false if none is left."""
        while self._nodes:
            levels = sorted({node.trial.progress for node in self._nodes}, reverse=True)
            node = min(self._nodes, key=lambda n: n.effort + _BEHIND * min(levels.index(n.trial.progress), 3))
            for change in filter(self._may_help, node.moves):
                if plan := changed(node.trial.plan, change):
                    node.effort += 1
                    self._learn(node, change, run(plan))
                    return True
            self._nodes.remove(node)
        return False

    def _may_help(self, change: Change) -> bool:
        return bool(change) and not self._fixed & change.keys() and _nature(change) not in self._harmful

    def _learn(self, parent: _Node, change: Change, trial: Trial) -> None:
        before = parent.trial
        if trial.failure is None or trial.failure.ran:
            self.best = trial
        elif trial.progress > before.progress:
            self._add(trial, 0)
        elif trial.progress == before.progress and _stage(trial) > _stage(before):
            self._add(trial, -1)
        elif trial.progress == before.progress and _wanted(trial) not in (None, _wanted(before)):
            self._add(trial, parent.effort)
        elif trial.progress == before.progress:
            closer = _gap(trial) < _gap(before)
            self._add(trial, parent.effort + (-3 if _gap(trial) < _gap(before) * 0.8 else 1 if closer else 6))
        elif _gap(trial) < math.inf:
            self._add(trial, parent.effort)  # Another size may have to follow the one that changed.
        elif not any(value.kind == "tensor" for value in change.values()) or _reranks(before.plan, change):
            self._harmful.add(_nature(change))

    def _add(self, trial: Trial, effort: float) -> None:
        failure = trial.failure
        if failure is None or failure.hopeless or (trial.progress, failure.message) in self._seen:
            return
        self._seen.add((trial.progress, failure.message))
        self._nodes.append(_Node(trial, iter(Moves(trial, self._guesses)), effort))
        if trial.progress > self.best.progress or (trial.progress == self.best.progress and effort < 0):
            self.best = trial


def _stage(trial: Trial) -> int:
    """An operation checks ranks, then matching sizes, then whether there is room."""
    message = trial.failure.message if trial.failure else ""
    return 2 if TOO_SMALL.search(message) else 1 if mismatch(message) else 0


def _wanted(trial: Trial) -> int | None:
    sizes = mismatch(trial.failure.message) if trial.failure else None
    return sizes[1] if sizes else None


def _gap(trial: Trial) -> float:
    sizes = mismatch(trial.failure.message) if trial.failure else None
    return abs(math.log(sizes[0] / sizes[1])) if sizes and all(sizes) else math.inf


def _reranks(plan: RealPlan, change: Change) -> bool:
    return any(len(value.shape) != len(plan.choices.get(path, value).shape) for path, value in change.items())


def _nature(change: Change) -> object:
    """What makes two changes alike: for a tensor, its rank and fill."""
    return frozenset((path, _outline(value)) for path, value in change.items())


def _outline(value: ValueRecipe) -> object:
    return (value.text, len(value.shape)) if value.kind == "tensor" else value
