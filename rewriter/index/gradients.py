"""Who may want a gradient that an edit cuts."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rewriter.files.syntax import walk
from rewriter.index.callees import Callees, bound
from rewriter.index.definitions import Definition, Function, last_name, names_in
from rewriter.index.effects import WEIGHTS, Effects
from rewriter.index.scopes import blocks, parameters
from rewriter.tables.operations import words

_WATCHES_A_GRADIENT = words("register_hook retain_grad register_full_backward_hook register_backward_hook")
_REPEATS = ast.For | ast.While | ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp | ast.Lambda
_CHANGES_WHO_IS_TRAINED = words("add_param_group requires_grad_ requires_grad")


class Gradients:
    def __init__(self, callees: Callees, effects: Effects) -> None:
        self._callees, self._scopes, self._index = callees, callees.scopes, callees.index
        self._effects = effects

    def users(self, file: str) -> Iterator[tuple[ast.stmt, str, bool]]:
        """Statements that may want a gradient: each with what it does, and whether one run of it shows them all."""
        for node in walk(self._index.trees[file]):
            parent = self._index.parent(node)
            if not isinstance(node, ast.Attribute) or parent is None or not self._may_run(node):
                continue
            statement = self._index.statement(node)
            if node.attr == "grad" and not self._scopes.imported(node) and isinstance(node.ctx, ast.Load):
                if not self._precedes_its_step(node):
                    yield statement, "reads a gradient", True
            elif node.attr in _WATCHES_A_GRADIENT:
                yield statement, "reads a gradient", True
            elif node.attr == "zero_grad" and self.may_be_skipped(statement):
                yield statement, "may leave gradients uncleared", False
            elif node.attr == "step" and isinstance(parent, ast.Call) and self._is_optimizer(node.value):
                yield statement, "takes a step", True
            elif node.attr in _CHANGES_WHO_IS_TRAINED and (
                isinstance(parent, ast.Call) or isinstance(node.ctx, ast.Store)
            ):
                given = (
                    [*parent.args, *parent.keywords]
                    if isinstance(parent, ast.Call)
                    else [getattr(parent, "value", node)]
                )
                values = [getattr(item, "value", item) if isinstance(item, ast.keyword) else item for item in given]
                settings = [] if node.attr == "add_param_group" else [it for v in values for it in self._settings(v)]
                for setter, is_fixed in [(statement, True), *settings] if self._may_run_later(node) else ():
                    yield setter, "changes which parameters are trained", is_fixed
            elif getattr(parent, "func", None) is node and self._is_optimizer(parent) and self._may_run_later(node):
                yield statement, "builds an optimizer", True

    def alternatives(self, building: ast.stmt) -> list[ast.stmt]:
        """In a chain of `if`s that chooses the kind of an optimizer, the branches that build it on the same weights."""
        chain = self._index.parent(building)
        while isinstance(outer := chain and self._index.parent(chain), ast.If) and outer.orelse == [chain]:
            chain = outer
        if not isinstance(chain, ast.If) or (weights := self._weights_of(building)) is None:
            return []
        inside = [node for node in walk(chain) if isinstance(node, ast.stmt) and not isinstance(node, ast.If)]
        alike = [it for it in inside if (other := self._weights_of(it)) and ast.dump(other) == ast.dump(weights)]
        targets = {ast.dump(target) for it in alike for target in getattr(it, "targets", ())}
        is_changed = any(names_in(it) & names_in(weights) for it in inside if it not in alike)
        return [] if is_changed or len(targets) > 1 else alike

    def _weights_of(self, building: ast.stmt) -> ast.expr | None:
        call = building.value if isinstance(building, ast.Assign | ast.Return) else None
        return call.args[0] if isinstance(call, ast.Call) and call.args and self._is_optimizer(call) else None

    def is_differentiated(self, variable: ast.Name | ast.Attribute) -> bool:
        """Its function hands it to `autograd.grad`, or to a helper that calls that, as for a gradient penalty."""
        for call in (node for node in walk(self._scopes.of(variable)) if isinstance(node, ast.Call)):
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            if any(last_name(variable) in names_in(it) for it in given):
                inside = (it for it, _ in self._effects.reached(call, whole=False) if isinstance(it, ast.Call))
                if any(self._scopes.imported(it.func) == "torch.autograd.grad" for it in inside):
                    return True
        return False

    def _settings(self, value: ast.AST, depth: int = 3) -> Iterator[tuple[ast.stmt, bool]]:
        """The statements that decide a flag, followed up through parameters, and whether each gives a constant."""
        function = self._scopes.of(value)
        sources = self._scopes.values(value) if isinstance(value, ast.Name) else []
        if depth and isinstance(function, Function) and len(sources) == 1 and isinstance(sources[0], ast.arg):
            default = Definition("", function).defaults.get(sources[0].arg)
            calls = self._index.plain_calls(self._index.mentions.get(function.name, ()))
            passed = [(call, bound(call, function).get(sources[0].arg)) for call in calls]
            for call, given in passed:
                is_starred = any(isinstance(it, ast.Starred) for it in call.args) or any(
                    not k.arg for k in call.keywords
                )
                yield self._index.statement(call), bool(given) or (isinstance(default, ast.Constant) and not is_starred)
                yield from self._settings(given, depth - 1) if given else ()
            if calls:
                return
        yield self._index.statement(value), isinstance(value, ast.Constant)

    def may_be_skipped(self, clearing: ast.stmt) -> bool:
        branch = self._index.parent(clearing)
        calls = (node for node in walk(branch or clearing) if isinstance(node, ast.Call))
        if not isinstance(branch, ast.If) or last_name(branch.test) == "is_grad_enabled":  # as in LBFGS's closures
            return False
        return not any(last_name(call) in ("backward", "step") for call in calls)

    def _precedes_its_step(self, read: ast.Attribute) -> bool:
        """A helper such as `clip(optimizer)`, called just before that optimizer's step, sees what the step does."""
        helper = self._scopes.definition(read)
        loops = [ast.unparse(outer.iter) for outer in self._index.ancestors(read) if isinstance(outer, ast.For)]
        owner = loops[1].removesuffix(".param_groups") if len(loops) == 2 and loops[0].endswith("['params']") else ""
        values = self._scopes.values(read.value) if isinstance(read.value, ast.Name) else []
        if not helper or not isinstance(helper.node, Function) or [*map(ast.unparse, values)] != loops[:1]:
            return False
        calls = self._index.plain_calls(self._index.mentions.get(helper.name, ()))
        given = [(call, bound(call, helper.node).get(owner)) for call in calls]
        return bool(calls) and all(it and self._next_after(call) == f"{ast.unparse(it)}.step()" for call, it in given)

    def _next_after(self, node: ast.AST) -> str:
        """The statement that runs next, as text. An `if` that ends with the node is left."""
        statement = self._index.statement(node)
        parent = self._index.parent(statement) or statement
        block = next(block for block in blocks(parent) if statement in block)
        if statement is not block[-1]:
            return ast.unparse(block[block.index(statement) + 1])
        return self._next_after(parent) if isinstance(parent, ast.If) else ""

    def _is_optimizer(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return self._callees.is_optimizer(node)
        return isinstance(node, ast.Name | ast.Attribute) and any(
            isinstance(value, ast.Call) and self._is_optimizer(value) for value in self._scopes.values(node)
        )

    def _may_run(self, node: ast.expr) -> bool:
        scope = self._scopes.of(node)
        is_called = not isinstance(scope, Function) or bool(self._index.mentions.get(scope.name))
        return is_called or parameters(scope)[:1] == ["self"]  # a framework may call a method

    def _may_train(self, loop: ast.For | ast.While, but: ast.AST) -> bool:
        """Any call in its body may, and so may a generator that it iterates over."""
        head = loop.iter if isinstance(loop, ast.For) else loop.test
        sources = [head, *(self._scopes.values(head) if isinstance(head, ast.Name | ast.Attribute) else ())]
        if any(
            isinstance(it, ast.Call) and last_name(it) == "backward"
            for s in sources
            for it, _ in self._effects.reached(s)
        ):
            return True
        calls = (part for statement in loop.body for part in walk(statement) if isinstance(part, ast.Call))
        return any(call.func is not but for call in calls)

    def _may_run_later(self, node: ast.AST, depth: int = 3) -> bool:
        """After training has begun, unlike a constructor or the top of a script."""
        scope = self._scopes.of(node)
        trains = [part for part in walk(scope) if isinstance(part, ast.Call) and last_name(part) == "backward"]
        for outer in self._index.ancestors(node):
            if outer is scope:
                break
            loops_over_weights = isinstance(outer, ast.For) and any(last_name(n) in WEIGHTS for n in walk(outer.iter))
            if isinstance(outer, ast.For | ast.While) and not loops_over_weights and self._may_train(outer, node):
                return True
        if isinstance(scope, Function) and any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk(scope)):
            return True
        if any(call.lineno < getattr(node, "lineno", 0) and self._scopes.of(call) is scope for call in trains):
            return True
        if not isinstance(scope, Function) or scope.name == "__init__":
            return False
        callers = self._index.mentions.get(scope.name, [])
        if (len(callers) > 1 or any(self._is_repeated(caller.node) for caller in callers)) and self._trains(scope):
            return True
        return not callers or not depth or any(self._may_run_later(caller.node, depth - 1) for caller in callers)

    def _is_repeated(self, mention: ast.AST) -> bool:
        """The function is called in a loop, or handed to code that may call it in one."""
        is_called = getattr(self._index.parent(mention), "func", None) is mention
        return not is_called or any(isinstance(outer, _REPEATS) for outer in self._index.ancestors(mention))

    def _trains(self, function: Function) -> bool:
        reached = (it for statement in function.body for it, _ in self._effects.reached(statement))
        return any(isinstance(it, ast.Call) and last_name(it).endswith("backward") for it in reached)
