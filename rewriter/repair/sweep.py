"""Drives the code that no program ran and nothing suspected, and says how much of it that covered."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter.drivers.synthetic import Synthetic
from rewriter.drivers.synthetic.survey import Survey, Surveyed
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
        self._survey = Survey(synthetic.planning, files) if is_wanted else None

    def follow(self, known: Sequence[Suspect]) -> list[str]:
        """Repairs what the run shows beyond the `known` suspects. Gives a line on what was covered."""
        session = self._session
        if self._survey is None or session.has_quit:
            return []
        session.progress("Training the rest on stand-ins")
        surveyed = self._survey.result()
        tried = {(it.site, it.saved, it.backward) for it in known}
        fresh = [
            it
            for it in wanted(session.project, surveyed.suspects, session.pool.settings)
            if (it.site.file, it.site.line) not in session.explained and (it.site, it.saved, it.backward) not in tried
        ]
        pursue(session, self._synthetic, fresh[:MOST_SUSPECTS], self._outcomes)
        return self._coverage(surveyed)

    def _coverage(self, surveyed: Surveyed) -> list[str]:
        total = len(surveyed.trained) + len(surveyed.missed)
        places = [where(place_at(self._session.project, "changed", *line)) for line in surveyed.missed[:MOST_NAMED]]
        parts = [
            f"Stand-ins trained {len(surveyed.trained)} of {count(total, 'place')} (backwards, forwards and writes)",
            f"Not covered: {', '.join(places)}{', ...' * (len(surveyed.missed) > MOST_NAMED)}" if places else "",
            f"That run ended early: {surveyed.problem}" if surveyed.problem else "",
        ]
        line = ". ".join(filter(None, parts))
        return [line if surveyed.trained else Gap(line)] if total else []
