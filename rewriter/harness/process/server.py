"""Forks a child for each request. It never touches a GPU, which a fork would spoil."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import glob
import importlib
import os
import select
import sys
import time
from collections.abc import Iterator
from typing import IO

import torch

from ...protocol.codec import dumps, loads
from ...protocol.request import Reply, Request
from . import child, family, leader
from .launch import module_of

GRACE = 5.0  # seconds that a child past its limit gets to write its report
HEARTBEAT = 10.0  # seconds
GPUS = ("/dev/nvidia[0-9]*", "/dev/kfd", "/dev/dxg")


def serve(replies: IO[str]) -> None:
    family.adopt_orphans()
    has_gpu = bool(torch.version.cuda or torch.version.hip) and any(map(glob.glob, GPUS))
    for line in sys.stdin:
        request = loads(Request, line)
        is_made_up = request.program.kind == "call"
        own = [module_of(request.program)] if is_made_up else []
        # Other people's packages may ask the accelerator something while they load.
        theirs = [] if has_gpu or sys.platform == "darwin" else sorted(request.preload)
        preload([*theirs, *own])  # or every run of a driver would compile it anew
        with _one_at_a_time() if has_gpu and not is_made_up else contextlib.nullcontext():
            print(dumps(_supervise(request, replies)), file=replies)
    os._exit(0)


def preload(modules: list[str]) -> None:
    missing = [name for name in modules if name not in child.INHERITED]
    for name in missing:
        with contextlib.suppress(Exception):  # the child meets the same error, and reports it
            importlib.import_module(name)
    if missing:
        child.INHERITED.update(sys.modules, missing)
        gc.freeze()


@contextlib.contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Among all the servers of this installation, those of a batch too: a job may need the whole device."""
    descriptor = os.open(os.path.dirname(__file__), os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _hears_from_parent(elapsed: float) -> bool:
    """Waits a little. Each look at a run costs the run's own core some time, so a long one is looked at seldom."""
    return bool(select.select([sys.stdin], [], [], min(0.002 + elapsed / 50, 0.05))[0])


def _supervise(request: Request, replies: IO[str]) -> Reply:
    if (pid := os.fork()) == 0:
        replies.close()
        leader.run(request)
    processes = family.Family(request.results)
    started = last_heard = time.monotonic()
    deadline = started + request.timeout + GRACE
    try:
        # Requests come one at a time, so input now means that the parent is gone.
        while (now := time.monotonic()) < deadline and not _hears_from_parent(now - started):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return Reply("ended", os.waitstatus_to_exitcode(status))
            if awaited := processes.awaited():
                training, siblings = awaited
                if not training and not siblings:
                    break
                deadline = started + request.timeout + GRACE if training else min(deadline, now + GRACE)
            if now > last_heard + HEARTBEAT:
                last_heard = now
                print(dumps(Reply("running", processes.backwards)), file=replies)
        return Reply("killed", 0)
    finally:
        family.kill_all(pid)
