"""What is known about each call stack that runs a backward."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import FrameType

import torch

from ...protocol.hazard import Backward, Stack
from . import names
from .graph import Graph, Node, Timeline, born, now

MOST_OPTIMIZERS = 12
SAMPLE = "sample"  # the mark on a node that picks one sample out of a batch
Steppers = dict[int, torch.optim.Optimizer]


@dataclass
class BackwardCall:
    stack: Stack
    spellings: dict[int, names.Spelling] = field(default_factory=dict)
    """For each optimizer's `id`, how to list its parameters here."""
    steppers: Steppers = field(default_factory=dict)
    """The optimizers that stepped right after it last ran."""
    first_steppers: Steppers = field(default_factory=dict)
    next_steppers: Steppers = field(default_factory=dict)
    """The next to step, even if other backwards come first."""
    last: int = -1
    """When it last ran."""
    steps_then: int = 0
    loop_start: int = -1
    fills_all: bool = True
    """It sets the `.grad` of every leaf, unlike `autograd.grad` or a backward with `inputs=`."""
    keeps_graph: bool = False
    is_reused: bool = False

    def begin(
        self, optimizers: list[torch.optim.Optimizer], frame: FrameType | None, previous: BackwardCall | None
    ) -> None:
        """In a loop over agents, the spelling that suits the first, `agent.actor`, suits them all."""
        self.next_steppers = previous.next_steppers if previous and not previous.steppers else {}
        self.first_steppers, self.steppers = self.first_steppers or self.steppers, {}
        for optimizer in optimizers[:MOST_OPTIMIZERS]:
            if frame is not None and id(optimizer) not in self.spellings:
                self.spellings[id(optimizer)] = names.spelling_of(optimizer, frame)

    def report(self) -> Backward:
        spellings = [self.spellings.get(key, names.Spelling([], "")) for key in self.first_steppers or self.steppers]
        if not spellings or not all(spelling.items for spelling in spellings):
            return Backward(self.stack)
        items = [item for spelling in spellings for item in spelling.items]
        inputs = f"[{', '.join(items)}]"
        if len(items) == 1 and items[0].startswith("*"):
            inputs = f"[{items[0][2:-1]}]" if items[0].startswith("*(") else f"list({items[0][1:]})"
        optimizers = tuple(spelling.optimizer for spelling in spellings)
        return Backward(self.stack, inputs, optimizers if all(optimizers) else ())

    def continues_loop(self, graph: Graph, timeline: Timeline, steps: int) -> bool:
        """Has there been a step since this call last ran, and does it now consume another graph stored before?"""
        continues = self.last >= 0 and steps > self.steps_then
        continues = continues and not any(self.loop_start <= born(node) < self.last for node in graph.inputs)
        continues = continues and self._takes_another_sample(graph, timeline)
        for child, result in (edge for edges in graph.inputs.values() for edge in edges):
            if child.metadata.get(SAMPLE):
                child.metadata.setdefault("taken", set()).add(result)
        self.loop_start = self.loop_start if continues else now()
        return continues

    def _takes_another_sample(self, graph: Graph, timeline: Timeline) -> bool:
        fresh = {node for node in graph.inputs if born(node) >= self.loop_start}
        if any(root not in fresh and "traversed" not in root.metadata for root in graph.roots):
            return True
        # What the loop's own statements built in its first iteration is carried state, not a stored sample.
        return any(
            "traversed" not in child.metadata or node.metadata.get(SAMPLE) or _is_new_sample(child, result)
            for node in fresh
            for child, result in graph.inputs[node]
            if child not in fresh
            if timeline.stack_of(child) == self.stack or not timeline.is_repeated_since(child, self.loop_start)
        )


def _is_new_sample(node: Node, result: int) -> bool:
    return bool(node.metadata.get(SAMPLE)) and result not in node.metadata.get("taken", ())
