"""A file of known findings, so that old code can adopt `check` and fail only on new ones."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rewriter.errors import RewriterError
from rewriter.files.project import Project, display
from rewriter.files.write import write_whole
from rewriter.results import Finding

VERSION = 1


class _Entry(NamedTuple):
    """A finding is known by its code, not its line number, so that edits elsewhere do not bring it back."""

    path: str
    rule: str
    code: str


def unknown(baseline: Path, project: Project, findings: Sequence[Finding]) -> list[Finding]:
    known = Counter(map(_comparable, _read(baseline)))
    new = []
    for finding in findings:
        key = _comparable(_entry(baseline, project, finding))
        known[key] -= 1
        if known[key] < 0:
            new.append(finding)
    return new


def write(baseline: Path, project: Project, findings: Sequence[Finding]) -> None:
    """Record `findings`. What is known of files that were not checked this time is kept."""
    checked = {_relative(baseline, project.root / name) for name in project.targets}
    earlier = _read(baseline) if baseline.exists() and baseline.stat().st_size else []
    entries = [entry for entry in earlier if entry.path not in checked and (baseline.parent / entry.path).exists()]
    entries += (_entry(baseline, project, finding) for finding in findings)
    document = {"version": VERSION, "findings": [entry._asdict() for entry in sorted(entries)]}
    write_whole(baseline, json.dumps(document, indent=2).encode() + b"\n")


def _entry(baseline: Path, project: Project, finding: Finding) -> _Entry:
    name = project.name_of(finding.path)
    source = project.source(name)
    code = source.line(source.text_line(finding.cell, finding.line))
    return _Entry(_relative(baseline, project.root / name), finding.rule, code.strip())


def _comparable(entry: _Entry) -> _Entry:
    """The same after a formatter has changed spaces and quotes, or a comment was added."""
    return entry._replace(code="".join(entry.code.partition("#")[0].split()).replace("'", '"'))


def _relative(baseline: Path, path: Path) -> str:
    return Path(os.path.relpath(path, baseline.parent.resolve())).as_posix()


def _read(baseline: Path) -> list[_Entry]:
    name = display(baseline)
    try:
        document = json.loads(baseline.read_bytes())
        if document["version"] != VERSION:
            raise RewriterError(f"{name} is a baseline of version {document['version']}; this release reads {VERSION}")
        return [_Entry(*(str(entry[field]) for field in _Entry._fields)) for entry in document["findings"]]
    except FileNotFoundError as error:
        raise RewriterError(f"the baseline {name} does not exist; create it with --write-baseline") from error
    except OSError as error:
        raise RewriterError(f"the baseline {name} cannot be read: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise RewriterError(f"{name} is damaged, or not a baseline; remove it and use --write-baseline") from error
