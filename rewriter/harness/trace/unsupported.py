"""Notices what keeps a snapshot from giving the gradient of the forward that ran."""

from __future__ import annotations

from ...protocol.hazard import Stack
from .graph import Graph, Timeline
from .stacks import Stacks


class UnsupportedFeatures:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self.found: dict[str, Stack] = {}

    def note(self, what: str) -> None:
        self.found.setdefault(what, self._stacks.capture())

    def inspect(self, graph: Graph, timeline: Timeline) -> None:
        for node in graph.inputs:
            if hasattr(node, "run_function"):
                self.found.setdefault("checkpointing that is not torch's own", timeline.stack_of(node))
