"""Steers one entry to the suspect's lines. It sees the unedited text only, so it may use line numbers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ....protocol.report import Line
from ....protocol.shapeless import Branch, ShapelessPlan, text_of
from ..budget import Budget
from .loader import Sources
from .rehearsal import MODULUS, UPDATES, Purpose, Rehearsal
from .training import parameters_of
from .world import DEFAULTS, FEW

_ATTEMPTS = 20
_WORTH_A_NEW_RUN = 600  # operations

_MISSING = re.compile(r"AttributeError: '(\w+)' object has no attribute '(\w+)'|NameError: name '(\w+)'")
_STEP = re.compile(r"(?i)opt[\w\[\]'\"]*\.step\(")


class Unplannable(Exception):
    """The message says what stands in the way."""


class Unreached(Unplannable):
    """This entry does not lead to the suspect."""


class Untrained(Unplannable):
    """This entry runs the suspect, and no backward."""


@dataclass(frozen=True)
class Settled:
    """A finished plan, its complete rehearsal, and where it fails on plain torch."""

    plan: ShapelessPlan
    run: Rehearsal
    fault: str | None

    @property
    def reopened(self) -> ShapelessPlan:
        """The plan without what only its own run has fixed, to be varied."""
        return replace(self.plan, stop=None, tolerated=None, functions=None)


@dataclass(frozen=True)
class Steering:
    sources: Sources
    targets: Sequence[Line]
    guards: Sequence[Branch]
    work: float
    """For the search among scripts, and as much again among functions."""
    budgets: dict[bool, Budget] = field(default_factory=dict)
    brief: bool = False
    """A few updates will do, since another plan has the long run."""
    _missed: dict[str, Rehearsal] = field(default_factory=dict)

    def in_turn(self, entries: Sequence[ShapelessPlan]) -> Iterator[ShapelessPlan]:
        """The innermost function is the quickest way there, so its callers may not use up its work."""
        yield from entries[:-1]
        if True in self.budgets and self.budgets[True].left < self.work / 4:
            self.budgets[True] = Budget(self.work / 4)
        yield from entries[-1:]

    def rehearse(self, plan: ShapelessPlan, purpose: Purpose) -> Rehearsal:
        budget = self.budgets.setdefault(bool(plan.scope), Budget(self.work))
        if purpose == "arrive" and not budget.left:
            raise Unreached("stand-ins used up their budget before they found a way to the suspect")
        if run := self._missed.get(key := f"{purpose} {plan}"):
            return run
        run = Rehearsal(plan, self.targets, purpose, brief=self.brief, until=self._is_shut_out).perform(self.sources)
        self._missed.update({key: run} if run.missed else {})
        return run

    def _is_shut_out(self, run: Rehearsal) -> bool:
        """Update after update, the suspect's own function takes another branch, and waits for no threshold."""
        if run.purpose != "arrive" or run.backwards < FEW or run.counts["operations"] < _WORTH_A_NEW_RUN or run.visits:
            return False
        tests = ((self.test_of(guard), guard.wanted) for guard in self.guards if guard.distance == 0)
        return any(
            run.outcomes[test][not wanted] >= FEW and not (run.outcomes[test][wanted] or _is_threshold(test))
            for test, wanted in tests
            if test in run.outcomes and test not in run.plan.forced
        )

    def arrive(self, plan: ShapelessPlan, detour: Line | None = None) -> Rehearsal:
        """Opens one guard after another. The result may still have missed a target."""
        run = self.rehearse(plan, "arrive")
        for _ in range(_ATTEMPTS):
            opened = self._open_a_guard(run, rarely=0) if run.missed else None
            if run.missed and not opened and any(map(_is_threshold, run.plan.forced)):  # It may need more turns.
                opened = replace(run.plan, outer=run.plan.outer or run.around_forced)
            if not run.missed and not run.backwards and not plan.scope:  # As an agent acts before it learns.
                opened = self._open_a_guard(run, rarely=0, only=_is_threshold)
            changed = replace(opened or run.plan, missing=_missing_names(run))
            if DEFAULTS in run.assumptions and any(it.startswith("UnboundLocal") for it in run.failures.values()):
                changed = replace(changed, defaults=False)  # No branch was taken: the option is meant to be given.
            leads_elsewhere = detour is not None and run.missed and detour not in run.missed
            if changed == run.plan or leads_elsewhere:
                break
            earlier, run = run, self.rehearse(changed, "arrive")
            if run.missed and run.is_long and run.counts["operations"] == earlier.counts["operations"]:
                break  # That guard belongs to a namesake, and each further try would cost as much.
        return run

    def settle(self, arrived: Rehearsal) -> Settled:
        """Completes the plan with all that a run past the fault turns out to need."""
        if arrived.is_own_fault and not arrived.backwards:
            arrived = self.rehearse(replace(arrived.plan, only_writes=True), "arrive")
        run = self._lengthen(arrived)
        _require_training(run)
        plain = self.rehearse(replace(run.plan, stop=run.stop), "reproduce") if run.faults else run
        if not plain.fault and run.plan.forced:
            periodic = self.rehearse(replace(run.plan, periodic=True), "reproduce")
            if periodic.fault:
                run, plain = self.rehearse(periodic.plan, "complete"), periodic
        if plain.fault:
            _require_one_rhythm(run)
        entered = {key.removeprefix("entered ") for key in [*run.counts, *plain.counts] if key.startswith("entered ")}
        tolerated = sorted({*run.failures, *plain.failures})
        plan = replace(run.plan, stop=run.stop, cuts=run.cuts, tolerated=tolerated, functions=sorted(entered))
        plan = replace(plan, keywords=sorted(run.keywords | plain.keywords))
        return Settled(plan, run, plain.fault)

    def test_of(self, guard: Branch) -> str:
        return self.sources.tests.get((guard.file, guard.line), "")

    def _open_a_guard(
        self, run: Rehearsal, *, rarely: float, only: Callable[[str], bool] = bool
    ) -> ShapelessPlan | None:
        """Opens the nearest guard that has let the run pass never or, if `rarely` is a share, that seldom."""
        recency = {test: position for position, test in enumerate(run.outcomes)}
        shut = []
        for guard in self.guards:
            test = self.test_of(guard)
            if test in recency and test not in run.plan.forced and only(test):
                passed, stopped = run.outcomes[test][guard.wanted], run.outcomes[test][not guard.wanted]
                if 0 < passed <= rarely * stopped or passed == rarely == 0:
                    shut.append((guard.distance, -recency[test], test, guard.wanted))
        if not shut:
            return None
        _, _, test, wanted = min(shut)
        questions = [question for question in run.questions[test] if question not in run.plan.choices]
        if questions:
            return replace(run.plan, choices={**run.plan.choices, questions[-1]: not run.choices[questions[-1]]})
        return replace(run.plan, forced={**run.plan.forced, test: wanted})

    def _lengthen(self, arrived: Rehearsal) -> Rehearsal:
        """A complete run that comes to the suspect again and again."""
        run = self.rehearse(replace(arrived.plan, outer=next(iter(arrived.nest), None)), "complete")
        if run.missed:  # It had arrived in the last round, which a longer loop no longer gets to.
            run = self.rehearse(self._open_a_guard(run, rarely=0) or run.plan, "complete")
        for inner in arrived.nest[1:]:
            if run.counts[run.plan.outer or ""] == 1 and run.stop is None:  # As with `range(1)`.
                run = self.rehearse(replace(arrived.plan, outer=inner), "complete")
        is_short = not self.brief and run.visits < UPDATES // 2 and run.steps < UPDATES
        opened = self._open_a_guard(run, rarely=0.2) if is_short else None
        more_often = run if opened is None else self.rehearse(opened, "complete")
        return self.with_a_second_update(more_often if more_often.visits > run.visits else run)

    def with_a_second_update(self, run: Rehearsal) -> Rehearsal:
        """State that each episode starts afresh fails only at the second update of one episode."""
        if run.faults or run.missed:
            return run
        plans = [replace(run.plan, outer=loop, rare_flags=True)] if (loop := run.sparse_loop) else []
        plans += [replace(run.plan, rare_flags=True)] if run.has_flags else []
        longer = (self.rehearse(plan, run.purpose) for plan in plans)
        return next((it for it in longer if it.faults and not it.missed), run)


