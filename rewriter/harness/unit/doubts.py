"""The guesses that a unit's fault rests on. Each is tried at its harmless setting."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .climb import Climb
from .guesses import literal
from .plan import MISSING, Plan, Slot, Value, code
from .search import Search
from .trial import Trial
from .values import needs_gradient

_REPAIRS = 6
"""Trials in which other arguments may adapt to a changed option."""


class Doubts:
    """Iterating gives conditions in the user's words. A guess that cannot be tried counts."""

    def __init__(self, search: Search, trial: Trial, subject: dict[str, Any], brief: dict[str, Any]) -> None:
        self._search = search
        self._trial = trial
        self._subject = subject
        self._brief = brief
        self._faults = trial.faults & search.goal.blamed
        self.frozen: list[str] = []
        """Once iterated: the parts that the project freezes, if that ends the fault."""

    def __iter__(self) -> Iterator[str]:
        plan, subject = self._trial.plan, self._subject
        graded = {
            _parameter(path) for path, value in plan.choices.items() if needs_gradient(path, value, plan.computed)
        }
        guessed = sorted(graded - set(subject["shown"]))
        if guessed and not self._fails(replace(plan, computed=subject["shown"])):
            yield f"{_either(guessed)} needs a gradient"
        else:  # The guesses that remain must not hide behind this one.
            plan = replace(plan, computed=subject["shown"])
        layers = sorted(path for path in self._trial.layers if _parameter(path) not in subject["shown"])
        if layers and not self._fails(replace(plan, frozen=layers)):
            yield f"{_either([path.partition('.')[2] for path in layers])} has weights that are trained"
        frozen = sorted(self._trial.parts & set(self._brief["frozen"]))
        if frozen and not self._fails(replace(plan, frozen=frozen)):
            self.frozen = frozen
            yield f"{_either(frozen)} is not frozen"
        if plan.calls > 1 and not subject["repeated"] and not self._fails(replace(plan, calls=1)):
            yield f"`{plan.function}` is called twice before one backward"
        for path, slot in sorted(self._trial.slots.items(), key=lambda item: not self._search.guards(item[1])):
            if path in plan.choices and path != "self" and self._is_needed(plan, slot):
                value = plan.choices[path]
                text = repr(slot.default) if value.kind == "default" else value.text
                is_plain = value.kind == "default" or (
                    value.kind == "code" and not (slot.in_call and slot.default is None)
                )
                yield f"`{slot.name}` is {text if is_plain else 'given'}"

    def _fails(self, plan: Plan) -> bool:
        """Whether the fault is still there."""
        return bool(self._faults) and self._search.has_time and self._faults <= self._search.run(plan).faults

    def _is_needed(self, plan: Plan, slot: Slot) -> bool:
        """Whether the fault needs this value of an option, which the project does not give it."""
        value, guards = plan.choices[slot.path], self._search.guards(slot)
        given = self._search.guesses.given(slot, self._brief["offered"])
        known = slot.default if value.kind == "default" else literal(value)
        if value in given or code(known) in given or (Value("default") in given and code(known) == code(slot.default)):
            return False
        if value.kind not in ("code", "default"):  # A tensor or an object, which may be optional.
            passed = self._subject["given"].get(slot.name, ()) if slot.in_call else ()
            is_passed = any(text not in ("", "None") for text in passed) or any(each.file for each in given)
            if slot.default is MISSING or is_passed or not given:
                return False
            given = [Value("default")]
        elif not guards and (type(known) in (int, list, tuple) or (not given and type(known) is not bool)):
            return False  # A size.
        if not self._faults or not self._search.has_time:
            return guards or bool(given)
        outcomes = [self._outcome(plan, slot, other) for other in given[:3]]
        if any(outcome is not None for outcome in outcomes):
            return not any(outcomes)
        others = self._search.other_values(slot, value, int(plan.choices["size"].text), guards)[:3]
        others += [code(0), code([known])] if type(known) in (int, float) else []  # Off; or as an index, a copy.
        is_harmless = any(self._outcome(plan, slot, other) is False for other in others if other != value)
        return is_harmless or (guards and bool(given) and type(known) is not int)

    def _outcome(self, plan: Plan, slot: Slot, value: Value) -> bool | None:
        """Whether the fault is there with this value; None if the code does not run with it."""
        below = (slot.path + ".", slot.path + "[")
        choices = {path: chosen for path, chosen in plan.choices.items() if not path.startswith(below)}
        search = self._search
        climb = Climb(search.run(replace(plan, choices={**choices, slot.path: value})), search.guesses, {slot.path})
        for _ in range(_REPAIRS):
            if climb.done or not search.has_time or not climb.step(search.changed, search.run):
                break
        return self._faults <= climb.best.faults if climb.done else None


def _parameter(path: str) -> str:
    return re.split(r"[.\[]", path)[1] if path.startswith("call.") else ""


def _either(names: list[str]) -> str:
    return " or ".join(f"`{name}`" for name in names[:3])
