"""Collects invalid saved tensors into hazards: one for each write, or each change that a backward runs into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...protocol.hazard import Hazard, Holder, Kind, Save, Stack, StaleGraph
from ..reference.cuts import recurring, summed_on
from ..reference.snapshot import InvalidSavedTensor, Saved, StorageWrite
from . import names
from .calls import BackwardCall
from .fates import Fates
from .graph import Graph, Node, Timeline, born, node_of, now
from .stacks import Stacks, by_line
from .stale import HOLDERS, StaleGraphRecord
from .updates import parameters

NAMINGS = 3  # how often to look for holders once a change is known to matter


@dataclass
class HazardRecord:
    kind: Kind
    change: StorageWrite
    backward: Stack = ()
    is_silent: bool = False
    saves: dict[Stack, tuple[bool, tuple[str, ...]]] = field(default_factory=dict)
    graph: StaleGraphRecord | None = None

    def add(self, saved: Saved, *, is_silent: bool) -> None:
        self.is_silent = is_silent and (self.is_silent or not self.saves)
        is_result, aliases = self.saves.get(saved.stack, (False, ()))
        self.saves[saved.stack] = (is_result or saved.is_result, tuple(dict.fromkeys(aliases + saved.aliases)))

    def report(self) -> Hazard:
        saves = tuple(Save(stack, *facts) for stack, facts in self.saves.items())
        graph = self.graph.report() if self.graph else StaleGraph()
        return Hazard(self.kind, self.change.stack, saves, self.backward, self.is_silent, self.change.write, graph)


class Hazards:
    def __init__(self, stacks: Stacks, timeline: Timeline, modules: Sequence[torch.nn.Module]) -> None:
        self._stacks = stacks
        self._modules = modules
        self._timeline = timeline
        self._found: dict[object, HazardRecord] = {}
        self._namings: Counter[Stack] = Counter()
        self._before_change: dict[Stack, BackwardCall | None] = {}
        self.fates = Fates()
        self.updated: dict[int, int] = {}
        """When each weight was last updated, by `id`."""
        self.overwritten: set[Stack] = set()
        """Where tensors are saved that get overwritten."""
        self.unexplained: set[Stack] = set()
        """Where tensors are saved that change with no write that torch sees."""

    def refused(self, kind: Kind, change: StorageWrite) -> None:
        self._found.setdefault((kind, by_line(change.stack)), HazardRecord(kind, change))

    def note_update(self, weight: torch.Tensor) -> None:
        self.updated[id(weight)] = now()
        self.fates.note_update(weight)

    def note_change(self, stack: Stack, last_backward: BackwardCall | None) -> None:
        """At a step or after a backward, note on each node the variables that hold it."""
        is_first = stack not in self._before_change
        self._before_change[stack] = last_backward
        if is_first or self._namings[stack] > 0:
            self._namings[stack] -= not is_first
            in_sight = [(scope, names.in_scope(frame)) for scope, frame in self._stacks.scopes()]
            # The loop may be none of the project's, which then keeps its state in modules alone.
            for scope, found in in_sight or [((), names.kept_by(self._modules))]:
                for path, value in found:
                    if issubclass(type(value), torch.Tensor) and (node := node_of(value)) is not None:
                        holders = node.metadata.setdefault((HOLDERS, stack, value.output_nr), set())
                        holders.add(Holder(scope, path.stem, path.nesting))

    def collect(
        self, graph: Graph, call: BackwardCall, invalid: list[InvalidSavedTensor], *, is_stored: bool
    ) -> set[object]:
        """Gives the `id` of each optimizer whose step spoilt something."""
        stale: dict[object, tuple[StorageWrite, list[InvalidSavedTensor]]] = {}
        for item in invalid:
            changes = item.saved.changes() if item.is_changed else []
            for change in changes:
                if change.is_update:
                    self._group(stale, "stepped", change, item)
                else:
                    self._overwritten(change, item, call)
            if item.is_changed and not changes:
                self.unexplained.add(item.saved.stack)
                self._overwritten(StorageWrite(()), item, call)
        freed = [item for item in invalid if item.freed_by is not None]
        loud = [items for _, items in stale.values() if not all(item.is_silent for item in items)]
        for item in freed:
            assert item.freed_by is not None
            if loud:  # the freed graph is the same fault as the step
                loud[0].append(item)
            else:
                self._group(stale, "freed", item.freed_by, item)
        for key, (change, items) in stale.items():
            self._stale(key, change, items, graph, call, is_stored)
        return {id(change.optimizer) for change, _ in stale.values() if change.is_update}

    def _group(
        self,
        stale: dict[object, tuple[StorageWrite, list[InvalidSavedTensor]]],
        kind: Kind,
        change: StorageWrite,
        item: InvalidSavedTensor,
    ) -> None:
        latest, items = stale.get((kind, by_line(change.stack)), (change, []))
        items.append(item)
        stale[kind, by_line(change.stack)] = (max(latest, change, key=lambda c: c.when), items)

    def _overwritten(self, change: StorageWrite, item: InvalidSavedTensor, call: BackwardCall) -> None:
        key = ("overwritten", by_line(change.stack) or item.saved.stack)
        hazard = self._found.setdefault(key, HazardRecord("overwritten", change, call.stack))
        hazard.add(item.saved, is_silent=item.is_silent)
        self.overwritten.add(item.saved.stack)

    def _stale(
        self,
        key: Any,
        change: StorageWrite,
        items: list[InvalidSavedTensor],
        graph: Graph,
        call: BackwardCall,
        is_stored: bool,
    ) -> None:
        if (key, call.stack) not in self._found:
            described = StaleGraphRecord(call, self._before_change.get(change.stack))
            self._found[key, call.stack] = HazardRecord(key[0], change, call.stack, graph=described)
            self._namings[change.stack] = NAMINGS
        hazard = self._found[key, call.stack]
        assert hazard.graph is not None
        for item in sorted(items, key=lambda item: not item.is_changed):
            hazard.add(item.saved, is_silent=item.is_silent and item.freed_by is None)
        nodes = {item.node for item in items if item.node in graph.inputs}
        hazard.graph.is_freed |= any(item.freed_by for item in items)
        hazard.graph.is_outdated |= change.is_update or any(self.outdated(graph, node) for node in graph.below(nodes))
        # A first layer saves no weight, but what it computed is as out of date as the rest.
        nodes |= self._outdated_by(change, graph)
        hazard.graph.is_restored |= change.restores and not any("traversed" in node.metadata for node in nodes)
        stepped = (weight for node in graph.below(nodes) for weight in self.outdated(graph, node))
        self.fates.follow(hazard.graph.to_stepped, stepped)
        if call.fills_all:
            self.fates.follow(hazard.graph.through, graph.leaves(graph.below(nodes)))
            self.fates.follow(hazard.graph.whole, graph.leaves())
        on_path = graph.above(nodes)
        is_summed_on = not on_path.isdisjoint(summed_on(graph, call))
        hazard.graph.is_running_sum |= is_summed_on
        states = recurring(graph, call, self._timeline, self.updated)
        hazard.graph.is_handed_on |= is_summed_on or not on_path.isdisjoint(states)
        hazard.graph.add(graph, nodes, change, self._timeline, is_stored=is_stored)

    def _outdated_by(self, change: StorageWrite, graph: Graph) -> set[Node]:
        earlier = ((node, self.outdated(graph, node)) for node in graph.inputs if born(node) < change.when)
        if not isinstance(change.optimizer, torch.optim.Optimizer):
            return {node for node, weights in earlier if weights}
        owned = set(map(id, parameters(change.optimizer)))
        return {node for node, weights in earlier if not owned.isdisjoint(map(id, weights))}

    def outdated(self, graph: Graph, node: Node) -> list[torch.Tensor]:
        """The weights that the node took, and that have been updated since."""
        return [leaf for leaf in graph.weights[node] if self.updated.get(id(leaf), -1) > born(node)]

    def report(self) -> tuple[Hazard, ...]:
        found = self._found.values()
        explained = {stack for hazard in found if hazard.change.stack for stack in hazard.saves}
        return tuple(h.report() for h in found if h.change.stack or not explained.issuperset(h.saves))

    def graphs(self) -> list[StaleGraphRecord]:
        return [hazard.graph for hazard in self._found.values() if hazard.graph]
