"""The Python API. The command line is a thin layer over it."""

from __future__ import annotations

import functools
import importlib
import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, Self, TypedDict, Unpack

from rewriter import config
from rewriter.errors import RewriterError
from rewriter.files.project import Project, display, open_project, root_of
from rewriter.files.roots import drives, is_shared
from rewriter.files.walk import is_code
from rewriter.reports.suspects import as_finding, wanted
from rewriter.reports.wording import Gap
from rewriter.results import Choice, Evidence, Finding, Place, Proof, Result, Skipped, Update, Verdict

if TYPE_CHECKING:
    from rewriter.crash.places import Crash
    from rewriter.scan import Scan
    from rewriter.scan.suspect import Suspect
    from rewriter.settings import Settings

__all__ = [
    "Finding",
    "Options",
    "Place",
    "Proof",
    "Result",
    "RewriterError",
    "Skipped",
    "Update",
    "Verdict",
    "check",
    "diagnose",
    "fix",
    "verify",
    "watch",
]

StrPath = str | os.PathLike[str]
Progress = Callable[[str], None]


class Watching(Protocol):
    def __enter__(self) -> Self: ...

    def __exit__(self, *raised: object) -> None: ...

    def stop(self) -> None: ...


class Options(TypedDict, total=False):
    """The command line's options. One that is left out or None comes from `[tool.rewriter]`, or has its default."""

    select: Sequence[str] | None
    ignore: Sequence[str] | None
    exclude: Sequence[str] | None
    run: Sequence[str] | None
    python: str | Path | None
    steps: int | None
    timeout: float | None
    memory: int | None
    guard: bool | None
    unsafe_fixes: bool | None
    all_inplace: bool | None
    min_evidence: Evidence | None
    jobs: int | None
    cache: bool | None
    baseline: str | Path | None


