"""The guesses that a unit's fault rests on. Each is tried at its harmless setting."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from ....protocol.driver import Guess
from ....protocol.real import RealPlan, Subject, ValueRecipe
from ....protocol.report import Line
from ..frames import lineage
from .climb import Climb
from .guesses import literal
from .search import ArgumentSearch
from .slots import MISSING, Slot, code
from .trial import Trial
from .values import needs_gradient

_REPAIRS = 6
"""Trials in which other arguments may adapt to a changed option."""


class Doubts:
    """Iterating gives conditions in the user's words. A guess that cannot be tried counts."""

    def __init__(self, search: ArgumentSearch, trial: Trial, subject: Subject) -> None:
        self._search = search
        self._trial = trial
        self._subject = subject
        self._brief = search.goal.brief
        self._faults = trial.faults & self._brief.blamed
        self.frozen: list[str] = []
        """Once iterated: the parts that the project freezes, if that ends the fault."""
        self.variants: list[RealPlan] = []
        """And the plans with numbers for tensors, which an edit must not break."""

    def __iter__(self) -> Iterator[Guess]:
        plan, subject = self._trial.plan, self._subject
        yield from self._numbers(plan)
        graded = {
            _parameter(path) for path, value in plan.choices.items() if needs_gradient(path, value, plan.computed)
        }
        guessed = sorted(graded - set(subject.shown))
        if guessed and not self._fails(replace(plan, computed=subject.shown)):
            yield Guess("inputs", f"{_either(guessed)} needs a gradient")
        else:  # The guesses that remain must not hide behind this one.
            plan = replace(plan, computed=subject.shown)
        layers = sorted(path for path in self._trial.layers if _parameter(path) not in subject.shown)
        if layers and not self._fails(replace(plan, frozen=layers)):
            yield Guess(
                "weights", f"{_either([path.partition('.')[2] for path in layers])} has weights that are trained"
            )
        frozen = sorted(self._trial.parts & self._brief.frozen)
        if frozen and not self._fails(replace(plan, frozen=frozen)):
            self.frozen = frozen
            yield Guess("weights", f"{_either(frozen)} is not frozen")
        if plan.calls > 1 and not subject.is_repeated and not self._fails(replace(plan, calls=1)):
            yield Guess("calls", f"`{plan.function}` is called twice before one backward")
        for path, slot in sorted(self._trial.slots.items(), key=lambda item: not self._search.guards(item[1])):
            if path in plan.choices and path != "self" and self._is_needed(plan, slot):
                value = plan.choices[path]
                text = repr(slot.default) if value.kind == "default" else value.text
                is_plain = value.kind == "default" or (
                    value.kind == "code" and not (slot.in_call and slot.default is None)
                )
                yield Guess("option", f"`{slot.name}` is {text if is_plain else 'given'}")

    def _numbers(self, plan: RealPlan) -> Iterator[Guess]:
        """`count += 1` only writes to a tensor. A number may do as well, and has no `clone`."""
        augmented = [line for line in sorted(self._trial.faults) if _is_augmented(line)]
        for origins in dict.fromkeys(self._trial.written.get(line, frozenset()) for line in augmented):
            paths = sorted(origins)
            if paths and all(map(self._may_be_number, paths)):
                trial = self._search.run(replace(plan, choices={**plan.choices, **dict.fromkeys(paths, code(1))}))
                if trial.failure is None:
                    self.variants.append(trial.plan)
                if trial.failure is None and not self._faults <= trial.faults:
                    yield Guess("type", f"{_either([path.partition('.')[2] for path in paths])} is a tensor")

    def _may_be_number(self, path: str) -> bool:
        slot = self._trial.slots.get(path)
        if slot is None or "Tensor" in slot.annotation:
            return False
        first = next((other for other in self._trial.slots if other.startswith("call.")), None)
        return path not in (first, *(f"call.{name}" for name in self._subject.shown))

    def _fails(self, plan: RealPlan) -> bool:
        """Whether the fault is still there."""
        return bool(self._faults and self._search.budget.left) and self._faults <= self._search.run(plan).faults

    def _is_needed(self, plan: RealPlan, slot: Slot) -> bool:
        """Whether the fault needs this value of an option, which the project does not give it."""
        value, guards = plan.choices[slot.path], self._search.guards(slot)
        given = self._search.guesses.given(slot, self._brief.offered)
        known = slot.default if value.kind == "default" else literal(value)
        if (
            value in given
            or code(known) in given
            or (ValueRecipe("default") in given and code(known) == code(slot.default))
        ):
            return False
        if value.kind not in ("code", "default"):  # A tensor or an object, which may be optional.
            passed = self._subject.given.get(slot.name, ()) if slot.in_call else ()
            is_passed = any(text not in ("", "None") for text in passed) or any(each.file for each in given)
            if slot.default is MISSING or is_passed or not given:
                return False
            given = [ValueRecipe("default")]
        elif not guards and (type(known) in (int, list, tuple) or (not given and type(known) is not bool)):
            return False  # A size.
        if not self._faults or not self._search.budget.left:
            return guards or bool(given)
        outcomes = [self._outcome(plan, slot, other) for other in given[:3]]
        if any(outcome is not None for outcome in outcomes):
            return not any(outcomes)
        others = self._search.other_values(slot, value, int(plan.choices["size"].text), guards)[:3]
        others += [code(0), code([known])] if type(known) in (int, float) else []  # Off; or as an index, a copy.
        is_harmless = any(self._outcome(plan, slot, other) is False for other in others if other != value)
        return is_harmless or (guards and bool(given) and type(known) is not int)

    def _outcome(self, plan: RealPlan, slot: Slot, value: ValueRecipe) -> bool | None:
        """Whether the fault is there with this value; None if the code does not run with it."""
        below = (slot.path + ".", slot.path + "[")
        choices = {path: chosen for path, chosen in plan.choices.items() if not path.startswith(below)}
        search = self._search
        climb = Climb(search.run(replace(plan, choices={**choices, slot.path: value})), search.guesses, {slot.path})
        for _ in range(_REPAIRS):
            if climb.done or not search.budget.left or not climb.step(search.changed, search.run):
                break
        return self._faults <= climb.best.faults if climb.done else None


def _is_augmented(line: Line) -> bool:
    return any(isinstance(statement, ast.AugAssign) for statement in lineage(*line)[-1:])


def _parameter(path: str) -> str:
    return re.split(r"[.\[]", path)[1] if path.startswith("call.") else ""


def _either(names: list[str]) -> str:
    return " or ".join(f"`{name}`" for name in names[:3])
