"""Child processes that have a time limit, and that end when the batch is stopped."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rewriter import stopping
from rewriter.errors import RewriterError

_GRACE_SECONDS = 10
_running: set[subprocess.Popen[bytes]] = set()


def run(
    command: Sequence[str], cwd: Path, seconds: float, environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **stopping.as_parent(), **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise RewriterError(f"{command[0]} could not be started: {error.strerror}") from error
    _running.add(process)
    with process:
        try:
            out, err = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            _stop(process)
            raise RewriterError(f"not finished after {seconds:g} seconds; raise --time-limit") from None
        finally:
            _running.discard(process)
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def stop_all() -> None:
    for process in list(_running):
        _stop(process)


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """Why a process failed, in one line."""
    if done.returncode < 0:
        return f"killed by signal {-done.returncode}"
    said = done.stderr.decode(errors="replace").strip()
    marked = re.findall(r"^(?:error|fatal): (.*)", said, re.MULTILINE | re.IGNORECASE)
    return str(marked[0]) if marked else said.rpartition("\n")[2] or f"exit code {done.returncode}"


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # lets `fix` end its own children and remove its scratch folder
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
