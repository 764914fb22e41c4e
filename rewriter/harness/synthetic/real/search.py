"""The search for a plan that runs one subject to its end, then for options under which the suspect fails."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from ....protocol.real import Choices, RealBrief, RealPlan, ValueRecipe
from ....tables import naming
from ..budget import Budget
from .climb import Climb
from .guesses import SMALL, Guesses, allowed, literal, shrunk
from .moves import Change
from .slots import Slot, code
from .trial import Bench, Trial
from .usage import usage

# Seconds for a traced update: above the first, smaller values are looked for; above the second, a shorter run.
CHEAP, AFFORDABLE = 0.05, 0.3
VARYING = 1.0
OVERDRAFT = 3.0  # for a trial that has begun


@dataclass(frozen=True)
class Goal:
    brief: RealBrief

    def reached(self, trial: Trial) -> bool:
        return bool(self.brief.lines & trial.lines_with_grad) or self.reproduced(trial)

    def reproduced(self, trial: Trial) -> bool:
        return bool(self.brief.blamed & trial.faults)

    def rank(self, trial: Trial) -> tuple[bool, bool, bool, int]:
        ran = trial.failure is None
        return ran and self.reproduced(trial), ran and self.reached(trial), ran, len(trial.lines)


def _larger_inputs(plan: RealPlan) -> Iterator[Change]:
    inputs = {path: value for path, value in plan.choices.items() if value.kind == "tensor" and value.shape}
    images = {path: value for path, value in inputs.items() if len(value.shape) > 3 and value.shape[-1] < 64}
    for factor in (2, 4) if images else ():
        yield {p: v._replace(shape=(*v.shape[:2], *(n * factor for n in v.shape[2:]))) for p, v in images.items()}
    if batches := {path: value for path, value in inputs.items() if value.shape[0] == 2}:
        yield {path: value._replace(shape=(6, *value.shape[1:])) for path, value in batches.items()}


def _named_like(known: str, operation: str) -> list[ValueRecipe]:
    """The operation's name, if the option names a layer: in lower case, or as `torch.nn` has it."""
    layers = {name.lower(): name for name in dir(torch.nn)}
    if not (known.lower() in layers and operation.lower() in layers):
        return []
    return [code(operation.lower() if known.islower() else layers[operation.lower()])]


