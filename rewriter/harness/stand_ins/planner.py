"""Searches for a plan under which the suspect's lines run. It sees the unedited text only, so it may use lines."""

from __future__ import annotations

import contextlib
import itertools
import re
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from .calls import JOINED_OR_NOT
from .loader import Sources
from .plan import Plan
from .rehearsal import UPDATES, Purpose, Rehearsal
from .standard import DEFAULTS
from .training import parameters_of

_ATTEMPTS = 20
_MOST_ASSIGNMENTS = 8
_SECONDS = 8
"""Processor time for the search among scripts, and as much again among functions."""


class Unplannable(Exception):
    """The message says what stands in the way."""


@dataclass(frozen=True)
class Guard:
    """An `if` on the way to the suspect, the outcome that leads there, and how many calls away it is."""

    file: str
    line: int
    wanted: bool
    distance: int


@dataclass(frozen=True)
class Settled:
    """A finished plan, its complete rehearsal, and where it fails on plain torch."""

    plan: Plan
    run: Rehearsal
    fault: str | None


def main(payload: dict[str, Any]) -> dict[str, Any]:
    planner = Planner([tuple(target) for target in payload["targets"]], [Guard(*row) for row in payload["guards"]])
    entries = [Plan(*entry) for entry in payload["entries"]]
    reasons = ["no function or script leads to the suspect"]
    best: list[Settled] = []
    for position, entry in enumerate(entries):
        try:
            found = planner.plan(entry)
        except Unplannable as reason:
            reasons.append(str(reason))
            continue
        if found[0].fault and not entry.scope:
            found += planner.other_scripts(entries[position + 1 :])
        # A caller that must be overruled, such as `evaluate`, gives way to one that means to train.
        if not entry.scope or _only_thresholds(found[0].run):
            best = found
            break
        best = best or found
    if not best:
        return {
            "blocked": next(
                (reason for reason in reasons[1:] if "not reach" not in reason and "no way" not in reason), reasons[-1]
            )
        }
    return {
        "plans": [asdict(each.plan) for each in best],
        "assumptions": _assumptions(best[0].run),
        "failures": best[0].run.failures,
    }


