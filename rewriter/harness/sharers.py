"""The variables that see a write in place, and their values once the writing statement has ended."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from .names import MOST_ITEMS, unwrapped
from .stacks import COMPREHENSIONS, Position, Stack, Stacks
from .tensors import address, sketch, unseen

LOOKS = 3  # at each write, and for each peek


class Sharers:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._looks: Counter[Stack] = Counter()
        self._found: set[tuple[Position, Position, str]] = set()

    def note_write(self, stack: Stack, target: torch.Tensor) -> None:
        self._looks[stack] += 1
        if self._looks[stack] <= LOOKS and address(target):
            for scope, frame in self._stacks.scopes():
                for name, value in list(frame.f_locals.items()):
                    if any(address(tensor) == address(target) for tensor in _tensors(value)):
                        self._found.add((stack[-1], scope[-1], name))

    def report(self) -> list[tuple[Position, Position, str]]:
        """The write, the expression that was running where the variable lives, and its name."""
        return list(self._found)


class Peeks:
    def __init__(self, wanted: Sequence[Sequence[Any]]) -> None:
        """Each is a file, the lines of a statement in it, and a variable."""
        self._wanted = wanted
        self._waiting: dict[int, FrameType] = {}
        self._looks = [0] * len(wanted)
        self.values: list[list[str]] = [[] for _ in wanted]

    @property
    def are_done(self) -> bool:
        return all(looks >= LOOKS for looks in self._looks)

    def note_line(self, file: str, frame: FrameType) -> None:
        for number, (wanted_file, lines, name) in enumerate(self._wanted):
            if file != wanted_file or self._looks[number] >= LOOKS or frame.f_code.co_name in COMPREHENSIONS:
                continue
            if frame.f_lineno in lines:
                self._waiting[number] = frame
            elif self._waiting.get(number) is frame:
                del self._waiting[number]
                self._looks[number] += 1
                with unseen():
                    self.values[number] += map(sketch, _tensors(frame.f_locals.get(name)))


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
    found = map(unwrapped, itertools.islice(items, MOST_ITEMS))
    return (item for item in found if issubclass(type(item), torch.Tensor))
