"""The project as codemods see it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from codemods.interface.facts import Facts
from codemods.syntax.file import File, Statement
from rewriter.protocol.hazard import Frame, Hazard, Stack


@dataclass(frozen=True)
class Code:
    read: Callable[[str], str]
    facts: Callable[[], Facts]
    hazards: Sequence[Hazard] = ()
    """All that the run saw, for a repair that should take in its neighbours."""
    protect_from_ruff: bool = False
    """The project enables PLR6104, which would turn `x = x + y` back into `x += y`."""
    declined: list[str] = field(default_factory=list)
    """Why a codemod proposed nothing: a precondition that the source does not show."""

    def file(self, name: str) -> File:
        return _parsed(name, self.read(name))

    def statement(self, frame: Frame) -> Statement | None:
        return self.file(frame.file).statement(frame)

    def shared_levels(self, one: Stack, other: Stack) -> Iterator[tuple[File, Statement, Statement, int]]:
        """For each call that both stacks pass through, innermost first: the statement of each there."""
        for depth in range(min(shared_depth(one, other), len(one) - 1, len(other) - 1), -1, -1):
            if same_function(one[depth], other[depth]):
                file = self.file(one[depth].file)
                left, right = file.statement(one[depth]), file.statement(other[depth])
                if left is not None and right is not None and file.scope(left) is file.scope(right):
                    yield file, left, right, depth


def shared_depth(one: Stack, other: Stack) -> int:
    """How many calls the stacks have in common, from the outside."""
    return next(
        (depth for depth, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def same_function(one: Frame, other: Frame) -> bool:
    return one.file == other.file and one.function == other.function


@functools.lru_cache(maxsize=32)
def _parsed(name: str, text: str) -> File:
    return File(name, text)
