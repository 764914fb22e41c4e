"""Gives a meaning to the writes that torch refuses on the spot, so that the run can go on."""

from __future__ import annotations

import re
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ...protocol.hazard import Stack, Write
from ...protocol.report import LeafWrite
from ..trace.graph import Graph, marks_of
from ..trace.instructions import use_in
from ..trace.stacks import by_line
from ..trace.tensors import fingerprint, tensors_in

COPY = "copy"  # the mark on a node that came from a write to a leaf's copy
SETTLES = re.compile(
    r"(clamp|clip)(_min|_max)?|renorm|abs|relu|sign|round|tri[lu]|nan_to_num|lerp|copy|zero|setitem|fill.*"
)
"""Writes that do not build on each other from one forward to the next: projections, assignments, an average."""


def as_slices(value: Any) -> Any:
    """Replace the views from `chunk` or `unbind` with plain slices of their base, which may be written."""
    if type(value) in (list, tuple):
        return type(value)(as_slices(item) for item in value)
    if not isinstance(value, torch.Tensor) or value._base is None:
        return value
    autograd: Any = torch._C._autograd
    if autograd._get_creation_meta(value) == autograd.CreationMeta.DEFAULT:
        return value
    if autograd._get_creation_meta(value) == autograd.CreationMeta.IN_CUSTOM_FUNCTION:
        return value.clone()  # going to the base would skip the Function's backward, or a module's backward hook
    return value._base.as_strided(value.shape, value.stride(), value.storage_offset())


def through_result(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`out=`, as a recorded write of the result."""
    result = func(*args, **{key: value for key, value in kwargs.items() if key != "out"})
    for out, value in zip(tensors_in([kwargs["out"]]), tensors_in([result])):
        (out if out.shape == value.shape else out.resize_(value.shape)).copy_(value)
    return kwargs["out"]


class LeafWrites:
    """A write that is part of a forward goes to a copy. One that is meant to last is made unrecorded."""

    def __init__(self, flip: set[Stack], owned: set[int]) -> None:
        self._flip = {by_line(stack) for stack in flip}
        self._owned = owned
        self._writes: dict[object, LeafWrite] = {}
        self._first: dict[object, dict[int, tuple[torch.Tensor, int, str]]] = {}
        """For each write, by the `id` of each leaf: the leaf, the number of backwards until then, and the operand."""
        self._operations: dict[int, set[str]] = {}
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor, FrameType | None]] = {}
        self._backwards = 0

    def meet(
        self, how: Write, stack: Stack, frame: FrameType | None, operands: list[torch.Tensor], in_forward: bool
    ) -> LeafWrite:
        operation = how.operation
        leaf, sources = _base(operands[0]), Graph(operands[1:]).leaves()
        if by_line(stack) not in self._writes:
            is_parameter = isinstance(leaf, torch.nn.Parameter) or id(leaf) in self._owned
            is_rebinding = how.is_option or use_in(frame).augments == "variable"
            # A buffer made with `requires_grad=True` and filled from a network is no weight.
            is_local = (
                in_forward and is_rebinding if is_parameter else in_forward or any(s is not leaf for s in sources)
            )
            is_copied = how.is_option or is_local != (by_line(stack) in self._flip)
            write = LeafWrite(stack, is_copied, is_rebinding, self._backwards == 0, is_parameter, in_forward)
            write.settles = not how.is_option  # an activation, although `relu_` on its own is a projection
            self._writes[by_line(stack)] = write
        write, name = self._writes[by_line(stack)], operation.strip("_").removeprefix("i" * ("__i" in operation))
        operand = fingerprint(operands[1]) if len(operands) > 1 else ""
        first = self._first.setdefault(by_line(stack), {})
        _, when, first_operand = first.setdefault(id(leaf), (leaf, self._backwards, operand))
        write.repeats |= when < self._backwards
        self._operations.setdefault(id(leaf), set()).add(name)
        is_mask = bool(operand) and bool(((operands[1] == 0) | (operands[1] == 1)).all()) and operand == first_operand
        is_normalised = "div" in name and not write.is_rebinding and [*map(id, sources)] == [id(leaf)]
        write.settles &= bool(SETTLES.fullmatch(name)) or (name in ("mul", "masked_fill") and is_mask) or is_normalised
        return write

    def copy_of(self, target: torch.Tensor, write: LeafWrite, frame: FrameType | None) -> torch.Tensor:
        if write.is_rebinding:
            copy = target.clone()
        else:
            leaf = _base(target)
            if id(leaf) not in self._copies:
                self._copies[id(leaf)] = (leaf, leaf.clone(), frame if isinstance(leaf, torch.nn.Parameter) else None)
            copy = self._copies[id(leaf)][1]
        marks_of(copy)[COPY] = by_line(write.stack)
        return copy if write.is_rebinding else self._redirect(target)

    def redirected(self, args: Any, frames: list[FrameType]) -> Any:
        """Later reads of the leaf see its copy, until the function that wrote it returns."""
        if not self._copies:
            return args
        self._copies = {k: c for k, c in self._copies.items() if c[2] is None or any(c[2] is f for f in frames)}
        return self._redirect(args)

    def _redirect(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._redirect(item) for item in value)
        if not isinstance(value, torch.Tensor) or id(_base(value)) not in self._copies:
            return value
        leaf, copy, _ = self._copies[id(_base(value))]
        if value is leaf:
            return copy
        return copy.as_strided(value.shape, value.stride(), value.storage_offset() - leaf.storage_offset())

    def end_backward(self, graph: Graph, stack: Stack) -> None:
        self._backwards += 1
        for write in self._writes.values():
            write.is_beside_backward |= write.stack[:-1] == stack[: len(write.stack) - 1]
        self._copies = {key: entry for key, entry in self._copies.items() if entry[2] is None}
        for node in graph.inputs if self._writes else ():
            if COPY in node.metadata:
                self._writes[node.metadata[COPY]].feeds_backward = True

    def report(self) -> tuple[LeafWrite, ...]:
        for place, write in self._writes.items():
            is_average = all({"mul", "add"} <= self._operations[leaf] for leaf in self._first[place])
            is_state = bool(self._owned) and self._owned.isdisjoint(self._first[place])  # nothing else updates it
            write.settles |= not write.is_rebinding and (is_average or is_state)
        return tuple(self._writes.values())


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base
