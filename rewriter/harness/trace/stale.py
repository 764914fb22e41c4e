"""Describes the stale part of a backward's graph, for the codemods that must rebuild, cut or avoid it."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...protocol.hazard import Crossing, Holder, Stack, StaleGraph
from ..reference.cuts import from_earlier_iteration
from ..reference.snapshot import StorageWrite
from .calls import BackwardCall, Steppers
from .fates import Fate
from .graph import Graph, Node, Timeline, born
from .marks import COMPARISON, COMPUTED_AS, EXPONENTIAL, SCALAR
from .updates import parameters

MOST_OPERATIONS = 300
_TIMES_TO_TELL = 3
HOLDERS = "holders"


@dataclass
class StaleGraphRecord:
    """Accumulates over all the times that one backward call meets one change."""

    call: BackwardCall
    earlier: BackwardCall | None
    built: dict[Stack, None] = field(default_factory=dict)
    crossings: dict[tuple[Stack, Stack], tuple[set[Holder], bool]] = field(default_factory=dict)
    destinations: list[tuple[set[int], Steppers, Steppers]] = field(default_factory=list)
    """Each time: the leaves under the invalid nodes, the optimizers that stepped straight after, and the next to."""
    compared: set[Stack] = field(default_factory=set)
    """The stale operations that take weights, if the loss sets their result against a fresh one."""
    is_repeated: bool = False
    """The loss also takes a fresh result of a stale computation, from the same inputs."""
    forwards: set[Stack] = field(default_factory=set)
    """The stale operations that take weights."""
    needs_its_gradient: bool = False
    """Some of those weights get none otherwise, or were taken by no forward of a module."""
    own: set[Stack] = field(default_factory=set)
    """The operations above the invalid nodes that serve this backward alone, and not another of the same round."""
    times: int = 0
    times_renewed: int = 0
    times_stored: int = 0
    is_freed: bool = False
    is_outdated: bool = False
    is_restored: bool = False
    whole: Fate = field(default_factory=Fate)
    """What becomes of the backward's gradients."""
    through: Fate = field(default_factory=Fate)
    """Of those that run through the stale part."""
    to_stepped: Fate = field(default_factory=Fate)
    """And of those among them whose weights have had their step."""
    is_running_sum: bool = False
    is_handed_on: bool = False
    """State goes from one update to another in the same round of the loop."""
    is_from_earlier_round: bool = False

    def add(
        self, graph: Graph, invalid: set[Node], change: StorageWrite, timeline: Timeline, *, is_stored: bool
    ) -> None:
        self.times += 1
        self.times_stored += is_stored
        on_path = graph.above(invalid)
        old = {node for node in on_path if born(node) < change.when}
        for node in sorted(old, key=born):
            if len(self.built) < MOST_OPERATIONS:
                self.built[timeline.stack_of(node)] = None
        self.own.update(timeline.stack_of(node) for node in on_path if self._is_own(node))
        leaves = {id(leaf) for leaf in graph.leaves(graph.below(invalid))}
        self.destinations.append((leaves, self.call.steppers, self.call.next_steppers))
        entries = [(root, 0, self.call.stack) for root in graph.roots if root in old]
        for node in on_path - old:
            entries += [
                (child, result, timeline.stack_of(node)) for child, result in graph.inputs[node] if child in old
            ]
        for node, result, consumer in sorted(entries, key=lambda entry: (born(entry[0]), entry[1], repr(entry[2]))):
            is_scalar = _is_scalar(node, result)
            for producer in self._producers(graph, node, timeline):
                holders, _ = self.crossings.setdefault((producer, consumer), (set(), is_scalar))
                holders.update(node.metadata.get((HOLDERS, change.stack, result), ()))
        self._note_renewal(graph, on_path)
        if self.times <= _TIMES_TO_TELL:
            below = graph.below(old)
            self.forwards.update(timeline.stack_of(node) for node in below if graph.weights[node])
            fresh_part = graph.below(graph.roots, lambda node: node not in below)
            # A penalty on the weights is no forward.
            afresh = {id(leaf) for node in fresh_part if timeline.is_of_a_module(node) for leaf in graph.weights[node]}
            stale, fresh = (
                {it.metadata.get(COMPUTED_AS) for it in part} for part in (below, graph.inputs.keys() - below)
            )
            self.is_repeated |= bool(stale & fresh - {None})
            self.needs_its_gradient |= not afresh.issuperset(map(id, graph.leaves(below)))
            self.needs_its_gradient |= not all(timeline.is_of_a_module(node) for node in below if graph.weights[node])
        if _holds_old_value(graph, on_path):
            self.compared |= {
                timeline.stack_of(node)
                for node, weights in graph.weights.items()
                if weights and born(node) < change.when
            }

    def _is_own(self, node: Node) -> bool:
        first = node.metadata.get("traversed")
        return first is None or first.call is self.call or from_earlier_iteration(node, self.call)

    def _producers(self, graph: Graph, node: Node, timeline: Timeline) -> list[Stack]:
        """Where the user's code made the tensor, looking through what a framework did to it, such as batching."""
        framework = graph.below([node], lambda inner: timeline.stack_of(inner) == self.call.stack)
        made = [child for inner in framework for child, _ in graph.inputs[inner] if child not in framework]
        return list(dict.fromkeys(map(timeline.stack_of, sorted(made, key=born) or [node])))

    def _note_renewal(self, graph: Graph, on_path: set[Node]) -> None:
        """Carried state is new at each update; a tensor that was derived once is not."""
        carried = [node for node in on_path if from_earlier_iteration(node, self.call)]
        self.is_from_earlier_round |= bool(carried)
        self.times_renewed += any(id(self) not in node.metadata for node in carried)
        for node in carried:
            node.metadata[id(self)] = True

    def _is_needless(self) -> bool:
        steps_itself = any(steppers for _, steppers, _ in self.destinations)
        stepped = [
            ({id(p) for o in (steppers if steps_itself else later).values() for p in parameters(o)}, leaves)
            for leaves, steppers, later in self.destinations
        ]
        is_for_others = any(owned for owned, _ in stepped) and not any(owned & leaves for owned, leaves in stepped)
        return is_for_others or (self.through.is_wasted and self.whole.is_taken)

    @property
    def _is_stored(self) -> bool:
        return 2 * self.times_stored > self.times

    @property
    def _is_carried(self) -> bool:
        return (2 * self.times_renewed > self.times or self.is_handed_on) and not self._is_stored

    @property
    def _is_cached(self) -> bool:
        return self.is_from_earlier_round and not self._is_carried and not self._is_stored

    @property
    def rollout(self) -> set[Stack]:
        """What was computed once and is also computed anew is meant as it was at the start, like a KL term's anchor."""
        is_anchor = self.is_repeated and self._is_cached and self.is_outdated
        return self.compared | self.forwards if is_anchor else self.compared

    @property
    def is_target(self) -> bool:
        """What a constructor or the forward itself has kept is a cache of the weights, and no target."""
        is_inner = any(frame.function == "__init__" for stack in self.forwards for frame in stack)
        is_inner |= any(_in_one_forward(*crossing) for crossing in self.crossings)
        return self._is_cached and self.is_outdated and not (self.needs_its_gradient or is_inner)

    def report(self) -> StaleGraph:
        return StaleGraph(
            built=tuple(self.built),
            crossings=tuple(
                Crossing(producer, consumer, tuple(sorted(holders, key=repr)), is_scalar)
                for (producer, consumer), (holders, is_scalar) in self.crossings.items()
            ),
            needed_by=self.call.report(),
            earlier=self.earlier.report() if self.earlier else None,
            is_freed=self.is_freed,
            is_outdated=self.is_outdated,
            is_needless=self._is_needless(),
            is_leaking=self.to_stepped.is_taken and self._is_needless() and not self.is_from_earlier_round,
            is_read=self.through.is_read,
            is_discarded=self.is_outdated and self.whole.is_wasted and not self.whole.lingers,
            is_stored=self._is_stored,
            is_carried=self._is_carried,
            is_running_sum=self.is_running_sum and self._is_carried,
            is_cached=self._is_cached,
            is_target=self.is_target,
            is_restored=self.is_restored,
            holds_old_value=bool(self.rollout),
        )


