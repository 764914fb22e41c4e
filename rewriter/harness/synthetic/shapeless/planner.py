"""Chooses the plan that stands for a suspect, and those under which a verdict must hold as well."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ....protocol.codec import decode
from ....protocol.driver import Answer, Blocked, Driver, Guess, Use
from ....protocol.report import Line
from ....protocol.request import Program
from ....protocol.shapeless import Branch, ShapelessBrief, ShapelessPlan, scope_of, text_of
from ....tables import naming
from ..budget import Budget, spent
from .calls import JOINED_OR_NOT
from .doubts import doubts
from .loader import Sources
from .rehearsal import Rehearsal
from .steering import Settled, Steering, Unplannable, Unreached, Untrained, forces_only_thresholds
from .world import DEFAULTS

_MOST_ASSIGNMENTS = 8
_MOST_VARIANTS = 3
_MOST_OTHER_SCRIPTS = 2
_ALWAYS_ASSUMED = "data, layers and outside packages are small smooth stand-ins, so shapes and dtypes are not checked"


def main(payload: object) -> Answer:
    brief = decode(ShapelessBrief, payload)
    steering = Steering(Sources(None, [*brief.targets, *brief.detours]), brief.targets, brief.guards, brief.work)
    runs = ScriptRuns(steering, brief.settings)
    try:
        first, *alternatives = _best(runs, brief)
    except Unplannable as reason:
        return Answer(None, Blocked(str(reason)), spent())
    variants = itertools.islice(_variants(steering, first, brief.detours), _MOST_VARIANTS if first.fault else 0)
    driver = Driver(
        "stand-ins",
        "",  # the parent knows how the user names the file
        _program(first),
        alternatives=tuple(map(_program, alternatives)),
        variants=tuple(map(_program, variants)),
        assumptions=_assumptions(first.run),
        latent=runs.doubts(first),
        file=first.plan.file,
        function=first.plan.scope,
    )
    return Answer(driver, None, spent(), runs.use(first))


def _program(found: Settled) -> Program:
    return Program("call", "shapeless.replay", payload=found.plan)


class ScriptRuns:
    """What the runs of the project's own scripts show about the suspect's lines."""

    def __init__(self, steering: Steering, settings: dict[str, list[str]]) -> None:
        self.steering = steering
        self.scripts: list[Settled] = []
        self.is_partial = False
        """A script that may train them was not followed that far."""
        self._settings = settings
        self._doubts: list[tuple[Settled, tuple[Guess, ...]]] = []

    def doubts(self, found: Settled) -> tuple[Guess, ...]:
        if not any(known is found for known, _ in self._doubts):
            self._doubts.append((found, doubts(self.steering, found, self._settings)))
        return next(said for known, said in self._doubts if known is found)

    def use(self, chosen: Settled) -> Use:
        if chosen.plan.trains and chosen.run.is_own_fault and not self.doubts(chosen):
            return "failing"
        trained = [each for each in self.scripts if each.run.is_trained or each.run.is_own_fault]
        if any(each.plan.defaults and not each.run.overruled for each in trained):
            return "trained"
        if trained or not self.scripts:
            return "unknown"
        return "seems idle" if self.is_partial or any(each.run.failures for each in self.scripts) else "idle"


def _best(runs: ScriptRuns, brief: ShapelessBrief) -> list[Settled]:
    entries, insist_on = brief.entries, brief.insist_on
    reason: Unplannable = Unreached("no function or script leads to the suspect")
    best: list[Settled] = []
    steering = runs.steering
    for position, entry in enumerate(steering.in_turn(entries)):
        is_idle = not any(each.run.is_trained for each in runs.scripts)
        if best and not best[0].plan.scope and (entry.scope or not (insist_on or is_idle)):
            break  # A function on its own shows less than the script did.
        try:
            found = _readings(steering, entry, brief)
        except Unplannable as error:
            reason = error if isinstance(reason, Unreached) else reason
            runs.is_partial |= not entry.scope and not isinstance(error, Untrained)
            continue
        runs.scripts += [] if entry.scope else found[:1]
        if not entry.scope and found[0].fault:
            is_sure = not runs.doubts(found[0])
            if is_sure or not (best and best[0].fault):
                best = [*found, *_other_scripts(steering, entries[position + 1 :])]
            if is_sure:
                break
        # A caller that must be overruled, such as `evaluate`, gives way to one that means to train.
        if entry.scope and forces_only_thresholds(found[0].run):
            return found
        best = best or found
    if not best:
        raise reason
    return best


def _readings(steering: Steering, entry: ShapelessPlan, brief: ShapelessBrief) -> list[Settled]:
    """A plan that reaches the suspect, and the same under every other consistent assumption."""
    run, insist_on = steering.arrive(entry), brief.insist_on
    # An option that decides the way is better chosen once, for the constructors too, than overruled.
    options = [replace(entry, defaults=False)] if DEFAULTS in run.assumptions else []
    options += [replace(entry, passes_all=True)] if run.counts["optional arguments"] else []
    for other in options:
        if run.missed or not forces_only_thresholds(run):
            chosen = steering.arrive(other)
            loses_the_fault = insist_on and run.is_own_fault and not chosen.faults
            if not (chosen.missed or loses_the_fault) and (
                run.missed or len(chosen.plan.forced) < len(run.plan.forced)
            ):
                run = chosen
    if run.missed:
        file, line = run.missed[0]
        raise Unreached(f"stand-ins did not reach {file}:{line}" + (f" ({run.crash})" if run.crash else ""))
    if not insist_on and not forces_only_thresholds(run):
        raise Unreached("a doubtful suspect is not worth overruling the project's own tests, which may make up a fault")
    first, *others = _assignments(steering, run) if run.unowned else [steering.settle(run)]
    if insist_on and not first.fault and not run.unowned:
        first = _provoke(steering, first, insist_on)
    if brief.is_about_a_leaf and not first.fault:
        first = _with_a_leaf(steering, first)
    if first.fault and JOINED_OR_NOT in first.run.assumptions:
        joined = replace(first.plan, joined=True)
        if steering.rehearse(joined, "reproduce").fault == first.fault:
            others.append(replace(first, plan=joined))
    return [first, *others]


def _provoke(steering: Steering, clean: Settled, scopes: Sequence[str]) -> Settled:
    """The fault may wait for the end of a warm-up, a cache that is hit, an option, or weights that are out of sight."""
    plan = clean.reopened
    plans = [
        replace(plan, forced={**plan.forced, test: not seen[True]})
        for test, seen in clean.run.outcomes.items()
        if scope_of(test) in scopes and naming.WARM_UP_TEST.search(text_of(test)) and not (seen[True] and seen[False])
    ][:_MOST_VARIANTS]
    exits = sorted(test for test in clean.run.held_back if scope_of(test) in scopes)
    plans += [replace(plan, leaving=exits)] if exits else []
    plans += [replace(plan, defaults=False)] if DEFAULTS in clean.run.assumptions else []
    called = [name for name, is_called in clean.run.weightless.items() if is_called]
    # A second model that is used in the same way would fail next, once the first is repaired.
    uses = {name.rpartition(".")[2] for name in called}
    called += [name for name in clean.run.called_weightless if name.rpartition(".")[2] in uses and name not in called]
    plans += [replace(plan, weighted=called)] if called else []
    for other in plans:
        found = _as_sound_as(clean, steering, other)
        if found is not None and found.fault:
            return found
    return clean


def _with_a_leaf(steering: Steering, clean: Settled) -> Settled:
    """An unknown's `weight` may be one. And checkpointing a frozen model makes one of what its first layer returns."""
    plan, run = clean.reopened, clean.run
    asked = [name for name, is_called in run.weightless.items() if not is_called]
    plans = [replace(plan, weighted=asked)] if asked else []
    layers = [*run.embeddings, *(name for name in run.networks if run.counts[f"called {name}"])]
    plans += [replace(plan, hooked=[name]) for name in layers[:_MOST_VARIANTS]]
    for other in plans:
        found = _as_sound_as(clean, steering, other)
        if found is not None and found.fault and found.run.is_own_fault:
            return found
    return clean


