"""A run that the planner watches, to learn what the plan must say."""

from __future__ import annotations

import ast
import contextlib
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FrameType
from typing import Literal

import torch

from ....protocol.hazard import Kind
from ....protocol.report import Line
from ....protocol.shapeless import ShapelessPlan, Sighting, text_of
from ....tables.errors import fault_in, is_autograd_fault
from ..budget import REHEARSAL, SHAPELESS_STEP, spend
from ..frames import callers, project_file, stack
from ..saves import SavedAt, SaveWatch
from . import overruling, replay
from .loader import Sources
from .value import StandIn, is_constant
from .world import FEW, Finished, Tally, World

MODULUS = re.compile(r"%\s*([\w.]+)")
UPDATES = 20
FEWEST_VISITS = 4
_MOST_ITERATIONS = 20_000
_MOST_OPERATIONS = 3_000
"""On the way to the suspect. A run that gets there ends after half of them, so a larger network gets fewer updates."""
_STALE_BACKWARDS, _STALE_OPERATIONS = 6, 600
"""So much training without a new branch, loop or function is not getting nearer to the suspect."""
_DEEPEST_STACK = 400
_COSTLY_TURNS = 100
"""Operations in the first few turns of a loop."""
_SECOND_EPOCH = 300
"""Operations that a survey spends to get there."""
_LONGEST_RUN = 4.0
"""Work, for a run that no loop ends: a network of unknown depth may go on building itself."""

Purpose = Literal[
    "arrive",  # ends soon after the suspect's lines have run
    "reproduce",  # ends at the fault, or after enough updates
    "complete",  # goes on past faults, as the repaired program will
]


