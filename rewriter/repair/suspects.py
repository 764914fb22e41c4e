"""Tries to reproduce, with the weaker drivers, the suspects that no program reached."""

from __future__ import annotations

import functools
import logging
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace

from rewriter.drivers.synthetic import Synthetic
from rewriter.drivers.synthetic.skeleton import skeleton
from rewriter.protocol.driver import Blocked, Driver, Guess
from rewriter.protocol.report import Line
from rewriter.repair.findings import Locator
from rewriter.repair.programs import FirstRun, problem_with
from rewriter.repair.session import Attempt, RepairSession
from rewriter.reports.suspects import as_finding
from rewriter.reports.wording import where
from rewriter.results import STRONGEST_FIRST, Evidence, Status
from rewriter.scan.suspect import Suspect
from rewriter.tables import naming
from rewriter.verifier.faults import faults
from rewriter.verifier.revision import ProgramRevision

_log = logging.getLogger(__name__)
HOW_TO_RUN = """Give a command that trains this code; a few lines with random data will do:
 rewriter fix --run 'python driver.py'"""


def lines_of(suspect: Suspect) -> set[Line]:
    return {(site.file, site.line) for site in (suspect.site, suspect.saved, suspect.changed) if site is not None}


def pursue(
    session: RepairSession,
    synthetic: Synthetic,
    suspects: Sequence[Suspect],
    outcomes: Sequence[FirstRun],
    begin_other_work: Callable[[], object] = list,
) -> None:
    """The other work queues behind the suspects' planners, and so fills the cores that a verification leaves idle."""
    suspects = sorted(suspects, key=lambda suspect: not suspect.confident)
    left = (suspect for suspect in suspects if not lines_of(suspect) <= session.explained)
    synthetic.prepare([suspect for suspect in left if _is_open(suspect, outcomes)])
    begin_other_work()
    for suspect in suspects:
        if session.has_quit or lines_of(suspect) <= session.explained:
            continue
        if _is_open(suspect, outcomes):
            session.progress(f"Building a driver for {session.project.display(suspect.site.file)}:{suspect.site.line}")
            outline = functools.partial(skeleton, synthetic.planning.model(suspect.site.file).index, suspect)
            drive(session, suspect, synthetic.drivers(suspect), outcomes, outline)
            is_repaired = session.texts and lines_of(suspect) & session.explained
            for driver in synthetic.in_other_callers(suspect, session.edited_lines) if is_repaired else ():
                drive(session, suspect, [driver], outcomes)
        else:
            _report_clean_run(session, suspect, outcomes)


def _is_open(suspect: Suspect, outcomes: Sequence[FirstRun]) -> bool:
    """No program has run its lines, or one that could not run may use them with other options."""
    return not any(_reaches(it, suspect) for it in outcomes) or (suspect.confident and bool(_failed(suspect, outcomes)))


def _failed(suspect: Suspect, outcomes: Sequence[FirstRun]) -> list[FirstRun]:
    return [it for it in outcomes if it.problem and suspect.site.file in (it.planned.imports or ())]


def _report_clean_run(session: RepairSession, suspect: Suspect, outcomes: Sequence[FirstRun]) -> bool:
    if ran := next((outcome for outcome in outcomes if _reaches(outcome, suspect)), None):
        reason = f"{ran.driver.label} ran these lines, and nothing failed there. Other options or data may still fail."
        _give_up(session, suspect, "unreproduced", reason, "program")
    return ran is not None


def _reaches(outcome: FirstRun, suspect: Suspect) -> bool:
    if outcome.problem is not None or outcome.revision is None:
        return False
    trace = outcome.revision.traced()
    return trace.failure is None and lines_of(suspect) <= trace.reached and not (trace.unsupported and trace.hazards)


def _ends_well(outcome: FirstRun, suspect: Suspect) -> bool:
    """Whether a program that uses the suspect's file, or that the user named, ran to its end without a fault."""
    if outcome.problem is not None or outcome.revision is None:
        return False
    plain = outcome.revision.plain
    is_about_it = outcome.planned.imports is None or suspect.site.file in plain.files
    return is_about_it and not plain.stopped and not faults(outcome.revision)


