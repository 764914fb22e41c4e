"""Best-first search for a plan that runs one subject to its end, then for options under which the suspect fails."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .frames import Line
from .guesses import SMALL, Guesses, allowed, literal, shrunk
from .moves import Change, Moves, mismatch
from .plan import Choices, Plan, Slot, Value, code
from .trial import Bench, Trial
from .usage import usage

SIZES = (SMALL, 0, 32)
CHEAP = 0.05
"""Seconds for an update, above which smaller values are looked for."""


@dataclass(frozen=True)
class Goal:
    lines: set[Line]
    """Of the suspect's write."""
    blamed: set[Line]
    """A hazard through any of these is the suspect's."""
    conditions: set[str]

    def reached(self, trial: Trial) -> bool:
        return bool(self.lines & trial.lines_with_grad) or self.reproduced(trial)

    def reproduced(self, trial: Trial) -> bool:
        return bool(self.blamed & trial.faults)

    def rank(self, trial: Trial) -> tuple[bool, bool, bool, int]:
        ran = trial.failure is None
        return ran and self.reproduced(trial), ran and self.reached(trial), ran, len(trial.lines)


@dataclass
class _Node:
    trial: Trial
    moves: Iterator[Change]
    effort: float
    """Grows with each move tried from here, and with each step that got here without progress."""


def _gap(trial: Trial) -> float:
    sizes = mismatch(trial.failure.message) if trial.failure else None
    return abs(math.log(sizes[0] / sizes[1])) if sizes and all(sizes) else math.inf


