"""`verify`: judges a repair that someone made by hand, inferring the relation that it claims."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from codemods.interface.codemod import UNSAFE, RelationName
from rewriter.drivers.synthetic import Synthetic
from rewriter.errors import RewriterError
from rewriter.files.project import Project, open_project
from rewriter.files.source import read
from rewriter.files.syntax import parse
from rewriter.protocol.driver import Driver
from rewriter.protocol.request import Program
from rewriter.repair import findings, programs
from rewriter.repair.suspects import HOW_TO_RUN
from rewriter.results import Verdict
from rewriter.sandbox.pool import Pool
from rewriter.scan import scan
from rewriter.settings import Settings
from rewriter.verifier.faults import autograd_error, faults, is_noisy
from rewriter.verifier.gradients import Comparison
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.relations import RELATIONS
from rewriter.verifier.revision import ProgramRevision, differing_files
from rewriter.verifier.verifier import Verifier

OLD_VALUE = "The loss holds an old value from a rollout, so gradients are compared with that value held constant."


@dataclass(frozen=True)
class Pair:
    before: Project
    after: Project
    texts: Mapping[str, str]
    """For two files: the second's text under the first's name."""

    @property
    def changed(self) -> set[str]:
        return set(self.texts) if self.after is self.before else differing_files(self.before, self.after)


def open_pair(before: Path, after: Path, settings: Settings) -> Pair:
    if before.is_dir() != after.is_dir():
        raise RewriterError(f"{before} and {after} must be two files or two folders")
    if before.is_dir():
        return Pair(_tree(before, settings), _tree(after, settings), {})
    project = open_project([before], settings)
    texts = []
    for path in (before, after):
        try:
            texts.append(read(path).text)
            parse(path.name, texts[-1])
        except RewriterError as error:
            raise RewriterError(f"{path}: {error}") from error
    name = project.name_of(str(before.resolve()))
    # The second file is only another text for the first, not a program of the project's.
    files = tuple(file for file in project.files if (project.root / file) != after.resolve() or file == name)
    project = replace(project, files=files)
    return Pair(project, project, {name: texts[1]} if texts[0] != texts[1] else {})


def _tree(folder: Path, settings: Settings) -> Project:
    """A project whose root is the folder, even inside a larger one: two trees must have the same names."""
    root = folder.resolve()
    found = open_project([folder], replace(settings, run=()))
    names = tuple((found.root / name).relative_to(root).as_posix() for name in sorted(found.targets))
    return Project(root, names, frozenset(names))


def judge(pair: Pair, pool: Pool, progress: Callable[[str], None]) -> Verdict:
    if not pair.changed:
        return Verdict(False, "The two are the same: there is no repair to judge.")
    proven: list[tuple[Driver, frozenset[RelationName], Comparison]] = []
    unreached: set[str] | None = None
    problems: list[str] = []
    worked = False

    def is_settled() -> bool:
        return bool(proven) and not unreached

    for driver, before in _revisions(pair, pool, progress, problems, is_settled):
        verifier, after = Verifier(before), before.edited(pair.texts, pair.after)
        try:
            if before.traced().unsupported:
                verifier.require_judgeable()
            if faults(before):
                proven.append((driver, *inferred(verifier, after)))
            elif driver.evidence == "program":
                worked = True
                verifier.preserves(after, {"same"})
            else:
                continue
        except Rejected as rejection:
            if rejection.rule == "related" and is_noisy(before):
                reason = f"Nothing can be compared: {driver.label} gives other gradients on each run."
                return Verdict(False, reason, judged=False)
            notes = (OLD_VALUE,) * bool(before.traced().rollout) + driver.assumptions
            return Verdict(False, f"In {driver.label}, {rejection.reason}.", notes=notes, judged=rejection.is_judgement)
        missed = set(verifier.unreached(after))
        unreached = missed if unreached is None else unreached & missed
    if not proven and not worked:
        raise RewriterError("\n".join(["no run reached the change.", *(f" {p}" for p in problems[:3]), HOW_TO_RUN]))
    if not proven:
        return Verdict(False, "The program does not fail before the change, so no repair can be shown.")
    if unreached:
        return Verdict(False, f"The change at {min(unreached)} never ran, so nothing is known about it.", judged=False)
    return _verdict(proven, pool.settings)


def _verdict(proven: list[tuple[Driver, frozenset[RelationName], Comparison]], settings: Settings) -> Verdict:
    relations = {relation for _, found, _ in proven for relation in found}
    relation = next(name for name in reversed(RELATIONS) if name in relations or name == "same")
    driver, _, comparison = proven[0]
    notes = [f"{old} updates of {name} became {new}." for name, old, new in comparison.summed]
    notes += filter(None, (RELATIONS[name].assumes for name in sorted(relations)))
    notes += [f"The evidence is {driver.evidence}, not a run of the program."] * (driver.evidence != "program")
    is_allowed = settings.unsafe_fixes or not relations & UNSAFE
    reason = RELATIONS[relation].meaning + (
        "" if is_allowed else " That changes the algorithm: accept it with --unsafe-fixes."
    )
    return Verdict(
        is_allowed, reason, relation, findings.proof(comparison, driver), (*notes, *findings.assumed(driver))
    )


def _revisions(
    pair: Pair, pool: Pool, progress: Callable[[str], None], problems: list[str], is_settled: Callable[[], bool]
) -> Iterator[tuple[Driver, ProgramRevision]]:
    project, settings, changed = pair.before, pool.settings, pair.changed
    if pair.after is not project:
        settings = replace(settings, run_from=_run_from(settings, project))
    planned, skipped = programs.plan(project, settings)
    for command in skipped:
        raise RewriterError(f"{command.path}: {command.reason}")
    planned = [program for program in planned if program.imports is None or program.imports & changed]
    for name in pair.texts if not planned else ():  # the user named this file, so it is worth a try
        script = Program("script", name, cwd=str(PurePosixPath(name).parent), accommodate=True)
        shown = project.display(name)
        planned.append(programs.Planned(shown, Driver("program", f"python {shown}", script), frozenset({name})))
    for outcome in programs.FirstRuns(project, pool, {(name, 0) for name in changed}, progress).of(planned):
        revision = outcome.revision
        if outcome.problem and not (revision and autograd_error(revision.plain) and revision.traced().unsupported):
            problems.append(f"{outcome.planned.name}: {outcome.problem}")
        elif revision is not None:
            yield outcome.driver, revision.whole
    if settings.run or is_settled() or len(problems) < len(planned):
        return
    synthetic = Synthetic(project, pool)
    for suspect in scan(project, settings).suspects:
        sites = (suspect.site, suspect.saved, suspect.changed, suspect.backward)
        if not is_settled() and any(site is not None and site.file in changed for site in sites):
            for driver in (found for found in synthetic.drivers(suspect) if isinstance(found, Driver)):
                revisions = [
                    ProgramRevision(pool, project, program, {}) for program in (driver.program, *driver.alternatives)
                ]
                if programs.problem_with(revisions[0]) is None and faults(revisions[0]):
                    yield from ((driver, revision) for revision in revisions)
                    break


def _run_from(settings: Settings, project: Project) -> Path:
    """A command runs inside each tree. A driver script may also lie beside them."""
    words = (word for command in settings.run for word in command.split() if word.endswith(".py"))
    return Path.cwd() if any(not (project.root / word).exists() for word in words) else project.root


def inferred(verifier: Verifier, after: ProgramRevision) -> tuple[frozenset[RelationName], Comparison]:
    always = {name for name in verifier.applicable() if RELATIONS[name].is_forced(verifier.before.traced())}
    optional = sorted(verifier.applicable() - always)
    rejections = []
    for count in range(len(optional) + 1):
        for chosen in itertools.combinations(optional, count):
            relations = frozenset({*always, *chosen})
            try:
                return relations, verifier.preserves(after, relations)
            except Rejected as rejection:
                rejections.append(rejection)
    # If the gradients were right under some relation, what failed next is the news.
    raise next((rejection for rejection in rejections if rejection.rule in ("clean", "unchecked")), rejections[-1])
