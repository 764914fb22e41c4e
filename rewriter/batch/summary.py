"""One summary of a batch: as text, JSON, CSV and HTML."""

from __future__ import annotations

import csv
import io
import json
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rewriter.batch.job import Outcome
from rewriter.batch.state import patch_name, report_name
from rewriter.files.project import display
from rewriter.files.write import write_whole
from rewriter.reports import html, wording
from rewriter.results import Status

VERSION = 1
_COUNTED: tuple[Status, ...] = ("fixable", "unsafe", "unrepaired", "unreached", "unreproduced")
_OPEN = ("unsafe", "unrepaired", "unreached")
_RESULTS = {
    "repaired": "repaired",
    "findings": "with findings left",
    "incomplete": "not wholly read or run",
    "clean": "clean",
    "failed": "failed",
}


def write(outcomes: Sequence[Outcome], output: Path) -> None:
    rows, errors = list(map(_row, outcomes)), _errors(outcomes)
    page = html.page(
        "batch.html", title="rewriter batch", headline=_headline(outcomes), rows=rows, errors=errors, counted=_COUNTED
    )
    write_whole(output / "summary.json", as_json(outcomes).encode())
    write_whole(output / "summary.csv", _as_csv(list(rows[0]), rows))
    write_whole(output / "errors.csv", _as_csv(["repository", "path", "reason"], errors))
    write_whole(output / "summary.html", page)


def as_json(outcomes: Sequence[Outcome]) -> str:
    repositories = [{**_row(outcome), "findings": outcome.findings} for outcome in outcomes]
    return json.dumps({"version": VERSION, "repositories": repositories, "errors": _errors(outcomes)}, indent=2) + "\n"


def as_text(outcomes: Sequence[Outcome], output: Path) -> str:
    width = max(len(outcome.name) for outcome in outcomes)
    lines = [f"{outcome.name.ljust(width)}  {describe(outcome)}" for outcome in outcomes]
    lines += ["", _headline(outcomes), f"Summary: {display(output / 'summary.html')} (also .json and .csv)"]
    if waiting := [outcome for outcome in outcomes if outcome.patch and not outcome.commit]:
        name = waiting[0].name if len(waiting) == 1 else "NAME"
        where = name if len(waiting) == 1 else "each repository that has a patch and no commit"
        lines.append(
            f"No work tree was changed. In {where}, run: git apply {shlex.quote(f'{output}/patches/{name}.patch')}"
        )
    return wording.printable("\n".join(lines)) + "\n"


def describe(outcome: Outcome) -> str:
    if outcome.error:
        return f"failed: {' '.join(outcome.error.split())}"
    counts = Counter(finding["status"] for finding in outcome.findings)
    parts = [wording.count(counts["fixable"], "verified repair")] if counts["fixable"] else []
    parts += (f"{counts[status]} {wording.STATUSES[status]}" for status in _COUNTED[1:] if counts[status])
    parts += [f"commit {outcome.commit[:10]}"] if outcome.commit else []
    if outcome.skipped:
        first = outcome.skipped[0]
        parts.append(f"{len(outcome.skipped)} skipped" + f" ({first['path']}: {first['reason'][:100]})" * (not parts))
    return " ".join("; ".join(parts).split()) or "nothing found"


def exit_code(outcomes: Sequence[Outcome]) -> int:
    if any(outcome.error for outcome in outcomes):
        return 2
    return int(
        any(_result(each) in ("findings", "incomplete") or (each.patch and not each.commit) for each in outcomes)
    )


def _is_open(outcome: Outcome) -> bool:
    return any(finding["status"] in _OPEN for finding in outcome.findings)


def _result(outcome: Outcome) -> str:
    if outcome.error:
        return "failed"
    if _is_open(outcome):
        return "findings"
    return "repaired" if outcome.patch else "incomplete" if outcome.skipped else "clean"


def _headline(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(map(_result, outcomes))
    results = ", ".join(f"{counts[result]} {words}" for result, words in _RESULTS.items() if counts[result])
    patches = sum(bool(outcome.patch) for outcome in outcomes)
    return f"{len(outcomes)} in all: {results}. {patches} with a patch."


def _row(outcome: Outcome) -> dict[str, Any]:
    counts = Counter(finding["status"] for finding in outcome.findings)
    return {
        "name": outcome.name,
        "source": outcome.source,
        "result": _result(outcome),
        **{status: counts[status] for status in _COUNTED},
        "seconds": outcome.seconds,
        "patch": patch_name(outcome) if outcome.patch else None,
        "report": report_name(outcome) if outcome.report else None,
        "commit": outcome.commit,
        "error": outcome.error,
    }


def _errors(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Failed repositories, which have no path, and then skipped files."""
    failures = [{"repository": item.name, "path": None, "reason": item.error} for item in outcomes if item.error]
    return [*failures, *({"repository": item.name, **skipped} for item in outcomes for skipped in item.skipped)]


def _as_csv(columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> bytes:
    def inert(value: Any) -> Any:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value

    table = io.StringIO()
    csv.writer(table).writerows([columns, *([inert(row[column]) for column in columns] for row in rows)])
    return table.getvalue().encode("utf-8", "replace")
