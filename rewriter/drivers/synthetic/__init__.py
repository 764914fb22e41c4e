"""Drivers on made-up inputs, for code that no program reaches. Each kind of tensor makes up for the other's gaps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from rewriter.drivers.synthetic.planning import Planning, share
from rewriter.drivers.synthetic.real import RealTensors
from rewriter.drivers.synthetic.shapeless import WORK, ShapelessTensors, plan_of
from rewriter.files.project import Project
from rewriter.protocol.driver import Answer, Blocked, Driver, Guess
from rewriter.protocol.report import Line
from rewriter.sandbox.pool import Pool
from rewriter.scan.suspect import Suspect

_STUDIED = 2
_IMITATED = Guess("saving", "the real code runs as it does on stand-ins")
"""The scan and stand-ins each simplify. One of them alone is not enough for an edit that nobody asked for."""


class Synthetic:
    def __init__(self, project: Project, pool: Pool) -> None:
        self.planning = Planning(project, pool)
        self._weakest = pool.settings.min_evidence
        self.real, self.shapeless = RealTensors(self.planning), ShapelessTensors(self.planning)
        self.drivers, self._rehearsed = functools.cache(self._drivers), functools.cache(self.shapeless.answer)

    def study(self, suspects: Sequence[Suspect]) -> None:
        """Reads up on the first few, for a caller that would otherwise wait."""
        for suspect in sorted(suspects, key=lambda it: not it.confident)[:_STUDIED]:
            self.real.study(suspect)
            self.shapeless.brief(suspect)

    def prepare(self, suspects: Sequence[Suspect]) -> None:
        """Shares out the work, and gives any free core something to do."""
        if self._weakest == "program":
            return
        self.shapeless.work = share(WORK, len(suspects))
        real = self.real.briefs(suspects)
        # One run often explains a function's other suspects too.
        firsts = {(suspect.site.file, suspect.site.scope): suspect for suspect in reversed(suspects)}
        for suspect in suspects:
            if suspect in real:
                self.planning.ask_ahead(real[suspect])
            if suspect in firsts.values():
                self.planning.ask_ahead(self.shapeless.brief(suspect))

    def in_other_callers(self, suspect: Suspect, edited: Callable[[], Set[Line]]) -> Iterator[Driver | Blocked]:
        return (_as_used(driver, self._rehearsed(suspect)) for driver in self.real.in_other_callers(suspect, edited))

    def _drivers(self, suspect: Suspect) -> list[Driver | Blocked]:
        """Those that the settings allow, with the ones that rest on a guess last."""
        if self._weakest == "program":
            return []
        unit = self.real.answer(suspect) or Answer(None, None, 0)
        # Stand-ins would train code that is only run for inference, and invent a fault.
        if (unit.blocked and unit.blocked.code == "inference") or (self._weakest == "unit" and not unit.driver):
            return [unit.blocked] if unit.blocked else []
        rehearsed = self._rehearsed(suspect)
        first = _as_used(unit.driver, rehearsed) if unit.driver else unit.blocked
        last = rehearsed.driver or rehearsed.blocked
        if isinstance(last, Driver) and unit.driver and unit.driver.function != last.function and _is_fed(last):
            last = None  # a caller that really ran overrules what stand-ins assumed of the inputs
        elif isinstance(last, Driver) and isinstance(first, Driver) and not last.latent and not plan_of(last).trains:
            # It builds the class on its own, as the unit does, but knows less of the project's arguments.
            last = replace(last, latent=first.latent)
        if isinstance(last, Driver) and suspect.is_sighted:
            story = {site and (site.file, site.line) for site in (suspect.changed, suspect.saved)}
            is_refuted = story <= unit.reached - unit.faulty and all(guess.about != "saving" for guess in last.latent)
            is_refuted = is_refuted and not self._writes_to_state(suspect)
            last = None if is_refuted else replace(last, latent=last.latent or (_IMITATED,))
        found = filter(None, (first, last if self._weakest == "stand-ins" else None))
        return sorted(found, key=lambda driver: isinstance(driver, Driver) and bool(driver.latent))

    def _writes_to_state(self, suspect: Suspect) -> bool:
        """Whether that is a fault depends on how often callers come before a backward, which a unit does not know."""
        site = suspect.changed or suspect.site
        return self.planning.project.source(site.file).text.split("\n")[site.line - 1].lstrip().startswith("self.")


def _is_fed(driver: Driver) -> bool:
    return any(guess.about == "inputs" for guess in driver.latent)


def _as_used(driver: Driver, rehearsed: Answer) -> Driver | Blocked:
    """A unit knows what torch does with the code. The project's scripts, on stand-ins, know what is asked of it."""
    latent = driver.latent
    match rehearsed.use:
        case "failing":
            driver, latent = replace(driver, variants=()), ()
        case "trained":
            latent = tuple(guess for guess in latent if guess.about != "training")
        case "seems idle":
            latent = latent or (Guess("training", "a gradient flows through these lines"),)
        case "idle":
            return Blocked("the project's scripts run these lines only where no gradient flows")
    return replace(driver, latent=latent or _shared(rehearsed.driver))


def _shared(script: Driver | None) -> tuple[Guess, ...]:
    """A script's guesses that hold for a unit too: what had to be switched on, and packages that may cut the graph."""
    if script is None or script.function:
        return ()
    is_steered = not plan_of(script).defaults or any(guess.about == "branch" for guess in script.latent)
    return tuple(guess for guess in script.latent if is_steered or guess.about == "graph")
