"""Searches for a plan under which the suspect's lines run. It sees the unedited text only, so it may use lines."""

from __future__ import annotations

import itertools
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from .calls import JOINED_OR_NOT
from .loader import Sources
from .plan import Plan
from .rehearsal import Rehearsal
from .training import parameters_of

_ATTEMPTS = 10
_MOST_ASSIGNMENTS = 8
_SECONDS = 20


class Unplannable(Exception):
    """The message says what stands in the way."""


@dataclass(frozen=True)
class Guard:
    """An `if` on the way to the suspect, the outcome that leads there, and how many calls away it is."""

    file: str
    line: int
    wanted: bool
    distance: int


def main(payload: dict[str, Any]) -> dict[str, Any]:
    planner = Planner([tuple(target) for target in payload["targets"]], [Guard(*row) for row in payload["guards"]])
    reasons = []
    entries = [Plan(file, scope, payload["trains"]) for file, scope in payload["entries"]]
    for position, entry in enumerate(entries):
        try:
            first, *others = planner.plan(entry)
        except Unplannable as reason:
            reasons.append(str(reason))
            continue
        if first.fault and not entry.scope:
            others += planner.other_scripts(first, entries[position + 1 :])
        return {
            "plans": [asdict(planner.settle(run)) for run in (first, *others)],
            "assumptions": _assumptions(first),
            "fault": first.fault,
            "failures": first.failures,
        }
    return {"blocked": reasons[-1] if reasons else "no function holds the suspect", "reasons": reasons}


