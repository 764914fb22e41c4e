"""The state of one run: its plan, its counters, and what it has had to assume."""

from __future__ import annotations

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import Any, NamedTuple

import torch

from ....protocol.shapeless import ShapelessPlan
from ....tables.errors import is_autograd_fault
from ...trace.graph import now

FEW = 3
"""The length of an unknown sequence, the value of an unknown integer, and the period of an unknown flag."""

MANY = 64
"""The most iterations of the outermost training loop."""

_MOST_VALUES = 20_000
"""Made up while the project's code neither starts a function nor turns a loop."""

DEFAULTS = "options have their defaults"


class Finished(BaseException):
    """The run has done enough. Not an `Exception`, so that the user's handlers let it pass."""


class Tally(NamedTuple):
    operations: int
    nodes: int
    visits: int
    """To any line that is watched."""


class World:
    """A plain run. The planner's `Rehearsal` overrides the `on_` methods to watch one."""

    lenient = False
    """Go on past autograd faults, as the repaired program will."""

    def __init__(self, plan: ShapelessPlan) -> None:
        self.plan = plan
        self.counts: Counter[str] = Counter()
        self.choices = dict(plan.choices)
        self.asked: set[str] = set()
        self.guesses: list[tuple[str, str]] = []
        """The kind and key of each truth that was made up, latest last."""
        self.loops: list[str] = []
        self.stretched = False
        """The outermost training loop is fetching its next item."""
        self.attributes_of: Any = None
        """The object whose `__dict__` was last asked for."""
        self.raised: Exception | None = None
        self.crash: str | None = None
        self._values = 0
        self.called_attributes: set[str] = set()
        self.loaded: set[str] = set()
        self.classes: set[str] = set()
        """The names of those that can be given a missing attribute: the project's, and the layers in use."""
        self.parameters: list[torch.nn.Parameter] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.networks: dict[str, Any] = {}
        self.instances: dict[str, Any] = {}
        self.resets: list[Any] = []
        """The methods to call between two calls of the entry."""
        self.wrappers: dict[int, Any] = {}
        self.unowned: list[str] = []
        """Optimizers whose parameters the source does not show."""
        self.callees: list[str] = []
        """Unknown callees that could be networks."""
        self.embeddings: dict[str, None] = {}
        """Those that are named like one."""
        self.passing: dict[str, str] = {}
        """Unknown callees that could cut a graph, each with what it is taken to do instead."""
        self.saving: set[str] = set()
        """Unknown callees that were taken to save their result."""
        self.listed: set[str] = set()
        """Unknown networks whose parameters the source asks for."""
        self.ranges: dict[str, range] = {}
        """For the variable of a loop over a known range, all of it."""
        self.frees = False
        """The running backward would free its graph, were the run not lenient."""
        self.held_back: set[str] = set()
        """Tests that were kept from ending a loop or a function."""
        self.written_leaves: dict[int, torch.Tensor] = {}
        self.keywords: set[str] = set()
        self.assumptions: list[str] = []

    def count(self, name: str) -> int:
        self.counts[name] += 1
        return self.counts[name]

    def assume(self, assumption: str) -> None:
        if assumption not in self.assumptions:
            self.assumptions.append(assumption)

    def choose(self, question: str, default: bool) -> bool:
        self.guesses.append(("choice", question))
        return self.answer(question, default)

    def guess_order(self, truth: bool) -> bool:
        """Notes that a comparison of made-up numbers has come out so."""
        self.guesses.append(("order", ""))
        return truth

    def answer(self, question: str, default: bool) -> bool:
        self.asked.add(question)
        return self.choices.setdefault(question, default)

    def grad_mode(self, name: str) -> AbstractContextManager[object]:
        """What an unknown decorator or context manager amounts to."""
        if not name.startswith(("torch.", "open")):
            self.passing.setdefault(name, "leaves autograd on")
        return torch.no_grad() if name in self.plan.detaching else nullcontext()

    def cuts_short(self, loop: str, has_trained: bool) -> bool:
        """Asked after each turn, with whether that had a backward."""
        return (loop, self.counts[loop]) in self.plan.cuts

    def is_costly(self, loop: str, turns: int, start: Tally) -> bool:
        """Asked after each of a loop's first few turns, if they trained nothing."""
        return self.plan.costly.get(loop) == turns

    def tally(self) -> Tally:
        return Tally(self.counts["operations"], now(), self.counts["visits"])

    def turn(self, key: str) -> int:
        """Counts a sign that the project's own code is moving on."""
        self._values = 0
        return self.count(key)

    def on_value(self) -> None:
        self._values += 1
        if self._values > _MOST_VALUES:
            self._values, self.crash = 0, "a library's loop does not end on stand-ins"
            raise Finished

    def on_iteration(self, loop: str) -> None:
        if (loop, self.turn(loop)) == self.plan.stop:
            raise Finished

    def on_call(self, function: str) -> None:
        self.turn(f"entered {function}")

    def on_failure(self, statement: str, error: Exception) -> bool:
        """Whether to go on after a statement has raised."""
        return not is_autograd_fault(error) and statement in (self.plan.tolerated or ())

    def on_branch(self, test: str, outcome: bool, guesses: list[tuple[str, str]]) -> None:
        pass

    def on_weightless(self, unknown: str, *, is_called: bool) -> None:
        """It is taken to have no weights, although it is given data or asked for one."""

    def on_forced(self, test: str, frame: FrameType) -> None:
        pass

    def on_write(self, real: torch.Tensor) -> None:
        """Called before the write."""
        if self.plan.only_writes:
            base = real if real._base is None else real._base
            self.written_leaves.update({id(base): base} if base.is_leaf and base.requires_grad else {})

    def on_backward(self) -> None:
        self.count("updates")

    def on_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.count("updates")


_current = World(ShapelessPlan(""))


def current() -> World:
    return _current


def enter(world: World) -> None:
    global _current
    _current = world
    torch.default_generator.manual_seed(0)
