"""A run that the planner watches, to learn what the plan must say."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Sequence

import torch

from . import replay
from .loader import Sources
from .plan import Plan
from .world import Finished, World, is_autograd_fault

UPDATES = 20
_FEWEST_VISITS = 4
_MOST_ITERATIONS = 20_000
_MOST_LAYERS = 4_000
"""Calls of layers in one run. A larger network gets fewer updates."""


class Rehearsal(World):
    def __init__(self, plan: Plan, targets: Sequence[tuple[str, int]], *, lenient: bool = False) -> None:
        super().__init__(plan)
        self.targets = targets
        self.lenient = lenient
        self.fault: str | None = None
        self.crash: str | None = None
        self.failures: dict[str, str] = {}
        self.outcomes: dict[str, set[bool]] = {}
        """By test, the one evaluated last at the end."""
        self.questions: dict[str, list[str]] = {}
        self.backwards = 0
        self.steps = 0
        self.fed: set[int] = set()
        """The optimizers that have received a gradient."""
        self.outer: str | None = None
        self.innermost: set[str] = set()
        self.stop: tuple[str, int] | None = None
        self.iterations = 0

    @property
    def missed(self) -> list[tuple[str, int]]:
        return [(file, line) for file, line in self.targets if not self.counts[f"reached {file}:{line}"]]

    @property
    def arrived(self) -> bool:
        return not self.missed and (self.backwards > 0 or self.fault is not None)

    def perform(self, sources: Sources) -> Rehearsal:
        # Hooks switch the version check off, so a lenient run goes wherever a repaired program will.
        unchecked = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
        try:
            with unchecked if self.lenient else contextlib.nullcontext():
                replay.execute(self, sources)
        except Exception as error:
            if is_autograd_fault(error):
                self.fault = self.fault or _place(error, sources)
            else:
                self.crash = f"{type(error).__name__}: {error}"
        return self

    def on_iteration(self, loop: str) -> None:
        turn = self.count(loop)
        self.iterations += 1
        visits = min((self.counts[f"reached {file}:{line}"] for file, line in self.targets), default=0)
        spent = max(self.steps, self.backwards // 3) >= UPDATES or self.counts["layer calls"] > _MOST_LAYERS
        hopeless = self.backwards > 20 * UPDATES or self.iterations > _MOST_ITERATIONS
        # Stopping within the loop around a backward could separate it from a step that a repair has moved.
        at_boundary = loop == self.outer or (loop in self.around and loop not in self.innermost)
        if hopeless or (spent and visits >= _FEWEST_VISITS and at_boundary and self.outer_turns >= 2):
            self.stop = (loop, turn)
            raise Finished

    around: frozenset[str] = frozenset()

    @property
    def outer_turns(self) -> int:
        return self.counts[self.outer or ""]

    def on_failure(self, statement: str, error: Exception) -> bool:
        if not is_autograd_fault(error):
            self.failures.setdefault(statement, f"{type(error).__name__}: {error}")
            return True
        return self.lenient or bool(self.missed)

    def on_branch(self, test: str, outcome: bool, guesses: list[tuple[str, str]]) -> None:
        self.outcomes[test] = self.outcomes.pop(test, set()) | {outcome}
        self.questions[test] = [question for kind, question in guesses if kind == "choice"]

    def on_backward(self) -> None:
        super().on_backward()
        self.backwards += 1
        if self.loops and not self.missed:
            self.outer = self.outer or self.loops[0]
            self.around = self.around.union(self.loops)
            self.innermost.add(self.loops[-1])

    def on_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_step(optimizer)
        self.steps += not self.missed
        if any(real.grad is not None for group in optimizer.param_groups for real in group["params"]):
            self.fed.add(id(optimizer))


def _place(error: Exception, sources: Sources) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(sources.root))
    ]
    return " ".join(f"{frame.filename}:{frame.lineno}" for frame in frames) or "the final backward"