def _in_one_forward(producer: Stack, consumer: Stack) -> bool:
    return any(one.function == other.function == "forward" for one, other in zip(producer, consumer))


def _is_scalar(node: Node, result: int) -> bool:
    if not hasattr(node, "_input_metadata"):  # before torch 2.5
        return SCALAR in node.metadata
    return all(size == 1 for size in node._input_metadata[result].shape)


def _holds_old_value(graph: Graph, stale: set[Node]) -> bool:
    powers = [node for node in stale if EXPONENTIAL in node.metadata]
    # The exponent may be scaled or clamped first.
    chains = graph.below(powers, lambda node: len(set(graph.inputs[node])) == 1 and not graph.weights[node])
    exponents = {child for node in chains for child, _ in graph.inputs[node]}
    for node in stale:
        how = node.metadata.get(COMPARISON)
        if how is None:
            continue
        sides = _sides(graph, node)
        if len(sides) != 2 or (sides[0] in stale) == (sides[1] in stale):
            continue
        if how == "equal":
            return True
        # Dropout or batch statistics make the two differ even at equal weights, but it is still their ratio.
        weights = [{id(leaf) for leaf in graph.leaves(graph.below([side]))} for side in sides]
        if (how == "ratio" or node in exponents) and weights[0] == weights[1]:
            return True
    return False


def _sides(graph: Graph, node: Node) -> list[Node]:
    while len(graph.inputs[node]) == 1:  # a loss function may reduce after it subtracts
        node = graph.inputs[node][0][0]
    return [child for child, _ in graph.inputs[node]]
