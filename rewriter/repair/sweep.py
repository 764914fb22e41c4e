"""Drives the code that no program ran and nothing suspected, and says how much of it that covered."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rewriter.drivers.synthetic import Synthetic
from rewriter.drivers.synthetic.survey import Survey, Surveyed
from rewriter.protocol.report import Line
from rewriter.repair.programs import FirstRun
from rewriter.repair.session import RepairSession
from rewriter.repair.suspects import pursue
from rewriter.reports.suspects import place_at, wanted
from rewriter.reports.wording import Gap, count, where
from rewriter.scan.suspect import Suspect

MOST_SUSPECTS = 8
MOST_NAMED = 3


class Sweep:
    def __init__(self, session: RepairSession, synthetic: Synthetic, outcomes: Sequence[FirstRun]) -> None:
        self._session = session
        self._synthetic = synthetic
        self._outcomes = outcomes
        ran = (outcome.revision.plain.files for outcome in outcomes if outcome.revision and not outcome.problem)
        files, settings = session.project.targets.difference(*ran), session.pool.settings
        is_wanted = files and not settings.run and settings.min_evidence != "program"
        self.begin = functools.cache(lambda: Survey(synthetic.planning, files) if is_wanted else None)

    @functools.cached_property
    def _survey(self) -> Survey | None:
        survey = None if self._session.has_quit else self.begin()
        if survey:
            self._session.progress("Training the rest on stand-ins")
        return survey

    def _surveyed(self) -> Surveyed:
        return self._survey.result() if self._survey else Surveyed()

    def go_further(self) -> None:
        if self._survey and not self._session.has_quit:
            self._survey.go_further()

    def beyond(self, known: Sequence[Suspect]) -> list[Suspect]:
        """What the run shows that is neither among the `known` suspects nor explained."""
        session, told = self._session, {(it.site, it.saved, it.backward) for it in known}
        return [
            it
            for it in wanted(session.project, self._surveyed().suspects, session.pool.settings)
            if it.site.file in session.project.targets and (it.site, it.saved, it.backward) not in told
            if (it.site.file, it.site.line) not in session.explained
        ]

    def follow(self, known: Sequence[Suspect]) -> list[str]:
        """Repairs what it can, and gives a line on what was covered."""
        fresh = self._pursued(known)
        left = fresh[MOST_SUSPECTS:]
        if not self._session.explained:  # no fault has shown yet, so a longer search is worth the wait
            self.go_further()
            left += self._pursued([*known, *fresh])[MOST_SUSPECTS:]
        surveyed = self._surveyed()
        trained, missed, problem = surveyed.trained, surveyed.missed, surveyed.problem
        total = len(trained) + len(missed)
        line = f"Stand-ins trained {len(trained)} of {count(total, 'place')} (backwards, forwards and writes)"
        line += self._listed("Not covered", missed)
        line += self._listed("Failed there, and not tried", [(it.site.file, it.site.line) for it in left])
        line += f". That run ended early: {problem}" if problem else ""
        return [line if trained else Gap(line)] if total else []

    def _pursued(self, known: Sequence[Suspect]) -> list[Suspect]:
        """All the new suspects, of which it has tried the first."""
        fresh = self.beyond(known)
        pursue(self._session, self._synthetic, fresh[:MOST_SUSPECTS], self._outcomes)
        return fresh

    def _listed(self, heading: str, lines: Sequence[Line]) -> str:
        places = [where(place_at(self._session.project, "changed", *line)) for line in lines[:MOST_NAMED]]
        more = f" and {len(lines) - MOST_NAMED} more" if len(lines) > MOST_NAMED else ""
        return f". {heading}: {', '.join(places)}{more}" if lines else ""
