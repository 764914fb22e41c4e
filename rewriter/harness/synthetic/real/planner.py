"""Finds a plan for a suspect: for the code around it, then for its callers, as far out as they can be built."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

from ....protocol.codec import decode
from ....protocol.driver import Answer, Blocked, Driver
from ....protocol.real import RealBrief, RealPlan, Subject
from ....protocol.request import Program
from ..budget import Budget, spent
from . import wording
from .doubts import Doubts
from .exercise import prepare
from .guesses import Guesses
from .replay import STEPPED_ELEMENTS
from .search import AFFORDABLE, CHEAP, ArgumentSearch, Goal
from .trial import Bench, Trial

MOST_UPDATES, FEWEST_UPDATES = 20, 3
REPLAY_SECONDS = 0.15
DOUBTING = 4.0
"""The work for trying the guesses at their harmless settings."""


@dataclass(frozen=True)
class Reproduction:
    subject: Subject
    trial: Trial


def main(payload: object) -> Answer:
    warnings.simplefilter("ignore")
    search = CallerSearch(decode(RealBrief, payload))
    attempts = search.outward()
    chosen = search.choose(attempts)
    return search.finish(chosen) if chosen else Answer(None, search.obstacle(attempts), spent())


class CallerSearch:
    def __init__(self, brief: RealBrief) -> None:
        self.brief = brief
        self.loader, self.notes = prepare()
        self.subjects = [subject for level in brief.levels for subject in level]
        self.bench = Bench(self.loader, [(subject.file, subject.function) for subject in self.subjects])
        self.goal = Goal(brief)
        self.budget = Budget(brief.work)

    def outward(self) -> list[Reproduction]:
        attempts: list[Reproduction] = []
        for depth, level in enumerate(self.brief.levels):
            found = [attempt.trial for attempt in attempts if self._reproduces(attempt.trial)]
            # A write that stays inside the subject cannot matter to its callers, which are then worth little time.
            settled = bool(found) and not self._escapes(found[-1])
            reached = False
            for subject in level[: 2 if settled else None]:
                if not self.budget.left:
                    return attempts
                work = min(self.budget.left, self.brief.work / (16 if settled else 3 if depth else 2))
                try:
                    trial = self._attempt(subject, work, settled=settled)
                except Exception:
                    if not attempts:
                        raise
                    continue  # A caller that cannot even be imported must not cost what was found inside it.
                attempts.append(Reproduction(subject, trial))
                reached = self._reproduces(trial)
                if reached:
                    break
            if (found and not reached) or (settled and attempts[-1].trial.cost > CHEAP):
                break
            ran = [attempt.subject.level for attempt in attempts if attempt.trial.failure is None]
            if depth - max(ran, default=-1) > 1:
                break
        return attempts

    def _reproduces(self, trial: Trial) -> bool:
        return trial.failure is None and self.goal.reproduced(trial)

    def _escapes(self, trial: Trial) -> bool:
        return any((file, name) == (trial.plan.file, trial.plan.function) for file, name, _ in trial.written_arguments)

    def _attempt(self, subject: Subject, work: float, *, settled: bool) -> Trial:
        for file, _ in [(subject.file, ""), *subject.makers[:1]]:
            self.loader.module(file)
        over_updates = self.brief.fault == "derived-once"
        plan = RealPlan(
            file=subject.file,
            function=subject.function,
            choices={},
            computed=subject.computed,
            threaded=subject.threaded,
            untrained=subject.untrained,
            updates=2 if over_updates else 1,
            keep_state=over_updates,
            train_parameters=self.brief.fault == "leaf-write",
        )
        search = self._search(subject, work, 15 if settled else 120)
        search.overdraft = 0 if settled else search.overdraft
        best = search.find(plan, repeated=subject.is_repeated or bool(subject.threaded))
        if best.failure or (best.cost > AFFORDABLE and self._reproduces(best)):
            for trial in sorted(search.partial, key=lambda t: (t.cost > AFFORDABLE, -len(t.lines), t.cost))[:2]:
                assert trial.failure is not None
                if not settled and self._reproduces(cut := search.run(replace(trial.plan, stop=trial.failure.stop))):
                    return cut
        return best

    def choose(self, attempts: list[Reproduction]) -> Reproduction | None:
        """The outermost that shows the fault; or, for a silent one, the outermost that runs the suspect."""
        ran = [a for a in attempts if a.trial.failure is None and self.goal.reached(a.trial)]
        failing = [attempt for attempt in ran if self.goal.reproduced(attempt.trial)]
        if not failing:
            return max(reversed(ran), key=lambda attempt: attempt.trial.cost <= CHEAP, default=None)
        chosen = failing[-1]
        for inner in reversed(failing[:-1]):
            if chosen.trial.cost > AFFORDABLE and not self._escapes(inner.trial):
                chosen = inner
        # Real callers overrule what was assumed about them.
        callers = [a for a in attempts if a.subject.level == chosen.subject.level + 1]
        alike = [caller for caller in callers if caller in ran and caller.trial.plan.calls >= chosen.trial.plan.calls]
        if callers and len(alike) == len(callers) and self._rests_on_assumption(chosen):
            return callers[0]
        return chosen if chosen.subject.is_called else self._without_side_results(chosen)

    def _without_side_results(self, attempt: Reproduction) -> Reproduction:
        """With no caller to go by, a fault that only spoils a later result may only spoil a figure for the log."""
        plan = replace(attempt.trial.plan, untrained=list(range(1, 20)))
        trial = self._search(attempt.subject, 1, 0).run(plan)
        return attempt if trial.failure or self.goal.reproduced(trial) else Reproduction(attempt.subject, trial)

    def _rests_on_assumption(self, attempt: Reproduction) -> bool:
        plain = replace(attempt.trial.plan, computed=[], calls=1)
        return not self._reproduces(self._search(attempt.subject, 1, 0).run(plain))

    def _search(self, subject: Subject, work: float, patience: int) -> ArgumentSearch:
        return ArgumentSearch(self.bench, Guesses(self.loader, self.brief.hints, subject), self.goal, work, patience)

    def finish(self, attempt: Reproduction) -> Answer:
        trial = attempt.trial
        readers = {(s.file, s.function, name): sites for s in self.subjects for name, sites in s.readers.items()}

        def unseen_reader(argument: tuple[str, str, str]) -> bool:
            sites = readers.get(argument, [])
            if sites is None:
                return argument[:2] == (trial.plan.file, trial.plan.function)
            return not trial.lines.issuperset(sites)

        overwrites = self.brief.fault != "leaf-write" and not trial.plan.keep_state
        plan = replace(
            trial.plan,
            updates=max(FEWEST_UPDATES, min(MOST_UPDATES, int(REPLAY_SECONDS / (trial.cost + 1e-9)))),
            read_arguments=sorted(filter(unseen_reader, trial.written_arguments)) if overwrites else [],
            read_state=trial.written_state if overwrites else [],
        )
        doubts = Doubts(self._search(attempt.subject, DOUBTING, 0), trial, attempt.subject)
        latent = tuple(doubts)
        variants = (replace(plan, choices=each.choices, updates=FEWEST_UPDATES) for each in doubts.variants)
        unseen_save = None if self.brief.saved in trial.lines else self.brief.saved
        driver = Driver(
            "unit",
            wording.label(plan),
            Program("call", "real.replay", payload=plan),
            wording.assumptions(plan, self.notes, unseen_save, is_partly_compared=trial.size > STEPPED_ELEMENTS),
            variants=tuple(Program("call", "real.replay", payload=each) for each in variants),
            latent=latent,
            file=plan.file,
            function=plan.function,
        )
        reached, faulty = frozenset(trial.lines_in_calls), frozenset(trial.faults)
        return Answer(driver, None, spent(), reached=reached, faulty=faulty, frozen=tuple(doubts.frozen))

    def obstacle(self, attempts: list[Reproduction]) -> Blocked:
        ran = [attempt for attempt in attempts if not attempt.trial.failure]
        reached = [attempt for attempt in ran if self.brief.lines & attempt.trial.lines]
        if reached:
            return Blocked(f"{reached[0].subject.function} runs this line only with autograd switched off")
        function, failure = attempts[0].subject.function, attempts[0].trial.failure
        if failure is None:
            return Blocked(f"{function} ran, but no arguments were found that lead to this line")
        place = f" at {failure.place}" if failure.place else ""
        reason = f"no arguments were found on which {function} runs{place}: {failure.message}"
        return Blocked(reason, "unreached" if ran else "unbuilt")