class Planner:
    def __init__(self, targets: list[tuple[str, int]], guards: list[Guard]) -> None:
        self.targets = targets
        self.guards = guards
        self.sources = Sources(None, {file: {line for name, line in targets if name == file} for file, _ in targets})
        self.deadline = time.monotonic() + _SECONDS

    def rehearse(self, plan: Plan, *, lenient: bool = False) -> Rehearsal:
        if time.monotonic() > self.deadline and not lenient:
            raise Unplannable(f"no way to the suspect was found in {_SECONDS} seconds")
        return Rehearsal(plan, self.targets, lenient=lenient).perform(self.sources)

    def plan(self, entry: Plan) -> list[Rehearsal]:
        """A run that reaches the suspect, and the same under every other consistent assumption."""
        run = self._steer(entry)
        if run.plan.forced and "command-line options have their defaults" in run.assumptions:
            # An option that decides the way is better chosen once, for the constructors too, than overruled.
            chosen = self._steer(replace(entry, defaults=False))
            if not chosen.missed and (run.missed or len(chosen.plan.forced) < len(run.plan.forced)):
                run = chosen
        if run.missed:
            file, line = run.missed[0]
            raise Unplannable(f"stand-ins did not reach {file}:{line}" + (f" ({run.crash})" if run.crash else ""))
        runs = self._assign_owners(run) if run.unowned else [self._lengthen(run)]
        _require_training(runs[0])
        if runs[0].fault and JOINED_OR_NOT in runs[0].assumptions:
            joined = self.rehearse(replace(runs[0].plan, joined=True))
            runs += [joined] if joined.fault == runs[0].fault else []
        return runs

    def _steer(self, plan: Plan) -> Rehearsal:
        run = self.rehearse(plan)
        for _ in range(_ATTEMPTS):
            changed = self._open_a_guard(run) if run.missed else None
            if changed is None:
                break
            run = self.rehearse(changed)
        return run

    def _open_a_guard(self, run: Rehearsal) -> Plan | None:
        recency = {test: position for position, test in enumerate(run.outcomes)}
        shut = [
            (guard.distance, -recency[test], test, guard.wanted)
            for guard in self.guards
            if (test := self.sources.tests.get((guard.file, guard.line), "")) in recency
            and guard.wanted not in run.outcomes[test]
            and test not in run.plan.forced
        ]
        if not shut:
            return None
        _, _, test, wanted = min(shut)
        questions = [question for question in run.questions[test] if question not in run.plan.choices]
        if questions:
            return replace(run.plan, choices={**run.plan.choices, questions[-1]: not run.choices[questions[-1]]})
        return replace(run.plan, forced={**run.plan.forced, test: wanted})

    def _lengthen(self, run: Rehearsal) -> Rehearsal:
        """The run with its outermost training loop going on for enough updates."""
        outer = run.outer or self.rehearse(run.plan, lenient=True).outer
        plan = replace(run.plan, outer=outer)
        run = self.rehearse(plan)
        if plan.forced and not run.fault:
            periodic = self.rehearse(replace(plan, periodic=True))
            return periodic if periodic.fault else run
        return run

    def _assign_owners(self, run: Rehearsal) -> list[Rehearsal]:
        optimizers, callees = run.unowned, run.callees
        names = ", ".join(f"`{name}`" for name in optimizers)
        unknown = Unplannable(f"the source does not show which networks are trained by {names}")
        if len(optimizers) ** len(callees) > 10 * _MOST_ASSIGNMENTS or (len(optimizers) > 1 and run.parameters):
            raise unknown
        runs = []
        for owner_of in itertools.product(optimizers, repeat=len(callees)):
            owners = {name: [c for at, c in enumerate(callees) if owner_of[at] == name] for name in optimizers}
            plan = replace(run.plan, owners=owners)
            if (len(optimizers) == 1 or all(owners.values())) and self._feeds_every_optimizer(plan):
                runs.append(self._lengthen(self.rehearse(plan)))
        if not runs or len(runs) > _MOST_ASSIGNMENTS or len({bool(each.fault) for each in runs}) > 1:
            raise unknown
        runs[0].assume(f"each unknown network is trained by one of {names}")
        return runs

    def _feeds_every_optimizer(self, plan: Plan) -> bool:
        run = self.rehearse(plan, lenient=True)
        return len(run.fed) >= len(plan.owners or ()) and not any("backward" in failed for failed in run.failures)

    def other_scripts(self, first: Rehearsal, entries: list[Plan]) -> list[Rehearsal]:
        """Other scripts may pass the same function other networks and optimizers."""
        runs = []
        for entry in [entry for entry in entries if not entry.scope][:2]:
            try:
                runs += [run for run in self.plan(entry)[:1] if run.fault]
            except Unplannable:
                continue
        return runs

    def settle(self, run: Rehearsal) -> Plan:
        """The plan with all that a run past the fault turns out to need."""
        whole = self.rehearse(run.plan, lenient=True)
        entered = {key.removeprefix("entered ") for key in [*whole.counts, *run.counts] if key.startswith("entered ")}
        tolerated = sorted({*whole.failures, *run.failures})
        return replace(run.plan, stop=whole.stop, tolerated=tolerated, functions=sorted(entered))


def _require_training(run: Rehearsal) -> None:
    if not run.arrived:
        failed = next((f": {error}" for key, error in run.failures.items() if "backward" in key), "")
        raise Unplannable(
            f"the suspect ran on stand-ins, but no backward did{failed or (run.crash and f': {run.crash}') or ''}"
        )
    for network in run.networks.values():
        owned = {id(real) for real in network.parameters()}
        shares = {frozenset(owned & set(map(id, parameters_of(optimizer)))) for optimizer in run.optimizers}
        if len(shares - {frozenset()}) > 1 and run.counts[f"called {network.label}"]:
            raise Unplannable(f"the source does not show how the separately trained parts of `{network.label}` connect")


def _assumptions(run: Rehearsal) -> list[str]:
    steered = [f"`{question}` is {str(answer).lower()}" for question, answer in run.plan.choices.items()]
    forced = [f"`{test.split(':', 2)[2]}` becomes {str(wanted).lower()}" for test, wanted in run.plan.forced.items()]
    return [*steered, *forced, *run.assumptions]
