"""Runs programs on a scratch overlay of the project, under the guard."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.sandbox.interpreter import Interpreter, find_python
from rewriter.sandbox.overlay import Overlay
from rewriter.sandbox.program import Probe, Program
from rewriter.sandbox.run import Run, read_run
from rewriter.settings import LEAST_STEPS, Settings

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
        timeout: float | None = None,
        *,
        mode: Literal["plain", "trace"] = "plain",
        probe: Probe | None = None,
        project: Project | None = None,
    ) -> Run:
        """Run `program` on `project` (by default the sandbox's own) with `edits` in place of files' texts."""
        project = project or self.project
        results = self.scratch / "results"
        with self._preparing:
            if self._is_closed:  # another thread was interrupted; this one must not bring the folder back
                raise RewriterError("the run was interrupted")
            overlay = self._prepare(project, edits or {}, results)
        if probe is None:
            probe = Probe(self.settings.steps or LEAST_STEPS, trace=True) if mode == "trace" else Probe()
        timeout = timeout or self.settings.timeout
        exits = self._interpreter.ask(
            {
                "program": dataclasses.asdict(program),
                "probe": dataclasses.asdict(probe),
                "root": str(project.root),
                "overlay": str(overlay.root),
                "scratch": str(self.scratch),
                "report": str(results / "report"),
                "log": str(results / "log"),
                "timeout": timeout,
                # A script that we only guessed at must show early that it trains.
                "patience": timeout / 4 if program.accommodate and program.kind != "call" else timeout,
                "memory": self.settings.memory or _most_memory(),
                "threads": max(1, (os.cpu_count() or 1) // 4),
                "guard": self.settings.guard,
                "preload": sorted(self._preload),
            }
        )
        reports = [_report(results / f"report.{rank}", code, timeout) for rank, code in enumerate(exits)]
        self._preload.update(reports[0].get("preload", ()))
        return read_run(reports, _tail(results / "log").replace(str(overlay.root), str(project.root)))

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


def _report(path: Path, code: int | None, timeout: float) -> dict[str, Any]:
    try:
        report: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError):
        if code is None:
            kind, message = "timeout", f"was still running after {timeout:g} s"
        elif code < 0:
            kind, message = "crash", f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        else:
            kind, message = "exit", f"ended abruptly with status {code}"
        return {"failure": {"kind": kind, "message": message, "stack": []}}
    return report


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