def _as_sound_as(base: Settled, steering: Steering, plan: ShapelessPlan, detour: Line | None = None) -> Settled | None:
    """Settings that need a further test overruled, or break further statements, are none that a user can choose."""
    with contextlib.suppress(Unplannable):
        run = steering.arrive(plan, detour)
        if not run.missed and not run.unowned and run.plan.forced == plan.forced:
            found = steering.settle(run)
            breaks_more = len(found.run.failures) > len(base.run.failures) or found.run.broken - base.run.broken
            if not breaks_more and not found.run.crash:
                return found
    return None


def _assignments(steering: Steering, run: Rehearsal) -> list[Settled]:
    """For optimizers built out of sight: every way to share the unknown networks that gives each a gradient."""
    optimizers, callees = run.unowned, run.callees
    names = ", ".join(f"`{name}`" for name in optimizers)
    unknown = Unplannable(f"the source does not show which networks are trained by {names}")
    if len(optimizers) ** len(callees) > 10 * _MOST_ASSIGNMENTS or (len(optimizers) > 1 and run.parameters):
        raise unknown
    found = []
    for owner_of in itertools.product(optimizers, repeat=len(callees)):
        owners = {name: [callee for at, callee in enumerate(callees) if owner_of[at] == name] for name in optimizers}
        if len(optimizers) == 1 or all(owners.values()):
            arrived = steering.rehearse(replace(run.plan, owners=owners), "arrive")
            with contextlib.suppress(Unplannable):  # A backward that reaches nothing rules the assignment out.
                found.append(steering.settle(arrived))
    found = [each for each in found if len(each.run.fed) >= len(optimizers)]
    if not found or len(found) > _MOST_ASSIGNMENTS or len({bool(each.fault) for each in found}) > 1:
        raise unknown
    found[0].run.assume(f"each unknown network is trained by {'one of ' * (len(optimizers) > 1)}{names}")
    return found


