"""One run: set up the process, start the program, write the report, and exit."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import traceback
import warnings
from dataclasses import replace
from typing import Any, NoReturn

import torch

from ...protocol.codec import dumps
from ...protocol.report import Failure, RunReport
from ...protocol.request import Request
from .. import shims
from ..reference.clock import steady_clock
from ..reference.seeding import seed_everything
from ..shims.notes import Notes
from ..trace.recording import Recording
from ..trace.stacks import Stacks
from .failures import describe, our_own
from .guard import Guard
from .launch import launch

# Slow to import and safe to fork after, so the server takes them over once a run has used them.
WORTH_PRELOADING = ("lightning", "pytorch_lightning", "matplotlib.pyplot", "pandas", "scipy.stats", "torchvision")
INHERITED: set[str] = set()  # the server's modules; even looking at them would copy their pages


def run(request: Request, rank: int, port: int) -> NoReturn:
    try:
        _prepare_process(request, rank, port)
        Child(request, rank).execute()
    except BaseException as error:
        traceback.print_exc()
        _write(RunReport(failure=our_own(error)), request, rank)
    finally:
        os._exit(70)


class Child:
    def __init__(self, request: Request, rank: int) -> None:
        self._request = request
        self._rank = rank
        self._pid = os.getpid()
        self._stacks = Stacks(request.overlay)
        self._notes = Notes()
        self._recording = Recording(request.options, self._stacks, self._stop)

    def execute(self) -> NoReturn:
        request, program = self._request, self._request.program
        shared = request.options.weights and os.path.dirname(request.options.weights)
        Guard(request.scratch, shared, enforce=request.guard, distributed=program.processes > 1).install()
        if program.accommodate:
            self._notes = shims.install()
        seed_everything()
        if request.options.steps is not None:
            steady_clock(self._stacks)
        self._start_clock()
        value = failure = None
        try:
            self._recording.start()
            value = launch(program, request.root, request.overlay)
        except BaseException as error:
            failure = describe(error, self._stacks)
        self._finish(value=value, failure=failure, stopped=False)

    def _start_clock(self) -> None:
        limit, patience = self._request.timeout, min(self._request.patience, self._request.timeout)

        def expire(*_: object) -> None:
            nonlocal patience
            if patience < limit and self._recording.has_trained:
                signal.setitimer(signal.ITIMER_REAL, limit - patience)
                patience = limit
                return
            message = f"was still running after {patience:g} s"
            self._finish(value=None, failure=Failure("timeout", message, self._stacks.capture()), stopped=True)

        if hasattr(signal, "SIGALRM"):
            signal.signal(signal.SIGALRM, expire)
            signal.setitimer(signal.ITIMER_REAL, patience)

    def _stop(self) -> NoReturn:
        """End here, without unwinding: `finally` blocks of training loops save and evaluate."""
        self._finish(value=None, failure=None, stopped=True)

    def _finish(self, *, value: Any, failure: Failure | None, stopped: bool) -> NoReturn:
        if os.getpid() == self._pid:
            if hasattr(signal, "SIGALRM"):
                signal.setitimer(signal.ITIMER_REAL, 0)
            loaded = (sys.modules.keys() - INHERITED) | {"__main__"}
            files = {name: _file_of(sys.modules.get(name)) for name in loaded}
            report = replace(
                self._recording.finish(stopped=stopped),
                value=value,
                failure=failure,
                notes=self._notes.each(),
                files=self._stacks.seen(files.values()),
                preload=frozenset(name for name in WORTH_PRELOADING if "site-packages" in files.get(name, "")),
            )
            _write(report, self._request, self._rank)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os._exit(0)


def _write(report: RunReport, request: Request, rank: int) -> None:
    text = dumps(report)
    with open(f"{request.report}.{rank}", "w", encoding="utf-8") as file:
        file.write(text)


def _file_of(module: object) -> str:
    try:
        return str(object.__getattribute__(module, "__dict__").get("__file__"))  # lazy modules stay unloaded
    except AttributeError:
        return ""


def _prepare_process(request: Request, rank: int, port: int) -> None:
    log = os.open(request.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdin = os.fdopen(0, closefd=False)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    torch.set_num_threads(request.threads)
    os.environ.update(request.program.environment)
    if request.memory and sys.platform.startswith("linux"):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (request.memory << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ranks = request.program.processes
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GROUP_RANK="0")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform.startswith("linux") else "lo0")
