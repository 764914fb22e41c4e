"""Takes the place of torch's check on saved tensors, so that a trial notes a fault and goes on past it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ...protocol.report import Line
from ..trace.tensors import address, unseen
from .frames import stack


@dataclass
class SavedAt:
    tensor: torch.Tensor
    version: int
    line: Line | None
    earlier_writes: int
    freed_in: int | None = None


class SaveWatch(torch.autograd.graph.saved_tensors_hooks):
    def __init__(self, on_use: Callable[[SavedAt, list[list[Line]] | None], None]) -> None:
        """`on_use` gets each tensor that a backward needs, and if that has changed, the stacks that wrote to it."""
        super().__init__(self._pack, self._unpack)
        self._on_use = on_use
        self._writes: dict[int, list[tuple[int, list[Line], torch.Tensor]]] = {}

    def note_write(self, tensor: torch.Tensor, version_before: int) -> list[Line]:
        """Gives the lines that are running. The tensor is kept, so that its address stays its own."""
        lines = list(stack(sys._getframe()))
        self._writes.setdefault(address(tensor), []).append((version_before, lines, tensor))
        return lines

    def _pack(self, tensor: torch.Tensor) -> SavedAt:
        with unseen():
            earlier = len(self._writes.get(address(tensor), ()))
            return SavedAt(tensor.detach(), tensor._version, next(stack(sys._getframe()), None), earlier)

    def _unpack(self, saved: SavedAt) -> torch.Tensor:
        with unseen():
            writes = self._writes.get(address(saved.tensor), [])[saved.earlier_writes :]
            is_changed = saved.tensor._version != saved.version
            self._on_use(saved, [lines for was, lines, _ in writes if was >= saved.version] if is_changed else None)
        return saved.tensor
