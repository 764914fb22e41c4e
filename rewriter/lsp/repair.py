"""`fix` on the editor's unsaved texts, in a process of its own, which a cancellation can simply end."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from rewriter import api, stopping
from rewriter.drivers.entry_scripts import entry_scripts
from rewriter.errors import RewriterError
from rewriter.files import source
from rewriter.reports import text, wording

_LONGEST_LINE = 1 << 28


class RepairOutcome(TypedDict):
    texts: dict[str, tuple[str, str]]
    """For each edited file's path: the text that was verified, and the new one."""
    summary: str
    report: str


async def repair(path: str, buffers: Mapping[str, str], progress: Callable[[str], None]) -> RepairOutcome:
    pipe, environment = asyncio.subprocess.PIPE, {**os.environ, **stopping.as_parent()}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, env=environment, limit=_LONGEST_LINE
    )
    assert process.stdin is not None and process.stdout is not None
    try:
        process.stdin.write(json.dumps([path, buffers]).encode() + b"\n")
        async for line in process.stdout:
            message: str | RepairOutcome = json.loads(line)
            if not isinstance(message, str):
                return message
            progress(message)
        return {"texts": {}, "summary": "rewriter itself failed; see the server's log.", "report": ""}
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()


def _work(path: str, buffers: Mapping[str, str]) -> RepairOutcome:
    unsaved = {Path(name): source.as_saved(content) for name, content in buffers.items()}
    os.chdir(api.open_unsaved(Path(path), unsaved, {})[0].root)  # configured commands and reports start there
    project, configured = api.open_unsaved(Path(path), unsaved, {})
    # A program's faults are verified together, wherever they lie.
    together = (script.imports for script in entry_scripts(project))
    project = replace(project, targets=project.targets.union(*together))
    result, edits = api.fix_project(project, configured.settings, progress=_send)
    texts = {}
    for name, new in edits.items():
        file = project.source(name)
        texts[str(project.root / name)] = (source.as_shown(file.raw), source.as_shown(file.encode(new)))
    told = [
        f"{wording.where(finding)} [{wording.STATUSES[finding.status]}] {finding.reason or finding.repair}"
        for finding in result.findings
    ]
    told += (f"{each.path}: {each.reason}" for each in result.skipped if not told)
    repaired = [finding.repair or "" for finding in result.findings if finding.status == "fixable"]
    summary = " ".join(["Verified.", *repaired] if texts else ["No repair.", *(told or result.ran)[:2]])
    return {"texts": texts, "summary": summary, "report": text.full(result, text.Page())}


def _send(message: str | RepairOutcome) -> None:
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    with stopping.obeying_signals():
        try:
            _send(_work(*json.loads(sys.stdin.readline())))
        except RewriterError as error:
            _send({"texts": {}, "summary": f"No repair. {wording.sentence(str(error))}", "report": ""})
