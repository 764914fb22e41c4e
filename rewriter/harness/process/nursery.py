"""Has torch imported, and forks a server for each channel that the parent hands it."""

from __future__ import annotations

import contextlib
import gc
import linecache
import os
import socket
import sys
import tempfile
import traceback
from collections.abc import Sequence
from typing import NoReturn

import torch

from ...protocol.codec import dumps, loads
from ...protocol.request import Greeting, Reply, ServerHome
from ..trace.tensors import projection
from . import namespaces, server


def raise_servers(isolation: Sequence[str]) -> NoReturn:
    _warm_up()
    gc.freeze()
    gc.enable()
    orders = socket.socket(fileno=os.dup(0))
    while channels := socket.recv_fds(orders, 1, 1)[1]:
        if os.fork() == 0:
            orders.close()
            os.dup2(channels[0], 0)
            os.close(channels[0])
            _attend(isolation)
        os.close(channels[0])
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _attend(isolation: Sequence[str]) -> NoReturn:
    """Starts the server, and tells the parent how it ended."""
    try:
        replies = os.fdopen(os.dup(0), "w", buffering=1)
        if (pid := os.fork()) == 0:
            home = loads(ServerHome, sys.stdin.readline())
            os.chdir(home.folder)
            os.environ.update(home.environment)
            tempfile.tempdir = None
            namespaces.enter(isolation)  # a fork has one thread, as this needs
            print(dumps(Greeting(None)), file=replies)
            server.serve(replies)
        print(dumps(Reply("lost", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))), file=replies)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _warm_up() -> None:
    """Pay for the modules that a first optimizer imports. A step would initialise CUDA, even for weights on the CPU."""
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).zero_grad()
    projection()
    # Each `manual_seed` formats a stack for every kind of accelerator, which reads these files.
    for name in ("torch.random", "torch._compile", "torch._dynamo.eval_frame", "torch.cuda", "torch.xpu"):
        linecache.getlines(getattr(sys.modules.get(name), "__file__", ""))
    server.preload(["numpy.random"])
