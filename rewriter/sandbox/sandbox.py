"""Runs programs on a scratch overlay of the project, under the guard."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.protocol.codec import ProtocolError, loads
from rewriter.protocol.report import Failure, RunReport, joined
from rewriter.protocol.request import Program, Request, TraceOptions
from rewriter.sandbox.interpreter import Interpreter, find_python
from rewriter.sandbox.log import log_run
from rewriter.sandbox.overlay import Overlay
from rewriter.settings import Settings

OUTPUT_TAIL = 4000  # bytes


class Sandbox:
    """One run at a time. The interpreter starts importing torch at once, while the caller does other work."""

    def __init__(self, project: Project, settings: Settings) -> None:
        self.project = project
        self.settings = settings
        self._python = find_python(settings.python)
        # This also removes itself at exit, should a signal arrive before anyone can close the sandbox.
        self._folder = tempfile.TemporaryDirectory(prefix="rewriter-", ignore_cleanup_errors=True)
        self.scratch = Path(self._folder.name).resolve()
        (self.scratch / "tmp").mkdir()
        self._overlays: dict[Path, Overlay] = {}
        self._is_closed = False
        self._preparing = threading.Lock()
        self._preload: set[str] = set()
        self._interpreter = Interpreter(self._python, self.scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._preparing:
            self._is_closed = True
        try:
            self._interpreter.close()
        finally:
            self._folder.cleanup()

    def run(
        self,
        program: Program,
        edits: Mapping[str, str] | None = None,
        options: TraceOptions = TraceOptions(),  # noqa: B008 (frozen)
        *,
        timeout: float | None = None,
        project: Project | None = None,
    ) -> RunReport:
        """Run `program` on `project` (by default the sandbox's own) with `edits` in place of files' texts."""
        project = project or self.project
        results = self.scratch / "results"
        with self._preparing:
            if self._is_closed:  # another thread was interrupted; this one must not bring the folder back
                raise RewriterError("the run was interrupted")
            overlay = self._prepare(project, edits or {}, results)
        timeout = timeout or self.settings.timeout
        request = Request(
            program,
            options,
            root=str(project.root),
            overlay=str(overlay.root),
            scratch=str(self.scratch),
            report=str(results / "report"),
            log=str(results / "log"),
            timeout=timeout,
            # A script that we only guessed at must show early that it trains.
            patience=timeout / 4 if program.accommodate else timeout,
            memory=self.settings.memory or _most_memory(),
            threads=max(1, (os.cpu_count() or 1) // 4),
            guard=self.settings.guard,
            preload=frozenset(self._preload),
        )
        exits = self._interpreter.ask(request).exits
        report = joined([_report(results / f"report.{rank}", code, timeout) for rank, code in enumerate(exits)])
        self._preload |= report.preload
        log_run(request, edits or {}, report)
        return replace(report, output=_tail(results / "log").replace(str(overlay.root), str(project.root)))

    def _prepare(self, project: Project, edits: Mapping[str, str], results: Path) -> Overlay:
        if project.root not in self._overlays:
            self._overlays[project.root] = Overlay(project, self.scratch / f"tree{len(self._overlays)}")
        self._overlays[project.root].lay(edits)
        for folder in (results, self.scratch / "tmp"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
        if not self._interpreter.is_alive:
            self._interpreter.close()
            self._interpreter = Interpreter(self._python, self.scratch)
        return self._overlays[project.root]


def _report(path: Path, code: int | None, timeout: float) -> RunReport:
    if code is None:
        failure = Failure("timeout", f"was still running after {timeout:g} s")
    elif code < 0:
        failure = Failure("crash", f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})")
    else:
        failure = Failure("exit", f"ended abruptly with status {code}")
    try:
        return loads(RunReport, path.read_bytes())
    except OSError:
        return RunReport(failure=failure)
    except ProtocolError as error:  # a process that was killed may have written half of it
        return RunReport(failure=Failure("bug", str(error)) if code == 0 else failure)


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - OUTPUT_TAIL))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _most_memory() -> int | None:
    if not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4 >> 20
