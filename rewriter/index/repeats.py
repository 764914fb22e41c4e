"""Whether a computation gives the same when it runs again, or later, on the paths that no run took."""

from __future__ import annotations

import ast
import itertools
import re

from rewriter.files.syntax import walk
from rewriter.index.callees import Callees
from rewriter.index.definitions import Function, last_name, names_in
from rewriter.index.effects import WEIGHTS, Effects
from rewriter.index.gradients import Gradients
from rewriter.index.kinds import Kinds
from rewriter.index.scopes import parameters
from rewriter.tables.operations import OPERATIONS, words

_MUTATES = re.compile(
    r"(?!requires_grad|clip_grad|unscale)[a-z][a-z_]*[a-z]_|update|pop\w*|clear|append\w*|extend|insert"
    r"|register_hook|retain_grad"
)
_MODES = re.compile(
    r"autocast|^(no_grad|enable_grad|set_grad_enabled|nullcontext|no_sync|sdpa?_kernel|record_function|device|flags"
    r"|(set_)?detect_anomaly|cached|fork_rng|stream)$"
)
_ITERATORS = words("iter map filter zip reversed chain enumerate")


class Repeats:
    def __init__(self, callees: Callees, effects: Effects, gradients: Gradients, kinds: Kinds) -> None:
        self._callees, self._scopes, self._index = callees, callees.scopes, callees.index
        self._effects, self._gradients, self._kinds = effects, gradients, kinds

    def is_changed_by_reading(self, statement: ast.stmt) -> bool:
        """Without any call of its own: it uses up an iterator, or reads a property or an item that has an effect."""
        nodes = [node for node in walk(statement) if isinstance(node, ast.expr)]
        implicit = (node for node in nodes if self._callees.implied(node))
        return any(map(self._uses_up, nodes)) or not all(
            self._effects.only_computes(it, whole=False) for it in implicit
        )

    def _uses_up(self, node: ast.expr) -> bool:
        """`next(batches)` is a call, which is made only once."""
        if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
            return False
        made = (it for it in self._kinds.alternatives(node) if isinstance(it, ast.GeneratorExp | ast.Call))
        is_iterator = any(isinstance(it, ast.GeneratorExp) or last_name(it) in _ITERATORS for it in made)
        return is_iterator and last_name(self._index.parent(node) or node) != "next"

    def disturbs(self, statement: ast.stmt, computation: ast.stmt) -> bool:
        """May the statement set an attribute or a global that the computation reads, or switch its layers' mode?"""
        changed: set[str] = set()
        for node, _ in self._effects.reached(statement):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr != "requires_grad":
                changed.add(node.attr)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                changed.update(node.names)
            elif isinstance(node, ast.Attribute) and node.attr in ("train", "eval", "requires_grad", "requires_grad_"):
                # A run shows what a switch does that is always made.
                around = itertools.takewhile(lambda outer: outer is not statement, self._index.ancestors(node))
                is_set = isinstance(node.ctx, ast.Store) or isinstance(self._index.parent(node), ast.Call)
                is_unseen = any(isinstance(o, ast.If) for o in (*around, statement))
                is_unseen |= node.attr.startswith("requires_grad") and self._may_leave_gradients(statement)
                changed.update(["training"] * (is_set and is_unseen))
        if self._mutated(statement) & names_in(computation) - {"self"}:
            return True
        read = {"training"} if self._effects.runs_layers(computation) else set()
        read.update(last_name(node) for node, _ in self._effects.reached(computation) if self._reads_state(node))
        return bool(changed & read - WEIGHTS - {"data"})

    def _mutated(self, statement: ast.stmt) -> set[str]:
        """What it empties, fills, hooks, writes in place or deletes in some branch, by the names that it has for it."""
        found: set[str] = set()
        for node, _ in self._effects.reached(statement):
            match node:
                case ast.Subscript(target, ctx=ast.Store() | ast.Del()) | (ast.Name(ctx=ast.Del()) as target):
                    pass
                case ast.Call(ast.Attribute(target, name)) if _MUTATES.fullmatch(name):
                    target = node.args[0] if self._scopes.imported(target) and node.args else target
                case _:
                    continue
            around = itertools.takewhile(lambda outer: outer is not statement, self._index.ancestors(node))
            names = names_in(target)
            if any(isinstance(outer, ast.If) for outer in (*around, statement)) and names.isdisjoint(WEIGHTS):
                scope = self._scopes.of(node)
                is_own = scope is self._scopes.of(statement)
                is_passed = not is_own and last_name(target) in parameters(scope)
                found |= self._passed_to(scope, statement) if is_passed else set()
                found.update([last_name(target)] * (is_own or self._effects.outlives(target)))
        return found

    def _passed_to(self, function: ast.AST, statement: ast.stmt) -> set[str]:
        calls = (node for node in walk(statement) if isinstance(node, ast.Call))
        leading = (
            call for call in calls if any(node is function for node, _ in self._effects.reached(call, whole=False))
        )
        return {last_name(it) for call in leading for it in (*call.args, *(each.value for each in call.keywords))}

    def _may_leave_gradients(self, near: ast.stmt) -> bool:
        """Then a forward that comes after a thaw leaves gradients behind, for a step that never had them."""
        clearings = (self._index.statement(it.node) for it in self._index.mentions.get("zero_grad", ()))
        return any(
            self._gradients.may_be_skipped(it) for it in clearings if self._scopes.file(it) == self._scopes.file(near)
        )

    def _reads_state(self, node: ast.AST) -> bool:
        """A meter's `self.sum = 0` changes neither `torch.sum`, nor `x.sum()`, nor a local variable of that name."""
        match node:
            case ast.Attribute(_, name, ast.Load()):
                is_called = getattr(self._index.parent(node), "func", None) is node
                is_operation = is_called and name in OPERATIONS and self._only_holds_numbers(name)
                return not is_operation and not self._scopes.imported(node).startswith(("torch.", "numpy.", "math."))
            case ast.Name(ctx=ast.Load()):
                home = self._scopes.home(node)
                is_shared = any(isinstance(it, ast.Nonlocal) for it in walk(home)) if home else True
                return is_shared or not isinstance(home, Function)
        return False

    def _only_holds_numbers(self, attribute: str) -> bool:
        stores = (it.node for it in self._index.mentions[attribute] if isinstance(it.node, ast.Attribute))
        statements = (self._index.statement(store) for store in stores if isinstance(store.ctx, ast.Store))
        return all(
            isinstance(it, ast.AugAssign) or isinstance(getattr(it, "value", None), ast.Constant | ast.BinOp)
            for it in statements
        )

    def only_sets_a_mode(self, manager: ast.AST, depth: int = 2) -> bool:
        """Entering it once more does nothing but switch that mode on and off, unlike `open` or `accumulate`."""
        if isinstance(manager, ast.IfExp):
            return all(self.only_sets_a_mode(it, depth) for it in (manager.body, manager.orelse))
        if _MODES.search(last_name(manager)):
            return True
        given = manager.func if isinstance(manager, ast.Call) else manager
        values = self._scopes.values(given) if depth and isinstance(given, ast.Name | ast.Attribute) else []
        return bool(values) and all(self.only_sets_a_mode(value, depth - 1) for value in values)
