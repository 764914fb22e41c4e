"""The repair loop: trace, propose, verify. It returns texts and writes nothing.

Each entry point starts its interpreter before it imports the rest, so that torch loads meanwhile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rewriter import machine
from rewriter.drivers.command import from_command
from rewriter.drivers.entry_scripts import entry_scripts
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.results import Choice, Finding, Result, Verdict
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings

if TYPE_CHECKING:
    from rewriter.crash.places import Crash
    from rewriter.repair.loop import Repairs
    from rewriter.scan.suspect import Suspect

Progress = Callable[[str], None]
PROGRAMS_PER_CORE, SUSPECTS_PER_CORE = 4, 3  # fewer would not pay for loading their packages again
MOST_CORES = 8
MANY_FILES = 10


def repair(
    project: Project,
    scan: Callable[[], tuple[Sequence[Suspect], Sequence[Suspect]]],
    settings: Settings,
    *,
    progress: Progress | None = None,
    review: Callable[[Finding], Choice] | None = None,
    crash: Crash | None = None,
) -> Repairs:
    """`scan` gives the suspects, and others that are tried only as causes of the `crash`. It may be asked twice."""
    is_wanted = crash or settings.run or any("torch" in project.text_or_nothing(name) for name in project.targets)
    if not (is_wanted or scan()[0] or entry_scripts(project)):
        from rewriter.repair import loop

        return loop.Repairs()
    with Pool(project, settings) as pool:
        suspects, dropped = scan()
        from rewriter.repair import loop
        from rewriter.repair.programs import plan

        planned, skipped = plan(project, settings)
        if skipped:
            return loop.Repairs(skipped=loop.unusable(skipped))
        synthetic = 0 if settings.run else len(suspects) // SUSPECTS_PER_CORE + (len(project.targets) > MANY_FILES)
        jobs = max(len(planned) // PROGRAMS_PER_CORE, 1 + synthetic)
        pool.widen(min(jobs, settings.jobs or min(machine.cores(), MOST_CORES)))
        pool.report_to(progress or _quiet)
        return loop.run(project, planned, suspects, pool, progress or _quiet, review, crash, dropped)


def diagnose(project: Project, command: str, settings: Settings, *, progress: Progress | None = None) -> Result:
    try:
        driver = from_command(command, project, Path.cwd())
    except RewriterError as error:
        raise RewriterError(f"{command}: {error}") from error
    with Pool(project, settings) as pool:
        from rewriter.repair.diagnosis import explain
        from rewriter.repair.programs import as_far_as_the_fault
        from rewriter.verifier.revision import ProgramRevision

        pool.report_to(progress or _quiet)
        (progress or _quiet)(f"Running {command}")
        return explain(as_far_as_the_fault(ProgramRevision(pool, project, driver.program, {})), driver)


def verify(before: Path, after: Path, settings: Settings, *, progress: Progress | None = None) -> Verdict:
    from rewriter.repair.by_hand import judge, open_pair

    pair = open_pair(before, after, settings)
    with Pool(pair.before, settings) as pool:
        pool.report_to(progress or _quiet)
        return judge(pair, pool, progress or _quiet)


def _quiet(message: str) -> None:
    """Progress that nobody asked for."""
