"""The first process of a run: it sets the limits and the guard that all others inherit, and starts the program."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import os
import resource
import shutil
import site
import sys
import time
import traceback
import warnings
from glob import glob
from typing import NoReturn

from ...protocol.codec import dumps
from ...protocol.report import RunReport
from ...protocol.request import NOT_ISOLATED, SHARED_FOLDER, Attachment, Request
from ..trace.tensors import reuse_free_memory
from . import child, family, guard, landlock, namespaces
from .attach import SITE, VARIABLE
from .failures import our_own
from .launch import launch, prefer_overlay

OUT_OF_REACH = "This system cannot confine the run, so only what Python itself opened or sent was guarded."


def run(request: Request) -> NoReturn:
    try:
        os.setsid()
        family.end_with_parent()
        _prepare_process(request)
        attachment = _confine(request)
        os.chdir(os.path.join(request.overlay, request.program.cwd))
        if request.program.kind != "call":
            _invite_other_processes(attachment)
        else:
            os.environ[SHARED_FOLDER] = request.shared
            gc.set_threshold(300_000 if request.program.target.startswith("shapeless") else 20_000)  # small tensors
            reuse_free_memory()
        family.Family(request.results).join()
        if request.program.kind == "shell":
            if request.guard and not attachment.is_confined:
                raise guard.Forbidden("starting a shell, which this system cannot confine")
            os.execv(shutil.which("bash") or "/bin/sh", ["sh", "-c", request.program.target])
        prefer_overlay(request.root, request.overlay)
        leading = child.Child(attachment, is_leader=True)
        if request.guard and not attachment.is_confined:
            leading.notes.add(OUT_OF_REACH)
        leading.execute(lambda: launch(request.program, request.overlay))
    except BaseException as error:
        traceback.print_exc()
        failure = error.failure(()) if isinstance(error, guard.Forbidden) else our_own(error)
        child.write_report(RunReport(failure=failure), request, 0, is_leader=True)
    finally:
        child.exit_now(70)


def _prepare_process(request: Request) -> None:
    log = os.open(os.path.join(request.results, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdin = os.fdopen(0, closefd=False)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    sys.dont_write_bytecode = True
    loopback = "lo" if sys.platform == "linux" else "lo0"
    os.environ.update(PYTHONDONTWRITEBYTECODE="1", GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.environ.update(request.program.environment)
    if request.program.kind == "call":  # Made-up inputs are on the CPU, so the code must not find a GPU to move to.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: request.cap << 20}
    limits.update({resource.RLIMIT_DATA: request.memory << 20} if sys.platform == "linux" else {})
    for kind, wanted in limits.items():
        allowed = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed),) * 2)


def _confine(request: Request) -> Attachment:
    lasting = [request.results, os.path.join(request.scratch, "cache"), request.shared]
    covered = []
    if request.layer:
        work = os.path.join(request.scratch, "tmp")
        try:
            covered = namespaces.copy_on_write(
                request.root, request.layer, work, everywhere=request.guard, real=lasting, cap=request.cap
            )
        except OSError:
            child.exit_now(NOT_ISOLATED)
    writable = [request.scratch, *lasting, *covered]
    has_own_network = bool(namespaces.entered & namespaces.NETWORK)
    loopback = has_own_network or request.is_distributed
    is_confined = request.guard and landlock.restrict([*writable, guard.SHARED_MEMORY], guard.devices(), tcp=loopback)
    is_confined = is_confined or (bool(covered) and has_own_network)
    return Attachment(request, writable, loopback, is_confined, time.time())


def _invite_other_processes(attachment: Attachment) -> None:
    """Each Python that the program starts, directly or not, finds our `sitecustomize`."""
    request = attachment.request
    os.environ[VARIABLE] = os.path.join(request.results, "attachment")
    with open(os.environ[VARIABLE], "w", encoding="utf-8") as file:
        file.write(dumps(attachment))
    os.environ["REWRITER_SITE"] = SITE
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")]))
    if request.layer and request.program.kind == "shell":
        # A shell script may set PYTHONPATH anew. Where writes are harmless, a `.pth` file attaches us all the same.
        own = glob(os.path.join(request.root, "*env*", "lib", "python*", "site-packages"))
        own += glob(os.path.join(request.root, ".*env", "lib", "python*", "site-packages"))
        covered = tuple(os.path.join(folder, "") for folder in attachment.writable)
        for folder in map(os.path.realpath, [*site.getsitepackages(), *own]):
            if folder.startswith(covered):
                with contextlib.suppress(OSError), open(os.path.join(folder, "rewriter.pth"), "w") as file:
                    file.write(f"import runpy; runpy.run_path({os.path.join(SITE, 'sitecustomize.py')!a})\n")