class Rehearsal(World):
    def __init__(
        self,
        plan: ShapelessPlan,
        targets: Sequence[Line],
        purpose: Purpose,
        *,
        brief: bool = False,
        until: Callable[[Rehearsal], bool] = lambda run: False,
    ) -> None:
        """`until` says when the run has shown all that it was made for."""
        super().__init__(plan)
        self._until = until
        self.targets = targets
        self.purpose = purpose
        self.brief = brief
        self.is_more_than_brief = False
        self.lenient = purpose != "reproduce"
        self.fault: str | None = None
        """Where the autograd error was raised."""
        self.failures: dict[str, str] = {}
        self.broken: set[Line] = set()
        """The suspect's lines among them."""
        self.outcomes: dict[str, Counter[bool]] = {}
        """By test, the one evaluated last at the end."""
        self.questions: dict[str, list[str]] = {}
        self.has_flags = False
        """A test has depended on a flag in the data."""
        self.backwards = 0
        self.steps = 0
        self.fed: set[int] = set()
        """The optimizers that have received a gradient."""
        self.nest: list[str] = []
        """The loops around the first backward after the suspect's lines, outermost first."""
        self.innermost: set[str] = set()
        self._trained_turns: dict[str, set[tuple[int, int]]] = {}
        """By loop: its turns that ran a backward, each after the turn of the loop around it."""
        self._periodic_turns: dict[tuple[str, str, bool], set[tuple[int, int]]] = {}
        """The same for those in which a test with a modulus had this outcome."""
        self.around_forced: str | None = None
        """The outermost loop around the latest forced test."""
        self.stop: tuple[str, int] | None = None
        self._boundary: tuple[str, int] | None = None
        """The latest place between two updates at which a run would have been long enough to compare."""
        self.cuts: list[tuple[str, int]] = []
        self._seen = (0, 0)
        """How many loops and functions it has met, and how many outcomes of tests."""
        self._news = (0, 0)
        """The backwards and operations that had run when it last met a new one."""
        self.iterations = 0
        self.faults: set[Line | None] = set()
        """In a lenient run, the lines whose writes plain torch would fail on; None for steps and freed graphs."""
        self.sightings: dict[Sighting, None] = {}
        """Their stories, in order."""
        self.is_own_fault = False
        """One of them is the suspect's."""
        self.is_trained = False
        """A backward went through what the suspect's lines computed."""
        self.graded: set[int] = set()
        """The positions in `parameters` of those that have received a gradient."""
        self.overruled: set[str] = set()
        """The forced tests that no run with these settings would pass, however long."""
        self.weightless: dict[str, bool] = {}
        """Unknowns that may have weights after all: true if the suspect's lines call one, else it was asked for one."""
        self.called_weightless: dict[str, None] = {}
        """Those that any line calls."""
        self._operands: dict[str, dict[str, set[object]]] = {}
        self._last_kept: Line | None = None
        """The latest write that may have put a graph into a tensor."""
        self._saves = SaveWatch(self._on_use)

    def visits_of(self, target: Line) -> int:
        return self.counts["reached {}:{}".format(*target)]

    @property
    def visits(self) -> int:
        return min(map(self.visits_of, self.targets))

    @property
    def missed(self) -> list[Line]:
        return [target for target in self.targets if not self.visits_of(target)]

    @property
    def sparse_loop(self) -> str | None:
        """One that updates at `t % k == 0` or the like, and has always ended before a second update."""
        for loop, turns in reversed(self._trained_turns.items()):
            bounds = set(re.findall(r"[\w.]+", loop))  # a period as long as the loop comes round only once
            is_periodic = any(
                where == loop and when == turns and bounds.isdisjoint(MODULUS.findall(text_of(test)))
                for (where, test, _), when in self._periodic_turns.items()
            )
            if is_periodic and len(dict(turns)) == len(turns) < self.counts[loop] - 1 and loop != self.plan.outer:
                return loop
        return None

    @property
    def _awaits_an_epoch(self) -> bool:
        """What the end of an epoch computes may fail at the second update of the next one."""
        if len(self.nest) < 2 or self.counts["operations"] > _SECOND_EPOCH:
            return False
        return sum(epoch > 1 for epoch, _ in self._trained_turns[self.nest[1]]) < 2

    @property
    def is_long(self) -> bool:
        return self.counts["operations"] > _MOST_OPERATIONS / 2

    def perform(self, sources: Sources) -> Rehearsal:
        self._sources = sources
        try:
            with self._saves if self.lenient else contextlib.nullcontext():
                replay.execute(self, sources)
        except Exception as error:
            if is_autograd_fault(error):
                self.fault = " ".join(f"{file}:{line}" for file, line in _raised_at(error)) or "the final backward"
            else:
                self.crash = f"{type(error).__name__}: {error}"
        spend(self._work)
        return self

    def _on_use(self, saved: SavedAt, writes: list[list[Line]] | None) -> None:
        self.is_trained |= saved.line in self.targets
        if writes is not None:
            self._note_fault("overwritten" if writes else "stepped", writes[0] if writes else [], saved)
        if saved.freed_in not in (None, self.backwards):
            self._note_fault("freed", [], saved)
        elif self.frees:
            saved.freed_in = self.backwards

    def _note_fault(self, kind: Kind, write: list[Line], saved: SavedAt | None = None) -> None:
        changed, saved_at = next(iter(write), None), saved.line if saved else None
        self.faults.add(changed)
        self.is_own_fault |= any(line in self.targets for line in write) if write else saved_at in self.targets
        backward = next(stack(sys._getframe()), None) if saved else None
        if saved and not (changed or saved_at or backward):  # the graph that is kept is that of the made-up caller
            saved_at = self._last_kept
        self.sightings[Sighting(kind, changed, saved_at, backward, self.plan.is_fed)] = None

    def on_write(self, real: torch.Tensor) -> None:
        super().on_write(real)
        lines = self._saves.note_write(real, real._version)
        self._last_kept = lines[0] if lines and torch.is_grad_enabled() else self._last_kept
        if torch.is_grad_enabled() and real.grad_fn is not None and any(line in self.targets for line in lines):
            real.register_hook(lambda gradient: setattr(self, "is_trained", True))  # type: ignore[no-untyped-call]

    def on_weightless(self, unknown: str, *, is_called: bool) -> None:
        self.called_weightless.update({unknown: None} if is_called else {})
        if not is_called or next(stack(sys._getframe()), None) in self.targets:
            self.weightless[unknown] = is_called

    def on_forced(self, test: str, frame: FrameType) -> None:
        self.around_forced = next(iter(self.loops), self.around_forced)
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
            is_data = isinstance(found, StandIn) and not is_constant(found)
            seen.setdefault(name, set()).update((0, 1) if is_data else [found] if type(found) is int else ())
        moving = {name for name, values in seen.items() if len(values) > 1 or self._sources.changes(name)}
        is_never = overruling.is_never(node, self.plan.forced[test], scope, moving, self.ranges)
        (self.overruled.add if is_never else self.overruled.discard)(test)

    def cuts_short(self, loop: str, has_trained: bool) -> bool:
        if not has_trained or self.visits:
            return False
        seen = len(self.counts), sum(map(len, self.outcomes.values()))
        if seen != self._seen:
            self._seen, self._news = seen, (self.backwards, self.counts["operations"])
        backwards, operations = self.backwards - self._news[0], self.counts["operations"] - self._news[1]
        is_stale = (backwards >= _STALE_BACKWARDS and operations > _STALE_OPERATIONS) or operations > _MOST_OPERATIONS
        is_stale |= backwards >= UPDATES
        self.cuts += [(loop, self.counts[loop])] * is_stale
        return is_stale

    def is_costly(self, loop: str, turns: int, start: Tally) -> bool:
        """One turn will do where it only samples or evaluates: it builds no graph, and passes no watched line."""
        operations, *others = self.tally()
        is_heavy = operations - start.operations > _COSTLY_TURNS and operations > _MOST_OPERATIONS / 4
        is_enough = turns == FEW or (turns == 1 and others == [start.nodes, start.visits])
        if is_heavy and is_enough and self.purpose == "arrive" and loop not in (*self.plan.costly, replay.CALLS):
            self.plan = replace(self.plan, costly={**self.plan.costly, loop: turns})
        return super().is_costly(loop, turns, start)

    def on_iteration(self, loop: str) -> None:
        turn = self.turn(loop)
        self.iterations += 1
        work = self.counts["operations"] / _MOST_OPERATIONS
        spent = max(self.steps, self.backwards // 3) >= UPDATES or self.is_long
        hopeless = self.backwards > (10 if self.visits else 2) * UPDATES or self.iterations > _MOST_ITERATIONS
        hopeless |= work > (3 if self.purpose == "arrive" and (self.brief or not self.counts["visits"]) else 6)
        if self.purpose == "arrive" and work > 1 and max(map(self.visits_of, self.targets)) > 2 * FEWEST_VISITS:
            hopeless = True  # One target is met again and again, and another never.
        hopeless |= self.backwards > 2 and any(file not in self.loaded for file, _ in self.targets)
        hopeless |= self.is_own_fault and not self.backwards and work > 0.3  # a refused write needs no update
        outer = self.plan.outer or "".join(self.nest[:1])
        # Stopping within the loop around a backward could separate it from a step that a repair has moved.
        at_boundary = loop == outer or (loop in self.nest and loop not in self.innermost)
        is_enough = (self.brief and not self._awaits_an_epoch) or (spent and self.counts[outer] >= 2)
        fewest = 2 if work > 2 and self.backwards > 1 else FEWEST_VISITS
        if at_boundary and self.visits >= 2 and self.backwards >= 2:
            self._boundary = (loop, turn)
        may_end = self.visits >= fewest and at_boundary
        self.is_more_than_brief |= may_end and not is_enough
        if hopeless or self._until(self) or (may_end and is_enough):
            # Any other loop may be inside a forward, and a repair that repeats one would end sooner.
            self.stop = (loop, turn) if at_boundary else self._boundary or (loop, turn)
            raise Finished

    def on_call(self, function: str) -> None:
        super().on_call(function)
        self.count("calls")
        if self._work > _LONGEST_RUN:
            self.crash = "it takes too long on stand-ins"
            raise Finished
        with contextlib.suppress(ValueError):
            sys._getframe(_DEEPEST_STACK)
            self.crash = "its functions call one another without end"
            raise Finished

    @property
    def _work(self) -> float:
        steps = self.counts["operations"] + self.iterations + len(self.parameters) + self.counts["calls"] / 4
        return REHEARSAL + SHAPELESS_STEP * steps

    def on_failure(self, statement: str, error: Exception) -> bool:
        if not is_autograd_fault(error):
            self.failures.setdefault(statement, f"{type(error).__name__}: {error}")
            self.broken.update(line for line in _raised_at(error)[:1] if line in self.targets)
            return True
        self._note_fault(fault_in(str(error)) or "overwritten", _raised_at(error))
        return self.lenient

    def on_branch(self, test: str, outcome: bool, guesses: list[tuple[str, str]]) -> None:
        self.outcomes[test] = self.outcomes.pop(test, Counter())
        self.outcomes[test][outcome] += 1
        for loop, turn in self._turns() if "%" in test else ():
            self._periodic_turns.setdefault((loop, test, outcome), set()).add(turn)
        self.has_flags |= any(kind == "flag" for kind, _ in guesses)
        self.questions[test] = [question for kind, question in guesses if kind == "choice"]

    def _turns(self) -> list[tuple[str, tuple[int, int]]]:
        return [(loop, (self.counts[around], self.counts[loop])) for around, loop in zip(["", *self.loops], self.loops)]

    def on_backward(self) -> None:
        super().on_backward()
        self.backwards += 1
        self.graded.update(at for at, real in enumerate(self.parameters) if real.grad is not None)
        for loop, turn in self._turns():
            self._trained_turns.setdefault(loop, set()).add(turn)
        if self.visits:
            self.nest = self.nest or list(self.loops)
            self.innermost.update(self.loops[-1:])

    def on_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_step(optimizer)
        self.steps += self.visits > 0
        if any(real.grad is not None for group in optimizer.param_groups for real in group["params"]):
            self.fed.add(id(optimizer))
        # A survey has no later run, in which state that is carried over could show.
        is_second = self.visits and self.count(f"step {self.optimizers.index(optimizer)}") >= 2
        is_second = is_second and not self._awaits_an_epoch
        if self.purpose == "arrive" and self.nest and self.visits >= 2 and (is_second or not self.brief):
            raise Finished


def _raised_at(error: Exception) -> list[Line]:
    """Innermost first."""
    places = ((project_file(frame.f_code.co_filename), line) for frame, line in callers(error))
    return [place for place in places if place[0]][::-1]
