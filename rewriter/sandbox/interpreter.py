"""The user's interpreter, kept alive with torch imported."""

from __future__ import annotations

import contextlib
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files.scratch import Scratch
from rewriter.protocol.codec import Decoded, ProtocolError, dumps, loads
from rewriter.protocol.request import Greeting, Reply, Request, ServerHome
from rewriter.settings import Settings

BOOT = Path(__file__).parent.parent / "harness" / "process" / "boot.py"
_ERRORS = "interpreter.log"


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
    """It starts importing torch at once, while the caller does other work. Its servers all share that one import."""

    def __init__(self, settings: Settings) -> None:
        self._python = find_python(settings.python)
        self._guard = settings.guard
        self._scratch = Scratch()
        self.shared = self.folder("shared")
        self._servers: list[ForkServer] = []
        self._starting = threading.Lock()
        self._is_closed = False
        self._start()

    def folder(self, name: str) -> Path:
        """A new one, which lasts until `close`."""
        (self._scratch.path / name).mkdir()
        return self._scratch.path / name

    def _start(self) -> None:
        if self._is_closed:
            raise RewriterError("the run was interrupted")
        environment = {
            **os.environ,
            **_folders_in(self.shared),
            "TMPDIR": str(self.shared),
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "PYTHONIOENCODING": "utf-8",
            "MPLBACKEND": "Agg",
            "WANDB_MODE": "disabled",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # asking whether CUDA exists must not spoil it for forks
        }
        environment.pop("PYTEST_CURRENT_TEST", None)  # a test that calls us is none of the project's
        if "PYTHONPATH" in environment:
            entries = environment["PYTHONPATH"].split(os.pathsep)
            environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in entries)
        namespaces = [] if os.environ.get("REWRITER_NO_NAMESPACES") else ["mounts", *["network"] * self._guard]
        self._orders, theirs = socket.socketpair()
        try:
            with theirs, (self._scratch.path / _ERRORS).open("wb") as errors:
                self._process = subprocess.Popen(
                    [self._python, str(BOOT), *namespaces],
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    cwd=self.shared,
                    env=environment,
                    start_new_session=True,  # Ctrl-C reaches us alone; closing its input then ends it too
                )
        except OSError as error:
            self._orders.close()
            self._scratch.close()
            raise RewriterError(f"{self._python}: cannot be started ({error.strerror})") from error
        self._problem: str | None = None
        """Why it cannot be used; None until it has said."""

    def server(self, scratch: Path) -> ForkServer:
        with self._starting:
            server = self._fork(scratch)
            if not server.has_started():  # the interpreter has been killed since it last forked
                self._end()
                self._start()
                server = self._fork(scratch)
                server.has_started()
            return server

    def _fork(self, scratch: Path) -> ForkServer:
        if self._problem is None:
            self._problem = self._greeting()
        if self._problem:
            raise RewriterError(f"{self._python}: {self._problem}. Name the project's interpreter with --python.")
        ours, theirs = socket.socketpair()
        self._servers.append(ForkServer(ours, ServerHome(str(scratch), _folders_in(scratch))))
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self._orders, [b"."], [theirs.fileno()])
        return self._servers[-1]

    def _greeting(self) -> str:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            if greeting := _read(Greeting, lines):
                return greeting.problem or ""
        last_words = (self._scratch.path / _ERRORS).read_text(errors="replace").strip().rpartition("\n")[2]
        return f"did not start as Python ({last_words or 'no output'})"

    def _end(self) -> None:
        with self._orders, contextlib.suppress(OSError):
            self._orders.shutdown(socket.SHUT_WR)  # a fork of this process may hold it open
        try:
            self._process.wait(0 if self._problem is None else 5)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        """Ends every run, and removes the folders."""
        self._is_closed = True
        with self._scratch, contextlib.ExitStack() as closing:
            for server in self._servers:
                server.stop()
                closing.callback(server.close)
            self._end()


class ForkServer:
    """Forks one run at a time."""

    def __init__(self, channel: socket.socket, home: ServerHome) -> None:
        self._channel = channel
        self._is_lost = False
        self._send(home)

    def has_started(self) -> bool:
        with contextlib.suppress(OSError), self._channel.makefile("rb", buffering=0) as lines:
            return _read(Greeting, lines) is not None
        return False

    @property
    def is_alive(self) -> bool:
        """Between two runs it has nothing to say, unless it has ended."""
        with selectors.DefaultSelector() as waiting:
            waiting.register(self._channel, selectors.EVENT_READ)
            return not (self._is_lost or waiting.select(0))

    def ask(self, request: Request, on_progress: Callable[[int], None]) -> Reply:
        self._send(request)
        reply = None
        with contextlib.suppress(ConnectionResetError), self._channel.makefile("rb") as lines:
            while (reply := _read(Reply, lines)) and reply.state == "running":
                on_progress(reply.number)
        if reply is None or reply.state == "running":
            reply = Reply("lost", -signal.SIGKILL)
        self._is_lost = reply.state == "lost"
        return reply

    def _send(self, message: ServerHome | Request) -> None:
        with contextlib.suppress(OSError):  # it has ended, as the reply will show
            self._channel.sendall(f"{dumps(message)}\n".encode())

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._channel.close()


def _folders_in(scratch: Path) -> dict[str, str]:
    return {
        "TMPDIR": str(scratch / "tmp"),
        "MPLCONFIGDIR": str(scratch / "cache" / "matplotlib"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "cache" / "inductor"),
        "TRITON_CACHE_DIR": str(scratch / "cache" / "triton"),
    }


def _read(kind: type[Decoded], lines: Iterable[bytes]) -> Decoded | None:
    for line in lines:
        with contextlib.suppress(ProtocolError):  # a wrapper or a sitecustomize may print first
            return loads(kind, line)
    return None
