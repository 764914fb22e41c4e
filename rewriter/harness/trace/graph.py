"""The autograd graph under a loss, and when and where each of its nodes was built."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ...protocol.hazard import Stack

Node = Any  # torch.autograd.graph.Node, with the private methods that its stubs omit
_LEAF: Any = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]


def now() -> int:
    """The number that the next node will get. Nodes with smaller ones were built earlier."""
    number: int = torch._C._autograd._get_sequence_nr()
    return number


def node_of(tensor: torch.Tensor) -> Node | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that autograd refuses to follow, since it or its base was written
        return None


def marks_of(result: torch.Tensor) -> dict[Any, Any]:
    """Notes that live as long as the node that made `result`."""
    node: Node = result.grad_fn
    notes: dict[Any, Any] = node.metadata
    return notes


def born(node: Node) -> int:
    number: int = node._sequence_nr()
    return number


class Timeline:
    """Maps a node's number to the call stack that built it."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._stacks: list[Stack] = []
        self._in_module: list[bool] = []
        self._interned: dict[Stack, Stack] = {}
        self._latest: dict[Stack, int] = {}
        self._end = now()

    def claim(self, stack: Stack, *, in_module: bool = False) -> None:
        """Attribute to `stack` every node built since the last claim."""
        end = now()
        if end > self._end:
            self._starts.append(self._end)
            self._stacks.append(self._interned.setdefault(stack, stack))
            self._latest[stack], self._end = self._end, end
            self._in_module.append(in_module)

    @property
    def end(self) -> int:
        return self._end

    def is_repeated_since(self, node: Node, when: int) -> bool:
        """Has the statement that built the node built another one since?"""
        return self._latest.get(self.stack_of(node), -1) >= when

    def _claim_of(self, node: Node) -> int:
        """Negative for a node from before the first claim."""
        return bisect.bisect_right(self._starts, born(node)) - 1

    def is_of_a_module(self, node: Node) -> bool:
        index = self._claim_of(node)
        return index >= 0 and self._in_module[index]

    def stack_of(self, node: Node) -> Stack:
        index = self._claim_of(node)
        return self._stacks[index] if index >= 0 else ()


class Graph:
    def __init__(self, losses: Iterable[torch.Tensor]) -> None:
        self.roots: list[Node] = [loss.grad_fn for loss in losses if loss.grad_fn is not None]
        self.inputs: dict[Node, list[tuple[Node, int]]] = {}
        """For each operation, the operations whose results it took, and which result."""
        self.weights: dict[Node, list[torch.Tensor]] = {}
        """For each operation, the leaves that it took."""
        pending = list(self.roots)
        while pending:
            node = pending.pop()
            if node not in self.inputs:
                inputs, weights = self.inputs.setdefault(node, []), self.weights.setdefault(node, [])
                for edge in node.next_functions:
                    if type(edge[0]) is _LEAF:
                        weights.append(edge[0].variable)
                    elif edge[0] is not None:
                        inputs.append(edge)
                        pending.append(edge[0])

    def leaves(self, nodes: Iterable[Node] | None = None) -> list[torch.Tensor]:
        return list(
            {id(w): w for node in (self.inputs if nodes is None else nodes) for w in self.weights[node]}.values()
        )

    def below(self, nodes: Iterable[Node], passes: Callable[[Node], bool] = lambda node: True) -> set[Node]:
        """`nodes` and what they were computed from, as far as `passes` lets a gradient go."""
        return _closure(nodes, lambda node: (child for child, _ in self.inputs[node]), passes)

    def above(self, nodes: Iterable[Node]) -> set[Node]:
        """`nodes` and what was computed from them."""
        users: dict[Node, list[Node]] = {}
        for node, edges in self.inputs.items():
            for child, _ in edges:
                users.setdefault(child, []).append(node)
        return _closure(nodes, lambda node: users.get(node, ()), lambda node: True)


def _closure(
    start: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]], passes: Callable[[Node], bool]
) -> set[Node]:
    found: set[Node] = set()
    pending = list(start)
    while pending:
        node = pending.pop()
        if node not in found and passes(node):
            found.add(node)
            pending.extend(neighbours(node))
    return found