def _other_scripts(steering: Steering, entries: list[ShapelessPlan]) -> list[Settled]:
    """Other scripts may pass the same function other networks and optimizers."""
    found = []
    for entry in [entry for entry in entries if not entry.scope][:_MOST_OTHER_SCRIPTS]:
        with contextlib.suppress(Unplannable):
            run = steering.rehearse(entry, "arrive")
            found += [] if run.missed or run.unowned else [steering.settle(run)]
    return [each for each in found if each.fault]


def _variants(steering: Steering, base: Settled, detours: dict[Line, list[Branch]]) -> Iterator[Settled]:
    """Other settings that reach the suspect through branches which `base` leaves out."""
    plan = replace(base.reopened, defaults=False, outer=None)
    ways: list[Line | None] = [None] if DEFAULTS in base.run.assumptions else []
    ways += [
        line
        for line, guards in detours.items()
        if not base.run.visits_of(line) and any(steering.test_of(guard) in base.run.outcomes for guard in guards)
    ]
    taken = _branches(base.run)
    budgets: dict[bool, Budget] = {}
    for line in ways:
        own = detours[line] if line else []
        guards = [*own, *(guard for guard in steering.guards if not any(_same_test(guard, each) for each in own))]
        aside = Steering(
            steering.sources, [*steering.targets, *filter(None, [line])], guards, steering.work, budgets, True
        )
        found = _as_sound_as(base, aside, plan, line)
        if found is not None and not _branches(found.run) <= taken:
            taken |= _branches(found.run)
            yield found


def _same_test(one: Branch, other: Branch) -> bool:
    return (one.file, one.line) == (other.file, other.line)


def _branches(run: Rehearsal) -> set[tuple[str, bool]]:
    return {(test, outcome) for test, seen in run.outcomes.items() for outcome in (False, True) if seen[outcome]}


def _assumptions(run: Rehearsal) -> tuple[str, ...]:
    # A setting that was read from a file is named by the whole call that read it.
    choices = {question.rpartition(").")[2]: answer for question, answer in run.plan.choices.items()}
    chosen = [f"`{question}` is {str(answer).lower()}" for question, answer in choices.items()]
    forced = [f"`{text_of(test)}` becomes {str(wanted).lower()}" for test, wanted in run.plan.forced.items()]
    options = [] if run.plan.defaults else ["options need not have their defaults"]
    options += ["nothing is trained here, so the values that are written were compared"] * run.plan.only_writes
    count = len(run.failures)
    skipped = [f"{count} statement{'s' * (count > 1)} that stand-ins cannot execute can be left out"] if count else []
    return (_ALWAYS_ASSUMED, *options, *chosen, *forced, *run.assumptions, *skipped)
