"""A model of autograd: records operations, writes and steps, and notes what each backward would find."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from rewriter.scan.evaluate.paths import Paths
from rewriter.scan.evaluate.values import (
    MAYBE,
    NO,
    YES,
    AbstractChange,
    AbstractSave,
    AbstractStorage,
    AbstractValue,
    Choice,
    Guard,
    Items,
    Namespace,
    Node,
    Spot,
    Symbol,
)
from rewriter.tables.operations import NOTHING, Saves

# Pseudo-operations, which only shape the graph.
BRANCH = "one branch"
UNLESS_RESET = "the branch that does not reset"
UNLESS_RENEWED = "the branch that does not detach or recompute"
ELEMENT = "an element of something unknown"

MOST_CHANGES_SEARCHED = 16
MAY_HOLD_TENSORS = frozenset({Symbol, Choice, Items})


@dataclass(slots=True, eq=False, repr=False)
class Loop:
    start: int
    guard: Guard
    frame: Namespace
    target: ast.expr | None
    open: bool = True
    """Its turns are a sample of an unknown number."""
    assumed: bool = False
    """Not in the source: a method is called twice, as a training loop would call it."""
    turn_start: int = 0
    turn: int = 0
    unsettled: bool = False
    """A backward reached an earlier turn's graph without harm, which one more turn may bring."""


class Conflict(NamedTuple):
    """A node that a backward cannot run, and the change that spoiled it."""

    node: Node
    change: AbstractChange
    storage: AbstractStorage | None
    """What was written; None if the node was freed."""
    sure: bool


class AbstractBackward(NamedTuple):
    place: Spot | None
    """None for the backward that a function's caller is assumed to run on its result."""
    guard: Guard
    consumers: dict[Node, Node | None]
    """Each node that it runs, and the node through which it got there."""
    doubtful: frozenset[Node]
    """The nodes that it reaches only through a call that may not pass gradients on."""
    leaves: frozenset[AbstractStorage]
    earlier: frozenset[Node]
    """The nodes that an earlier backward ran too."""
    loops: tuple[Loop, ...]
    conflicts: tuple[Conflict, ...]
    last_step: AbstractChange | None


class Refusal(NamedTuple):
    """A write that torch refuses at once, or that is doubtful whatever follows."""

    kind: Literal["leaf", "view", "argument", "saved"]
    change: AbstractChange
    target: Symbol
    grad: int = MAYBE


