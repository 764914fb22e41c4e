"""Chooses the programs to run, and makes their first runs."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from rewriter.drivers.command import from_command
from rewriter.drivers.driver import Driver
from rewriter.drivers.entry_scripts import entry_scripts, from_root
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.repair.overlap import sharing_files
from rewriter.results import Skipped
from rewriter.sandbox.pool import Pool
from rewriter.sandbox.run import Line
from rewriter.settings import Settings
from rewriter.verifier.faults import autograd_error, faults
from rewriter.verifier.verifier import Verifier
from rewriter.verifier.version import Version

MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)")
SLOW = 10.0  # seconds; scripts quicker than this never count against the budget


@dataclass(frozen=True)
class Planned:
    name: str
    """The script's path or the command, as the user knows it."""
    driver: Driver
    imports: frozenset[str] | None = None
    """For a script that was found, not named."""


@dataclass(frozen=True)
class Outcome:
    planned: Planned
    driver: Driver
    version: Version | None
    problem: str | None = None
    """Why it says nothing about the code."""


def plan(project: Project, settings: Settings) -> tuple[list[Planned], list[Skipped]]:
    if not settings.run:
        return [Planned(project.display(s.name), s.driver, s.imports) for s in entry_scripts(project)], []
    planned, skipped = [], []
    for command in settings.run:
        try:
            planned.append(Planned(command, from_command(command, project, settings.run_from or Path.cwd())))
        except RewriterError as error:
            skipped.append(Skipped(command, str(error)))
    return planned, skipped


class FirstRuns:
    def __init__(self, project: Project, pool: Pool, watch: Collection[Line], progress: Callable[[str], None]) -> None:
        self._project = project
        self._pool = pool
        self._watch = watch
        self._progress = progress
        self._suspected = {file for file, _ in watch}
        self._budget = pool.settings.timeout  # for slow scripts in which nothing is suspected
        self._lock = threading.Lock()

    def of(self, planned: Sequence[Planned]) -> list[Outcome]:
        return self._pool.map(self._outcome, planned)

    def _outcome(self, planned: Planned) -> Outcome:
        is_guess = planned.imports is not None and not planned.imports & self._suspected
        if is_guess and self._budget <= 0:
            reason = "it was not run: nothing in it is suspected, and other scripts were slow. Name it with --run"
            return Outcome(planned, planned.driver, None, reason)
        self._progress(f"Running {planned.driver.label}")
        started = time.monotonic()
        outcome = self._attempt(planned, planned.driver)
        failure = outcome.version and outcome.version.plain.failure
        other = from_root(planned.driver) if planned.imports is not None else None
        if other is not None and failure and self._may_be_misplaced(failure.message):
            second = self._attempt(planned, other)
            outcome = outcome if second.problem else second
        if is_guess and (elapsed := time.monotonic() - started) > SLOW:
            with self._lock:
                self._budget -= elapsed
        return outcome

    def _may_be_misplaced(self, message: str) -> bool:
        """Could another working directory help? Not with a package that is nowhere in the project."""
        if missing := MISSING_MODULE.match(message):
            return any(missing[1] in Path(name).with_suffix("").parts for name in self._project.files)
        return message.startswith("FileNotFoundError")

    def _attempt(self, planned: Planned, driver: Driver) -> Outcome:
        version = Version(self._pool, self._project, driver.program, {}, watch=self._watch)
        problem = problem_with(version)
        if problem is None and version.plain.files & self._suspected:  # the fault may come late
            version = version.whole
        return Outcome(planned, driver, version, problem)


def problem_with(version: Version) -> str | None:
    """Why a program can be no evidence, if it cannot."""
    plain, verifier = version.plain, Verifier(version)
    if error := autograd_error(plain):
        if faults(version):
            return None
        trace = version.traced()
        cause = f"it uses {trace.unjudged[0][0]}, which cannot be judged" if trace.unjudged else "no trace shows why"
        return f"{verifier.describe(error, version)}; {cause}"
    if plain.failure is not None:
        last_words = plain.output.strip().rpartition("\n")[2][:200]
        said = f": {last_words}" if plain.failure.kind == "exit" and last_words else ""
        return verifier.describe(plain.failure, version) + said
    if not plain.streams:
        return "it ended without training anything" if not plain.losses else "it ended without any optimizer step"
    faults(version)  # its runs are made here, beside those of other programs
    return None


def in_turn(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    """Programs that load the same file must be repaired one after another."""
    loaded = ((o.version.plain.files | o.version.traced().files, o) for o in outcomes if o.version is not None)
    return [members for _, members in sharing_files(loaded)]
