"""Follows the gradients that a backward leaves on weights, until an update takes them or they are cleared."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch


@dataclass(eq=False)
class Fate:
    """Of a set of gradients. Each flag says that it has happened to one of them."""

    is_taken: bool = False
    is_read: bool = False
    """By other code than torch's own."""
    is_cleared: bool = False
    lingers: bool = False
    """It was still there when the next backward began."""

    @property
    def is_wasted(self) -> bool:
        return self.is_cleared and not (self.is_taken or self.is_read)


class Fates:
    def __init__(self) -> None:
        self._open: dict[int, tuple[torch.Tensor, set[Fate]]] = {}

    def follow(self, fate: Fate, leaves: Iterable[torch.Tensor]) -> None:
        for leaf in leaves:
            self._open.setdefault(id(leaf), (leaf, set()))[1].add(fate)

    def begin_backward(self) -> None:
        for key, (leaf, fates) in list(self._open.items()):
            is_there = leaf.grad is not None and bool(leaf.grad.abs().sum())
            for fate in fates:
                fate.lingers |= is_there
                fate.is_cleared |= not is_there
            if not is_there:
                del self._open[key]

    def note_read(self, leaf: torch.Tensor) -> None:
        for fate in self._open.get(id(leaf), (leaf, ()))[1]:
            fate.is_read = True

    def note_update(self, weight: torch.Tensor) -> None:
        for fate in self._open.pop(id(weight), (weight, ()))[1]:
            fate.is_taken = True