@dataclass(slots=True, eq=False, repr=False)
class Tape:
    paths: Paths
    frame: Namespace
    at: ast.stmt | ast.expr
    recording: bool = True
    doubtful: bool = False
    """Recording may really be off, or this is a generator, whose operations run later than they are recorded."""
    inferring: bool = False
    """On a path that, by its names, is meant for inference."""
    time: int = 1
    loops: list[Loop] = field(default_factory=list)
    backwards: list[AbstractBackward] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    spoilt: dict[ast.AST, Conflict] = field(default_factory=dict)
    """Each write to a tensor that was saved in the turn of a backward, which may reach it by a way that is not seen."""
    cached: Node | None = None
    """Under `parametrize.cached()`: the weights that every forward shares."""
    pending: set[AbstractStorage] = field(default_factory=set)
    """The leaves that the latest backwards reached, for an optimizer of unknown ownership."""
    last_step: AbstractChange | None = None
    last_backward: int = 0
    _stepped: bool = False
    _spoilt: list[Conflict] = field(default_factory=list)

    def place(self) -> Spot:
        return Spot(self.frame, self.at)

    def tick(self) -> int:
        self.time += 1
        return self.time

    def symbols(self, value: AbstractValue, guard: Guard = 0, depth: int = 3) -> list[tuple[Guard, Symbol]]:
        """The possible tensors in `value`, each with the conditions under which it is there."""
        if type(value) is Symbol:
            return [(guard, value)]
        found = []
        if type(value) is Choice:
            for condition, option in self.paths.among(value.options, guard):
                if type(option) is Symbol:
                    found.append((guard | condition, option))
                elif type(option) in MAY_HOLD_TENSORS:
                    found += self.symbols(option, guard | condition, depth)
        elif type(value) is Items and depth:
            for position, item in enumerate(value.values):
                if type(item) in MAY_HOLD_TENSORS:
                    found += self.symbols(item, guard | (value.guards or {}).get(position, 0), depth - 1)
        return found

    def needs_grad(self, value: AbstractValue) -> int:
        if type(value) is Symbol:
            return value.needs_grad()
        most = NO
        for _, symbol in self.symbols(value) if type(value) in MAY_HOLD_TENSORS else ():
            if (level := symbol.needs_grad()) > most:
                most = level
        return most

    def node(self, operation: str, operands: Iterable[AbstractValue] = (), guard: Guard = 0) -> Node:
        self.time += 1
        place = Spot(self.frame, self.at)
        node = Node(operation, place, self.paths.guard | guard, self.time, [], [], [], NO, not self.doubtful)
        for operand in operands:
            if type(operand) is Symbol:
                _connect(node, operand)
            elif type(operand) in MAY_HOLD_TENSORS:
                for condition, symbol in self.symbols(operand):
                    if not condition:
                        _connect(node, symbol)
                    elif symbol.needs_grad():
                        node.inputs.append(self.node(self._link(symbol, operand), (symbol,), condition))
        return node

    def _link(self, symbol: Symbol, among: AbstractValue) -> str:
        """How the other things that a variable may be differ from `symbol`."""
        if not isinstance(among, Choice) or symbol.node is None:
            return BRANCH
        link, newest = BRANCH, 0
        for _, other in among.options:
            if type(other) is Symbol and other is not symbol and other.detached:
                return UNLESS_RENEWED
            if type(other) is not Symbol or other.node is None:
                link = UNLESS_RESET
            elif other.node.time > newest:
                newest = other.node.time
        for loop in self.loops:
            if symbol.node.time < loop.turn_start < newest:
                return UNLESS_RENEWED
        return link

    def save(self, node: Node, value: AbstractValue, sure: bool = True) -> None:
        node.holds = YES if sure else node.holds or MAYBE
        for guard, symbol in self.symbols(value):
            if not symbol.untracked:
                storage = symbol.storage
                node.saves.append(AbstractSave(storage, len(storage.changes), guard, sure and not symbol.loose))
                if sure and storage.tensor and not (symbol.loose or storage.leaf or guard):
                    storage.saver = node

    def apply(self, operation: str, saves: Saves, operands: Sequence[AbstractValue], *, tensor: bool = True) -> Symbol:
        """The new tensor that an operation returns."""
        result = Symbol(AbstractStorage(tensor))
        if not self.recording:
            return result
        levels = []
        for operand in operands:
            levels.append(level := self.needs_grad(operand))
            if level > result.grad:
                result.grad = level
        if not result.grad:
            return result
        node = result.node = self.node(operation, operands)
        if saves is not NOTHING:
            node.holds = result.grad if saves.internal else NO
            for position, operand in enumerate(operands):
                if saves.crosswise:
                    if needed := max([NO, *levels[:position], *levels[position + 1 :]]):
                        self.save(node, operand, needed == YES)
                elif saves.others if position else saves.first:
                    self.save(node, operand, result.grad == YES)
            if saves.output:
                self.save(node, result, result.grad == YES)
        return result

    def view(self, base: Symbol, *, strided: bool = False, loose: bool = False) -> Symbol:
        view = Symbol(base.storage, base.grad, base.node)
        view.members, view.sibling_of = base.members, base.sibling_of
        view.detached, view.untracked = base.detached, base.untracked
        view.strided, view.loose = strided or base.strided, loose or base.loose
        if not self.recording:
            view.detached, view.grad, view.node = True, NO, None
        return view

    def write(
        self, target: AbstractValue, sources: Sequence[AbstractValue], *, sure: bool = True, built: Spot | None = None
    ) -> None:
        """An in-place operation on `target` that reads `sources`."""
        incoming = max(map(self.needs_grad, sources), default=NO) if self.recording else NO
        for guard, symbol in self.symbols(target, depth=0):
            storage = symbol.storage
            certain = sure and not (symbol.loose or symbol.untracked or self.inferring)
            change = AbstractChange(self.place(), self.paths.guard | guard, self.tick(), certain, built)
            for written in symbol.members or (storage,):
                written.changes.append(change)
            for _, twin in self.symbols(storage.twin, depth=0) if storage.twin else ():
                twin.storage.changes.append(replace(change, sure=False))
            if not self.recording or symbol.untracked:
                continue
            if storage.may_be_leaf and not symbol.detached:
                self.refusals.append(Refusal("leaf", change, symbol))
            self._note_spoilt(storage, change)
            if storage.leaf and storage.grad and not symbol.detached:
                self.refusals.append(Refusal("leaf", change, symbol, storage.grad))
            elif storage.presumed and storage.tensor and not storage.leaf and not symbol.detached:
                self.refusals.append(Refusal("leaf", change, symbol, YES))
            elif symbol.sibling_of and symbol.needs_grad():
                self.refusals.append(Refusal("view", change, symbol, symbol.needs_grad()))
            elif incoming:
                self.attach(symbol, self.node("write", sources, guard), incoming)

    def _note_spoilt(self, storage: AbstractStorage, change: AbstractChange) -> None:
        node = storage.saver
        if node is not None and change.sure and self.paths.possible(node.guard | change.guard):
            self._spoilt.append(Conflict(node, change, storage, False))

    def attach(self, symbol: Symbol, written: Node, level: int) -> None:
        # What was attached before stays reachable on the paths that skip this write.
        earlier = symbol.node if symbol.detached else symbol.storage.node
        joined = Node("write", written.place, 0, self.tick(), [written, *([earlier] if earlier else [])], [], [])
        if symbol.detached:
            symbol.node, symbol.grad = joined, max(symbol.grad, level)
        else:
            symbol.storage.node, symbol.storage.grad = joined, max(symbol.storage.grad, level)
            symbol.storage.leaf = False

    def step(self, leaves: Iterable[AbstractStorage], *, exact: bool) -> None:
        changed = frozenset(storage for storage in leaves if storage.has_grad and (exact or storage in self.pending))
        self.last_step = AbstractChange(self.place(), self.paths.guard, self.tick(), guessed=None if exact else changed)
        self._stepped = True
        for storage in changed:
            storage.changes.append(self.last_step)

    def backward(
        self,
        loss: AbstractValue,
        *,
        retain: bool,
        inputs: frozenset[AbstractStorage] | None = None,
        assumed: bool = False,
        accumulates: bool = True,
    ) -> None:
        root = self.node("backward", (loss,))
        root.inputs += [self.cached] if self.cached else []
        consumers = self._reach(root)
        if inputs is not None:
            consumers = _leading_to(inputs, consumers)
        change = AbstractChange(self.place(), self.paths.guard, self.tick())
        since = max(self.last_backward, self.loops[-1].turn_start if self.loops else 0)
        self.spoilt |= {it.change.place.at: it for it in self._spoilt if it.node.time > since}
        self.last_backward, self._spoilt = change.time, []
        leaves = frozenset(storage for node in consumers for storage in node.leaves)
        earlier = frozenset(node for node in consumers if node.visited)
        conflicts = tuple(conflict for node in consumers for conflict in self._conflicts(node))
        for loop in self.loops if earlier and not conflicts else ():
            loop.unsettled |= any(loop.start < node.time < loop.turn_start for node in earlier)
        for conflict in conflicts:
            conflict.node.reported |= conflict.sure
        for node in consumers:
            node.visited = change.time
            if node.holds and not retain and node.freed is None:
                node.freed = change
        if self._stepped:
            self.pending, self._stepped = set(), False
        for storage in () if not accumulates else leaves if inputs is None else leaves & inputs:
            storage.has_grad = True
            self.pending.add(storage)
        if conflicts or (accumulates and not leaves):
            loops = tuple(map(replace, self.loops))
            place = None if assumed else change.place
            self.backwards.append(
                AbstractBackward(
                    place,
                    change.guard,
                    consumers,
                    _doubtful(consumers),
                    leaves,
                    earlier,
                    loops,
                    conflicts,
                    self.last_step,
                )
            )

    def _reach(self, root: Node) -> dict[Node, Node | None]:
        consumers: dict[Node, Node | None] = {root: None}
        # Doubtful links are followed last, so that a node is reached by a certain route if it has one.
        certain, doubtful = [root], list[Node]()
        while certain or doubtful:
            node = (certain or doubtful).pop()
            for earlier in node.inputs:
                if (
                    earlier in consumers
                    or earlier.reported
                    or not self.paths.possible(earlier.guard | self.paths.guard)
                ):
                    continue
                consumers[earlier] = node
                (certain if earlier.sure else doubtful).append(earlier)
        return consumers

    def _conflicts(self, node: Node) -> Iterator[Conflict]:
        guard = node.guard | self.paths.guard
        for save in node.saves:
            storage = save.storage
            if not storage.tensor:
                continue
            for change in storage.changes[save.version : save.version + MOST_CHANGES_SEARCHED]:
                if self.paths.possible(guard | save.guard | change.guard):
                    yield Conflict(node, change, storage, save.sure and change.sure)
        if node.freed is not None and self.paths.possible(guard | node.freed.guard):
            yield Conflict(node, node.freed, None, node.holds == YES)


