"""Printing a result in the chosen format, and the exit code that goes with it."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn, TextIO

from rewriter.cli.terminal import page_for, say
from rewriter.errors import RewriterError
from rewriter.files.project import display, root_of
from rewriter.reports import text, wording
from rewriter.results import Result, Verdict

_SETTLED = ("fixed", "unreproduced")


class Format(StrEnum):
    TEXT = "text"
    CONCISE = "concise"
    JSON = "json"
    GITHUB = "github"
    SARIF = "sarif"


class Invocation(NamedTuple):
    """What was asked for, as far as it shapes the answer."""

    command: Literal["check", "fix", "diagnose"]
    format: Format
    paths: Sequence[str] = ()
    run: Sequence[str] = ()
    diff: bool = False
    reviewed: bool = False


def finish(result: Result, request: Invocation, report: str | None = None) -> NoReturn:
    show(result, request)
    write_report(report, result, f"rewriter {request.command}: {Path.cwd().name}")
    sys.exit(exit_code(result, request))


def show(result: Result, request: Invocation) -> None:
    if request.format is Format.JSON:
        from rewriter.reports import json_format

        sys.stdout.write(json_format.render(result))
    elif request.format in (Format.GITHUB, Format.SARIF):
        from rewriter.reports import ci

        sys.stdout.write(ci.github(result) if request.format is Format.GITHUB else ci.sarif(result))
    else:
        _show_text(result, request, sys.stderr if request.diff else sys.stdout)
        if request.diff:
            from rewriter.files.patch import as_bytes

            sys.stdout.buffer.write(as_bytes(result.patch))
    sys.stdout.flush()


def exit_code(result: Result, request: Invocation) -> int:
    if _unusable(result, request):
        return 2
    return int(
        any(finding.status not in _SETTLED for finding in result.findings) or bool(request.diff and result.patch)
    )


def require_report_path(path: str | None) -> None:
    """Asked before the work starts, and not after minutes of it."""
    if path is None:
        return
    if os.path.isdir(path):
        raise RewriterError(f"--report needs a file name, and {path} is a folder")
    if path.endswith((".py", ".ipynb")):
        raise RewriterError(f"--report would write HTML to {path}; name a file such as report.html")


def write_report(path: str | None, outcome: Result | Verdict, title: str) -> None:
    if path is not None:
        from rewriter.files.write import write_whole
        from rewriter.reports import html

        write_whole(Path(path), html.report(outcome, title))
        say(f"Wrote {path}")


def _unusable(result: Result, request: Invocation) -> list[str]:
    """A file met on a walk may be passed over. A command may not, nor a named file on which there is no verdict."""
    if request.command == "diagnose":
        return []
    named = {resolve(path) for path in request.paths for resolve in (os.path.abspath, os.path.realpath)}
    judged = {finding.path for finding in result.findings}
    judged |= {place.path for finding in result.findings for place in finding.related}
    return [
        item.path
        for item in result.skipped
        if item.path in request.run
        or not os.path.lexists(item.path)  # a missing path, or a configured command
        or (os.path.abspath(item.path) in named and item.path not in judged)
    ]


def _show_text(result: Result, request: Invocation, stream: TextIO) -> None:
    page = page_for(stream)
    if request.format is Format.CONCISE:
        stream.write(text.concise(result, page))
    elif request.reviewed:
        stream.write(text.after_review(result, page))
    else:
        stream.write(text.full(result, page, diffs=not request.diff))
    stream.write(page.paint(_summary(result, request), "bold") + "\n")
    stream.writelines(f"{wording.printable(line)}\n" for line in _advice(result, request))
    stream.flush()


def _summary(result: Result, request: Invocation) -> str:
    if request.command == "diagnose":
        summary = f"Found {wording.count(len(result.findings), 'hazard')}" if result.findings else "No hazard was seen"
    elif _ran_nothing(result, request):
        summary = "Nothing could be run, so nothing is known"
    else:
        summary = wording.tally(result.findings) or (
            "No suspects" if request.command == "check" else "Nothing was changed"
        )
    return f"{summary}; {len(result.skipped)} skipped." if result.skipped else f"{summary}."


def _advice(result: Result, request: Invocation) -> list[str]:
    statuses = {finding.status for finding in result.findings}
    fix = shlex.join(["rewriter", "fix", *(request.paths if len(request.paths) <= 3 else ["PATH..."])])
    advice = []
    if "suspect" in statuses:
        advice.append(f"Nothing was run. To run the code and look for verified repairs: {fix}")
    if request.diff and result.patch:
        paths = [Path(path) for path in request.paths if os.path.exists(path)]
        inside = all(path.resolve().is_relative_to(Path.cwd()) for path in paths)
        where = "" if inside else f" in {display(root_of(paths))}"
        advice.append(f"Nothing was written. Apply the patch{where} with `git apply`, or run again without --diff.")
    if request.command == "fix" and not (statuses or request.run or _unusable(result, request)):
        advice.append(f'If training fails: {fix} --run "python train.py", or --traceback LOG')
    return advice


def _ran_nothing(result: Result, request: Invocation) -> bool:
    is_silent = not (result.findings or request.run or _unusable(result, request))
    return request.command == "fix" and is_silent and all(isinstance(line, wording.Gap) for line in result.ran)
