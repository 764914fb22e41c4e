"""What a stream can show, and messages on standard error."""

from __future__ import annotations

import os
import sys
from types import TracebackType
from typing import TextIO

from rewriter.reports.text import Page
from rewriter.reports.wording import Announcement, printable

_ERASE_LINE = "\r\x1b[K"
_WIDEST = 120


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def page_for(stream: TextIO) -> Page:
    if not is_terminal(stream):
        return Page()
    return Page(colour=not os.environ.get("NO_COLOR"), width=min(max(_columns(stream), 40), _WIDEST))


def say(message: str) -> None:
    print(f"{printable(message)}\n", end="", file=sys.stderr, flush=True)  # one write, as threads report too


def complain(message: str) -> None:
    print(f"{page_for(sys.stderr).paint('error', 'red')}: {printable(message)}", file=sys.stderr)


class StatusLine:
    """Progress: one line that is rewritten on a terminal, and a line for each message in a log."""

    def __init__(self, *, quiet: bool = False, verbose: bool = False) -> None:
        self._verbose = verbose
        self._quiet = quiet
        self._shown = False

    def __enter__(self) -> StatusLine:
        if self._verbose:
            import logging

            logging.basicConfig(stream=self, format="%(message)s")
            logging.getLogger("rewriter").setLevel(logging.DEBUG)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.clear()

    def __call__(self, message: str) -> None:
        if self._quiet:
            return
        if isinstance(message, Announcement) or not is_terminal(sys.stderr):
            self.write(message)
            return
        line = printable(" ".join(message.split()))[: _columns(sys.stderr) - 1]
        print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)
        self._shown = True

    def write(self, message: str) -> None:
        """A message of the log, which stays on the screen."""
        self.clear()
        say(message.rstrip("\n"))

    def clear(self) -> None:
        if self._shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
            self._shown = False


def _columns(stream: TextIO) -> int:
    try:
        return os.get_terminal_size(stream.fileno()).columns or 80
    except OSError:
        return 80
