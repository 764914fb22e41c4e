"""A cache that is keyed by value gives one input the graph of another. The gradient belongs to the new input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from ..trace.graph import Graph, Node
from ..trace.tensors import equal
from .cuts import Traversal

MOST_INPUTS = 32


class Twins:
    def __init__(self, owned: set[int]) -> None:
        self._owned = owned
        self._inputs: dict[int, torch.Tensor] = {}
        self._successors: dict[int, torch.Tensor] = {}

    def note(self, operands: Iterable[torch.Tensor]) -> None:
        for tensor in operands:
            is_input = type(tensor) is torch.Tensor and tensor.requires_grad and tensor._base is None and tensor.is_leaf
            if is_input and id(tensor) not in self._owned and len(self._inputs) < MOST_INPUTS:
                self._inputs[id(tensor)] = tensor

    def receivers(self, leaves: Iterable[torch.Tensor]) -> list[torch.Tensor]:
        """Those that the last backward's gradients went to."""
        found = (self._successors.get(id(leaf), leaf) for leaf in leaves)
        return list({id(leaf): leaf for leaf in found}.values())

    @contextmanager
    def handing_over(self, graph: Graph) -> Iterator[None]:
        """Around a backward. Only a graph that plain torch has freed is read so, since it has no other meaning."""
        inputs, self._inputs = self._inputs, {}
        pairs = []
        for old in graph.leaves(filter(_is_freed, graph.inputs)) if inputs else ():
            is_replaced = type(old) is torch.Tensor and id(old) not in inputs and id(old) not in self._owned
            twins = [new for new in inputs.values() if is_replaced and new.device == old.device and equal(new, old)]
            if len(twins) == 1:
                pairs.append((old, twins[0], old.grad))
                old.grad = None
        self._successors = {id(old): new for old, new, _ in pairs}
        yield
        for old, new, before in pairs:
            if old.grad is not None:
                new.grad = old.grad if new.grad is None else new.grad + old.grad
            old.grad = before


def _is_freed(node: Node) -> bool:
    first: Traversal | None = node.metadata.get("traversed")
    return first is not None and not first.call.keeps_graph
