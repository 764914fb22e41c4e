"""Imports torch once, then forks a child for each request."""

from __future__ import annotations

import contextlib
import gc
import importlib
import linecache
import os
import select
import signal
import socket
import sys
import time
from typing import IO

import torch

from ...protocol.codec import dumps, loads
from ...protocol.request import Greeting, Reply, Request
from ..trace.tensors import projection
from . import child
from .launch import module_of

GRACE = 5.0  # seconds that a child past its limit gets to write its report


def serve(replies: IO[str]) -> None:
    _warm_up()
    print(dumps(Greeting(None)), file=replies)
    for line in sys.stdin:
        request = loads(Request, line)
        if not hasattr(os, "fork"):
            child.run(request, 0, 0)
        own = [module_of(request.program)] if request.program.kind == "call" else []
        _preload([*sorted(request.preload), *own])  # or every run of a driver would compile it anew
        print(dumps(_supervise(request, replies)), file=replies)
    os._exit(0)


def _warm_up() -> None:
    """Pay for the modules that a first backward and a first step import."""
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    weight.grad = torch.ones(1)  # no real backward: the engine's threads would not survive a fork
    optimizer.step()
    optimizer.zero_grad()
    projection()
    # Each `manual_seed` formats a stack for every kind of accelerator, which reads these files.
    for name in ("torch.random", "torch._compile", "torch._dynamo.eval_frame", "torch.cuda", "torch.xpu"):
        linecache.getlines(getattr(sys.modules.get(name), "__file__", ""))
    _preload(["numpy.random"])


def _preload(modules: list[str]) -> None:
    missing = [name for name in modules if name not in child.INHERITED]
    for name in missing:
        with contextlib.suppress(Exception):  # the child meets the same error, and reports it
            importlib.import_module(name)
    if missing:
        child.INHERITED.update(sys.modules, missing)
        gc.freeze()


def _supervise(request: Request, replies: IO[str]) -> Reply:
    ranks, port = request.program.processes, 0
    if ranks > 1:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
    children = []
    for rank in range(ranks):
        pid = os.fork()
        if pid == 0:
            replies.close()
            os.setsid()
            child.run(request, rank, port)
        children.append(pid)
    exits: dict[int, int] = {}
    deadline = time.monotonic() + request.timeout + GRACE
    try:
        while len(exits) < ranks and time.monotonic() < deadline:
            # Requests come one at a time, so input now means that the parent is gone.
            if select.select([sys.stdin], [], [], 0.002)[0]:
                break
            for pid in set(children) - set(exits):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    exits[pid] = os.waitstatus_to_exitcode(status)
                    deadline = min(deadline, time.monotonic() + GRACE)
    finally:
        for pid in children:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            if pid not in exits:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    return Reply([exits.get(pid) for pid in children])
