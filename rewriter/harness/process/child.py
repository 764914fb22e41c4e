"""One process of a run: starts the recorder, and writes the report however the process ends."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import torch

from ...protocol.codec import dumps
from ...protocol.report import Failure, ProcessReport, RunReport
from ...protocol.request import Attachment, Request
from .. import shims
from ..reference.clock import steady_clock
from ..reference.seeding import repeatable_kernels, seed_everything
from ..shims.notes import Notes
from ..trace.recording import Recording
from ..trace.stacks import Stacks
from .failures import describe, our_own
from .family import Family
from .guard import Guard

# Slow to import and safe to fork after, so the server takes them over once a run has used them.
WORTH_PRELOADING = (
    *("lightning", "pytorch_lightning", "matplotlib.pyplot", "pandas", "scipy.stats", "torchvision", "torch_geometric"),
    *("transformers.modeling_utils", "transformers.trainer", "peft"),
)
INHERITED: set[str] = set()  # the server's modules; even looking at them would copy their pages
exit_now = os._exit


class Child:
    def __init__(self, attachment: Attachment, *, is_leader: bool) -> None:
        self._attachment, self._request = attachment, attachment.request
        self._is_leader = is_leader
        self._family = Family(self._request.results)
        self._pid: int | None = os.getpid()
        """That of the process which still owes this report."""
        self._started = time.time_ns()
        self._failure: Failure | None = None
        self._stacks = Stacks(self._request.overlay)
        self._recording = Recording(self._request.options, self._stacks, self._stop, self._note_backward)
        self.notes = Notes()

    def execute(self, program: Callable[[], Any]) -> NoReturn:
        value = None
        try:
            self._start()
            value = program()
            _wait_for_the_rest()
        except BaseException as error:
            self._fail(error)
        self._report(value=value)
        exit_now(0)

    def accompany(self) -> None:
        """The program is running already."""
        self._start()
        show = sys.excepthook

        def showing(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            self._fail(error) if self._pid else show(kind, error, traceback)

        sys.excepthook = showing
        atexit.register(self._report)

    def _start(self) -> None:
        request = self._request
        torch.set_num_threads(request.threads if self._is_leader else min(request.threads, torch.get_num_threads()))
        Guard(self._attachment).install()
        if request.program.accommodate:
            shims.install(notes=self.notes)
        seed_everything()
        repeatable_kernels()
        if request.options.steps is not None:
            steady_clock(self._stacks)
        self._start_clock()
        os._exit = self._exit  # type: ignore[assignment]
        os.register_at_fork(after_in_child=self._forked)
        threading.excepthook = lambda raised: self._fail(raised.exc_value, if_training=True)
        self._recording.start()

    def _forked(self) -> None:
        """A fork goes on with the recording, unless it only loads data."""
        frame: Any = sys._getframe()
        while frame and frame.f_globals.get("__name__") != "torch.utils.data.dataloader":
            frame = frame.f_back
        if frame or self._pid is None:
            self._pid = None
            self._recording.leave()
        else:
            self._pid, self._is_leader, self._started = os.getpid(), False, time.time_ns()
            self._family.join()

    def _fail(self, error: BaseException | None, *, if_training: bool = False) -> None:
        failure = error and describe(error, self._stacks, self._request)
        if failure and (not if_training or failure.kind in ("autograd", "bug")):
            self._failure = self._failure or failure

    def _note_backward(self) -> None:
        self._family.mark("trains", ".")

    def _start_clock(self) -> None:
        limit, patience = self._request.timeout, min(self._request.patience, self._request.timeout)

        def wake_at(seconds: float) -> None:
            signal.setitimer(signal.ITIMER_REAL, max(self._attachment.started + seconds - time.time(), 0.001))

        def expire(*_: object) -> None:
            nonlocal patience
            if patience < limit and self._family.backwards:
                patience = limit
                return wake_at(limit)
            self._failure = Failure("timeout", f"was still running after {patience:g} s", self._stacks.capture())
            self._stop()

        with contextlib.suppress(ValueError):  # torch was imported by another thread, so the server's clock must do
            signal.signal(signal.SIGALRM, expire)
            wake_at(patience)

    def _stop(self) -> NoReturn:
        """End here, without unwinding: `finally` blocks of training loops save and evaluate."""
        self._report(stopped=True)
        self._family.mark("stopped")
        while True:  # until the server ends the run: a peer would take an exit for a crash
            time.sleep(1)

    def _exit(self, code: int) -> NoReturn:
        if code and self._is_leader:
            self._failure = self._failure or Failure("exit", f"called os._exit({code})", self._stacks.capture())
        self._report()
        exit_now(code)

    def _report(self, *, value: Any = None, stopped: bool = False) -> None:
        if os.getpid() != self._pid:
            return
        self._pid = None
        signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            loaded = (sys.modules.keys() - INHERITED) | {"__main__"}
            files = {name: _file_of(sys.modules.get(name)) for name in loaded}
            recorded = self._recording.finish(stopped=stopped)
            report = replace(
                recorded,
                value=value,
                failure=self._failure,
                notes=(*self.notes.each(), *recorded.notes),
                files=self._stacks.seen(files.values()),
                preload=frozenset(name for name in WORTH_PRELOADING if "site-packages" in files.get(name, "")),
            )
        except Exception as error:
            report = RunReport(failure=our_own(error))
        write_report(report, self._request, self._started, is_leader=self._is_leader)
        with contextlib.suppress(Exception):
            sys.stdout.flush()


def write_report(report: RunReport, request: Request, started: int, *, is_leader: bool) -> None:
    lineage = multiprocessing.current_process()._identity
    order = (os.environ.get("RANK", "").zfill(6), *(f"{number:06}" for number in lineage), *sys.argv, str(started))
    path = Family(request.results).path(os.getpid(), "report")
    with open(f"{path}-to-be", "w", encoding="utf-8") as file:
        file.write(dumps(ProcessReport(report, order, is_leader, bool(lineage))))
    os.rename(file.name, path)


def _wait_for_the_rest() -> None:
    """As Python does before it exits."""
    threading._shutdown()  # type: ignore[attr-defined]
    for process in multiprocessing.active_children():
        if not process.daemon:
            process.join()


def _file_of(module: object) -> str:
    try:
        return str(object.__getattribute__(module, "__dict__").get("__file__"))  # lazy modules stay unloaded
    except AttributeError:
        return ""