def check(
    *paths: StrPath,
    baseline_mode: Literal["apply", "write", "ignore"] = "apply",
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Result:
    """List the suspects in `paths` (by default the working directory), without running anything."""
    project, configured = _open(paths, options)
    return _unless_all_unread(check_project(project, configured, baseline_mode, progress), project, paths)


def check_project(
    project: Project,
    configured: config.Config,
    baseline_mode: Literal["apply", "write", "ignore"] = "apply",
    progress: Progress | None = None,
    *,
    from_callers: bool = True,
) -> Result:
    scanned = _scan(project, configured.settings, from_callers=from_callers)
    confident = (suspect for suspect in scanned.suspects if suspect.confident)
    findings = [as_finding(project, suspect) for suspect in wanted(project, confident, configured.settings)]
    if baseline_mode == "write" or (baseline_mode == "apply" and configured.baseline):
        from rewriter.reports import baseline

        if configured.baseline is None:
            raise RewriterError("name the baseline file with --baseline, or with `baseline` in [tool.rewriter]")
        if baseline_mode == "write":
            baseline.write(configured.baseline, project, findings)
        new = baseline.unknown(configured.baseline, project, findings)
        if progress and len(new) < len(findings):
            progress(f"Left out, as known to the baseline: {len(findings) - len(new)}")
        findings = new
    return Result(_in_order(findings), _distinct(project.skipped, scanned.skipped))


def fix(
    *paths: StrPath,
    diff: bool = False,
    traceback: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    review: Callable[[Finding], Choice] | None = None,
    **options: Unpack[Options],
) -> Result:
    """Run the code in `paths`, repair its faults, and write the repairs that verify. With `diff`, write nothing.

    `traceback` is the log of a job that failed: its text, or a `Path` to it.
    """
    from rewriter.crash import log, places
    from rewriter.files.write import tidy_up

    project, configured = _open(paths, options)
    text = log.read(Path(traceback)) if isinstance(traceback, os.PathLike) else traceback
    for path in () if diff else tidy_up(project.leftovers):
        if progress:
            progress(f"Put back {display(path)}, whose repair was cut off")

    def listing() -> Project:
        return open_project([Path(path) for path in paths or ["."]], configured.settings)

    crash = None if text is None else places.crash_in(text, project)
    write_if_like = None if diff else listing
    result, _ = fix_project(project, configured.settings, write_if_like, progress=progress, review=review, crash=crash)
    return _unless_all_unread(result, project, paths)


def fix_project(
    project: Project,
    settings: Settings,
    write_if_like: Callable[[], Project] | None = None,
    *,
    progress: Progress | None = None,
    review: Callable[[Finding], Choice] | None = None,
    crash: Crash | None = None,
) -> tuple[Result, dict[str, str]]:
    """Also gives the verified texts. They are written if `write_if_like` lists the project unchanged."""
    from rewriter.files import edits
    from rewriter.files.freshness import Snapshot
    from rewriter.repair import repair

    snapshot = Snapshot(project)
    scan = functools.cache(lambda: _scan(project, settings))

    def suspects() -> tuple[Sequence[Suspect], Sequence[Suspect]]:
        return wanted(project, scan().suspects, settings), wanted(project, scan().dropped if crash else (), settings)

    repairs = repair(project, suspects, settings, progress=progress, review=review, crash=crash)
    scanned = scan()
    findings = list(repairs.findings)
    patches: list[str] = []
    verified: dict[str, str] = {}
    refused: list[Skipped] = []
    stale = None
    if repairs.groups and (write_if_like or project.unsaved):
        stale = snapshot.difference(write_if_like() if write_if_like else project, repairs.loaded, settings.run)
    for names, indexes in repairs.groups:
        texts = {name: repairs.edits[name] for name in names}
        try:
            if stale is not None:
                raise edits.Refused(stale[0], f"it {stale[1]} while the repair was being verified")
            patch = edits.render(project, texts)
            if write_if_like:
                edits.write(project, texts)
        except edits.Refused as refusal:
            refused.append(refusal.skipped)
            for index in indexes:
                findings[index] = replace(findings[index], reason=f"Not written. {refusal}.")
            continue
        patches.append(patch)
        verified |= texts
        for index in indexes if write_if_like else ():
            findings[index] = replace(findings[index], status="fixed")
    skipped = _distinct(project.skipped, scanned.skipped, repairs.skipped, refused)
    ran = (*repairs.ran, *_untried(project, scanned, findings))
    return Result(_in_order(findings), skipped, "".join(patches), ran), verified


def verify(before: StrPath, after: StrPath, *, progress: Progress | None = None, **options: Unpack[Options]) -> Verdict:
    """Judge a repair made by hand. `before` and `after` are two files or two trees."""
    from rewriter import repair

    for path in (before, after):
        if not os.path.exists(path):
            raise RewriterError(f"{os.fspath(path)}: no such file or folder")
    settings = config.load(root_of([Path(after)]), options).settings
    if settings.run_from:
        # A configured command trains the project that it is configured in, and no other pair of files or trees.
        settings = replace(
            settings, run=settings.run if settings.run_from == Path(after).resolve() else (), run_from=None
        )
    return repair.verify(Path(before), Path(after), settings, progress=progress)


def diagnose(command: str, *, progress: Progress | None = None, **options: Unpack[Options]) -> Result:
    """Run `command` once, from the working directory, and list every hazard in it."""
    from rewriter import repair

    options["run"] = [command]
    project, configured = _open(_trees_run_by(command), options)
    result = repair.diagnose(project, command, configured.settings, progress=progress)
    return replace(result, findings=_in_order(result.findings))


def watch() -> Watching:
    """From now on, torch's in-place error in this thread also names the lines that saved and changed the tensor."""
    watching: Watching = importlib.import_module("rewriter.harness.watching").Watch()
    return watching


def open_unsaved(path: Path, contents: Mapping[Path, bytes], options: Options) -> tuple[Project, config.Config]:
    """The project around one file, which need not exist yet, with an editor's `contents` in place of files."""
    path = Path(os.path.abspath(path))
    project, configured = _open([next(each for each in (path, *path.parents) if each.exists())], options)
    if not path.exists():
        name = path.resolve().relative_to(project.root).as_posix()
        project = replace(project, files=(*project.files, name), targets=frozenset({name}), skipped=())
    return project.with_unsaved(contents), configured


def _open(paths: Sequence[StrPath], options: Options) -> tuple[Project, config.Config]:
    given = [Path(path) for path in paths or ["."]]
    configured = config.load(root_of(given), options)
    return open_project(given, configured.settings), configured


def _scan(project: Project, settings: Settings, *, from_callers: bool = True) -> Scan:
    from rewriter.scan import scan

    return scan(project, settings, from_callers=from_callers)


def _unless_all_unread(result: Result, project: Project, paths: Sequence[StrPath]) -> Result:
    """A file met on a walk may be passed over, but a folder that gave nothing else must not pass for clean."""
    skipped = {item.path for item in result.skipped}
    if not skipped or any(project.display(name) not in skipped for name in project.targets):
        return result
    from rewriter.index.imports import ImportGraph

    if any(map(ImportGraph(project).tree, project.targets)):
        return result
    folders = [
        Skipped(os.fspath(path), "no file in it could be read") for path in paths or ["."] if os.path.isdir(path)
    ]
    return replace(result, skipped=_distinct(result.skipped, folders))


def _untried(project: Project, scanned: Scan, findings: Sequence[Finding]) -> list[str]:
    told = {(place.path, place.cell, place.line) for finding in findings for place in finding.related}
    dropped = (as_finding(project, suspect) for suspect in scanned.dropped)
    paths = [each.path for each in dropped if (each.path, each.cell, each.line) not in told]
    where = ", ".join(list(dict.fromkeys(paths))[:5]) + ", ..." * (len(set(paths)) > 5)
    said = f"Not tried one by one: {len(paths)} more doubtful places, in {where}. Name fewer files to try them."
    return [Gap(said)] if paths else []


def _trees_run_by(command: str) -> list[Path]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise RewriterError(f"the command `{command}` cannot be read: {error}") from error
    script = next((Path(word).resolve() for word in words if is_code(word) and os.path.isfile(word)), None)
    here = Path.cwd()
    if script is None or (not is_shared(here) and (script.is_relative_to(here) or drives(script, here))):
        return [here]
    root = root_of([script])
    return [script if is_shared(root) else root]


def _in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda finding: (finding.path, finding.cell or 0, finding.line)))


def _distinct(*groups: Iterable[Skipped]) -> tuple[Skipped, ...]:
    return tuple(sorted({skipped for group in groups for skipped in group}, key=lambda item: (item.path, item.reason)))
