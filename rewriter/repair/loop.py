"""`fix`: programs first, then the suspects that they did not reach."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from rewriter.config import ruff_undoes_repairs
from rewriter.crash.places import Crash
from rewriter.drivers.synthetic import Synthetic
from rewriter.files.project import Project
from rewriter.repair import preventive
from rewriter.repair.logged import LogSearch
from rewriter.repair.overlap import overlapping
from rewriter.repair.programs import FirstRun, FirstRuns, Planned, in_turn
from rewriter.repair.session import RepairSession
from rewriter.repair.suspects import lines_of, pursue
from rewriter.repair.sweep import Sweep
from rewriter.reports.suspects import wanted
from rewriter.reports.wording import Gap
from rewriter.results import Choice, Finding, Skipped
from rewriter.sandbox.pool import Pool
from rewriter.scan.suspect import Suspect
from rewriter.verifier.faults import faults
from rewriter.verifier.gradients import compared_streams

BEST_FIRST = ("fixable", "unsafe", "unrepaired", "unreproduced", "unreached")


@dataclass(frozen=True)
class Repairs:
    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    ran: tuple[str, ...] = ()
    edits: dict[str, str] = field(default_factory=dict)
    """The new text of each file that may be written."""
    groups: tuple[tuple[tuple[str, ...], tuple[int, ...]], ...] = ()
    """Files that were verified together, and the findings that they repair."""
    loaded: frozenset[str] = frozenset()
    """The files that the programs imported, those that the settings exclude among them."""


def run(
    project: Project,
    planned: Sequence[Planned],
    suspects: Sequence[Suspect],
    pool: Pool,
    progress: Callable[[str], None],
    review: Callable[[Finding], Choice] | None,
    crash: Crash | None = None,
    dropped: Sequence[Suspect] = (),
) -> Repairs:
    watch = {line for suspect in suspects for line in lines_of(suspect)}
    synthetic = Synthetic(project, pool)
    if not pool.settings.run:
        synthetic.study(suspects)  # while the interpreter imports torch
    outcomes = FirstRuns(project, pool, watch, progress, may_be_brief=True).of(planned)
    skipped = tuple(
        Skipped(outcome.planned.name, f"as a script, {outcome.problem}" if outcome.planned.imports else outcome.problem)
        for outcome in outcomes
        if outcome.problem
    )
    if skipped and pool.settings.run:
        return Repairs(skipped=unusable(skipped))
    groups = in_turn([outcome for outcome in outcomes if outcome.problem is None])
    protect = ruff_undoes_repairs(project.root)
    total = RepairSession(project, pool, progress, review, protect)
    ran: list[str] = []
    if review is not None:
        ran += [line for group in groups for line in _repair_group(total, group)]
    else:
        sessions = [RepairSession(project, pool, progress, None, protect) for _ in groups]
        ran += [line for lines in pool.map(_repair_group, sessions, groups) for line in lines]
        for session in sessions:
            total.texts |= session.texts
            total.findings += session.findings
            total.explained |= session.explained
            total.witnesses |= session.witnesses
            total.loaded |= session.loaded
    sweep = Sweep(total, synthetic, outcomes)
    search = crash and LogSearch(crash, total, synthetic)
    if search:
        known = [*suspects, *dropped]
        sweep.go_further()
        suspects = [*suspects, *wanted(project, search.follow([*known, *sweep.beyond(known)], outcomes), pool.settings)]
        ran += search.doubts
    pursue(total, synthetic, suspects, outcomes, sweep.begin)
    ran += sweep.follow(suspects)
    skipped += search.report_a_miss() if search else ()
    if total.doubtful:
        ran.append(Gap(f"Could not be run, and may well be harmless: {', '.join(total.doubtful)}. --verbose says why"))
    kept = _best(total.findings)
    if any(finding.status != "unreproduced" for finding, _ in kept):
        ran = [re.sub(r"^No fault in", "Nothing went wrong in", line) for line in ran]
    loaded = frozenset(name for outcome in outcomes if outcome.revision for name in outcome.revision.plain.files)
    findings = tuple(finding for finding, _ in kept)
    return Repairs(findings, skipped, tuple(ran), total.texts, _written_together(kept), loaded)


def unusable(commands: Iterable[Skipped]) -> tuple[Skipped, ...]:
    """The user chose the evidence, so nothing weaker takes the place of a command that cannot be used."""
    ending = "Without this command, nothing is repaired"
    return tuple(Skipped(item.path, f"{item.reason.rstrip('.')}. {ending}") for item in commands)


def _repair_group(session: RepairSession, group: Sequence[FirstRun]) -> list[str]:
    ran = []
    for outcome in group:
        assert outcome.revision is not None
        session.call_as_witness(outcome.driver, outcome.revision)
    for outcome in group:
        if session.has_quit:
            break
        assert outcome.revision is not None
        revision = session.current(outcome.driver) if session.texts else outcome.revision
        if faults(revision):
            session.repair(outcome.driver, revision)
        elif not faults(outcome.revision):
            ran.append(_without_fault(outcome))
    for outcome in group if session.pool.settings.all_inplace else ():
        if outcome.driver in session.witnesses and not faults(session.current(outcome.driver)):
            ran += preventive.migrate(session, outcome.driver)
    return ran


def _without_fault(outcome: FirstRun) -> str:
    assert outcome.revision is not None
    trace = outcome.revision.traced()
    updates = sum(len(stream.steps) for stream in compared_streams(outcome.revision.plain).values())
    line = f"No fault in {updates} update{'s' * (updates != 1)} of {outcome.driver.label}"
    if longer := outcome.revision.searched:
        ending = "until time ran out; raise --timeout to look further" if longer.stopped else "to its end"
        line += f", and no such error in the {longer.backwards} backwards {ending}"
    if trace.unsupported:
        return f"{line}; it uses {trace.unsupported[0][0]}, under which silent faults cannot be seen"
    return line if trace.failure is None else f"{line}; its trace ended early, so silent faults may be unseen"


def _best(found: Iterable[tuple[Finding, frozenset[str]]]) -> list[tuple[Finding, frozenset[str]]]:
    """Several drivers may meet one fault. Keep every accepted repair, and otherwise the best outcome for a line."""
    kept, seen = [], set[object]()
    for finding, files in sorted(found, key=lambda item: (not item[1], BEST_FIRST.index(item[0].status))):
        if files or (finding.path, finding.cell, finding.line) not in seen:
            kept.append((finding, files))
            seen.add((finding.path, finding.cell, finding.line))
            seen.update((place.path, place.cell, place.line) for place in finding.related if place.role == "changed")
    return kept


def _written_together(
    kept: Sequence[tuple[Finding, frozenset[str]]],
) -> tuple[tuple[tuple[str, ...], tuple[int, ...]], ...]:
    groups = overlapping((files, index) for index, (_, files) in enumerate(kept) if files)
    return tuple((tuple(sorted(files)), tuple(indexes)) for files, indexes in sorted(groups, key=lambda g: min(g[0])))
