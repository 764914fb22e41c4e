"""One run: set up the process, start the program, write the report, and exit."""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from . import accommodations
from .guard import Guard, Refused
from .launch import launch
from .recording import Recording
from .reference.clock import steady_clock
from .reference.seeding import seed_everything
from .refusals import is_autograd_fault
from .stacks import Stack, Stacks

# Slow to import and safe to fork after, so the server takes them over once a run has used them.
WORTH_PRELOADING = ("lightning", "pytorch_lightning", "matplotlib.pyplot", "pandas", "scipy.stats", "torchvision")
INHERITED: set[str] = set()  # the server's modules; even looking at them would copy their pages


def run(request: dict[str, Any], rank: int) -> NoReturn:
    try:
        _prepare_process(request, rank)
        Child(request, rank).execute()
    except BaseException:
        traceback.print_exc()
    os._exit(70)


class Child:
    def __init__(self, request: dict[str, Any], rank: int) -> None:
        self._request = request
        self._report = f"{request['report']}.{rank}"
        self._pid = os.getpid()
        self._stacks = Stacks(request["overlay"])
        self._notes: list[str] = []
        self._recording = Recording(request["probe"], self._stacks, self._stop)

    def execute(self) -> NoReturn:
        request, program = self._request, self._request["program"]
        shared = request["probe"]["weights"] and os.path.dirname(request["probe"]["weights"])
        Guard(request["scratch"], shared, enforce=request["guard"], distributed=program["processes"] > 1).install()
        if program["accommodate"]:
            accommodations.install(self._notes)
        seed_everything()
        if request["probe"]["steps"] is not None:
            steady_clock(self._stacks)
        self._start_clock()
        value = failure = None
        try:
            self._recording.start()
            value = launch(program, request["root"], request["overlay"])
        except BaseException as error:
            failure = self._describe(error)
        self._finish(value=value, failure=failure, stopped=False)

    def _start_clock(self) -> None:
        limit, patience = self._request["timeout"], min(self._request["patience"], self._request["timeout"])

        def expire(*_: object) -> None:
            nonlocal patience
            if patience < limit and self._recording.has_trained:
                signal.setitimer(signal.ITIMER_REAL, limit - patience)
                patience = limit
                return
            message = f"was still running after {patience:g} s"
            self._finish(value=None, failure=_failure("timeout", message, self._stacks.capture()), stopped=True)

        if hasattr(signal, "SIGALRM"):
            signal.signal(signal.SIGALRM, expire)
            signal.setitimer(signal.ITIMER_REAL, patience)

    def _describe(self, error: BaseException) -> dict[str, Any] | None:
        stack = self._stacks.of_traceback(error.__traceback__)
        if isinstance(error, SystemExit):
            return _failure("exit", f"called exit({error.code!r})", stack) if error.code else None
        traceback.print_exception(type(error), error, error.__traceback__)
        for cause in _causes(error):
            if isinstance(cause, Refused):
                return _failure("guard", cause.strerror or "", stack)
            if is_autograd_fault(cause):  # a handler may have raised an error of its own for it
                error, stack = cause, self._stacks.of_traceback(cause.__traceback__) or stack
                break
        if isinstance(error, EOFError) and "reading a line" in str(error):
            return _failure("input", "asks for input, and a run has none", stack)
        return _failure("exception", f"{type(error).__name__}: {error}"[:600], stack)

    def _stop(self) -> NoReturn:
        """End here, without unwinding: `finally` blocks of training loops save and evaluate."""
        self._finish(value=None, failure=None, stopped=True)

    def _finish(self, *, value: Any, failure: dict[str, Any] | None, stopped: bool) -> NoReturn:
        if os.getpid() == self._pid:
            if hasattr(signal, "SIGALRM"):
                signal.setitimer(signal.ITIMER_REAL, 0)
            report = {"value": value, "failure": failure, "stopped": stopped, "notes": self._notes}
            report.update(self._recording.finish())
            loaded = (sys.modules.keys() - INHERITED) | {"__main__"}
            files = {name: _file_of(sys.modules.get(name)) for name in loaded}
            report["files"] = self._stacks.seen(files.values())
            report["preload"] = [name for name in WORTH_PRELOADING if "site-packages" in files.get(name, "")]
            with open(self._report, "w", encoding="utf-8") as file:
                file.write(json.dumps(report))
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os._exit(0)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _file_of(module: object) -> str:
    try:
        return str(object.__getattribute__(module, "__dict__").get("__file__"))  # lazy modules stay unloaded
    except AttributeError:
        return ""


def _failure(kind: str, message: str, stack: Stack) -> dict[str, Any]:
    return {"kind": kind, "message": message, "stack": stack}


def _prepare_process(request: dict[str, Any], rank: int) -> None:
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdin = os.fdopen(0, closefd=False)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    torch.set_num_threads(request["threads"])
    os.environ.update(request["program"]["environment"])
    if request["memory"] and sys.platform.startswith("linux"):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (request["memory"] << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ranks = request["program"]["processes"]
    if ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(request["port"]), GROUP_RANK="0")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform.startswith("linux") else "lo0")