def forces_only_thresholds(run: Rehearsal) -> bool:
    return all(map(_is_threshold, run.plan.forced))


def _is_threshold(test: str) -> bool:
    return bool(re.search("[<>%]", text_of(test)))


def _missing_names(run: Rehearsal) -> dict[str, list[str]]:
    missing = {owner: set(names) for owner, names in run.plan.missing.items()}
    for found in map(_MISSING.match, run.failures.values()):
        if found and not (found[2] or "").startswith("__") and (found[3] or found[1] in run.classes):
            missing.setdefault(found[1] or "", set()).add(found[2] or found[3])
    return {owner: sorted(names) for owner, names in missing.items()}


def _require_training(run: Rehearsal) -> None:
    for statement, error in run.failures.items():
        text = text_of(statement).rpartition("#")[0]
        if ".backward(" in text or (None in run.faults and _STEP.search(text)):  # Its step may be the real fault.
            raise Unplannable(f"stand-ins cannot execute `{text}` ({error})")
    if run.missed:
        raise Unreached("stand-ins did not reach {}:{}".format(*run.missed[0]))
    if not run.backwards:
        cause = f" ({run.crash})" if run.crash else ""
        raise (Unplannable if run.crash else Untrained)(f"the suspect ran on stand-ins, but no backward did{cause}")
    for network in run.networks.values():
        owned = {id(real) for real in network.parameters()}
        shares = {frozenset(owned & set(map(id, parameters_of(optimizer)))) for optimizer in run.optimizers}
        if len(shares - {frozenset()}) > 1 and run.counts[f"called {network.label}"]:
            raise Unplannable(f"the source does not show how the separately trained parts of `{network.label}` connect")


def _require_one_rhythm(run: Rehearsal) -> None:
    """Hurrying the update of `t % k == k - 1`, and not the `detach` of `t % k == 0`, would make up a fault."""
    hurried = {modulus for test in run.plan.forced for modulus in MODULUS.findall(text_of(test))}
    for test in run.outcomes:
        if test not in run.plan.forced and hurried & set(MODULUS.findall(text_of(test))):
            raise Unplannable(f"stand-ins cannot keep `{text_of(test)}` in time with the updates")