class ArgumentSearch:
    def __init__(self, bench: Bench, guesses: Guesses, goal: Goal, work: float, patience: int) -> None:
        """`patience` is how many trials in a row may bring no progress."""
        self.patience = patience
        self.bench = bench
        self.guesses = guesses
        self.goal = goal
        self.budget = Budget(work)
        self.overdraft = OVERDRAFT
        self.partial: list[Trial] = []
        """Trials that passed the suspect and failed later."""
        self._tried: set[object] = set()

    def run(self, plan: RealPlan) -> Trial:
        guess = functools.partial(self._first, int(plan.choices["size"].text))
        trial = self.bench.run(plan, guess, Budget(self.budget.left + self.overdraft))
        self._tried.update((frozenset(choices.items()), plan.calls) for choices in (plan.choices, trial.plan.choices))
        if trial.failure and trial.failure.stop and self.goal.reached(trial) and not plan.stop:
            self.partial.append(trial)
        return trial

    def _first(self, size: int, slot: Slot) -> ValueRecipe:
        return self.guesses.candidates(slot, size)[0]

    def changed(self, plan: RealPlan, change: Change) -> RealPlan | None:
        """None if it has been tried. What was chosen for the parts of a replaced value is forgotten."""
        replaced = tuple(path + mark for path in change if change[path] != plan.choices.get(path) for mark in ".[")
        choices: Choices = {**{p: v for p, v in plan.choices.items() if not p.startswith(replaced)}, **change}
        return None if (frozenset(choices.items()), plan.calls) in self._tried else replace(plan, choices=choices)

    def find(self, plan: RealPlan, *, repeated: bool) -> Trial:
        """The best trial of the subject. `repeated` allows two calls before one backward."""
        best = self._complete(plan)
        if best.failure is None:
            best = self._widen(self._shrink(best))
        if repeated and best.failure is None and (plan.threaded or not self.goal.reproduced(best)):
            twice = self.run(replace(best.plan, calls=2))
            best = twice if twice.failure is None else best
        if self.goal.rank(best)[0]:
            return best
        best = self._vary(best)
        if best.plan.calls > 1 and not plan.threaded and self.goal.rank(best)[0]:  # An option may be all that it took.
            return max(self.run(replace(best.plan, calls=1)), best, key=lambda trial: self.goal.rank(trial)[0])
        return best

    def _complete(self, plan: RealPlan) -> Trial:
        """Give each way to start a short turn, then the most advanced ones longer turns."""
        own, *others = [{"self": maker} for maker in self.guesses.candidates(Slot("self", "self"), 0)[:3]] or [{}]
        starts = [(own, SMALL), (own, 0), *((maker, 0) for maker in others), (own, 32)]
        first = self.run(replace(plan, choices={**own, "size": code(SMALL)}))
        if first.failure and re.search("Module|callable|attribute", first.failure.message) and not first.progress[0]:
            starts.sort(key=lambda start: start[0] is own)  # It wants parts, which a factory has at hand.
        climbs: list[Climb] = []
        for maker, size in starts:
            start = replace(plan, choices={**maker, "size": code(size)})
            climbs.append(Climb(first if (maker, size) == (own, SMALL) else self.run(start), self.guesses, set()))
            if self._advance(climbs[-1], min(10, self.patience // 3)) or not self.budget.left:
                break
        for turn in range(self.patience // 20):
            climbs.sort(key=lambda climb: (climb.done, climb.best.progress), reverse=True)
            self._advance(climbs[0] if turn % 3 < 2 or climbs[0].done else climbs[turn // 3 % len(climbs) - 1], 20)
        return max(climbs, key=lambda climb: (climb.done, climb.best.progress)).best

    def _advance(self, climb: Climb, patience: int) -> bool:
        stalled = 0
        while not climb.done and stalled < patience and self.budget.left:
            best = climb.best
            if not climb.step(self.changed, self.run):
                break
            stalled = 0 if climb.best is not best else stalled + 1
        return climb.done

    def _shrink(self, best: Trial) -> Trial:
        for path, slot in best.slots.items():
            if best.cost < CHEAP or not self.budget.left:
                break
            value = best.plan.choices.get(path, ValueRecipe("default"))
            known = slot.default if value.kind == "default" else literal(value)
            small = shrunk(slot.name, known, SMALL) if type(known) in (int, list, tuple) else known
            smaller = code(small) if small is not known and small != known else None
            if value.kind == "tensor" and len(value.shape) > 1 and value.shape[0] > 2:
                smaller = value._replace(shape=(2, *value.shape[1:]))
            if smaller and (plan := self.changed(best.plan, {path: smaller})):
                trial = self.run(plan)
                if self.goal.rank(trial)[:3] >= self.goal.rank(best)[:3] and trial.cost < best.cost:
                    best = trial
        return best

    def _widen(self, best: Trial) -> Trial:
        """Small inputs may have dwindled to a pixel, over which loops do not run and statistics say nothing."""
        for change in _larger_inputs(best.plan):
            if not self.budget.left or (self.goal.reached(best) and not best.cramped):
                break
            trial = self.run(replace(best.plan, choices={**best.plan.choices, **change}))
            better = self.goal.rank(trial)[:3] > self.goal.rank(best)[:3] or (not trial.cramped and best.cramped)
            if trial.failure is None and better and trial.cost < AFFORDABLE * 1.5:
                best = trial
        return best

    def _vary(self, best: Trial) -> Trial:
        """Try other options, those named in the conditions around the suspect first."""
        if self.goal.reached(best):
            # The line ran and did no harm, which is the likeliest answer under other options too.
            self.budget = Budget(min(self.budget.left, VARYING))
        base = best
        for _ in range(3):
            for change in self._options(base):
                plan = self.changed(base.plan, change)
                if not self.budget.left:
                    return best
                if plan is None:
                    continue
                guarding = any(self.guards(base.slots[path]) for path in change)
                climb = Climb(self.run(plan), self.guesses, set(change))
                self._advance(climb, 15 if guarding else 2)
                trial = climb.best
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
        return set().union(*(usage(file).origins(set(names)) for file, names in self.goal.brief.conditions.items()))

    def guards(self, slot: Slot) -> bool:
        return slot.name in self._tested

    def _options(self, trial: Trial) -> Iterator[Change]:
        size = int(trial.plan.choices["size"].text)
        found: list[tuple[bool, int, Change]] = []
        for path, slot in trial.slots.items():
            guards = self.guards(slot)
            if guards or trial.failure is None or trial.failure.ran:
                values = self.other_values(slot, trial.plan.choices[path], size, guards)
                found += [(not guards, order, {path: value}) for order, value in enumerate(allowed(slot, values))]
        found.sort(key=lambda option: option[:2])
        switches = {p: v for later, order, change in found if not later and not order for p, v in change.items()}
        yield from (change for _, _, change in found[:3])
        yield {path: value for path, value in switches.items() if value.text == "True" or value.kind == "tensor"}
        yield from (change for _, _, change in found[3:40])

    def other_values(self, slot: Slot, value: ValueRecipe, size: int, guards: bool) -> list[ValueRecipe]:
        known = slot.default if value.kind == "default" else literal(value)
        candidates = self.guesses.candidates(slot, size)
        if slot.path == "self":
            return candidates
        if type(known) is bool:
            return [code(not known)]
        if type(known) is str:
            others = [*_named_like(known, self.goal.brief.producer), *self.guesses.compared(slot), *candidates]
            return [other for other in others if other.text[:1] == "'"][:6]
        if naming.DROPOUT.search(slot.name) and not known:
            return [code(0.1)]
        if known is None and (guards or slot.in_call or self.guesses.is_passed(slot)):
            others = [other for other in candidates if other.kind != "default" and other.text != "None"]
            return others[: 4 if guards else 2]
        if guards and (type(known) is dict or value.file):
            return [other for other in candidates if other.file or type(literal(other)) is dict][:6]
        if guards and type(known) in (int, float):
            return [*self.guesses.compared(slot), *([code(known + 1 if type(known) is int else 0.5)] * (known < 2))]
        if value.kind == "same":
            return [self.guesses.first_tensor(slot, size)]
        return []