class Search:
    def __init__(self, bench: Bench, guesses: Guesses, goal: Goal, seconds: float, patience: int) -> None:
        """`patience` is how many trials in a row may bring no progress."""
        self.patience = patience
        self.bench = bench
        self.guesses = guesses
        self.goal = goal
        self.deadline = time.process_time() + seconds
        self.partial: list[Trial] = []
        """Trials that passed the suspect and failed later."""
        self._tried: set[object] = set()

    @property
    def has_time(self) -> bool:
        return time.process_time() < self.deadline

    def run(self, plan: Plan) -> Trial:
        guess = functools.partial(self._first, int(plan.choices["size"].text))
        trial = self.bench.run(plan, guess, max(self.deadline, time.process_time()) + 3)
        print("TRIAL", plan.function, trial.progress, round(trial.cost,3), bool(trial.faults), trial.failure and (trial.failure.place, trial.failure.message[:130]), "\n      ", {k: v.shape and (v.text[:2], v.shape) or v.text[:30] or v.kind for k, v in trial.plan.choices.items() if v.kind != "default"})  # DEBUG
        self._tried.update((frozenset(choices.items()), plan.calls) for choices in (plan.choices, trial.plan.choices))
        if trial.failure and trial.failure.stop and self.goal.reached(trial) and not plan.stop:
            self.partial.append(trial)
        return trial

    def _first(self, size: int, slot: Slot) -> Value:
        return self.guesses.candidates(slot, size)[0]

    def _changed(self, plan: Plan, change: Change) -> Plan | None:
        """None if it has been tried. What was chosen for the parts of a replaced value is forgotten."""
        replaced = tuple(path + mark for path in change if change[path] != plan.choices.get(path) for mark in ".[")
        choices: Choices = {**{p: v for p, v in plan.choices.items() if not p.startswith(replaced)}, **change}
        return None if (frozenset(choices.items()), plan.calls) in self._tried else replace(plan, choices=choices)

    def find(self, plan: Plan, *, repeated: bool) -> Trial:
        """The best trial of the subject. `repeated` allows two calls before one backward."""
        starts = [replace(plan, choices={**plan.choices, "size": code(size)}) for size in SIZES]
        makers = self.guesses.candidates(Slot("self", "self"), SMALL)[1:3]
        starts[1:1] = [replace(plan, choices={"self": maker, "size": code(SMALL)}) for maker in makers]
        best = self._complete(starts, set(), self.patience)
        if best.failure is None:
            best = self._shrink(best)
        if repeated and best.failure is None and (plan.threaded or not self.goal.reproduced(best)):
            twice = self.run(replace(best.plan, calls=2))
            best = twice if twice.failure is None else best
        if not (self.goal.reproduced(best) and best.failure is None):
            best = self._vary(best)
        return best

    def _complete(self, starts: list[Plan], fixed: set[str], patience: int) -> Trial:
        best = self.run(starts[0])
        waiting = starts[1:]
        nodes = [self._node(best, 0)] if best.failure else []
        seen = {self._signature(best)}
        stalled = 0
        while best.failure and not best.failure.ran and stalled < patience and self.has_time and (nodes or waiting):
            parent = None
            if waiting and (stalled % 6 == 5 or not nodes):
                plan = waiting.pop(0)
            else:
                levels = sorted({node.trial.progress for node in nodes}, reverse=True)
                parent = min(nodes, key=lambda node: node.effort + 8 * min(levels.index(node.trial.progress), 3))
                changes = (change for change in parent.moves if change and not fixed & change.keys())
                plan = next(filter(None, (self._changed(parent.trial.plan, change) for change in changes)), None)
                if plan is None:
                    nodes.remove(parent)
                    continue
                parent.effort += 1
            trial = self.run(plan)
            stalled += 1
            if trial.failure is None or trial.failure.ran or trial.progress > best.progress:
                best, stalled = trial, 0
            if trial.failure and self._signature(trial) not in seen:
                seen.add(self._signature(trial))
                nodes.append(self._node(trial, self._effort(trial, parent)))
        return best

    @staticmethod
    def _effort(trial: Trial, parent: _Node | None) -> float:
        if parent is None or trial.progress > parent.trial.progress:
            return 0
        same = trial.progress == parent.trial.progress
        if same and _gap(trial) < _gap(parent.trial) * 0.8 < math.inf:
            return parent.effort - 3
        return parent.effort + (1 if same and _gap(trial) < _gap(parent.trial) else 4)

    def _node(self, trial: Trial, effort: float) -> _Node:
        hopeless = trial.failure is not None and trial.failure.hopeless
        return _Node(trial, iter(() if hopeless else Moves(trial, self.guesses)), effort)

    @staticmethod
    def _signature(trial: Trial) -> object:
        return trial.progress, trial.failure and trial.failure.message

    def _shrink(self, best: Trial) -> Trial:
        for path, slot in best.slots.items():
            if best.cost < CHEAP or not self.has_time:
                break
            value = best.plan.choices.get(path, Value("default"))
            known = slot.default if value.kind == "default" else literal(value)
            small = shrunk(slot.name, known, SMALL) if type(known) in (int, list, tuple) else known
            smaller = code(small) if small is not known and small != known else None
            if value.kind == "tensor" and len(value.shape) > 1 and value.shape[0] > 2:
                smaller = value._replace(shape=(2, *value.shape[1:]))
            if smaller and (plan := self._changed(best.plan, {path: smaller})):
                trial = self.run(plan)
                if self.goal.rank(trial)[:3] >= self.goal.rank(best)[:3] and trial.cost < best.cost:
                    best = trial
        return best

    def _vary(self, best: Trial) -> Trial:
        """Try other options, those named in the conditions around the suspect first."""
        base = best
        for _ in range(3):
            for change in self._options(base):
                plan = self._changed(base.plan, change)
                if not self.has_time:
                    return best
                if plan is None:
                    continue
                guarding = any(self._guards(base.slots[path]) for path in change)
                trial = self._complete([plan], set(change), 20 if guarding else 3)
                if self.goal.rank(trial)[:3] > self.goal.rank(best)[:3]:
                    best = trial
                if self.goal.rank(best)[0]:
                    return best
                if guarding and self.goal.rank(trial) > self.goal.rank(base) and not self.goal.reached(base):
                    base = trial
                    break
            else:
                break
        return best

    @functools.cached_property
    def _tested(self) -> set[str]:
        files = {file for file, _ in self.goal.lines}
        return set().union(*(usage(file).origins(self.goal.conditions) for file in files))

    def _guards(self, slot: Slot) -> bool:
        return slot.name in self._tested

    def _options(self, trial: Trial) -> Iterator[Change]:
        size = int(trial.plan.choices["size"].text)
        found: list[tuple[bool, int, Change]] = []
        for path, slot in trial.slots.items():
            guards = self._guards(slot)
            if guards or trial.failure is None or trial.failure.ran:
                values = self._other_values(slot, trial.plan.choices[path], size, guards)
                found += [(not guards, order, {path: value}) for order, value in enumerate(allowed(slot, values))]
        found.sort(key=lambda option: option[:2])
        switches = {p: v for later, order, change in found if not later and not order for p, v in change.items()}
        yield from (change for _, _, change in found[:3])
        yield {path: value for path, value in switches.items() if value.text == "True"}
        yield from (change for _, _, change in found[3:40])

    def _other_values(self, slot: Slot, value: Value, size: int, guards: bool) -> list[Value]:
        known = slot.default if value.kind == "default" else literal(value)
        candidates = self.guesses.candidates(slot, size)
        if slot.path == "self":
            return candidates
        if type(known) is bool:
            return [code(not known)]
        if type(known) is str:
            return [other for other in (*self.guesses.compared(slot), *candidates) if other.text[:1] == "'"][:6]
        if re.search("drop|^p$", slot.name) and not known:
            return [code(0.1)]
        if known is None and (guards or slot.in_call or self.guesses.is_passed(slot)):
            return [other for other in candidates if other.kind != "default"][: 4 if guards else 2]
        if guards and type(known) in (int, float):
            return [*self.guesses.compared(slot), code(known + 1), code(0.5), code(1)]
        return []
