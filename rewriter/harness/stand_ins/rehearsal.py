"""A run that the planner watches, to learn what the plan must say."""

from __future__ import annotations

import contextlib
import traceback
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import torch

from ..refusals import is_autograd_fault
from . import replay
from .loader import Sources
from .plan import Plan
from .world import Finished, World

UPDATES = 20
FEWEST_VISITS = 4
_MOST_ITERATIONS = 20_000
_MOST_OPERATIONS = 3_000
"""In one run. A larger network gets fewer updates."""

Line = tuple[str, int]
Purpose = Literal[
    "arrive",  # ends soon after the suspect's lines have run
    "reproduce",  # ends at the fault, or after enough updates
    "complete",  # goes on past faults, as the repaired program will
]


class Rehearsal(World):
    def __init__(self, plan: Plan, targets: Sequence[Line], purpose: Purpose, *, brief: bool = False) -> None:
        super().__init__(plan)
        self.targets = targets
        self.purpose = purpose
        self.brief = brief
        self.lenient = purpose != "reproduce"
        self.fault: str | None = None
        """Where the autograd error was raised."""
        self.crash: str | None = None
        self.failures: dict[str, str] = {}
        self.outcomes: dict[str, Counter[bool]] = {}
        """By test, the one evaluated last at the end."""
        self.questions: dict[str, list[str]] = {}
        self.backwards = 0
        self.steps = 0
        self.fed: set[int] = set()
        """The optimizers that have received a gradient."""
        self.nest: list[str] = []
        """The loops around the first backward after the suspect's lines, outermost first."""
        self.innermost: set[str] = set()
        self.stop: tuple[str, int] | None = None
        self.iterations = 0

    def visits_of(self, target: Line) -> int:
        return self.counts["reached {}:{}".format(*target)]

    @property
    def visits(self) -> int:
        return min(map(self.visits_of, self.targets))

    @property
    def missed(self) -> list[Line]:
        return [target for target in self.targets if not self.visits_of(target)]

    def perform(self, sources: Sources) -> Rehearsal:
        # Hooks switch the version check off.
        unchecked = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
        try:
            with unchecked if self.lenient else contextlib.nullcontext():
                replay.execute(self, sources)
        except Exception as error:
            if is_autograd_fault(error):
                self.fault = _place(error, sources)
            else:
                self.crash = f"{type(error).__name__}: {error}"
        return self

    def on_iteration(self, loop: str) -> None:
        turn = self.count(loop)
        self.iterations += 1
        work = self.counts["operations"] / _MOST_OPERATIONS
        spent = max(self.steps, self.backwards // 3) >= UPDATES or work > 1
        hopeless = (
            self.backwards > (10 if self.visits else 2) * UPDATES or work > 6 or self.iterations > _MOST_ITERATIONS
        )
        if self.purpose == "arrive" and work > 1 and max(map(self.visits_of, self.targets)) > 2 * FEWEST_VISITS:
            hopeless = True  # One target is met again and again, and another never.
        outer = self.plan.outer or "".join(self.nest[:1])
        # Stopping within the loop around a backward could separate it from a step that a repair has moved.
        at_boundary = loop == outer or (loop in self.nest and loop not in self.innermost)
        is_enough = self.brief or (spent and self.counts[outer] >= 2)
        if hopeless or (is_enough and self.visits >= FEWEST_VISITS and at_boundary):
            self.stop = (loop, turn)
            raise Finished

    def on_failure(self, statement: str, error: Exception) -> bool:
        if not is_autograd_fault(error):
            self.failures.setdefault(statement, f"{type(error).__name__}: {error}")
            return True
        return self.lenient

    def on_branch(self, test: str, outcome: bool, guesses: list[tuple[str, str]]) -> None:
        self.outcomes[test] = self.outcomes.pop(test, Counter())
        self.outcomes[test][outcome] += 1
        self.questions[test] = [question for kind, question in guesses if kind == "choice"]

    def on_backward(self) -> None:
        super().on_backward()
        self.backwards += 1
        if self.visits:
            self.nest = self.nest or list(self.loops)
            self.innermost.update(self.loops[-1:])

    def on_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_step(optimizer)
        self.steps += self.visits > 0
        if any(real.grad is not None for group in optimizer.param_groups for real in group["params"]):
            self.fed.add(id(optimizer))
        if self.purpose == "arrive" and self.nest and self.visits >= 2:
            raise Finished


def _place(error: Exception, sources: Sources) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{frame.filename}:{frame.lineno}" for frame in frames if frame.filename.startswith(str(sources.root))]
    return " ".join(places) or "the final backward"
