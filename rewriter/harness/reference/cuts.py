"""Builds the references for `truncated` and `constant`, by cutting the graph that the unedited program built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...protocol.hazard import Stack
from ..trace.calls import BackwardCall
from ..trace.graph import Graph, Node, Timeline, born

SUM = "sum"  # the mark on a node that adds loss terms
TOTAL = "total"  # the mark on a node of a running total: the name of its variable


@dataclass(frozen=True)
class Traversal:
    """The first backward through a node."""

    call: BackwardCall
    when: int
    steps: int


def from_earlier_iteration(node: Node, call: BackwardCall) -> bool:
    """Was it traversed in an earlier round of the loop? Two losses of one round share nodes, and carry nothing."""
    first: Traversal | None = node.metadata.get("traversed")
    return first is not None and (born(node) < call.last or first.call.last > first.when)


def summed_on(graph: Graph, call: BackwardCall) -> set[Node]:
    """Totals that another backward has used, and that were then added to instead of being reset."""
    return {
        child
        for node, child in _entries(graph, call)
        if child.metadata.get("traversed") and child.metadata.get(TOTAL, "") == node.metadata.get(TOTAL)
    }


def recurring(graph: Graph, call: BackwardCall, timeline: Timeline, updated: Mapping[int, int]) -> set[Node]:
    """State that another backward has used, and that the code which made it takes up again after its weights' step."""
    entries = _entries(graph, call)
    old = graph.below(child for _, child in entries)

    def uses(nodes: Iterable[Node]) -> set[tuple[Stack, int]]:
        return {(timeline.stack_of(node)[-1:], id(weight)) for node in nodes for weight in graph.weights[node]}

    outdated = (node for node in old if any(updated.get(id(w), -1) > born(node) for w in graph.weights[node]))
    if not old or uses(outdated).isdisjoint(uses(graph.inputs.keys() - old)):
        return set()
    places = {timeline.stack_of(node)[-1:] for node in old}
    return {child for node, child in entries if timeline.stack_of(node)[-1:] in places}


def _entries(graph: Graph, call: BackwardCall) -> list[tuple[Node, Node]]:
    """The edges that lead back past the last time that another backward went through a part of this graph."""
    traversals: list[Traversal] = [node.metadata["traversed"] for node in graph.inputs if "traversed" in node.metadata]
    then = max((first.when for first in traversals if first.call is not call), default=None)
    edges = ((node, child) for node in graph.inputs for child, _ in graph.inputs[node])
    return [] if then is None else [(node, child) for node, child in edges if born(child) < then <= born(node)]


class Cuts:
    def __init__(self, timeline: Timeline, *, truncate: str | None, hold: set[Stack]) -> None:
        self._timeline = timeline
        self._truncate = truncate
        self._hold = hold
        self.dead_terms: set[Stack] = set()

    def apply(self, graph: Graph, call: BackwardCall, steps: int, updated: Mapping[int, int]) -> list[Any]:
        """Stop this backward's gradient at the nodes to be cut. Gives the hooks to remove afterwards."""
        if not self._truncate and not self._hold:
            return []
        carried = {node for node in graph.inputs if self._is_carried(node, call, steps)}
        handed_on = (
            summed_on(graph, call) | recurring(graph, call, self._timeline, updated) if self._truncate else set()
        )
        carried |= handed_on
        cut = carried | {node for node in graph.inputs if self._hold and self._timeline.stack_of(node) in self._hold}
        for term in _terms(graph, handed_on) if cut else ():
            if term not in carried and not graph.leaves(graph.below([term], lambda node: node not in cut)):
                self.dead_terms.add(self._timeline.stack_of(term))
        return [node.register_prehook(_zeros) for node in cut]

    def _is_carried(self, node: Node, call: BackwardCall, steps: int) -> bool:
        if not self._truncate or not from_earlier_iteration(node, call):
            return False
        return self._truncate == "backward" or steps > node.metadata["traversed"].steps


def _zeros(gradients: tuple[torch.Tensor | None, ...]) -> tuple[torch.Tensor | None, ...]:
    return tuple(None if gradient is None else torch.zeros_like(gradient) for gradient in gradients)


def _terms(graph: Graph, handed_on: set[Node]) -> set[Node]:
    sums = graph.below(graph.roots, lambda node: bool(node.metadata.get(SUM)) and node not in handed_on)
    return ({child for node in sums for child, _ in graph.inputs[node]} | set(graph.roots)) - sums
