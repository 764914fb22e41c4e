"""The output folder: what each job gave, stored as it arrives, so that a killed run resumes."""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from rewriter.batch.job import Job, Outcome
from rewriter.errors import RewriterError
from rewriter.files.patch import as_bytes
from rewriter.files.project import display, open_project
from rewriter.files.write import write_whole
from rewriter.settings import Settings

VERSION = 1
_RECORDS = ".batch-state"


def patch_name(outcome: Outcome) -> str:
    return f"patches/{outcome.name}.patch"


def report_name(outcome: Outcome) -> str:
    return f"reports/{outcome.name}.html"


def claim(output: Path) -> None:
    """Files in the folder are replaced and removed, so it must be new, empty, or an earlier batch's."""
    try:
        if output.exists() and any(output.iterdir()) and not (output / _RECORDS).exists():
            raise RewriterError(f"{display(output)} holds other files; give --output a new or empty folder")
        (output / _RECORDS).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RewriterError(f"{display(output)} cannot be the output folder: {error.strerror}") from error


def stamp(job: Job) -> str:
    """Differs whenever the options, the release or a local repository's code do."""
    plan, repository = job.plan, job.repository
    facts: list[object] = [version("rewriter"), repository, plan.arguments, plan.python, plan.branch]
    if not repository.remote and os.path.isdir(repository.source):
        project = open_project([Path(repository.source)], Settings())
        for path in (
            *(project.root / name for name in sorted(project.targets)),
            Path(repository.source, "pyproject.toml"),
        ):
            if os.path.exists(path):
                facts += (path, path.stat().st_mtime_ns, path.stat().st_size)
    return sha256(ascii(facts).encode()).hexdigest()


def finished(job: Job, stamp: str) -> Outcome | None:
    """An earlier run's outcome, with its files in place. A failure, or a damaged record, means another try."""
    try:
        record = json.loads(_record(job).read_bytes())
        if record["version"] != VERSION or record["stamp"] != stamp:
            return None
        outcome = Outcome(**record["outcome"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if outcome.error:
        return None
    _write_files(job.plan.output, outcome, replace=False)
    return outcome


def save(job: Job, stamp: str, outcome: Outcome) -> None:
    _write_files(job.plan.output, outcome, replace=True)
    write_whole(_record(job), json.dumps({"version": VERSION, "stamp": stamp, "outcome": asdict(outcome)}).encode())


def _record(job: Job) -> Path:
    return job.plan.output / _RECORDS / f"{job.repository.name}.json"


def _write_files(output: Path, outcome: Outcome, *, replace: bool) -> None:
    for name, data in ((patch_name(outcome), as_bytes(outcome.patch)), (report_name(outcome), outcome.report.encode())):
        if not data:
            (output / name).unlink(missing_ok=True)
        elif replace or not (output / name).exists():
            write_whole(output / name, data)
