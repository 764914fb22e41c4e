"""Follows execution line by line, only while there is a question that torch's own calls cannot answer."""

from __future__ import annotations

import sys
import threading
import weakref
from types import FrameType
from typing import Any

from ...protocol.hazard import Frame, Stack, Write
from ..reference.snapshot import Saved, Snapshots, StorageWrite
from .stacks import Stacks, code_beyond_torch
from .tensors import unseen

MOST_WATCHED = 16


class Lines:
    def __init__(self, stacks: Stacks, wanted: set[tuple[str, int]]) -> None:
        self._stacks = stacks
        self._wanted = wanted
        self._watched: list[tuple[weakref.ref[Saved], Snapshots]] = []
        self._last: Stack = ()
        self.reached: set[tuple[str, int]] = set()

    def install(self) -> None:
        if self._wanted:
            sys.settrace(self._enter)
            threading.settrace(self._enter)

    def watch(self, saved: Saved, snapshots: Snapshots) -> None:
        """Find the line that changes a saved tensor behind torch's back, through NumPy for instance."""
        self._watched = [*self._watched[-MOST_WATCHED:], (weakref.ref(saved), snapshots)]
        self._last = saved.stack
        sys.settrace(self._enter)
        for frame in self._stacks.frames():
            frame.f_trace = self._step

    def _enter(self, frame: FrameType, event: str, arg: object) -> Any:
        code = code_beyond_torch(frame)
        return self._step if code and self._stacks.file(code.co_filename) else None

    def _step(self, frame: FrameType, event: str, arg: object) -> Any:
        line = (self._stacks.file(frame.f_code.co_filename) or "", frame.f_lineno)
        if event == "line" and line in self._wanted:
            self._wanted.discard(line)
            self.reached.add(line)
        if self._watched:
            self._blame_last_line()
            callers = self._stacks.of(self._stacks.frames(frame)[:-1])
            here = Frame(*line, line[1], None, None, frame.f_code.co_name)
            self._last = callers if event == "return" else (*callers, here)
        elif not self._wanted:
            sys.settrace(None)
        return self._step

    def _blame_last_line(self) -> None:
        unchanged = []
        with unseen():
            for reference, snapshots in self._watched:
                saved = reference()
                if saved is None or saved.live is None or saved.freed_by is not None:
                    continue
                if not saved.differs():
                    unchanged.append((reference, snapshots))
                elif not saved.changes():
                    is_numpy = not saved.live.untyped_storage().resizable()
                    snapshots.note(saved.live, StorageWrite(self._last, write=Write(is_numpy=is_numpy)))
        self._watched = unchanged
