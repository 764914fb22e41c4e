"""Tries to reproduce, with the weaker drivers, the suspects that no program reached."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rewriter.drivers import stand_ins, unit
from rewriter.drivers.driver import Blocked, Driver
from rewriter.drivers.training import IN_TRAINING
from rewriter.files.project import Project
from rewriter.repair.findings import Locator
from rewriter.repair.ledger import Ledger
from rewriter.repair.programs import Outcome, problem_with
from rewriter.reports.suspects import as_finding
from rewriter.results import STRONGEST_FIRST, Evidence, Status
from rewriter.sandbox.pool import Pool
from rewriter.sandbox.run import Line
from rewriter.scan.suspect import Suspect
from rewriter.verifier.faults import faults
from rewriter.verifier.version import Version

HOW_TO_RUN = """Give a command that trains this code; a few lines with random data will do:
 rewriter fix --run 'python driver.py'"""
MOST_DRIVERS = 6


def lines_of(suspect: Suspect) -> set[Line]:
    return {(site.file, site.line) for site in (suspect.site, suspect.saved, suspect.changed) if site is not None}


def pursue(ledger: Ledger, suspects: Sequence[Suspect], outcomes: Sequence[Outcome]) -> None:
    deadline = math.inf  # for the doubtful ones, which come last
    for suspect in sorted(suspects, key=lambda suspect: not suspect.confident):
        if not suspect.confident:
            deadline = min(deadline, time.monotonic() + 2 * ledger.pool.settings.timeout)
        if ledger.has_quit or time.monotonic() > deadline or lines_of(suspect) <= ledger.explained:
            continue
        ran = next((outcome for outcome in outcomes if _reaches(outcome, suspect)), None)
        if ran is None:
            _drive(ledger, suspect, outcomes)
        else:
            reason = (
                f"{ran.driver.label} ran these lines, and nothing failed there. Other options or data may still fail."
            )
            _give_up(ledger, suspect, "unreproduced", reason, "program")


def _reaches(outcome: Outcome, suspect: Suspect) -> bool:
    if outcome.problem is not None or outcome.version is None:
        return False
    trace = outcome.version.traced()
    return trace.failure is None and lines_of(suspect) <= trace.reached and not (trace.unjudged and trace.hazards)


def _ends_well(outcome: Outcome, suspect: Suspect) -> bool:
    """Whether a program that uses the suspect's file, or that the user named, ran to its end without a fault."""
    if outcome.problem is not None or outcome.version is None:
        return False
    plain = outcome.version.plain
    is_about_it = outcome.planned.imports is None or suspect.site.file in plain.files
    return is_about_it and not plain.stopped and not faults(outcome.version)


def _drive(ledger: Ledger, suspect: Suspect, outcomes: Sequence[Outcome]) -> None:
    project = ledger.project
    ledger.progress(f"Building a driver for {project.display(suspect.site.file)}:{suspect.site.line}")
    blockers = [
        f"{o.planned.name}: {o.problem}"
        for o in outcomes
        if o.problem and suspect.site.file in (o.planned.imports or ())
    ][:1]
    worked = next((outcome for outcome in outcomes if _ends_well(outcome, suspect)), None)
    clean: Driver | None = None
    is_reproduced = is_kept = False
    for number, driver in enumerate(weaker_drivers(project, suspect, ledger.pool)):
        if isinstance(driver, Blocked):
            blockers.append(driver.reason)
            continue
        if is_kept and (driver.evidence == "unit" or driver.latent or driver.program.payload["scope"]):
            continue
        if worked is not None:
            guess = f"it runs otherwise than in {worked.driver.label}, which ended without a fault"
            driver = replace(driver, latent=driver.latent or (guess,))
        version = Version(ledger.pool, project, driver.program, ledger.texts)
        if problem := problem_with(version):
            blockers.append(f"{driver.label}: {problem}")
        elif any(Locator(version).lines(hazard) & lines_of(suspect) for hazard in faults(version)):
            # Weaker evidence may not overrule a verdict on stronger.
            if (
                is_reproduced
                and not is_kept
                and driver.evidence == "stand-ins"
                and lines_of(suspect) & ledger.explained
            ):
                return
            is_reproduced = True
            if ledger.repair(driver, version):
                # A write that stays may also spoil what a caller saved, which only the project's scripts can show.
                is_kept = driver.evidence == "unit" and ledger.findings[-1][0].rule == "clone-saved"
                if not is_kept or not ledger.findings[-1][1]:
                    return
        else:
            clean = clean or driver
        if number >= MOST_DRIVERS:
            break
    if is_reproduced:
        return
    if clean is not None:
        reason = f"It did not fail in {clean.label}, which proves nothing about real use. {HOW_TO_RUN}"
        _give_up(ledger, suspect, "unreproduced", reason, clean.evidence)
    else:
        if ledger.pool.settings.min_evidence != STRONGEST_FIRST[-1]:
            blockers.append(f"--min-evidence {ledger.pool.settings.min_evidence} rules out weaker drivers")
        causes = [f" {blocker}" for blocker in dict.fromkeys(blockers)]
        _give_up(ledger, suspect, "unreached", "\n".join(["No run reached these lines.", *causes, HOW_TO_RUN]), None)


def weaker_drivers(project: Project, suspect: Suspect, pool: Pool) -> Iterator[Driver | Blocked]:
    allowed = STRONGEST_FIRST[: STRONGEST_FIRST.index(pool.settings.min_evidence) + 1]
    if "unit" not in allowed:
        return
    units = list(unit.drivers(project, suspect, pool.any()))
    if unit.INFERENCE_ONLY in units:  # stand-ins would train it, and invent a fault
        yield unit.INFERENCE_ONLY
        return
    if "stand-ins" not in allowed and not any(isinstance(driver, Driver) for driver in units):
        yield from units
        return
    rehearsed = stand_ins.rehearse(project, suspect, pool.any())
    found = [_as_used(driver, rehearsed) if isinstance(driver, Driver) else driver for driver in units]
    # A caller that really ran overrules what stand-ins assumed of the inputs.
    ran = [driver.program.payload["function"] for driver in units if isinstance(driver, Driver)]
    if "stand-ins" in allowed and not (rehearsed.fed and ran and rehearsed.fed not in ran):
        last = rehearsed.driver
        if isinstance(last, Driver) and not last.latent and not last.program.payload["trains"]:
            # It builds the class on its own, as the unit does, but knows less of the project's arguments.
            last = replace(last, latent=next((driver.latent for driver in found if isinstance(driver, Driver)), ()))
        found.append(last)
    yield from sorted(found, key=lambda driver: isinstance(driver, Driver) and bool(driver.latent))


def _as_used(driver: Driver, rehearsed: stand_ins.Rehearsed) -> Driver | Blocked:
    """A unit knows what torch does with the code. The project's scripts, on stand-ins, know what is asked of it."""
    latent = driver.latent
    match rehearsed.use:
        case "failing":
            latent = ()
        case "trained":
            latent = tuple(guess for guess in latent if not guess.endswith(IN_TRAINING))
        case "seems idle":
            latent = latent or ("a gradient flows through these lines",)
        case "idle":
            return Blocked("the project's scripts run these lines only where no gradient flows")
    return replace(driver, latent=latent or rehearsed.shared)


def _give_up(ledger: Ledger, suspect: Suspect, status: Status, reason: str, evidence: Evidence | None) -> None:
    if suspect.confident and not lines_of(suspect) & ledger.explained:
        finding = replace(as_finding(ledger.project, suspect), status=status, reason=reason, evidence=evidence)
        ledger.findings.append((finding, frozenset()))
