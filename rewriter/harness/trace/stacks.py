"""Call stacks, cut down to the user's own files and cheap enough to take at every operation."""

from __future__ import annotations

import inspect
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, TracebackType

import torch

from ...protocol.hazard import Frame, Stack
from .columns import position_of

_HARNESS, _TORCH = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(torch.__file__) + os.sep
COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_RESUMES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_passed_over: set[str] = set()
"""The files of torch's modules and of ours. Under the guard, `f_code` and `id` are slow, since each raises an audit."""


def code_beyond_torch(frame: FrameType) -> CodeType | None:
    """None for a frame of torch's or of ours."""
    scope = frame.f_globals
    if scope.get("__file__") in _passed_over:
        return None
    code = frame.f_code
    name = code.co_filename
    if name.startswith((_HARNESS, _TORCH)) and scope.get("__file__") == name and scope.get("__package__"):
        _passed_over.add(name)
        return None
    return code


def beyond_torch(frame: FrameType | None) -> Iterator[tuple[FrameType, CodeType]]:
    """Outward."""
    while frame is not None:
        if frame.f_globals.get("__file__") not in _passed_over and (code := code_beyond_torch(frame)):
            yield frame, code
        frame = frame.f_back


class Stacks:
    def __init__(self, overlay: str) -> None:
        self.overlay = overlay
        self._prefix = overlay + os.sep
        # Python and the harness may themselves lie inside the project.
        homes = (os.path.join(home, "") for home in (sys.prefix, sys.base_prefix, _HARNESS))
        self._foreign = tuple(home for home in homes if home.startswith(self._prefix) and home != self._prefix)
        self._files: dict[str, str | None] = {}
        self._positions: dict[tuple[str, int, int], tuple[Frame, CodeType]] = {}
        self._last: dict[FrameType, tuple[list[FrameType], Stack]] = {}
        """For each frame of the last stack, its callers."""

    def file(self, filename: str) -> str | None:
        """The project's name for a file, or None if it is not the project's."""
        if filename not in self._files:
            path = os.path.abspath(filename)
            ours = path.startswith(self._prefix) and "site-packages" not in path and os.path.isfile(path)
            ours = ours and not path.startswith(self._foreign)
            self._files[filename] = path[len(self._prefix) :].replace(os.sep, "/") if ours else None
        return self._files[filename]

    def seen(self, filenames: Iterable[str]) -> frozenset[str]:
        """The project's files among these, and among those of every frame so far."""
        ours = [self.file(filename) for filename in filenames if filename.startswith(self._prefix)]
        return frozenset(name for name in (*ours, *self._files.values()) if name)

    def frames(self, frame: FrameType | None = None) -> list[FrameType]:
        return [each for each, _ in self._running(frame or sys._getframe(1))]

    def _running(self, frame: FrameType) -> list[tuple[FrameType, CodeType]]:
        known = self._files
        found = [it for it in beyond_torch(frame) if known.get(it[1].co_filename) or self.file(it[1].co_filename)]
        return found[::-1]

    def here(self) -> tuple[list[FrameType], Stack]:
        """While a function runs, its callers stand still. So only the frames below one of last time's are read."""
        last, running = self._last, []
        for frame, code in beyond_torch(sys._getframe(1)):
            if self._files.get(code.co_filename) or self.file(code.co_filename):
                running.append((frame, code))
                if frame in last and not code.co_flags & _RESUMES:
                    break
        else:
            last = {}
        frames, stack = last.get(running[-1][0], ([], ())) if running else ([], ())
        callers = {frame: last[frame] for frame in frames}
        for frame, code in reversed(running):
            callers[frame] = frames, stack
            frames, stack = [*frames, frame], self._deeper(stack, frame, code)
        self._last = callers
        return frames, stack

    def library_line(self) -> tuple[str, int, str] | None:
        """The running line, if it is in an installed package other than torch."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename.startswith((_HARNESS, _TORCH, "<")):
            frame = frame.f_back
        if frame is None or self.file(name := frame.f_code.co_filename) or "-packages" not in name:
            return None
        return name, frame.f_lineno, linecache.getline(name, frame.f_lineno).strip()

    def capture(self) -> Stack:
        self._last = {}  # or the variables of a finished forward would outlast the backward
        return self._stack(self._running(sys._getframe(1)))

    def scopes(self) -> list[tuple[Stack, FrameType]]:
        """Each running project frame, innermost first, with the stack that ends in it."""
        frames = self.frames()
        return [(self.of(frames[:depth]), frames[depth - 1]) for depth in range(len(frames), 0, -1)]

    def of(self, frames: list[FrameType]) -> Stack:
        return self._stack([(frame, frame.f_code) for frame in frames])

    def _stack(self, running: list[tuple[FrameType, CodeType]]) -> Stack:
        stack: Stack = ()
        for frame, code in running:
            stack = self._deeper(stack, frame, code)
        return stack

    def _deeper(self, stack: Stack, frame: FrameType, code: CodeType) -> Stack:
        position = self._position(code, frame.f_lasti, frame)
        if position.function in COMPREHENSIONS and stack and _encloses(stack[-1], position):
            # One statement is one level, as it is from Python 3.12 on.
            return (*stack[:-1], position._replace(function=stack[-1].function))
        return (*stack, position)

    def of_traceback(self, traceback: TracebackType | None) -> Stack:
        stack = []
        while traceback is not None:
            frame = traceback.tb_frame
            if self.file(frame.f_code.co_filename):
                stack.append(self._position(frame.f_code, traceback.tb_lasti, frame))
            traceback = traceback.tb_next
        return tuple(stack)

    def _position(self, code: CodeType, offset: int, frame: FrameType) -> Frame:
        key = (code.co_filename, code.co_firstlineno, offset)  # hashing a code object is slow
        known = self._positions.get(key)
        if known is None or known[1] is not code:
            line, end_line, column, end_column = position_of(code, offset)
            line = line or frame.f_lineno or code.co_firstlineno
            file = self.file(code.co_filename) or ""
            known = self._positions[key] = Frame(file, line, end_line or line, column, end_column, code.co_name), code
        return known[0]


def by_line(stack: Stack) -> tuple[object, ...]:
    """Equal for operations of one statement: `x[i] += y` writes twice."""
    return (stack[:-1], stack[-1].file, stack[-1].line) if stack else ()


def _encloses(outer: Frame, inner: Frame) -> bool:
    return outer.file == inner.file and outer.line <= inner.line <= outer.end_line
