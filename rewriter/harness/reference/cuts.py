"""Builds the references for `truncated` and `constant`, by cutting the graph that the unedited program built."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ...protocol.hazard import Stack
from ..trace.calls import BackwardCall
from ..trace.graph import Graph, Node, Timeline, born

SUM = "sum"  # the mark on a node that adds loss terms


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


class Cuts:
    def __init__(self, timeline: Timeline, *, truncate: str | None, hold: set[Stack]) -> None:
        self._timeline = timeline
        self._truncate = truncate
        self._hold = hold
        self.dead_terms: set[Stack] = set()

    def apply(self, graph: Graph, call: BackwardCall, steps: int) -> list[Any]:
        """Stop this backward's gradient at the nodes to be cut. Gives the hooks to remove afterwards."""
        if not self._truncate and not self._hold:
            return []
        carried = {node for node in graph.inputs if self._is_carried(node, call, steps)}
        cut = carried | {node for node in graph.inputs if self._hold and self._timeline.stack_of(node) in self._hold}
        for term in _terms(graph) if cut else ():
            if term not in carried and not graph.leaves(graph.below([term], lambda node: node not in cut)):
                self.dead_terms.add(self._timeline.stack_of(term))
        return [node.register_prehook(_zeros) for node in cut]

    def _is_carried(self, node: Node, call: BackwardCall, steps: int) -> bool:
        if not self._truncate or not from_earlier_iteration(node, call):
            return False
        return self._truncate == "backward" or steps > node.metadata["traversed"].steps


def _zeros(gradients: tuple[torch.Tensor | None, ...]) -> tuple[torch.Tensor | None, ...]:
    return tuple(None if gradient is None else torch.zeros_like(gradient) for gradient in gradients)


def _terms(graph: Graph) -> set[Node]:
    sums = graph.below(graph.roots, lambda node: bool(node.metadata.get(SUM)))
    return ({child for node in sums for child, _ in graph.inputs[node]} | set(graph.roots)) - sums
