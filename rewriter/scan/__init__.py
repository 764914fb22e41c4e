"""Static analysis: finds suspects without running anything."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import NamedTuple

from rewriter.files.project import Project
from rewriter.results import Skipped
from rewriter.scan.allowance import allowance
from rewriter.scan.callers import callers
from rewriter.scan.suspect import Report, Site, Suspect
from rewriter.settings import Settings

__all__ = ["Scan", "scan"]

MOST_DOUBTFUL = 8
"""Each suspect that is not confident costs `fix` a run."""


class Scan(NamedTuple):
    suspects: tuple[Suspect, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    dropped: tuple[Suspect, ...] = ()
    """The doubtful ones past `MOST_DOUBTFUL`."""


def scan(project: Project, settings: Settings, *, from_callers: bool = True) -> Scan:
    """The suspects that touch `project.targets`, and the targets that could not be analysed."""
    reports = _reports(project, [*sorted(project.targets), *(callers(project) if from_callers else ())], settings)
    found = [
        suspect
        for _, report in sorted(reports.items())
        for suspect in report.suspects
        if any(at and at.file in project.targets for at in (suspect.site, suspect.changed, suspect.backward))
    ]
    skipped = [
        Skipped(project.display(name), report.problem)
        for name, report in sorted(reports.items())
        if report.problem is not None and name in project.targets
    ]
    confident, doubtful = _distinct(found)
    kept = sorted(confident + doubtful[:MOST_DOUBTFUL], key=lambda it: (it.site.file, it.site.line))
    return Scan(tuple(kept), tuple(skipped), tuple(doubtful[MOST_DOUBTFUL:]))


def _reports(project: Project, names: list[str], settings: Settings) -> dict[str, Report]:
    started = time.time_ns()
    allowed = allowance(project, names)
    cache = None
    if settings.cache and not project.unsaved:
        from rewriter.scan.cache import Cache

        cache = Cache(project, allowed)
    reports = {name: report for name in names if cache and (report := cache.get(name))}
    if missing := [name for name in names if name not in reports]:
        # Imported here so that a run served from the cache does not load the analysis.
        from rewriter.scan import workers

        fresh = workers.reports(project, missing, settings.jobs, allowed)
        if cache:
            cache.put(fresh, started)
        reports |= fresh
    return reports


def _distinct(suspects: Iterable[Suspect]) -> tuple[list[Suspect], list[Suspect]]:
    """One suspect per line: a confident one if there is any, and then the one that tells the fullest story."""
    best: dict[Site, Suspect] = {}
    for suspect in sorted(suspects, key=lambda it: (not it.confident, it.backward is None, it.saved is None)):
        best.setdefault(suspect.site, suspect)
    confident = [suspect for suspect in best.values() if suspect.confident]
    explained = {suspect.backward for suspect in confident if suspect.fault != "overwritten"} - {None}
    return confident, [it for it in best.values() if not it.confident and it.backward not in explained]
