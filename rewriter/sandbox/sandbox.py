"""Runs programs on an overlay of the project, under the guard."""

from __future__ import annotations

import functools
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from rewriter import machine
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.protocol.report import RunReport
from rewriter.protocol.request import NOT_ISOLATED, Program, Reply, Request, TraceOptions
from rewriter.sandbox.collect import collect
from rewriter.sandbox.interpreter import ForkServer, Interpreter
from rewriter.sandbox.log import log_run
from rewriter.sandbox.overlay import EditLayer, Mirror
from rewriter.settings import Settings

_DISTRIBUTED = re.compile(r"torchrun|distributed|accelerate|deepspeed|ddp")


class Sandbox:
    """One run at a time."""

    def __init__(self, project: Project, settings: Settings, interpreter: Interpreter, name: str) -> None:
        self.project = project
        self.settings = settings
        self.progress: Callable[[str], None] = lambda message: None
        self.cores = machine.cores()
        self._memory = machine.megabytes() * 3 // 4
        self.scratch = interpreter.folder(name)
        for part in ("tmp", "cache"):
            (self.scratch / part).mkdir()
        self._overlays: dict[Path, EditLayer | Mirror] = {}
        self._is_closed = False
        self._preparing = threading.Lock()
        self._preload: set[str] = set()
        self._interpreter = interpreter
        self._server: ForkServer | None = None

    def close(self) -> None:
        with self._preparing:
            self._is_closed = True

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
        with self._preparing:
            if self._is_closed:  # another thread was interrupted; this one must not bring the folder back
                raise RewriterError("the run was interrupted")
            request = self._prepare(project, program, edits or {}, options, timeout or self.settings.seconds(program))
        if self._server is None or not self._server.is_alive:
            self._server = self._interpreter.server(self.scratch)
        started = time.monotonic()
        reply = self._server.ask(request, functools.partial(self._show_progress, started))
        if request.layer and reply == Reply("ended", NOT_ISOLATED) and not any(Path(request.results).glob("*.of*")):
            self._overlays[project.root] = Mirror(project, Path(f"{request.layer}-whole"))
            return self.run(program, edits, options, timeout=timeout, project=project)
        report = collect(request, reply)
        # A package may read, as it loads, what the program has put in the environment.
        if not program.environment and not any("environ" in project.text_or_nothing(name) for name in report.files):
            self._preload |= report.preload
        log_run(request, edits or {}, report, time.monotonic() - started)
        return report

    def _show_progress(self, started: float, backwards: int) -> None:
        self.progress(f"This run has taken {time.monotonic() - started:.0f} s, and made {backwards} backwards")

    def _prepare(
        self, project: Project, program: Program, edits: Mapping[str, str], options: TraceOptions, timeout: float
    ) -> Request:
        if project.root not in self._overlays:
            self._overlays[project.root] = EditLayer(project, self.scratch / f"tree{len(self._overlays)}")
        overlay, results = self._overlays[project.root], self.scratch / "results"
        overlay.lay(edits, notebooks_as_python=program.kind != "shell")
        for folder in (results, self.scratch / "tmp"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
        memory = self.settings.memory or self._memory
        is_users = program.kind != "call" and not program.accommodate
        return Request(
            program,
            options,
            root=str(project.root),
            overlay=str(overlay.root),
            layer=str(overlay.folder) if isinstance(overlay, EditLayer) else None,
            scratch=str(self.scratch),
            shared=str(self._interpreter.shared),
            results=str(results),
            timeout=timeout,
            # A script that we only guessed at must show early that it trains.
            patience=timeout / 4 if program.accommodate else timeout,
            memory=memory,
            cap=memory // 3,
            threads=int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0] or 0)
            or (self.cores if is_users else max(self.cores // 4, 1)),
            guard=self.settings.guard,
            is_distributed=isinstance(overlay, Mirror) and is_users and _is_distributed(program, project),
            preload=frozenset(self._preload),
        )


def _is_distributed(program: Program, project: Project) -> bool:
    texts = (project.text_or_nothing(name) for name in project.files)
    return bool(_DISTRIBUTED.search(program.target)) or any(map(_DISTRIBUTED.search, texts))
