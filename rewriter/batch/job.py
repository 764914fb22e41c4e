"""The work on one repository. It is the same on this machine and on a cluster's worker."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rewriter import config
from rewriter.batch import git, processes
from rewriter.batch.repositories import Repository, without_credentials
from rewriter.errors import RewriterError
from rewriter.files.patch import as_bytes
from rewriter.files.scratch import Scratch
from rewriter.reports.wording import printable

_ENVIRONMENTS = (".venv", "venv", "env")
_INTERPRETERS = ("bin/python", "Scripts/python.exe")


@dataclass(frozen=True)
class Plan:
    """What every job of a batch shares."""

    output: Path
    arguments: tuple[str, ...]
    """Flags of `fix`."""
    python: str | None
    branch: str | None
    time_limit: float


@dataclass(frozen=True)
class Job:
    repository: Repository
    plan: Plan


@dataclass(frozen=True)
class Outcome:
    """Carries its patch and report by value, so that a worker needs no access to the output folder."""

    name: str
    source: str
    seconds: float = 0.0
    error: str | None = None
    findings: list[dict[str, Any]] = field(default_factory=list)
    """As in the JSON of `fix`."""
    skipped: list[dict[str, str]] = field(default_factory=list)
    patch: str = ""
    report: str = ""
    commit: str | None = None


def fix_arguments(options: Mapping[str, Any]) -> tuple[str, ...]:
    """Options as flags. They are checked here, since a wrong one would fail every repository."""
    arguments = []
    for option, value in config.given(options).items():
        flag = option.replace("_", "-")
        if value is True:
            arguments.append(f"--{flag}")
        elif value is False:
            arguments.append(f"--no-{flag}")
        else:
            arguments += (f"--{flag}={item}" for item in (value if isinstance(value, tuple) else [value]))
    return tuple(arguments)


def failed(job: Job, reason: str) -> Outcome:
    return Outcome(job.repository.name, without_credentials(job.repository.source), error=without_credentials(reason))


def perform(job: Job) -> Outcome:
    started = time.monotonic()
    try:
        with Scratch() as scratch:
            folder = _checkout(job, scratch.path)
            outcome = _fix(job, folder, scratch.path)
            if job.plan.branch and outcome.patch:
                outcome = _commit(outcome, folder, job.plan.branch, scratch.path)
    except (RewriterError, OSError) as error:
        outcome = failed(job, str(error))
    return replace(outcome, seconds=round(time.monotonic() - started, 1))


def _checkout(job: Job, scratch: Path) -> Path:
    repository = job.repository
    if not repository.remote:
        if not os.path.isdir(repository.source):
            raise RewriterError(f"{repository.source}: no such folder")
        return Path(repository.source)
    fresh = scratch / "clone" / repository.name
    # A clone is kept only to hold the branch, and then never removed: its owner may have worked in it since.
    kept = job.plan.output / "clones" / repository.name
    if job.plan.branch and kept.exists():
        return kept
    git.clone(repository.source, fresh, job.plan.time_limit)
    if not job.plan.branch:
        return fresh
    # Copied beside its place first, so that a kill leaves no half of a clone under its name.
    kept.parent.mkdir(parents=True, exist_ok=True)
    partial = kept.with_name(f".partial-{kept.name}")
    shutil.rmtree(partial, ignore_errors=True)
    return Path(shutil.move(fresh, partial)).rename(kept)


def _fix(job: Job, folder: Path, scratch: Path) -> Outcome:
    report = scratch / "report.html"
    python = _interpreter(folder, job.plan.python)
    # A process for each repository: whatever one does to it, the others go on. Later flags win over earlier ones.
    command = [
        sys.executable,
        "-P",
        "-m",
        "rewriter",
        "fix",
        ".",
        "--jobs=1",
        *([f"--python={python}"] if python else []),
    ]
    command += [*job.plan.arguments, *job.repository.arguments]
    command += ["--diff", "--quiet", "--no-cache", "--output-format=json", f"--report={report}"]
    done = processes.run(command, folder, job.plan.time_limit)
    try:
        result = json.loads(done.stdout)
    except ValueError:
        raise RewriterError(processes.complaint(done)) from None
    # Results with exit code 2: a command of the repository's could not be used.
    unusable = "; ".join(f"{item['path']}: {item['reason']}" for item in result["skipped"])
    skipped = [item for item in result["skipped"] if item["path"] != "."]
    is_unread = skipped != result["skipped"]  # which the summary calls incomplete
    return Outcome(
        job.repository.name,
        without_credentials(job.repository.source),
        error=None if done.returncode in (0, 1) or is_unread else unusable or processes.complaint(done),
        findings=result["findings"],
        skipped=skipped,
        patch=result["patch"],
        report=report.read_text("utf-8") if report.exists() else "",
    )


def _interpreter(folder: Path, fallback: str | None) -> str | None:
    """None where the repository's settings name one, or the default applies."""
    if config.load(folder, {}).settings.python:
        return None
    own = (folder / environment / python for environment in _ENVIRONMENTS for python in _INTERPRETERS)
    return next((str(python) for python in own if python.exists()), fallback)


def _commit(outcome: Outcome, folder: Path, branch: str, scratch: Path) -> Outcome:
    repairs = [
        f"- {item['path']}:{item['line']}: {item['rule']} (relation {item['relation']}, {item['evidence']} evidence)"
        for item in outcome.findings
        if item["status"] == "fixable"
    ]
    message = "\n".join(["Repair autograd mutation faults", "", "Verified by comparing gradients:", *repairs])
    try:
        commit = git.commit_on_branch(folder, branch, as_bytes(outcome.patch), printable(message), scratch)
    except RewriterError as error:
        return replace(outcome, error=f"the patch was not committed: {error}")
    return replace(outcome, commit=commit)
