"""What code does besides computing, on any path and through the functions that it calls."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Container, Iterator, Set

from rewriter.files.syntax import walk
from rewriter.index.callees import Callees, bound
from rewriter.index.definitions import Definition, Function, last_name, names_in
from rewriter.index.scopes import FILLS, blocks, parameters
from rewriter.tables.operations import words

_DRAWS = re.compile(r"rand\w*|normal_?|uniform_?|bernoulli_?|multinomial|poisson|r?sample|gumbel_softmax")
_ACTS = re.compile(
    r"step|next|print|pop\w*|put\w*|push|write\w*|backward|zero_grad|save\w*|reset|send|input|render|clear|update"
    r"|add_(scalar|image|histogram|text)\w*|log_(metric|dict)\w*|info|debug|warning"
)
_WEIGHTS = words("parameters named_parameters state_dict load_state_dict param_groups weight bias grad get_last_lr")
_CHANGES_WHO_IS_TRAINED = words("add_param_group requires_grad_ requires_grad")


class Effects:
    def __init__(self, callees: Callees) -> None:
        self._callees, self._scopes, self._index = callees, callees.scopes, callees.index

    def _reached(self, start: ast.AST, *, whole: bool = True) -> Iterator[tuple[ast.AST, bool]]:
        """Every node that running it may come to, and whether that is inside a module's call."""
        pending, seen = [(start, False)], {start}
        while pending:
            part, in_module = pending.pop()
            for node in walk(part) if whole or part is not start else [part]:
                yield node, in_module
                if isinstance(node, ast.Call):
                    callee = self._callees.of(node)
                    pending += [(f, in_module or callee.is_module) for f in callee.functions if f not in seen]
                    seen.update(callee.functions)

    def only_computes(self, call: ast.Call, *, whole: bool) -> bool:
        """May it run twice? Only a module may draw, and only from torch, as dropout does."""
        reached = dict(self._reached(call, whole=whole))
        for node, in_module in reached.items():
            match node:
                case ast.Attribute(_, name, ast.Store()) if name != "data" and self._is_a_record(
                    node, in_module, reached
                ):
                    return False
                case ast.Global() | ast.Nonlocal() | ast.Yield():
                    return False
                case ast.AugAssign(target) | ast.Assign([ast.Subscript() as target]) if self._outlives(target):
                    return False
                case ast.Assign([ast.Attribute(_, name)], value) if any(last_name(n) == name for n in walk(value)):
                    return False
                case ast.Call(func):
                    name, library = last_name(func), self._scopes.imported(func)
                    if library.startswith(("random.", "numpy.random.")) or (_DRAWS.fullmatch(name) and not in_module):
                        return False
                    if library and node is not call and not in_module and self._callees.of(node).is_unknown:
                        return False
                    if _ACTS.fullmatch(name) and not self._callees.of(node).functions:
                        return False
                    writes = name in FILLS or (name.endswith("_") and not name.endswith("__"))
                    if writes and isinstance(func, ast.Attribute) and not library and self._outlives(func.value):
                        return False
        return True

    def _is_a_record(self, store: ast.Attribute, in_module: bool, reached: Container[ast.AST]) -> bool:
        """Does it leave a value for other code to look at? A method may rather be handing its graph to the loss."""
        uses = (mention.node for mention in self._index.mentions[store.attr] if mention.node not in reached)
        is_read = any(isinstance(use, ast.Attribute) and isinstance(use.ctx, ast.Load) for use in uses)
        return is_read and (in_module or bool(names_in(self._index.statement(store)) & {"detach", "item", "data"}))

    def disturbs(self, statement: ast.stmt, computation: ast.stmt) -> bool:
        """May the statement set an attribute or a global that the computation reads, or switch its layers' mode?"""
        changed: set[str] = set()
        for node, _ in self._reached(statement):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr != "requires_grad":
                changed.add(node.attr)
            elif isinstance(node, ast.Global | ast.Nonlocal):
                changed.update(node.names)
            elif isinstance(node, ast.Attribute) and node.attr in ("train", "eval", "requires_grad", "requires_grad_"):
                # A run shows what a switch does that is always made.
                around = itertools.takewhile(lambda outer: outer is not statement, self._index.ancestors(node))
                is_set = isinstance(node.ctx, ast.Store) or isinstance(self._index.parent(node), ast.Call)
                changed.update(["training"] * (is_set and any(isinstance(o, ast.If) for o in (*around, statement))))
        read = {"training"} if self.runs_layers(computation) else set()
        read.update(
            last_name(node)
            for node, _ in self._reached(computation)
            if isinstance(getattr(node, "ctx", None), ast.Load)
        )
        return bool(changed & read - _WEIGHTS - {"data"})

    def setters(self, attributes: Set[str]) -> list[str]:
        """A name counts only if each method of that name, in a class that has the attributes, is such a one."""
        mentions = self._index.mentions.get(min(attributes), ())
        homes = {mention.scope.owner: None for mention in mentions if mention.scope and mention.scope.owner}
        methods = [(name, method.node) for owner in homes for name, method in owner.methods.items()]
        others = {name for name, method in methods if not self._only_sets(method, attributes)}
        return sorted({name for name, _ in methods if not name.startswith("__")} - others)

    def _only_sets(self, method: ast.AST, attributes: Set[str]) -> bool:
        if not isinstance(method, ast.FunctionDef) or method.decorator_list or parameters(method) != ["self"]:
            return False
        changed = set()
        for node in walk(method):
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    changed.add(ast.unparse(node).partition("[")[0])
                case ast.Call(ast.Attribute(target, "clear" | "detach_")):
                    changed.add(ast.unparse(target))
                case ast.Call() if self._callees.of(node).is_unknown or not self.only_computes(node, whole=False):
                    return False
        return changed == {f"self.{name}" for name in attributes} and not self.runs_layers(method)

    def runs_layers(self, call: ast.AST) -> bool:
        return any(isinstance(node, ast.Call) and self._callees.of(node).is_module for node, _ in self._reached(call))

    def _outlives(self, target: ast.expr) -> bool:
        while isinstance(target, ast.Subscript) or (isinstance(target, ast.Attribute) and target.attr == "data"):
            target = target.value
        if isinstance(target, ast.Name):
            return self._scopes.home(target) is not self._scopes.of(target)
        return isinstance(target, ast.Attribute)

    def touches_weights(self, statement: ast.stmt) -> bool:
        """May it read or write a model's weights, their gradients or an optimizer?"""
        for node, _ in self._reached(statement):
            if isinstance(node, ast.Attribute) and node.attr in _WEIGHTS:
                return True
            if isinstance(node, ast.Name | ast.Attribute) and self._holds_weights(node, 3):
                return True
        return False

    def _holds_weights(self, node: ast.Name | ast.Attribute, depth: int) -> bool:
        for value in self._scopes.values(node):
            if isinstance(value, ast.Call):
                library = self._scopes.imported(value.func)
                is_trained = any(k.arg == "requires_grad" for k in value.keywords) or last_name(value) == "Parameter"
                is_network = self._callees.built(value).is_module and "Loss" not in last_name(value)
                if is_trained or is_network or library.startswith(("torch.optim", "torch.amp", "torch.cuda.amp")):
                    return True
            is_computed = any(
                isinstance(part, ast.Call | ast.BinOp) and last_name(part) not in _WEIGHTS | {"list"}
                for part in walk(value)
            )
            named = (
                [] if is_computed or not depth else [p for p in walk(value) if isinstance(p, ast.Name | ast.Attribute)]
            )
            if any(last_name(part) in _WEIGHTS or self._holds_weights(part, depth - 1) for part in named):
                return True
        # What is built out of sight shows by its use.
        uses = (self._index.parent(mention.node) for mention in self._index.mentions.get(last_name(node), ()))
        is_named = last_name(node) != "self"
        return is_named and any(getattr(use, "attr", "") in ("parameters", "zero_grad", "state_dict") for use in uses)

    def gradient_users(self, file: str) -> Iterator[tuple[ast.stmt, str, bool]]:
        """Statements that may want a gradient: each with what it does, and whether one run of it shows them all."""
        for node in walk(self._index.trees[file]):
            parent = self._index.parent(node)
            if not isinstance(node, ast.Attribute) or parent is None or not self._may_run(node):
                continue
            statement = self._index.statement(node)
            if node.attr == "grad" and not self._scopes.imported(node) and isinstance(node.ctx, ast.Load):
                if not self._precedes_its_step(node):
                    yield statement, "reads a gradient", True
            elif node.attr == "zero_grad" and self._may_be_skipped(statement):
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

    def _may_be_skipped(self, clearing: ast.stmt) -> bool:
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
        if any(isinstance(it, ast.Call) and last_name(it) == "backward" for s in sources for it, _ in self._reached(s)):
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
            loops_over_weights = isinstance(outer, ast.For) and any(last_name(n) in _WEIGHTS for n in walk(outer.iter))
            if isinstance(outer, ast.For | ast.While) and not loops_over_weights:
                if self._may_train(outer, node):
                    return True
        if isinstance(scope, Function) and any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk(scope)):
            return True
        if any(call.lineno < getattr(node, "lineno", 0) and self._scopes.of(call) is scope for call in trains):
            return True
        if not isinstance(scope, Function) or scope.name == "__init__":
            return False
        callers = self._index.mentions.get(scope.name, [])
        return not callers or not depth or any(self._may_run_later(caller.node, depth - 1) for caller in callers)
