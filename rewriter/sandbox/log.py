"""With debug logging on, as under `--verbose`: a line for each run, and its output kept in a file."""

from __future__ import annotations

import functools
import itertools
import logging
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from rewriter.protocol.report import RunReport
from rewriter.protocol.request import Request

_log = logging.getLogger(__name__)
_numbers = itertools.count(1)


@functools.cache
def _folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="rewriter.logs-"))


def log_run(request: Request, edited: Iterable[str], report: RunReport, seconds: float) -> None:
    if not _log.isEnabledFor(logging.DEBUG):
        return
    options, kept = request.options, _folder() / f"run{next(_numbers)}.log"
    how = "plain" if not options.trace else "traced, weights pinned" if options.pin else "traced"
    code = f"edited {', '.join(edited)}" if edited else "unedited"
    ending = report.failure.message.partition("\n")[0][:120] if report.failure else "no error"
    if (log := Path(request.results, "log")).exists():
        shutil.copyfile(log, kept)
    said = f"{report.backwards} backwards, {f'{len(report.hazards)} hazards, ' * options.trace}{ending}"
    _log.debug("Ran %s (%s; %s) in %.2f s: %s. Output: %s", request.program.target, how, code, seconds, said, kept)
