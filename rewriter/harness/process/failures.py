"""Tells what ended a run, and whose error it was."""

from __future__ import annotations

import dis
import os
import re
import traceback
from collections.abc import Iterator

from ...protocol.report import Failure
from ...protocol.request import Request
from ...tables.errors import fault_in
from ..trace.stacks import Stacks
from .guard import Forbidden

LONGEST = 600
# Code in C reports these in words of its own.
_NO_MEMORY = re.compile(r"can't allocate memory|Cannot allocate memory|bad_alloc")
_NO_ROOM = re.compile(r"No space left on device|File too large|disk is full|file write failed")
_MAY_BE_THE_GUARD = re.compile(
    r"Permission denied|readonly database|unable to open database|cannot be opened|Connection refused|is unreachable"
)
_HARNESS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_WATCHING = (_HARNESS + "trace", _HARNESS + "reference")  # a program runs the same without these


def describe(error: BaseException, stacks: Stacks, request: Request) -> Failure | None:
    stack = stacks.of_traceback(error.__traceback__)
    if isinstance(error, SystemExit):
        return Failure("exit", f"called exit({error.code!r})", stack) if error.code else None
    traceback.print_exception(type(error), error, error.__traceback__)
    for cause in _causes(error):  # a handler may have raised an error of its own for it
        if isinstance(cause, Forbidden):
            return cause.failure(stack)
        if fault_in(str(cause)):
            stack = stacks.of_traceback(cause.__traceback__) or stack
            return Failure("autograd", _text(cause), stack, type(cause).__name__)
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return Failure("input", "asks for input, and a run has none", stack)
    if limit := _limit_met(error, request):
        return Failure("limit", limit, stack, type(error).__name__)
    if request.guard and _MAY_BE_THE_GUARD.search(_text(error)):
        return Failure("guard", f"the guard may have stopped it, with {_text(error)}", stack, type(error).__name__)
    if _is_ours(error, stacks):
        return our_own(error)
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    in_backward = any(
        frame.f_globals.get("__name__") == "torch.autograd" for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return Failure("exception", _text(error), stack, type(error).__name__, module or "", in_backward)


def _limit_met(error: BaseException, request: Request) -> str | None:
    text = _text(error)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        return f"needs more than the {request.memory} MB that a run may use (raise --memory)"
    if _NO_ROOM.search(text):
        return f"filled the disk, or wrote more than the {request.cap} MB that a run may (raise --memory)"
    return None


def our_own(error: BaseException) -> Failure:
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{f.filename[len(_HARNESS) :]}:{f.lineno}" for f in frames if f.filename.startswith(_HARNESS)]
    return Failure("bug", f"{_text(error)} (in harness/{places[-1]})", error=type(error).__name__)


def _is_ours(error: BaseException, stacks: Stacks) -> bool:
    """Our wrappers pass the program's calls on as `function(*args)`. What any other line of theirs raises is ours."""
    is_ours, entry = False, error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if code.co_filename.startswith(_HARNESS) or stacks.file(code.co_filename):
            passes_on = dis.opname[code.co_code[entry.tb_lasti]] == "CALL_FUNCTION_EX"
            is_ours = code.co_filename.startswith(_WATCHING) and not passes_on
        entry = entry.tb_next
    return is_ours and isinstance(error, Exception)


def _text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:LONGEST]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
