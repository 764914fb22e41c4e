"""Looks for the fault behind a traceback. Made-up inputs that raise the logged error have not made it up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rewriter.crash.leads import LoggedJob
from rewriter.crash.places import Crash
from rewriter.drivers.synthetic import Synthetic
from rewriter.protocol.driver import Driver
from rewriter.protocol.hazard import Hazard
from rewriter.protocol.report import Line
from rewriter.repair.findings import Locator
from rewriter.repair.overlap import overlapping
from rewriter.repair.programs import FirstRun, problem_with
from rewriter.repair.session import RepairSession
from rewriter.repair.suspects import HOW_TO_RUN, drive, lines_of
from rewriter.reports.suspects import as_finding, finding_at, place_at
from rewriter.reports.wording import count, where
from rewriter.results import Role, Skipped
from rewriter.scan.suspect import Suspect
from rewriter.tables.errors import signature
from rewriter.verifier.faults import autograd_error, faults
from rewriter.verifier.revision import ProgramRevision

MOST_LEADS = 16
"""Each costs a search for a driver."""
ANOMALY_MODE = "A log under `torch.autograd.set_detect_anomaly(True)` would name where the tensor was saved."


@dataclass(frozen=True)
class Match:
    suspect: Suspect
    drivers: list[Driver]
    causes: frozenset[Line]
    """The lines that change a tensor, or else the backwards. Two matches that share one are one fault."""


class LogSearch:
    def __init__(self, crash: Crash, session: RepairSession, synthetic: Synthetic) -> None:
        self._crash = crash
        self._session = session
        self._synthetic = synthetic
        self._job = LoggedJob(crash, session.project)
        self._is_found = False
        self._leads: list[Suspect] = []
        self.doubts: list[str] = []

    def follow(self, suspects: Sequence[Suspect], outcomes: Sequence[FirstRun]) -> list[Suspect]:
        """Repair the fault, unless a program has met it. Returns possible causes that the log does not settle."""
        revisions = [outcome.revision for outcome in outcomes if outcome.revision and not outcome.problem]
        self._is_found = any(map(self._fitting, revisions))
        if self._is_found or self._session.has_quit:
            return []
        self._leads = self._job.leads(suspects)
        tried = self._leads[:MOST_LEADS]
        matches = self._matches(tried) or self._matches(replace(lead, is_fed=True) for lead in tried)
        used = [match for match in matches if self._is_in_use(match.suspect)]
        self._is_found = bool(used)
        rivals = [group[0].suspect for _, group in overlapping((match.causes, match) for match in used or matches)]
        if used and len(rivals) == 1:
            for match in used:
                if not (match.causes & self._session.explained or self._session.has_quit):
                    drivers = [replace(driver, latent=(), is_logged=True) for driver in match.drivers]
                    drive(self._session, match.suspect, drivers, ())
            return []
        if rivals:
            places = ", ".join(where(as_finding(self._session.project, suspect)) for suspect in rivals)
            doubt = "it does not tell them apart" if used else "nothing shows that its job uses that code"
            self.doubts.append(f"The traceback's error can be raised at {places}, but {doubt}")
            if used:
                self.doubts += self._advice()
        return rivals

    def _is_in_use(self, suspect: Suspect) -> bool:
        return self._crash.is_exact or (bool(self._crash.lines) and self._job.uses(suspect))

    def _matches(self, suspects: Iterable[Suspect]) -> list[Match]:
        return [match for suspect in suspects if (match := self._match(suspect))]

    def _match(self, suspect: Suspect) -> Match | None:
        """Once one driver has raised the error, any other that shows the same fault will serve too."""
        session, fault = self._session, set[Line]()
        session.progress(f"Looking for the error at {session.project.display(suspect.site.file)}:{suspect.site.line}")
        shown: list[tuple[Driver, set[Line]]] = []
        for driver in (each for each in self._synthetic.drivers(suspect) if isinstance(each, Driver)):
            revision = ProgramRevision(session.pool, session.project, driver.program, session.texts)
            if problem_with(revision) is None:
                locator = Locator(revision)
                stacks = (hazard.changed or hazard.backward for hazard in faults(revision))
                causes = {locator.line(stack[-1]) for stack in stacks if stack}
                shown.append((driver, causes))
                fitting = self._fitting(revision, driver)
                if any(lines & lines_of(suspect) for lines in fitting):
                    fault |= causes
        drivers = [driver for driver, causes in shown if causes and causes <= fault]
        return Match(suspect, drivers, frozenset(fault)) if drivers else None

    def _fitting(self, revision: ProgramRevision, driver: Driver | None = None) -> list[set[Line]]:
        """The lines of each hazard that could be the logged one."""
        error = autograd_error(revision.plain)
        raised = signature(error.message) if error else None
        if raised is None or raised.kind != self._crash.signature.kind:
            return []
        locator = Locator(revision)
        fitting = []
        for hazard in faults(revision):
            lines = locator.lines(hazard)
            producer: str | None = raised.producer
            if driver and driver.evidence == "stand-ins" and raised.producer:
                is_unseen = any(guess.about == "saving" for guess in driver.latent) and self._job.lacks_the_producer
                producer = self._crash.signature.producer if is_unseen else self._spelled(hazard, locator)
            if self._fits(hazard, lines, producer):
                fitting.append(lines)
        return fitting

    def _spelled(self, hazard: Hazard, locator: Locator) -> str | None:
        """The logged operation, if the line that saved its own result calls it. Stand-ins raise with other names."""
        places = filter(None, (locator.place("saved", save.stack) for save in hazard.saves if save.is_result))
        called = (name for place in places for name in re.findall(r"(\w+)\(", place.code))
        logged = self._crash.signature
        return logged.producer if logged.is_made_by(called) else None

    def _fits(self, hazard: Hazard, lines: set[Line], producer: str | None) -> bool:
        """A backward that a driver adds is on none of the project's lines."""
        crash, logged = self._crash, self._crash.signature
        if (hazard.backward or logged.is_refusal) and not lines.issuperset(crash.failed[-1:]):
            return False
        if logged.is_refusal or crash.saved:
            return lines.issuperset(crash.saved[-1:])
        if hazard.backward and (logged.kind == "freed" or (hazard.is_stale and logged.may_be_a_weight)):
            return True  # stand-in layers use their weights through other operations
        return bool(producer or hazard.backward) and producer == logged.producer

    def _advice(self) -> list[str]:
        return [] if self._crash.saved or self._crash.signature.is_refusal else [ANOMALY_MODE]

    def report_a_miss(self) -> tuple[Skipped, ...]:
        """The log proves that there was a fault, so a search that found none must not end as if all were well."""
        crash, session = self._crash, self._session
        if self._is_found or session.has_quit or session.explained.intersection(crash.failed[-1:]):
            return ()
        if not crash.lines:
            reason = "none of its lines is in these files, so it proves nothing about them. Is it this project's log?"
            return (Skipped("the traceback", reason),)
        role: Role = "changed" if crash.signature.is_refusal else "backward"
        places = [place_at(session.project, "saved", *line) for line in crash.saved[-1:]]
        places += [place_at(session.project, role, *line) for line in crash.failed[-1:]]
        tried = min(len(self._leads), MOST_LEADS)
        parts = [
            f"Made-up inputs did not show its cause, at {tried} of {count(len(self._leads), 'likely place')}."
            if tried
            else "No line of these files is a likely cause.",
            "It may lie in an installed package, or be repaired already.",
            *self._advice(),
            HOW_TO_RUN,
        ]
        rule = "detach-state" if crash.signature.kind == "freed" else "out-of-place"
        finding = finding_at(places[-1], rule, "The traceback's error was raised here.", "unreached", tuple(places))
        session.findings.append((replace(finding, reason=" ".join(parts)), frozenset()))
        return ()