def _connect(node: Node, symbol: Symbol) -> None:
    if symbol.node is not None:
        node.inputs.append(symbol.node)
    if symbol.detached:
        return
    storage = symbol.storage
    if storage.node is not None:
        node.inputs.append(storage.node)
    if storage.leaf and storage.grad >= MAYBE:
        node.leaves.extend(symbol.members or (storage,))


def _doubtful(consumers: dict[Node, Node | None]) -> frozenset[Node]:
    found: set[Node] = set()
    for node, consumer in consumers.items():
        if not node.sure or consumer in found:
            found.add(node)
    return frozenset(found)


def _leading_to(inputs: frozenset[AbstractStorage], consumers: dict[Node, Node | None]) -> dict[Node, Node | None]:
    """The part of a graph that `backward(inputs=...)` runs."""
    needed: set[Node] = set()
    for node in sorted(consumers, key=_depth_order):
        if not inputs.isdisjoint(node.leaves) or not needed.isdisjoint(node.inputs):
            needed.add(node)
    return {node: consumer for node, consumer in consumers.items() if node in needed}


def _depth_order(node: Node) -> float:
    # A branch's link is made just after the node that consumes it.
    if node.operation in (BRANCH, UNLESS_RESET, UNLESS_RENEWED):
        return max((earlier.time for earlier in node.inputs), default=0) + 0.5
    return node.time