class Planner:
    def __init__(self, targets: list[tuple[str, int]], guards: list[Guard]) -> None:
        self.targets = targets
        self.guards = guards
        self.sources = Sources(None, {file: {line for name, line in targets if name == file} for file, _ in targets})
        self.deadlines: dict[bool, float] = {}

    def rehearse(self, plan: Plan, purpose: Purpose) -> Rehearsal:
        deadline = self.deadlines.setdefault(bool(plan.scope), time.process_time() + _SECONDS)
        if time.process_time() > deadline and purpose == "arrive":
            raise Unplannable(f"stand-ins found no way to the suspect in {_SECONDS} seconds")
        return Rehearsal(plan, self.targets, purpose).perform(self.sources)

    def plan(self, entry: Plan) -> list[Settled]:
        """A plan that reaches the suspect, and the same under every other consistent assumption."""
        run = self._steer(entry)
        if (run.missed or run.plan.forced) and DEFAULTS in run.assumptions and not _only_thresholds(run):
            # An option that decides the way is better chosen once, for the constructors too, than overruled.
            chosen = self._steer(replace(entry, defaults=False))
            if not chosen.missed and (run.missed or len(chosen.plan.forced) < len(run.plan.forced)):
                run = chosen
        if run.missed:
            file, line = run.missed[0]
            raise Unplannable(f"stand-ins did not reach {file}:{line}" + (f" ({run.crash})" if run.crash else ""))
        found = self._assign_owners(run) if run.unowned else [self._settle(run)]
        first = found[0]
        if first.fault and JOINED_OR_NOT in first.run.assumptions:
            joined = replace(first.plan, joined=True)
            if self.rehearse(joined, "reproduce").fault == first.fault:
                found.append(replace(first, plan=joined))
        return found

    def _steer(self, plan: Plan) -> Rehearsal:
        run = self.rehearse(plan, "arrive")
        for _ in range(_ATTEMPTS):
            changed = (self._open_a_guard(run, rarely=0) if run.missed else None) or run.plan
            changed = replace(changed, missing=_missing_names(run))
            if changed == run.plan:
                break
            run = self.rehearse(changed, "arrive")
        return run

    def _open_a_guard(self, run: Rehearsal, *, rarely: float) -> Plan | None:
        """Open the nearest guard that let no more than the share `rarely` of its visitors pass."""
        recency = {test: position for position, test in enumerate(run.outcomes)}
        shut = [
            (guard.distance, -recency[test], test, guard.wanted)
            for guard in self.guards
            if (test := self.sources.tests.get((guard.file, guard.line), "")) in recency
            and run.outcomes[test][guard.wanted] <= rarely * run.outcomes[test][not guard.wanted]
            and (run.outcomes[test][guard.wanted] > 0) == (rarely > 0)
            and test not in run.plan.forced
        ]
        if not shut:
            return None
        _, _, test, wanted = min(shut)
        questions = [question for question in run.questions[test] if question not in run.plan.choices]
        if questions:
            return replace(run.plan, choices={**run.plan.choices, questions[-1]: not run.choices[questions[-1]]})
        return replace(run.plan, forced={**run.plan.forced, test: wanted})

    def _lengthen(self, arrived: Rehearsal) -> Rehearsal:
        """A complete run that comes to the suspect again and again."""
        plan = arrived.plan
        run = self.rehearse(replace(plan, outer="".join(arrived.nest[:1]) or None), "complete")
        for inner in arrived.nest[1:]:
            if run.counts[run.plan.outer or ""] == 1:  # As with `range(1)`.
                run = self.rehearse(replace(plan, outer=inner), "complete")
        opened = self._open_a_guard(run, rarely=0.2) if run.visits < UPDATES // 2 and run.steps < UPDATES else None
        if opened is not None:
            more_often = self.rehearse(opened, "complete")
            return more_often if more_often.visits > run.visits else run
        return run

    def _settle(self, arrived: Rehearsal) -> Settled:
        run = self._lengthen(arrived)
        _require_training(run)
        plain = self.rehearse(replace(run.plan, stop=run.stop), "reproduce")
        if not plain.fault and run.plan.forced:
            periodic = self.rehearse(replace(run.plan, periodic=True), "reproduce")
            if periodic.fault:
                run, plain = self.rehearse(periodic.plan, "complete"), periodic
        entered = {key.removeprefix("entered ") for key in [*run.counts, *plain.counts] if key.startswith("entered ")}
        tolerated = sorted({*run.failures, *plain.failures})
        return Settled(
            replace(run.plan, stop=run.stop, tolerated=tolerated, functions=sorted(entered)), run, plain.fault
        )

    def _assign_owners(self, run: Rehearsal) -> list[Settled]:
        optimizers, callees = run.unowned, run.callees
        names = ", ".join(f"`{name}`" for name in optimizers)
        unknown = Unplannable(f"the source does not show which networks are trained by {names}")
        if len(optimizers) ** len(callees) > 10 * _MOST_ASSIGNMENTS or (len(optimizers) > 1 and run.parameters):
            raise unknown
        found = []
        for owner_of in itertools.product(optimizers, repeat=len(callees)):
            owners = {name: [c for at, c in enumerate(callees) if owner_of[at] == name] for name in optimizers}
            if len(optimizers) == 1 or all(owners.values()):
                arrived = self.rehearse(replace(run.plan, owners=owners), "arrive")
                with contextlib.suppress(Unplannable):  # A backward that reaches nothing rules the assignment out.
                    found.append(self._settle(arrived))
        found = [each for each in found if len(each.run.fed) >= len(optimizers)]
        if not found or len(found) > _MOST_ASSIGNMENTS or len({bool(each.fault) for each in found}) > 1:
            raise unknown
        found[0].run.assume(f"each unknown network is trained by {'one of ' * (len(optimizers) > 1)}{names}")
        return found

    def other_scripts(self, entries: list[Plan]) -> list[Settled]:
        """Other scripts may pass the same function other networks and optimizers."""
        found = []
        for entry in [entry for entry in entries if not entry.scope][:2]:
            with contextlib.suppress(Unplannable):
                run = self.rehearse(entry, "arrive")
                found += [] if run.missed or run.unowned else [self._settle(run)]
        return [each for each in found if each.fault]


def _missing_names(run: Rehearsal) -> dict[str, list[str]]:
    missing = {owner: set(names) for owner, names in run.plan.missing.items()}
    for error in run.failures.values():
        found = re.match(r"AttributeError: '(\w+)' object has no attribute '(\w+)'|NameError: name '(\w+)'", error)
        if found and not (found[2] or "").startswith("__"):
            missing.setdefault(found[1] or "", set()).add(found[2] or found[3])
    return {owner: sorted(names) for owner, names in missing.items()}


def _only_thresholds(run: Rehearsal) -> bool:
    return not run.missed and all(re.search("[<>%]", test.split(":", 2)[2]) for test in run.plan.forced)


def _require_training(run: Rehearsal) -> None:
    for statement, error in run.failures.items():
        file, _, text = statement.rpartition("#")[0].split(":", 2)
        if ".backward(" in text:
            raise Unplannable(f"stand-ins cannot execute `{text}` in {file} ({error})")
    if not run.backwards:
        raise Unplannable(
            "the suspect ran on stand-ins, but no backward did" + (f" ({run.crash})" if run.crash else "")
        )
    for network in run.networks.values():
        owned = {id(real) for real in network.parameters()}
        shares = {frozenset(owned & set(map(id, parameters_of(optimizer)))) for optimizer in run.optimizers}
        if len(shares - {frozenset()}) > 1 and run.counts[f"called {network.label}"]:
            raise Unplannable(f"the source does not show how the separately trained parts of `{network.label}` connect")


def _assumptions(run: Rehearsal) -> list[str]:
    steered = [
        f"`{question.rpartition(').')[2]}` is {str(answer).lower()}" for question, answer in run.plan.choices.items()
    ]
    forced = [f"`{test.split(':', 2)[2]}` becomes {str(wanted).lower()}" for test, wanted in run.plan.forced.items()]
    count = len(run.failures)
    skipped = [f"{count} statement{'s' * (count > 1)} that stand-ins cannot execute can be left out"] if count else []
    return [*steered, *forced, *run.assumptions, *skipped]
