"""Where a function, a method or a module's `forward` is called."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rewriter.files.syntax import walk
from rewriter.index.definitions import (
    Definition,
    Function,
    Index,
    Mention,
    last_name,
    names_in,
    passed_arguments,
    registered_name,
    unique,
)

ENTRY_METHODS = ("forward", "__call__")
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp)
_GRAD_OFF = frozenset({"no_grad", "inference_mode"})
# Methods that every library has, so that the receiver must be known.
_COMMON_METHODS = frozenset({"add", "apply", "decode", "encode", "get", "reset", "sample", "step", "train", "update"})


@dataclass(frozen=True, eq=False)
class CallSite:
    file: str
    node: ast.Call
    scope: Definition | None
    chained: bool = False
    """The callee follows another layer in a `Sequential`, so the arguments written here are not its own."""

    def argument(self, function: Definition, parameter: str) -> ast.expr | None:
        return passed_arguments(self.node, function.parameters).get(parameter)


@functools.lru_cache(maxsize=4096)
def trains(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call) and last_name(part).endswith("backward") for part in walk(node))


def _turns_grad_off(node: ast.expr) -> bool:
    match node:
        case ast.Call(args=[ast.Constant(mode)]):
            return last_name(node) == ("inference_mode" if mode else "set_grad_enabled")
    return last_name(node) in _GRAD_OFF


def _implied(test: ast.expr, outcome: bool) -> list[tuple[ast.expr, bool]]:
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return _implied(operand, not outcome)
        case ast.BoolOp(op, values) if isinstance(op, ast.And) == outcome:
            return [part for value in values for part in _implied(value, outcome)]
    return [(test, outcome)]


class CallSites:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.of = functools.cache(self._find)
        self.only_for_inference = functools.cache(self._only_for_inference)
        self.constructions, self._holders = functools.cache(self._constructions), functools.cache(self._find_holders)

    def _find(self, function: Definition) -> list[CallSite]:
        if function.owner is None or function.name == "__init__":
            return self._called(self.index.references(function.owner or function))
        family = [function.owner, *self.index.subclasses(function.owner), *self.index.bases(function.owner)]
        holders = self._holders(function.owner)
        calls = []
        for call in self._called(self.index.mentions.get(function.name, [])):
            if not isinstance(call.node.func, ast.Attribute) or call.scope is function:
                continue
            receiver = last_name(call.node.func.value)
            if receiver in ("self", "super", "cls"):
                matches = call.scope is not None and call.scope.owner in family
            elif function.name in _COMMON_METHODS or function.name in ENTRY_METHODS:
                matches = any(receiver == name and self._sees(call, mention) for name, mention, _ in holders)
            else:
                matches = receiver not in ("torch", "F", "np")
            calls += [call] * matches
        if function.name in ENTRY_METHODS:
            for name, mention, chained in holders:
                found = self._called(self.index.mentions.get(name, []))
                calls += [CallSite(c.file, c.node, c.scope, chained) for c in found if self._sees(c, mention)]
        return list({call.node: call for call in calls}.values())

    @staticmethod
    def _sees(call: CallSite, made: Mention) -> bool:
        """An instance made in a class is called there; one made elsewhere may travel under its name."""
        owner = made.scope and made.scope.owner
        caller = call.scope and call.scope.owner
        return caller is owner or (owner is None and not (caller and "forward" in caller.methods))

    def _called(self, mentions: Sequence[Mention]) -> list[CallSite]:
        calls = []
        for mention in mentions:
            node: ast.AST = mention.node
            while isinstance(parent := self.index.parent(node), ast.Subscript) and parent.value is node:
                node = parent
            if isinstance(parent, ast.Call) and parent.func is node:
                calls.append(CallSite(mention.file, parent, mention.scope))
        return calls

    def repeats(self, function: Definition, depth: int = 4) -> bool:
        calls = [call for call in self.of(function) if not self.without_grad(call)]
        if len({(call.scope, ast.dump(call.node.func)) for call in calls}) < len(calls):
            return True
        for call in calls:
            loop = next((outer for outer in self.index.ancestors(call.node) if isinstance(outer, _LOOPS)), None)
            if loop is not None and not trains(loop):
                return True
            if depth and loop is None and call.scope and self.repeats(call.scope, depth - 1):
                return True
        return False

    def factories(self, owner: Definition) -> list[Definition]:
        """Top-level functions that mention the class and return something: `resnet18`, `build_model`."""
        scopes = unique(mention.scope for mention in self.index.references(owner))
        return [
            scope
            for scope in scopes
            if scope.owner is None
            and not scope.is_class
            and not trains(scope.node)
            and any(isinstance(node, ast.Return) and node.value for node in walk(scope.node))
            and not self._only_annotates(scope, owner.name)
        ]

    @staticmethod
    def _only_annotates(function: Definition, name: str) -> bool:
        return not any(name in names_in(statement) for statement in function.node.body)

    def _constructions(self, owner: Definition) -> list[Mention]:
        """Where instances come from, seen through subclasses, factories and registries."""
        makers = [owner, *self.index.subclasses(owner), *self.factories(owner)]
        mentions = [mention for maker in makers for mention in self.index.references(maker)]
        found = [made for mention in mentions for made in (*self._handed_on(mention), mention)]
        return [mention for mention in found if not isinstance(self.index.parent(mention.node), ast.ClassDef)]

    def _handed_on(self, mention: Mention) -> list[Mention]:
        """For `Net(head=Head)` and `dict(type="Net", head=dict(type="Head"))`, where `Net` uses its `head`."""
        node: ast.AST = mention.node
        for outer in self.index.ancestors(node):
            if isinstance(outer, ast.stmt):
                break
            registered = registered_name(outer)
            is_call = isinstance(outer, ast.Call) and node is not outer.func
            receiver = self.index.resolve(str(registered.value) if registered else last_name(outer), mention.file)
            if receiver and receiver.is_class and registered is not mention.node and (registered or is_call):
                constructor = self.index.method(receiver, "__init__")
                passed = passed_arguments(outer, constructor.parameters if constructor else [])
                keys = [key for key, value in passed.items() if value in (node, getattr(node, "value", None))]
                uses = [use for key in keys for use in self.index.mentions.get(key, [])]
                return [use for use in uses if use.scope and use.scope.owner is receiver]
            node = outer
        return []

    def holders(self, owner: Definition) -> set[str]:
        """The names that hold an instance."""
        return {name for name, _, _ in self._holders(owner)}

    def is_handed_over(self, owner: Definition) -> bool:
        """Whether the class or an instance is an argument of some call."""
        uses = [*self.constructions(owner), *(use for name in self.holders(owner) for use in self.index.mentions[name])]
        for use in uses:
            node: ast.AST = use.node
            parent = self.index.parent(node)
            if isinstance(parent, ast.Call) and parent.func is node and last_name(node) in self.index.definitions:
                node = parent
            if self._is_argument(node):
                return True
        return False

    def is_callback(self, function: Definition) -> bool:
        """Whether a top-level function is an argument of some call."""
        return not function.owner and any(self._is_argument(use.node) for use in self.index.references(function))

    def _is_argument(self, node: ast.AST) -> bool:
        parent = self.index.parent(node)
        return isinstance(parent, ast.keyword) or (isinstance(parent, ast.Call) and node in parent.args)

    def _find_holders(self, owner: Definition) -> list[tuple[str, Mention, bool]]:
        """The names that hold an instance, each with its construction and whether it lies within a `Sequential`."""
        holders: dict[tuple[str, object], tuple[str, Mention, bool]] = {}
        for mention in self.constructions(owner):
            pending = [(mention, False)]
            while pending:
                use, chained = pending.pop()
                statement = self.index.statement(use.node)
                chained = chained or self._follows_a_layer(use.node, statement)
                home = mention.scope and (mention.scope.owner or mention.scope)
                for name in self._receivers(use, statement):
                    if (name, home) not in holders:
                        holders[name, home] = (name, mention, chained)
                        pending += [(m, chained) for m in self.index.mentions[name] if self._passes_on(m, mention)]
        return list(holders.values())

    def _passes_on(self, use: Mention, made: Mention) -> bool:
        same_home = (use.scope and (use.scope.owner or use.scope)) is (made.scope and (made.scope.owner or made.scope))
        if use.file != made.file or not same_home or isinstance(getattr(use.node, "ctx", None), ast.Store):
            return False
        if isinstance(parent := self.index.parent(use.node), ast.Attribute):
            return parent.attr in ("to", "cuda", "values", "items", "children")
        is_method = use.scope and use.scope.owner and last_name(use.node) in use.scope.owner.methods
        return bool(is_method) or not self._called([use])

    @staticmethod
    def _receivers(use: Mention, statement: ast.stmt) -> list[str]:
        match statement:
            case ast.Assign(targets=[ast.Tuple(targets)], value=ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
                return [last_name(target) for target, value in pairs if use.node in walk(value)]
            case ast.Assign(targets=targets):
                return [last_name(target) for target in targets if last_name(target)]
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target) | ast.For(target=target):
                return [last_name(part) for part in getattr(target, "elts", [target]) if last_name(part)]
            case ast.Expr(ast.Call(func=ast.Attribute(value=held, attr="append" | "extend" | "add_module"))):
                return [last_name(held)]
            case ast.Return() if use.scope and use.scope.owner and use.scope.name not in ENTRY_METHODS:
                return [use.scope.name]
        return []

    def _follows_a_layer(self, node: ast.AST, statement: ast.stmt) -> bool:
        lineage = [node, *self.index.ancestors(node)]
        for inner, outer in itertools.pairwise(lineage[: lineage.index(statement)]):
            if isinstance(outer, ast.Call) and last_name(outer) == "Sequential" and inner in outer.args:
                return inner is not outer.args[0] or isinstance(inner, ast.Starred)
        return False

    def without_grad(self, call: CallSite, depth: int = 4) -> bool:
        if self.in_inference_branch(call.node):
            return True
        return call.scope is not None and depth > 0 and self.only_for_inference(call.scope, depth - 1)

    def in_inference_branch(self, node: ast.AST) -> bool:
        """Under `no_grad` or `if not self.training`, or after `if self.training: return`."""
        blocks = (outer for outer in self.index.ancestors(node) if isinstance(outer, ast.With))
        if any(_turns_grad_off(item.context_expr) for block in blocks for item in block.items):
            return True
        return any(not holds and getattr(test, "attr", "") == "training" for test, holds in self.conditions(node))

    def conditions(self, node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
        """What must be true or false for the node to run: the tests around it, and those of earlier exits."""
        for outer in self.index.ancestors(node):
            if isinstance(outer, ast.If) and node is not outer.test:
                yield from _implied(outer.test, node in outer.body)
            block: list[ast.AST] = outer.body if isinstance(outer, Function | ast.For | ast.If | ast.With) else []  # type: ignore[assignment]
            for earlier in block[: block.index(node)] if node in block else ():
                if isinstance(earlier, ast.If) and isinstance(earlier.body[-1], ast.Return | ast.Continue):
                    yield from _implied(earlier.test, False)
            node = outer

    def _only_for_inference(self, function: Definition, depth: int = 4) -> bool:
        node = function.node
        if not isinstance(node, Function) or trains(node):
            return False
        if any(map(_turns_grad_off, node.decorator_list)):
            return True
        calls = self.of(function)
        if function.name in ENTRY_METHODS and function.owner:
            # The training call of a whole model is easily missed, unless no instance leaves our sight.
            parts = all(made.scope and made.scope.owner for made in self.constructions(function.owner))
            is_seen = parts or not (self.index.mentions.get("backward") or self.is_handed_over(function.owner))
            return is_seen and bool(calls) and all(self.without_grad(call, 0 if parts else depth) for call in calls)
        return bool(calls) and all(self.without_grad(call, depth) for call in calls)
