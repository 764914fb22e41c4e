"""Walks statements as Python would run them, on values that are only partly known."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from rewriter.scan.autograd import tensors
from rewriter.scan.autograd.tape import Loop
from rewriter.scan.evaluate import containers
from rewriter.scan.evaluate.calls import TENDS_STATE, WITHOUT_GRAPH
from rewriter.scan.evaluate.expressions import Expressions
from rewriter.scan.evaluate.machine import dotted
from rewriter.scan.evaluate.paths import Junction
from rewriter.scan.evaluate.values import (
    MAYBE,
    NONE,
    TRUE,
    YES,
    AbstractFunction,
    AbstractLayer,
    AbstractValue,
    Arguments,
    Binding,
    Const,
    Def,
    Instance,
    Items,
    Namespace,
    Plain,
    Symbol,
    Table,
    options,
    unknown,
)
from rewriter.scan.modules import Library, SourceModule
from rewriter.tables import naming
from rewriter.tables.operations import words

MOST_TURNS = 6
MOST_TURNS_OVER_LAYERS = 40
MOST_NESTED_REPEATS = 6

_ABOUT_THE_PHASE = re.compile("train|grad")
_JUMPS = re.compile("return|break|continue|yield")
_ONLY_REPORTS = words(
    "add_argument add_scalar add_scalars add_image info debug warn warning set_description set_postfix"
)


class Statements(Expressions):
    """A statement's handler returns None if control does not reach the next statement."""

    def __init__(self, library: Library, module: SourceModule, fuel: int) -> None:
        super().__init__(library, module, fuel)
        self.built_until = 0
        """When the root's object was complete. A method that is not walked may have filled its empty lists."""
        self.closures: dict[ast.AST, AbstractFunction] = {}
        self._looped: dict[ast.AST, set[tuple[ast.AST, ...]]] = {}
        self._jumps: list[tuple[Junction, Junction]] = []

    def block(self, statements: Sequence[ast.stmt]) -> AbstractValue | None:
        for statement in statements:
            handler = _HANDLERS.get(type(statement))
            if handler is not None:
                self.tape.at = statement
                if handler(self, statement) is None:
                    return None
        return NONE

    def _expression(self, node: ast.Expr) -> AbstractValue:
        value = node.value
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and value.func.attr in _ONLY_REPORTS:
            return NONE
        return self.evaluate(value)

    def _assignment(self, node: ast.Assign | ast.AnnAssign) -> AbstractValue:
        if node.value is not None:
            value = self.evaluate(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.tape.at = node
                self.assign(target, value)
        return NONE

    def assign(self, target: ast.expr, value: AbstractValue) -> None:
        at = self.tape.at
        if isinstance(target, ast.Name):
            frame = self.tape.frame
            if target.id in frame.shared:
                while frame.outer is not None and (frame is self.tape.frame or target.id not in frame.names):
                    frame = frame.outer
            self.paths.store(frame.names, target.id, value)
            self.note_binding(target, value, target.id, attribute=False)
        elif isinstance(target, (ast.Tuple, ast.List)):
            starred = any(isinstance(part, ast.Starred) for part in target.elts)
            parts = containers.unpack(self, unknown() if starred else value, len(target.elts))
            for part, item in zip(target.elts, list(parts), strict=True):
                self.assign(part.value if isinstance(part, ast.Starred) else part, item)
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            self.tape.at = at
            self.set_attribute(owner, target.attr, value)
            self.note_binding(target, value, target.attr, attribute=True)
        elif isinstance(target, ast.Subscript):
            base, index = self.evaluate(target.value), self.index(target.slice)
            self.tape.at = at
            self.each(base, lambda option: self._assign_item(target, option, index, value))

    def _assign_item(
        self, target: ast.Subscript, base: AbstractValue, index: AbstractValue, value: AbstractValue
    ) -> AbstractValue:
        if isinstance(base, Symbol):
            if isinstance(index, Const) and isinstance(index.value, str):
                self.set_attribute(base, index.value, value)
            else:
                tensors.assign_item(self, base, index, value)
                self.note_binding(target.value, base, dotted(target), attribute=isinstance(target.value, ast.Attribute))
        elif isinstance(base, Items) and isinstance(target.slice, ast.Slice):
            containers.clear(base)
            containers.extend(self, base, value)
        elif isinstance(base, (Items, Table)):
            containers.set_item(self, base, index, value)
            self.note_binding(target, value, dotted(target).rpartition(".")[2], attribute=False)
        elif isinstance(base, Instance):
            self.call_method(base, "__setitem__", Arguments([index, value]))
        return NONE

    def _augmented(self, node: ast.AugAssign) -> AbstractValue:
        target = node.target
        base: AbstractValue = NONE
        index: AbstractValue = NONE
        if isinstance(target, ast.Subscript):
            base, index = self.evaluate(target.value), self.index(target.slice)
            old = self.subscript(target, base, index)
        else:
            old = self.evaluate(target)
        right = self.evaluate(node.value)
        self.tape.at = node
        new = self.each(old, lambda option: self._augment(node.op, option, right))
        if not isinstance(target, ast.Subscript):
            self.assign(target, new)
        elif not (isinstance(base, Symbol) and isinstance(old, Symbol) and old.storage is base.storage):
            self.each(base, lambda option: self._assign_item(target, option, index, new))
        return NONE

    def _augment(self, kind: ast.operator, old: AbstractValue, right: AbstractValue) -> AbstractValue:
        if isinstance(old, Items):
            if isinstance(kind, ast.Add):
                # It may be a tuple, which others that hold it do not see change.
                return containers.fresh(self, old, right)
            return old
        if isinstance(old, Symbol) and not isinstance(right, Items):
            name = tensors.OPERATORS.get(type(kind), "add")
            old.storage.tensor |= old.grad == YES and not isinstance(old.parent, Symbol)
            if old.storage.tensor or old.node is not None:
                return tensors.in_place(self, name, [old, right])
            # It may yet turn out to be a tensor; if it is a number, the name now holds another.
            self.tape.write(old, [])
            if not self.tape.needs_grad(right):
                return unknown(old.name, old.grad)
        if all(isinstance(option, (Const, Plain)) for side in (old, right) for _, option in options(side)):
            return Plain()
        return self.combine(kind, old, right)

    def _delete(self, node: ast.Delete) -> AbstractValue:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                for _, base in options(self.evaluate(target.value)):
                    if isinstance(base, Items):
                        containers.clear(base)
            else:
                self.assign(target, Plain())
        return NONE

    def _if(self, node: ast.If) -> AbstractValue | None:
        module = self.tape.frame.module
        if not node.orelse and type(node.body[-1]) is ast.Raise and not module.matches(node.test, _ABOUT_THE_PHASE):
            return NONE  # It only checks its input.
        truth = self.test(node.test)
        if truth.true is None and truth.false == 0:
            return self.block(node.orelse)
        body = self._for_inference if module.matches(node.test, naming.TEST_FOR_INFERENCE) else self.block
        return self.paths.fork(
            [(truth.true, partial(body, node.body)), (truth.false, partial(self.block, node.orelse))]
        )

    def _for_inference(self, statements: Sequence[ast.stmt]) -> AbstractValue | None:
        before, self.tape.inferring = self.tape.inferring, True
        try:
            return self.block(statements)
        finally:
            self.tape.inferring = before

    def _match(self, node: ast.Match) -> AbstractValue | None:
        subject = self.evaluate(node.subject)
        return self.paths.fork(
            (self.paths.condition((subject, case), subject).true, partial(self.block, case.body)) for case in node.cases
        )

    def _for(self, node: ast.For | ast.AsyncFor) -> AbstractValue | None:
        source = self.evaluate(node.iter)
        self.tape.at = node
        return self.loop(source, node.target, partial(self.block, node.body))

    def _while(self, node: ast.While) -> AbstractValue | None:
        def turn() -> AbstractValue | None:
            truth = self.test(node.test)
            # The first turn is taken whenever it can be: a loop that never ran would hide nothing.
            leaves = truth.false if self.tape.loops[-1].turn or truth.true is None else None
            return self.paths.fork([(0 if leaves is None else truth.true, body), (leaves, stop)])

        def stop() -> None:
            self.paths.arrive(self._jumps[-1][1], NONE)

        body = partial(self.block, node.body)
        return self.loop(Items([NONE, NONE], exact=False), None, turn)

    def loop(
        self,
        source: AbstractValue,
        target: ast.expr | None,
        body: Callable[[], AbstractValue | None],
        *,
        assumed: bool = False,
    ) -> AbstractValue | None:
        tape, paths = self.tape, self.paths
        at = tape.at
        items = containers.sequence(self, source)
        if not items.values and isinstance(source, Items) and 0 < source.time < self.built_until:
            items = containers.sequence(self, Items([], exact=False))
        turns = self._turns(items) if assumed else self._unless_repeated(target or at, items)
        state = Loop(
            tape.tick(), paths.guard, tape.frame, target, not items.exact or len(turns) < len(items.values), assumed
        )
        end = paths.junction()
        present = paths.whether(guard for guard, _ in turns)
        going: AbstractValue | None = NONE

        def turn(value: AbstractValue) -> AbstractValue | None:
            tape.at = at
            state.turn_start, state.guard = tape.tick(), paths.guard
            if target is not None:
                self.assign(target, value)
            self._jumps.append((paths.junction(), end))
            try:
                return paths.join(self._jumps[-1][0], body())
            finally:
                self._jumps.pop()

        tape.loops.append(state)
        try:
            for state.turn, (guard, value) in enumerate(turns):
                there, take = present[guard], partial(turn, value)
                going = paths.fork([(there.true, take), (there.false, lambda: NONE)]) if guard else take()
                if going is None:
                    break
                if state.unsettled and state.open and len(turns) == state.turn + 1 == 2:
                    turns.append((guard, value))
        finally:
            tape.loops.pop()
        return paths.join(end, going)

    def _unless_repeated(self, loop: ast.AST, items: Items) -> list[tuple[int, AbstractValue]]:
        """What one turn does to the next shows on a loop's first visit, so nested loops add up and do not multiply."""
        turns, route, at = self._turns(items), self.tape.frame.route, self.tape.at
        if len(turns) < 2:
            return turns
        routes = self._looped.setdefault(loop, set())
        is_known = bool(routes) and self.is_hurried() and not (self.building and items.exact)
        is_repeat = is_known or (route in routes and not items.exact)
        routes.add(route)
        if not is_repeat or not all(_is_data(value) for _, value in turns):
            return turns
        # A loop that detaches state by position must reach all of it.
        if (at.end_lineno or 0) - at.lineno < 6 and self.tape.frame.module.matches(at, TENDS_STATE):
            return turns
        guard, first = turns[0]
        return [(guard, replace(first, last=True) if isinstance(first, Plain) else first)]

    def _turns(self, items: Items) -> list[tuple[int, AbstractValue]]:
        """The items that are followed: the first few and the last."""
        turns = [((items.guards or {}).get(position, 0), value) for position, value in enumerate(items.values)]
        first = items.values[0] if turns else None
        if isinstance(first, Items) and first.values:
            first = first.values[-1]
        most = MOST_TURNS_OVER_LAYERS if isinstance(first, AbstractLayer) else MOST_TURNS if items.exact else 3
        if len(self.tape.loops) >= MOST_NESTED_REPEATS:
            most = 1
        elif isinstance(first, Const) and self.tape.loops and isinstance(first.value, int):
            most = 3
        return turns if len(turns) <= most else [*turns[: most - 1], turns[-1]]

    def _jump(self, node: ast.Break | ast.Continue) -> None:
        if self._jumps:
            self.paths.arrive(self._jumps[-1][isinstance(node, ast.Break)], NONE)

    def _return(self, node: ast.Return) -> None:
        value = NONE if node.value is None else self.evaluate(node.value)
        if self.returns:
            self.paths.arrive(self.returns[-1], value)

    def _with(self, node: ast.With | ast.AsyncWith) -> AbstractValue | None:
        before = self.tape.recording, self.tape.doubtful, self.tape.cached
        for item in node.items:
            name = dotted(item.context_expr)
            is_plain = len(node.items) == 1 and not self.tape.frame.module.matches(node, _JUMPS)
            outer, self.managed = self.managed, partial(self._managed_body, node, self.tape.frame) if is_plain else None
            value = self.evaluate(item.context_expr)
            has_run, self.managed = is_plain and self.managed is None, outer
            if has_run:
                return NONE
            if name.endswith("set_grad_enabled") and self.tape.recording:
                # A switch on anything but the phase, such as whether a trunk is shared, may well be off.
                self.tape.doubtful |= "train" not in ast.unparse(item.context_expr).lower() and value is not TRUE
            elif WITHOUT_GRAPH.search(name) or name.endswith("enable_grad"):
                self.tape.recording = name.endswith("enable_grad")
            elif name.endswith("parametrize.cached"):
                shared = self.tape.cached = self.tape.node("a parametrization")
                shared.holds, shared.binding = MAYBE, Binding(shared.place, item.context_expr, False, name)
            if item.optional_vars is not None:
                self.assign(item.optional_vars, value)
        try:
            return self.block(node.body)
        finally:
            self.tape.recording, self.tape.doubtful, self.tape.cached = before

    def _managed_body(self, node: ast.With | ast.AsyncWith, frame: Namespace, value: AbstractValue) -> None:
        inner = self.tape.frame, self._detour
        self.tape.frame, self._detour = frame, None
        if (target := node.items[0].optional_vars) is not None:
            self.assign(target, value)
        self.block(node.body)
        self.tape.frame, self._detour = inner

    def _try(self, node: ast.Try) -> AbstractValue | None:
        return self.block(node.body + node.orelse + node.finalbody)

    def _define(self, node: Def | ast.ClassDef) -> AbstractValue:
        frame = self.tape.frame
        if frame is not self.top or frame.module.bindings.get(node.name) is not node or node.name in frame.names:
            made = (
                AbstractFunction(node, frame, self.scoped(node.name))
                if isinstance(node, Def)
                else self.define_class(node)
            )
            self.paths.store(frame.names, node.name, made)
            if isinstance(made, AbstractFunction) and frame.function is not None:
                self.closures[node] = made
        return NONE

    def _import(self, node: ast.Import | ast.ImportFrom) -> AbstractValue:
        # A module's own imports are resolved when their names are first used.
        if self.tape.frame is not self.top:
            for alias in node.names:
                self.tape.frame.names[alias.asname or alias.name.partition(".")[0]] = self.imported(node, alias)
        return NONE

    def _share(self, node: ast.Global | ast.Nonlocal) -> AbstractValue:
        self.tape.frame.shared |= frozenset(node.names)
        return NONE


def _is_data(value: AbstractValue) -> bool:
    if isinstance(value, Items):
        return all(map(_is_data, value.values))
    return isinstance(value, (Const, Plain)) or (isinstance(value, Symbol) and value.needs_grad() < YES)


_HANDLERS: dict[type[ast.stmt], Callable[[Statements, Any], AbstractValue | None]] = {
    ast.Expr: Statements._expression,
    ast.Assign: Statements._assignment,
    ast.AnnAssign: Statements._assignment,
    ast.AugAssign: Statements._augmented,
    ast.Delete: Statements._delete,
    ast.If: Statements._if,
    ast.Match: Statements._match,
    ast.For: Statements._for,
    ast.AsyncFor: Statements._for,
    ast.While: Statements._while,
    ast.Break: Statements._jump,
    ast.Continue: Statements._jump,
    ast.Return: Statements._return,
    ast.Raise: lambda run, node: None,
    ast.With: Statements._with,
    ast.AsyncWith: Statements._with,
    ast.Try: Statements._try,
    ast.FunctionDef: Statements._define,
    ast.AsyncFunctionDef: Statements._define,
    ast.ClassDef: Statements._define,
    ast.Import: Statements._import,
    ast.ImportFrom: Statements._import,
    ast.Global: Statements._share,
    ast.Nonlocal: Statements._share,
}