def drive(
    session: RepairSession,
    suspect: Suspect,
    drivers: Sequence[Driver | Blocked],
    outcomes: Sequence[FirstRun],
    outline: Callable[[], Sequence[str]] = list,
) -> None:
    blockers = [f"{o.planned.name}: {o.problem}" for o in _failed(suspect, outcomes)][:1]
    worked = next((it for it in outcomes if _ends_well(it, suspect) or _reaches(it, suspect)), None)
    clean: Driver | None = None
    earlier: Attempt | None = None
    for driver in drivers:
        if isinstance(driver, Blocked):
            blockers.append(driver.reason)
            continue
        if earlier and not _may_follow(driver, earlier):
            return
        if worked is not None:
            how = "ended without a fault" if _ends_well(worked, suspect) else "showed no fault"
            guess = Guess("calls", f"it runs otherwise than in {worked.driver.label}, which {how}")
            driver = replace(driver, latent=driver.latent or (guess,))
        if _may_be_provoked(session, suspect, driver) and not driver.is_logged:
            driver = replace(driver, latent=(*driver.latent, Guess("calls", "the test does not expect the error")))
        if session.pool.settings.run:
            why = "The command that you gave does not reach these lines, so they were run on made-up inputs"
            driver = replace(driver, assumptions=(why, *driver.assumptions))
        revision = ProgramRevision(session.pool, session.project, driver.program, session.texts)
        revision.trace_ahead()
        if problem := problem_with(revision):
            blockers.append(f"{driver.label}: {problem}")
        elif any(Locator(revision).lines(hazard) & lines_of(suspect) for hazard in faults(revision)):
            earlier = session.repair(driver, revision)
        elif not faults(revision) and session.credit(revision, lines_of(suspect)):
            return
        else:
            clean = clean or driver
    if earlier or _report_clean_run(session, suspect, outcomes):
        return
    if clean is not None:
        reason = f"It did not fail in {clean.label}, which proves nothing about real use. {HOW_TO_RUN}"
        _give_up(session, suspect, "unreproduced", reason, clean.evidence)
    else:
        if session.pool.settings.min_evidence != STRONGEST_FIRST[-1]:
            blockers.append(f"--min-evidence {session.pool.settings.min_evidence} rules out weaker drivers")
        causes = [f" {blocker}" for blocker in dict.fromkeys(blockers)]
        lines = [f" {line}" for line in outline()]
        advice = [HOW_TO_RUN, *["To start you off, with `...` to fill in:"] * bool(lines), *lines]
        _give_up(session, suspect, "unreached", "\n".join(["No run reached these lines.", *causes, *advice]), None)


def _may_be_provoked(session: RepairSession, suspect: Suspect, driver: Driver) -> bool:
    """A test may commit the fault on purpose. Only a real run of it would tell."""
    files = (driver.file, *(site.file for site in (suspect.backward, *suspect.via) if site))
    tests = (file for file in files if naming.TEST_FILE.fullmatch(posixpath.basename(file)))
    return any(naming.EXPECTS_AN_ERROR.search(session.project.text_or_nothing(test)) for test in tests)


def _may_follow(driver: Driver, earlier: Attempt) -> bool:
    """Whether a second driver is of use, once the first has reproduced the fault."""
    if earlier.solution is None:  # weaker evidence may not overrule a verdict on stronger
        return driver.evidence == "unit" or not earlier.is_judged
    # A write that stays may also spoil what a caller saved, which only the project's scripts can show.
    is_kept = earlier.is_accepted and earlier.solution.edits[-1].codemod.name == "clone-saved"
    return is_kept and not driver.function and not driver.latent


def _give_up(session: RepairSession, suspect: Suspect, status: Status, reason: str, evidence: Evidence | None) -> None:
    if not lines_of(suspect) & session.explained:
        finding = replace(as_finding(session.project, suspect), status=status, reason=reason, evidence=evidence)
        if suspect.confident:
            session.findings.append((finding, frozenset()))
        elif status == "unreached":
            _log.debug("%s: %s", where(finding), reason)
            session.doubtful.append(where(finding))
