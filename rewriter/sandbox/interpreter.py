"""The user's interpreter, kept alive with torch imported."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.protocol.codec import Decoded, ProtocolError, dumps, loads
from rewriter.protocol.request import Greeting, Reply, Request

BOOT = Path(__file__).parent.parent / "harness" / "process" / "boot.py"


def find_python(choice: str | None) -> str:
    """The interpreter that was named (or its environment), else the active environment's, else ours."""
    if choice is not None:
        found = _python_in(Path(choice)) or shutil.which(choice)
        if found is None:
            raise RewriterError(f"{choice}: no such Python interpreter")
        return os.path.abspath(found)
    active = os.environ.get("VIRTUAL_ENV")
    if not active and os.environ.get("CONDA_DEFAULT_ENV") != "base":
        active = os.environ.get("CONDA_PREFIX")
    return (_python_in(Path(active)) if active else None) or sys.executable


def _python_in(environment: Path) -> str | None:
    places = (environment / "bin" / "python", environment / "Scripts" / "python.exe", environment / "python.exe")
    return next((str(place) for place in places if place.is_file()), None)


class Interpreter:
    def __init__(self, python: str, scratch: Path, *, guard: bool) -> None:
        self._python = python
        self._errors = scratch / "interpreter.log"
        environment = {
            **os.environ,
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            "TMPDIR": str(scratch / "tmp"),
            "MPLBACKEND": "Agg",
            "MPLCONFIGDIR": str(scratch / "cache" / "matplotlib"),
            "TORCHINDUCTOR_CACHE_DIR": str(scratch / "cache" / "inductor"),
            "TRITON_CACHE_DIR": str(scratch / "cache" / "triton"),
            "WANDB_MODE": "disabled",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # asking whether CUDA exists must not spoil it for forks
        }
        environment.pop("PYTEST_CURRENT_TEST", None)  # a test that calls us is none of the project's
        if "PYTHONPATH" in environment:
            entries = environment["PYTHONPATH"].split(os.pathsep)
            environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in entries)
        namespaces = [] if os.environ.get("REWRITER_NO_NAMESPACES") else ["mounts", *["network"] * guard]
        try:
            with self._errors.open("wb") as errors:
                self._process = subprocess.Popen(
                    [python, str(BOOT), *namespaces],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    cwd=scratch,
                    env=environment,
                    text=True,
                    start_new_session=True,  # Ctrl-C reaches us alone; closing its input then ends its child too
                )
        except OSError as error:
            raise RewriterError(f"{python}: cannot be started ({error.strerror})") from error
        self._is_ready = False

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request, on_progress: Callable[[int], None]) -> Reply:
        assert self._process.stdin is not None
        if not self._is_ready:
            greeting = self._read(Greeting)
            if greeting is None or greeting.problem:
                last_words = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
                cause = greeting.problem if greeting else f"did not start as Python ({last_words or 'no output'})"
                raise RewriterError(f"{self._python}: {cause}. Name the project's interpreter with --python.")
            self._is_ready = True
        with contextlib.suppress(BrokenPipeError):  # it has been killed, as its exit code will show
            self._process.stdin.write(dumps(request) + "\n")
            self._process.stdin.flush()
        while (reply := self._read(Reply)) and reply.state == "running":
            on_progress(reply.number)
        return reply or Reply("ended", self._process.wait())

    def _read(self, kind: type[Decoded]) -> Decoded | None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            with contextlib.suppress(ProtocolError):  # a wrapper or a sitecustomize may print first
                return loads(kind, line)
        return None

    def close(self) -> None:
        assert self._process.stdin is not None and self._process.stdout is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        try:
            self._process.wait(5 if self._is_ready else 0)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process.stdout.close()
