"""Ending promptly and tidily: on a signal, and when the process that we work for is gone."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

_PARENT = "REWRITER_PARENT"


class Stopped(BaseException):
    """As an exception, a signal stops the runs and rolls back a half-written repair."""


@contextlib.contextmanager
def obeying_signals() -> Iterator[None]:
    for name in ("SIGTERM", "SIGHUP", "SIGQUIT"):
        # `nohup` asks that a closed terminal be ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    if parent := os.environ.pop(_PARENT, None):
        end_with(int(parent))
    # Python would first wait for every thread, and one may be deep in a large file.
    try:
        yield
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGINT)
    except Stopped as stop:
        os._exit(128 + stop.args[0])


def as_parent() -> dict[str, str]:
    """The environment that makes a process of ours end when this one does."""
    return {_PARENT: str(os.getpid())}


def end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


def _unwind(number: int, frame: FrameType | None) -> None:
    signal.signal(number, lambda *_: None)  # `timeout` sends it twice, and the second would cut that short
    raise Stopped(number)
