"""The order of what happens to each weight, and which state of the weights each value was computed from.

A pinned run holds the weights still, so its values cannot show either.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from ...protocol.hazard import Stack
from ...protocol.report import Event
from ..reference.weights import Weights
from .tensors import address, sketch
from .updates import Updates, call_text, parameters

ORIGIN = "_rewriter_origin"  # on a storage, so that views and detached aliases share it


class Origin(NamedTuple):
    ages: dict[str, int]
    """For each optimizer, how often its weights had changed when they went into the value."""
    may_change: bool
    """It comes from what the relation changes on purpose."""


UNKNOWN = Origin({}, False)


class Order:
    def __init__(self, wanted: set[Stack] | None, weights: Weights, updates: Updates, *, summed: bool) -> None:
        """`wanted` has the operations whose results may change, or is None if no order is wanted."""
        self._may_change = wanted
        self._weights, self._updates = weights, updates
        self._events: dict[int, tuple[torch.Tensor, list[Event]]] = {}
        self._ages: dict[int, int] = {}
        self._owners: dict[int, str] = {}
        self._summed = summed
        self._in_modules: set[int] = set()
        self.loss_ages: list[dict[str, int]] = []

    def origin(self, tensors: Iterable[torch.Tensor]) -> Origin:
        if self._may_change is None:
            return UNKNOWN
        ages: dict[str, int] = {}
        may_change = False
        for tensor in filter(address, tensors):
            weight = self._weights.behind(tensor)
            own = getattr(tensor.untyped_storage(), ORIGIN, UNKNOWN)
            if weight is not None and id(weight) in self._ages:
                own = Origin({self._owners.get(id(weight), ""): self._ages[id(weight)]}, False)
            may_change |= own.may_change
            ages.update((owner, max(age, ages.get(owner, 0))) for owner, age in own.ages.items())
        return Origin(ages, may_change)

    def note_operation(
        self, stack: Stack, sources: Sequence[torch.Tensor], results: Sequence[torch.Tensor], *, in_module: bool
    ) -> None:
        if self._may_change is None:
            return
        origin, may_change = self.origin(sources), stack in self._may_change
        builds_graph = torch.is_grad_enabled() and any(result.requires_grad for result in results)
        for weight in (weight for weight in map(self._weights.behind, sources) if weight is not None):
            if in_module:
                self._in_modules.add(id(weight))
            if builds_graph and (in_module or id(weight) not in self._in_modules):
                self._note(weight, Event("forward", "", sketch(None)))
            elif not in_module and self.loss_ages:
                self._note(weight, Event("read", "", sketch(None)))
                origin = origin._replace(may_change=True) if self._summed else origin  # it may be read less often
        for result in results:
            # A view shares its mark with its base, which an operation on the view does not free to change.
            is_new = not any(address(result) == address(source) for source in sources)
            self._mark(result, origin._replace(may_change=True) if is_new and may_change else origin)

    def note_backward(self, losses: Sequence[torch.Tensor], leaves: Iterable[torch.Tensor]) -> None:
        if self._may_change is not None:
            self.loss_ages.append(self.origin(losses).ages)
            for leaf in leaves:
                if leaf.grad is not None:
                    self._mark(leaf.grad, Origin({}, True))

    def note_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._may_change is not None:
            for parameter in parameters(optimizer):
                self._owners.setdefault(id(parameter), self._updates.key(optimizer))
                if parameter.grad is not None:
                    self._note(parameter, Event("step", "", sketch(None)))
                for value in optimizer.state.get(parameter, {}).values():
                    if isinstance(value, torch.Tensor):
                        self._mark(value, Origin({}, True))

    def note_write(self, weight: torch.Tensor, operation: str, arguments: Iterable[object]) -> None:
        """While the weight still holds what was written. Until the first backward, it is only being set up."""
        if self.loss_ages:
            self._note(weight, Event("write", call_text(operation, arguments), sketch(weight)))

    def _note(self, weight: torch.Tensor, event: Event) -> None:
        _, events = self._events.setdefault(id(weight), (weight, []))
        is_change = event.kind in ("step", "write")
        if is_change:
            self._ages[id(weight)] = self._ages.get(id(weight), 0) + 1
        if is_change or events[-1:] != [event]:
            events.append(event)

    @staticmethod
    def _mark(tensor: torch.Tensor, origin: Origin) -> None:
        if address(tensor):
            setattr(tensor.untyped_storage(), ORIGIN, origin)

    def events(self) -> dict[str, tuple[str, list[Event]]]:
        named = ((self._updates.name_of(weight), events) for weight, events in self._events.values())
        return {key: (name, events) for (key, name), events in named}
