"""Chooses the programs to run, and makes their first runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from rewriter.drivers.command import from_command
from rewriter.drivers.entry_scripts import entry_scripts, from_root, is_in_project
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.protocol.codec import decode
from rewriter.protocol.driver import Driver
from rewriter.protocol.report import Failure, Line
from rewriter.protocol.request import Program
from rewriter.repair.overlap import overlapping
from rewriter.results import Skipped
from rewriter.sandbox.pool import Pool
from rewriter.settings import LEAST_STEPS, Settings
from rewriter.verifier.faults import autograd_error, faults
from rewriter.verifier.revision import ProgramRevision

GUESSES = 500_000
"""The work, in operations, that scripts may take in which nothing is suspected. One that is killed counts a quarter."""
SEARCH_SECONDS = 300.0
SLOW = 10_000  # a script that does less is not counted
MANY_SCRIPTS = 4


@dataclass(frozen=True)
class Planned:
    name: str
    """The script's path or the command, as the user knows it."""
    driver: Driver
    imports: frozenset[str] | None = None
    """For a script that was found, not named."""
    file: str = ""
    packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class FirstRun:
    planned: Planned
    driver: Driver
    revision: ProgramRevision | None
    problem: str | None = None
    """Why it says nothing about the code."""


def plan(project: Project, settings: Settings) -> tuple[list[Planned], list[Skipped]]:
    if not settings.run:
        scripts = entry_scripts(project)
        return [Planned(project.display(it.name), it.driver, it.imports, it.name, it.packages) for it in scripts], []
    planned, skipped = [], []
    for command in settings.run:
        try:
            planned.append(Planned(command, from_command(command, project, settings.run_from or Path.cwd())))
        except RewriterError as error:
            skipped.append(Skipped(command, str(error)))
    return planned, skipped


class FirstRuns:
    def __init__(
        self,
        project: Project,
        pool: Pool,
        watch: Collection[Line],
        progress: Callable[[str], None],
        *,
        may_be_brief: bool = False,
    ) -> None:
        self._may_be_brief = may_be_brief and not pool.settings.steps
        self._project = project
        self._pool = pool
        self._watch = watch
        self._progress = progress
        self._suspected = {file for file, _ in watch}
        self._costs: dict[int, int] = {}
        self._missing: dict[str, str] = {}

    def of(self, planned: Sequence[Planned]) -> list[FirstRun]:
        self._missing = self._missing_packages(planned) if len(planned) >= MANY_SCRIPTS else {}
        runs = self._pool.map(self._first_run, planned, range(len(planned)))
        # A thread may have begun before those ahead of it had spent the budget, which must not change the result.
        return [self._left_out(run.planned, position) or run for position, run in enumerate(runs)]

    def _missing_packages(self, planned: Sequence[Planned]) -> dict[str, str]:
        scripts = {each.file: list(each.packages) for each in planned if each.packages}
        with self._pool.borrow() as sandbox:
            run = sandbox.run(Program("call", "packages", payload=scripts), project=self._project)
        return {} if run.failure else decode(dict[str, str], run.value)

    def _is_guess(self, planned: Planned) -> bool:
        return planned.imports is not None and not planned.imports & self._suspected

    def _left_out(self, planned: Planned, position: int) -> FirstRun | None:
        if missing := self._missing.get(planned.file):
            return FirstRun(planned, planned.driver, None, f"it imports `{missing}`, which is not installed")
        if not self._is_guess(planned) or sum(self._costs.get(ahead, 0) for ahead in range(position)) < GUESSES:
            return None
        reason = "it was not run: nothing in it is suspected, and other scripts were slow. Name it with --run"
        return FirstRun(planned, planned.driver, None, reason)

    def _first_run(self, planned: Planned, position: int) -> FirstRun:
        if left_out := self._left_out(planned, position):
            return left_out
        self._progress(f"Running {planned.driver.label}")
        outcome = self._attempt(planned, planned.driver)
        failure = outcome.revision.plain.failure if outcome.revision else None
        other = from_root(planned.driver) if planned.imports is not None else None
        if other is not None and failure and self._may_be_misplaced(failure):
            second = self._attempt(planned, other)
            outcome = outcome if second.problem else second
        if self._is_guess(planned):
            work = outcome.revision.traced().work if outcome.revision and not outcome.problem else 0
            self._costs[position] = GUESSES // 4 if failure and failure.kind == "timeout" else work * (work > SLOW)
        return outcome

    def _may_be_misplaced(self, failure: Failure) -> bool:
        """Could another working directory help? Not with a package that is nowhere in the project."""
        return is_in_project(self._project, failure.module.partition(".")[0]) or failure.error == "FileNotFoundError"

    def _attempt(self, planned: Planned, driver: Driver) -> FirstRun:
        revision = ProgramRevision(
            self._pool, self._project, driver.program, {}, watch=self._watch, may_be_brief=self._may_be_brief
        )
        if planned.imports is None:
            revision = as_far_as_the_fault(revision)
        problem = problem_with(revision)
        if problem is None and revision.plain.files & self._suspected:  # the fault may come late
            revision = revision.whole
        return FirstRun(planned, driver, revision, problem)


def as_far_as_the_fault(revision: ProgramRevision) -> ProgramRevision:
    """A command that the user gave may fail late. A run that records nothing finds out when."""
    settings, plain = revision.pool.settings, revision.plain
    if settings.steps or not plain.stopped or plain.failure or autograd_error(plain) or faults(revision):
        return revision
    long_run = revision.until_it_fails(settings.timeout or SEARCH_SECONDS)
    if autograd_error(long_run):
        return revision.in_full(long_run.backwards + LEAST_STEPS)
    revision.searched = long_run
    return revision


def problem_with(revision: ProgramRevision) -> str | None:
    """Why a program can be no evidence, if it cannot."""
    plain = revision.plain
    if error := autograd_error(plain):
        if faults(revision):
            return None
        trace = revision.traced()
        if trace.failure and trace.failure.kind == "bug":
            return revision.describe(trace.failure)
        cause = (
            f"it uses {trace.unsupported[0][0]}, which cannot be judged" if trace.unsupported else "no trace shows why"
        )
        return f"{revision.describe(error)}; {cause}"
    if plain.failure is not None:
        if faults(revision):
            return None
        last_words = plain.output.strip().rpartition("\n")[2][:200]
        said = f": {last_words}" if plain.failure.kind == "exit" and last_words else ""
        return revision.describe(plain.failure) + said
    if not plain.streams:
        return "it ended without training anything" if not plain.backwards else "it ended without any optimizer step"
    faults(revision)  # its runs are made here, beside those of other programs
    return None


def in_turn(outcomes: Sequence[FirstRun]) -> list[list[FirstRun]]:
    """Programs that load the same file must be repaired one after another."""
    loaded = ((o.revision.plain.files | o.revision.traced().files, o) for o in outcomes if o.revision is not None)
    return [members for _, members in overlapping(loaded)]
