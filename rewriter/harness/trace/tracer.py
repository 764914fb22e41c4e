"""The traced run: joins snapshots, operations, cuts and pins at each backward and each step."""

from __future__ import annotations

import bisect
import functools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...protocol.hazard import Stack
from ...protocol.report import Observations, RunReport
from ...protocol.request import TraceOptions
from ..reference.cuts import Cuts, Traversal
from ..reference.features import Features
from ..reference.modules import Modules
from ..reference.refusals import LeafWrites
from ..reference.snapshot import InvalidSavedTensor, Saved, Snapshots, Storage, StorageWrite
from ..reference.twins import Twins
from ..reference.weights import Weights
from .calls import BackwardCall
from .graph import Graph, Node, Timeline, born, now
from .hazards import Hazards
from .lines import Lines
from .marks import NUMBER
from .operations import Operations
from .order import Order
from .readings import Readings
from .stacks import Stacks
from .state import KeptState
from .tensors import unseen
from .threads import FromFirstGradient, SharedClock, in_each_new_thread
from .unsupported import UnsupportedFeatures
from .updates import Updates, parameters

STEADY_SCALE = 64.0


class Tracer:
    def __init__(
        self,
        options: TraceOptions,
        stacks: Stacks,
        updates: Updates,
        weights: Weights,
        lines: Lines,
        unsupported: UnsupportedFeatures,
    ) -> None:
        self.stacks, self.updates, self.weights, self.lines = stacks, updates, weights, lines
        self._unsupported = unsupported
        self.timeline = Timeline()
        self.clock = SharedClock()
        self.snapshots = Snapshots(stacks, self._note_loss, is_frugal=not options.keep_graphs)
        self._lost_graph = False
        self._features = Features(self)
        self.modules = Modules(stacks, self.snapshots, isolate=options.pin, repeats=set(options.repeats))
        self.hazards = Hazards(stacks, self.timeline, self.modules.built)
        self.leaf_writes = LeafWrites(set(options.flip), weights.owned)
        self.twins = Twins(weights.owned)
        self.readings = Readings()
        self.state = KeptState(stacks, self.modules, updates, is_pinned=options.pin)
        may_change = None if options.order is None else set(options.order)
        self.order = Order(may_change, weights, updates, summed=options.sum_loops)
        self.operations = Operations(self)
        self._cuts = Cuts(self.timeline, truncate=options.truncate, hold=set(options.hold))
        self._calls: dict[Stack, BackwardCall] = {}
        self._last_call: BackwardCall | None = None
        self._backwards = 0
        self._steps = 0
        self._namings: Counter[Stack] = Counter()
        self._schedule: list[tuple[str, int, int]] = []
        self._scheduled_at: list[int] = []
        self._forward_ages: list[int] = []
        self._doubtful: dict[int, tuple[weakref.ref[torch.Tensor], Stack]] = {}
        self._step_stacks: set[Stack] = set()
        self._cached: set[Stack] = set()
        self._retraced = 0
        self._outdated: set[Stack] = set()

    def install(self) -> None:
        self.weights.install()
        self.modules.install()
        self.updates.modules = self.modules.built
        self.snapshots.install()
        self._features.install()
        in_each_new_thread(self._enter_thread)
        if self.weights.is_pinning:
            _steady_loss_scale()
        self.operations.__enter__()  # type: ignore[no-untyped-call]

    def _enter_thread(self) -> None:
        def begin() -> None:
            self.clock.note(self.timeline.end)
            self.clock.is_needed = True
            self.snapshots.install()

        FromFirstGradient(self.operations.__torch_function__, begin).__enter__()  # type: ignore[no-untyped-call]

    def _note_loss(self) -> None:
        self._lost_graph = True
        self._unsupported.note("a graph that is used again many updates later")

    @property
    def has_only_overwritten(self) -> bool:
        """Then a run that only copies those tensors is a reference too."""
        hazards = self.hazards.report()
        is_simple = all(hazard.kind == "overwritten" and not hazard.is_silent for hazard in hazards)
        return bool(hazards) and is_simple and not self._features.switched_off and not self.clock.is_needed

    @property
    def has_trained(self) -> bool:
        return self._backwards > 0

    def may_name(self, stack: Stack) -> bool:
        self._namings[stack] += 1
        return self._namings[stack] <= 12

    @contextmanager
    def backward(
        self, graph: Graph, losses: list[torch.Tensor], inputs: list[torch.Tensor] | None, *, frees: bool
    ) -> Iterator[None]:
        frames, stack = self.stacks.here()
        self.timeline.claim(stack)
        self._backwards += 1
        self.operations.gradients_read.clear()
        self.hazards.fates.begin_backward()
        call = self._calls.setdefault(stack, BackwardCall(stack, fills_all=inputs is None, keeps_graph=not frees))
        call.begin(self.updates.optimizers, frames[-1] if frames else None, self._last_call)
        self._last_call = call
        self._unsupported.inspect(graph, self.timeline)
        self.weights.trained(graph.leaves())
        last_use = max((born(node) for node, leaves in graph.weights.items() if leaves), default=-1)
        self._forward_ages.append(bisect.bisect_right(self._scheduled_at, last_use))
        is_stored = self.updates.continues_loop = call.continues_loop(graph, self.timeline, self._steps)
        hooks = self._cuts.apply(graph, call, self._steps, self.hazards.updated)
        with self.twins.handing_over(graph):
            yield
        for hook in hooks:
            hook.remove()
        self.timeline.claim(stack)
        invalid = self.snapshots.end_backward(stack, frees=frees)
        wanted = None if inputs is None else {id(tensor) for tensor in inputs}
        nodes = _traversed(graph, wanted)
        freed_numbers = self._freed_numbers(nodes, StorageWrite(stack, when=now()) if frees else None)
        self.updates.stale_for |= self.hazards.collect(graph, call, invalid or freed_numbers, is_stored=is_stored)
        self.leaf_writes.end_backward(graph, stack)
        self.order.note_backward(losses, graph.leaves())
        self._mark_traversed(graph, nodes, call, wanted)
        self.hazards.note_change(stack, call)
        call.last, call.steps_then = now(), self._steps

    def _freed_numbers(self, nodes: list[Node], freeing: StorageWrite | None) -> list[InvalidSavedTensor]:
        """`weight * 2` cannot be traversed twice either, although no hook sees what it saved."""
        found = []
        for node in (node for node in nodes if NUMBER in node.metadata):
            if isinstance(freed_by := node.metadata[NUMBER], StorageWrite):
                saved = Saved(torch.zeros(()), Storage(), self.timeline.stack_of(node), self.snapshots.tick)
                found.append(InvalidSavedTensor(saved, node, is_changed=False, is_silent=False, freed_by=freed_by))
            else:
                node.metadata[NUMBER] = freeing
        return found

    def _mark_traversed(self, graph: Graph, nodes: list[Node], call: BackwardCall, wanted: set[int] | None) -> None:
        traversal = Traversal(call, now(), self._steps)
        for node in nodes:
            previous = node.metadata.get("last call")
            node.metadata["last call"] = call
            node.metadata.setdefault("traversed", traversal)
            if previous is not None:
                previous.is_reused = True
                self._retraced += 1
                if previous is call and call.steps_then < self._steps:
                    self._cached.add(self.timeline.stack_of(node))
                for leaf in self.hazards.outdated(graph, node):
                    if leaf.grad is not None and (wanted is None or id(leaf) in wanted):
                        self._doubtful[id(leaf)] = (weakref.ref(leaf.grad), self.timeline.stack_of(node))

    def stepped(self, optimizer: torch.optim.Optimizer) -> None:
        stack = self.stacks.capture()
        change = StorageWrite(stack, is_update=True, optimizer=optimizer, is_put_back=self.weights.is_pinning)
        for parameter in parameters(optimizer):
            if parameter.grad is not None:
                self.snapshots.note(parameter, change)
                self._updated(parameter)
        if self._last_call is not None:
            self._last_call.steppers[id(optimizer)] = self._last_call.next_steppers[id(optimizer)] = optimizer
        self.order.note_step(optimizer)
        self._count_step(self.updates.key(optimizer), stack)

    def weight_written(self, weight: torch.Tensor, change: StorageWrite) -> None:
        """Outside an optimizer: a clamp, a target network's update, or a hand-written step."""
        self.weights.trained([weight])
        if not self.has_trained:
            self.weights.was_initialised_late = True
        elif change.is_update:
            self.updates.overwritten.add(id(weight))
            self.hazards.updated[id(weight)] = now()
            if self._schedule[-1:] != [("write", self.operations.weight_reads, self._backwards)]:
                self._note_in_schedule("write")
            if weight.grad is not None and id(weight) not in self.weights.owned:
                self._updated(weight)
                # A target network may have gradients too, but nothing looks at them.
                if id(weight) in self.operations.gradients_read and self.updates.record_by_hand(weight):
                    self._count_step("by hand", change.stack)

    def _updated(self, weight: torch.Tensor) -> None:
        self.hazards.note_update(weight)
        gradient, stack = self._doubtful.pop(id(weight), (lambda: None, ()))
        if gradient() is weight.grad:
            self._outdated.add(stack)

    def _count_step(self, key: str, stack: Stack) -> None:
        self._steps += 1
        self._step_stacks.add(stack)
        self._note_in_schedule(key)
        self.hazards.note_change(stack, self._last_call)
        self.state.note_step(key)

    def _note_in_schedule(self, key: str) -> None:
        self._schedule.append((key, self.operations.weight_reads, self._backwards))
        self._scheduled_at.append(now())

    def report(self) -> RunReport:
        with unseen():
            self.weights.share()
            observations = Observations(
                schedule=tuple(self._schedule),
                forward_ages=tuple(self._forward_ages),
                dtypes=self.readings.dtypes(),
                shapes=self.readings.shapes,
                reads=self.readings.reads,
                states=tuple(self.state.moments),
                final_state=self.state.final(),
                events=self.order.events(),
                loss_ages=tuple(self.order.loss_ages),
            )
        keeping = [call for call in self._calls.values() if call.keeps_graph and call.stack]
        return RunReport(
            (observations,),
            work=self.operations.work,
            retraced=self._retraced,
            hazards=self.hazards.report(),
            switched_off=tuple(self._features.switched_off),
            lost_graph=self._lost_graph,
            overwritten_kinds=frozenset(self.snapshots.overwritten_kinds),
            leaf_writes=self.leaf_writes.report(),
            augmented=tuple(self.operations.augmented.values()),
            targets=_in_order(s for graph in self.hazards.graphs() if graph.is_target for s in graph.forwards),
            rollout=_in_order(stack for graph in self.hazards.graphs() for stack in graph.rollout),
            outdated=_in_order(self._outdated),
            cached=_in_order(self._cached),
            stale_only=_in_order(stack for graph in self.hazards.graphs() for stack in graph.own),
            needless_repeats=self.modules.needless_repeats(),
            dead_terms=_in_order(self._cuts.dead_terms),
            retained=frozenset(call.stack[-1] for call in keeping),
            reused=frozenset(call.stack[-1] for call in keeping if call.is_reused),
            backward_lines=frozenset((frame.file, frame.line) for stack in self._calls for frame in stack),
            step_lines=frozenset((frame.file, frame.line) for stack in self._step_stacks for frame in stack),
        )


def _in_order(stacks: Iterable[Stack]) -> tuple[Stack, ...]:
    return tuple(sorted(set(stacks), key=repr))


def _traversed(graph: Graph, wanted: set[int] | None) -> list[Node]:
    """`wanted` has the `id` of each tensor in the backward's `inputs=`."""
    if wanted is None:
        return list(graph.inputs)
    ends = [node for node in graph.inputs if any(id(leaf) in wanted for leaf in graph.weights[node])]
    return sorted(graph.above(ends), key=born) if ends else list(graph.inputs)


def _steady_loss_scale() -> None:
    """A GradScaler finds its scale by overflowing and skipping steps, and two runs would skip different ones."""
    scaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    construct = scaler.__init__

    @functools.wraps(construct)
    def constructing(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        self._init_scale, self._growth_interval = STEADY_SCALE, 1 << 30

    scaler.__init__ = constructing
