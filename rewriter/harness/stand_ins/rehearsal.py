"""A run that the planner watches, to learn what the plan must say."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Literal

import torch

from ..refusals import is_autograd_fault
from . import overruling, replay
from .loader import Sources
from .plan import Plan, text_of
from .value import Value, is_constant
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


@dataclass
class _Saved:
    tensor: torch.Tensor
    version: int
    is_own: bool
    """One of the suspect's lines saved it."""
    freed_in: int | None = None


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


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
        self.faults: set[Line | None] = set()
        """In a lenient run, the lines whose writes plain torch would fail on; None for steps and freed graphs."""
        self.is_own_fault = False
        """One of them is the suspect's."""
        self.is_trained = False
        """A backward went through what the suspect's lines computed."""
        self.graded: set[int] = set()
        """The positions in `parameters` of those that have received a gradient."""
        self.overruled: set[str] = set()
        """The forced tests that no run with these settings would pass, however long."""
        self._operands: dict[str, dict[str, set[object]]] = {}
        self._writes: dict[tuple[int, int], tuple[torch.Tensor, list[Line]]] = {}
        """By memory and the version before the write. The tensor is kept so that its address stays its own."""

    def visits_of(self, target: Line) -> int:
        return self.counts["reached {}:{}".format(*target)]

    @property
    def visits(self) -> int:
        return min(map(self.visits_of, self.targets))

    @property
    def missed(self) -> list[Line]:
        return [target for target in self.targets if not self.visits_of(target)]

    def perform(self, sources: Sources) -> Rehearsal:
        self._sources = sources
        self._root = os.path.join(sources.root, "")
        unchecked = torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)  # Torch's own check is off.
        try:
            with unchecked if self.lenient else contextlib.nullcontext():
                replay.execute(self, sources)
        except Exception as error:
            if is_autograd_fault(error):
                self.fault = _place(error, sources)
            else:
                self.crash = f"{type(error).__name__}: {error}"
        return self

    def _stack(self) -> Iterator[Line]:
        """The project's lines that are running, innermost first."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename.startswith(self._root):
                yield frame.f_code.co_filename[len(self._root) :].replace(os.sep, "/"), line

    def _pack(self, tensor: torch.Tensor) -> _Saved:
        return _Saved(tensor.detach(), tensor._version, next(self._stack(), None) in self.targets)

    def _unpack(self, saved: _Saved) -> torch.Tensor:
        self.is_trained |= saved.is_own
        if saved.tensor._version != saved.version:
            _, stack = self._writes.get((_memory(saved.tensor), saved.version), (None, []))
            self._note_fault(stack, is_own=saved.is_own)
        if saved.freed_in not in (None, self.backwards):
            self._note_fault([], is_own=saved.is_own)
        elif self.frees:
            saved.freed_in = self.backwards
        return saved.tensor

    def _note_fault(self, stack: list[Line], *, is_own: bool = False) -> None:
        self.faults.add(stack[0] if stack else None)
        self.is_own_fault |= any(line in self.targets for line in stack) if stack else is_own

    def on_write(self, real: torch.Tensor) -> None:
        stack = list(self._stack())
        self._writes[_memory(real), real._version] = real, stack
        if torch.is_grad_enabled() and real.grad_fn is not None and any(line in self.targets for line in stack):
            real.register_hook(lambda gradient: setattr(self, "is_trained", True))  # type: ignore[no-untyped-call]

    def on_forced(self, test: str, frame: FrameType) -> None:
        seen = self._operands.setdefault(test, {})
        if self.counts[test] > 2 * FEWEST_VISITS or (self.counts[test] > 1 and test not in self.overruled):
            return
        scope = {**frame.f_globals, **frame.f_locals}
        try:
            node = ast.parse(f"({text_of(test)})", mode="eval").body
        except SyntaxError:  # A comment within the test has swallowed the rest.
            self.overruled.add(test)
            return
        for name in overruling.names_in(node):
            found = scope.get(name)
            is_data = isinstance(found, Value) and not is_constant(found)
            seen.setdefault(name, set()).update((0, 1) if is_data else [found] if type(found) is int else ())
        moving = self._sources.changing | {name for name, values in seen.items() if len(values) > 1}
        is_never = overruling.is_never(node, self.plan.forced[test], scope, moving, self.ranges)
        (self.overruled.add if is_never else self.overruled.discard)(test)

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
        frames = reversed(traceback.extract_tb(error.__traceback__))
        own = [frame for frame in frames if frame.filename.startswith(self._root)]
        self._note_fault([(frame.filename[len(self._root) :], frame.lineno or 0) for frame in own])
        return self.lenient

    def on_branch(self, test: str, outcome: bool, guesses: list[tuple[str, str]]) -> None:
        self.outcomes[test] = self.outcomes.pop(test, Counter())
        self.outcomes[test][outcome] += 1
        self.questions[test] = [question for kind, question in guesses if kind == "choice"]

    def on_backward(self) -> None:
        super().on_backward()
        self.backwards += 1
        self.graded.update(at for at, real in enumerate(self.parameters) if real.grad is not None)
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
