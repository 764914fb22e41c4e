"""The text that the project's own lines print and log."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
from typing import Any

from .stacks import Stacks
from .tensors import pass_on

MOST_CHARACTERS = 1 << 18


class Printed:
    """Takes the place of standard output."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._stream = sys.stdout
        self._room = MOST_CHARACTERS
        self._parts: list[str] = []

    def install(self) -> None:
        sys.stdout = self
        handle = logging.Logger.handle

        @functools.wraps(handle)
        def handling(logger: logging.Logger, record: logging.LogRecord) -> None:
            with contextlib.suppress(TypeError, ValueError):  # logging reports a bad format itself
                self._note(record.pathname, record.getMessage() + "\n")
            pass_on(handle, logger, record)

        logging.Logger.handle = handling  # type: ignore[method-assign, assignment]

    def write(self, text: str) -> int:
        written: int = pass_on(self._stream.write, text)
        self._note(sys._getframe(1).f_code.co_filename, text)
        return written

    def __getattr__(self, name: str) -> Any:
        return pass_on(getattr, self._stream, name)

    def _note(self, filename: str, text: str) -> None:
        if self._room > 0 and self._stacks.file(filename):
            self._parts.append(text)
            self._room -= len(text)

    def report(self) -> str:
        return "".join(self._parts)[:MOST_CHARACTERS].replace(self._stacks.overlay, "")
