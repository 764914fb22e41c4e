"""What code does besides computing, on any path and through the functions that it calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterator, Set

from rewriter.files.syntax import walk
from rewriter.index.callee import Callee
from rewriter.index.callees import Callees
from rewriter.index.definitions import last_name, names_in
from rewriter.index.scopes import FILLS, blocks, parameters
from rewriter.tables.operations import words

_DRAWS = re.compile(r"rand\w*|normal_?|uniform_?|bernoulli_?|multinomial|poisson|r?sample|gumbel_softmax")
_ACTS = re.compile(
    r"step|next|print|pop\w*|put\w*|push|write\w*|backward|zero_grad|save\w*|reset|send|input|render|clear|update"
    r"|add_(scalar|image|histogram|text)\w*|log_(metric|dict)\w*|info|debug|warning"
)
WEIGHTS = words("parameters named_parameters state_dict load_state_dict param_groups weight bias grad get_last_lr")


class Effects:
    def __init__(self, callees: Callees) -> None:
        self._callees, self._scopes, self._index = callees, callees.scopes, callees.index

    def reached(self, start: ast.AST, *, whole: bool = True) -> Iterator[tuple[ast.AST, bool]]:
        """Every node that running it may come to, and whether that is inside a module's call."""
        pending, seen = [(start, False)], {start}
        while pending:
            part, in_module = pending.pop()
            for node in walk(part) if whole or part is not start else [part]:
                yield node, in_module
                callee = self._callees.of(node) if isinstance(node, ast.Call) else Callee()
                hooks = self._callees.hooks if callee.is_module else ()
                entered = [it for it in (*callee.functions, *hooks, *self._callees.implied(node)) if it not in seen]
                pending += [(it, in_module or callee.is_module) for it in entered]
                seen.update(entered)

    def only_computes(self, call: ast.expr, *, whole: bool) -> bool:
        """May it run twice? Only a module may draw, and only from torch, as dropout does."""
        reached = dict(self.reached(call, whole=whole))
        for node, in_module in reached.items():
            match node:
                case ast.Attribute(_, name, ast.Store()) if name != "data" and self._is_a_record(
                    node, in_module, reached
                ):
                    return False
                case ast.Global() | ast.Nonlocal() | ast.Yield():
                    return False
                case ast.AugAssign(target) | ast.Assign([ast.Subscript() as target]) if self.outlives(target):
                    return False
                case ast.Assign([ast.Attribute(_, name)], value) if any(last_name(n) == name for n in walk(value)):
                    return False
                case ast.Call(func):
                    name, library = last_name(func), self._scopes.imported(func)
                    if self._draws(node, in_module):
                        return False
                    if library and node is not call and not in_module and self._callees.of(node).is_unknown:
                        return False
                    if _ACTS.fullmatch(name) and not self._callees.of(node).functions:
                        return False
                    writes = name in FILLS or (name.endswith("_") and not name.endswith("__"))
                    if writes and isinstance(func, ast.Attribute) and not library and self.outlives(func.value):
                        return False
        return True

    def may_draw(self, statement: ast.stmt) -> bool:
        return any(isinstance(it, ast.Call) and self._draws(it, inside) for it, inside in self.reached(statement))

    def _draws(self, call: ast.Call, in_module: bool) -> bool:
        is_foreign = self._scopes.imported(call.func).startswith(("random.", "numpy.random."))
        return is_foreign or bool(_DRAWS.fullmatch(last_name(call)) and not in_module)

    def _is_a_record(self, store: ast.Attribute, in_module: bool, reached: Container[ast.AST]) -> bool:
        """Does it leave a value for other code to look at? A method may rather be handing its graph to the loss."""
        uses = (mention.node for mention in self._index.mentions[store.attr] if mention.node not in reached)
        is_read = any(isinstance(use, ast.Attribute) and isinstance(use.ctx, ast.Load) for use in uses)
        return is_read and (in_module or bool(names_in(self._index.statement(store)) & {"detach", "item", "data"}))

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
        return any(isinstance(node, ast.Call) and self._callees.of(node).is_module for node, _ in self.reached(call))

    def outlives(self, target: ast.expr) -> bool:
        while isinstance(target, ast.Subscript) or (isinstance(target, ast.Attribute) and target.attr == "data"):
            target = target.value
        if isinstance(target, ast.Name):
            is_in_lambda = any(isinstance(outer, ast.Lambda) for outer in self._index.ancestors(target))
            return is_in_lambda or self._scopes.home(target) is not self._scopes.of(target)
        return isinstance(target, ast.Attribute)

    def branches_behind(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        """The simple statements inside an `if` of the functions that it calls, other than through a module."""
        for node, in_module in self.reached(statement):
            if isinstance(node, ast.If) and not in_module:
                yield from (it for it in walk(node) if isinstance(it, ast.stmt) and not blocks(it))

    def touches_weights(self, statement: ast.stmt) -> bool:
        """May it read or write a model's weights, their gradients or an optimizer?"""
        for node, _ in self.reached(statement):
            if isinstance(node, ast.Attribute) and node.attr in WEIGHTS:
                return True
            if isinstance(node, ast.Name | ast.Attribute) and self._holds_weights(node, 3):
                return True
            if isinstance(node, ast.Call) and self._is_a_callback(node):
                return True
        return False

    def _is_a_callback(self, call: ast.Call) -> bool:
        match call.func:
            case ast.Name() | ast.Attribute(ast.Name("self")) as held if not self._scopes.imported(held):
                return self._callees.of(call).is_unknown and bool(self._scopes.values(held))
        return False

    def keeps_something(self, statement: ast.stmt) -> bool:
        """It stores a value where code after its function can find it."""
        fills = (it.func for it in walk(statement) if isinstance(it, ast.Call) and last_name(it) in FILLS)
        stores = (it for it in walk(statement) if isinstance(getattr(it, "ctx", None), ast.Store))
        places = (*(it.value for it in fills if isinstance(it, ast.Attribute)), *stores)
        return any(isinstance(it, ast.expr) and self.outlives(it) for it in places)

    def _holds_weights(self, node: ast.Name | ast.Attribute, depth: int) -> bool:
        for value in self._scopes.values(node):
            if isinstance(value, ast.Call):
                library = self._scopes.imported(value.func)
                is_trained = any(k.arg == "requires_grad" for k in value.keywords) or last_name(value) == "Parameter"
                is_network = self._callees.built(value).is_module and "Loss" not in last_name(value)
                if is_trained or is_network or library.startswith(("torch.optim", "torch.amp", "torch.cuda.amp")):
                    return True
            is_computed = any(
                isinstance(part, ast.Call | ast.BinOp) and last_name(part) not in WEIGHTS | {"list"}
                for part in walk(value)
            )
            named = (
                [] if is_computed or not depth else [p for p in walk(value) if isinstance(p, ast.Name | ast.Attribute)]
            )
            if any(last_name(part) in WEIGHTS or self._holds_weights(part, depth - 1) for part in named):
                return True
        # What is built out of sight shows by its use.
        uses = (self._index.parent(mention.node) for mention in self._index.mentions.get(last_name(node), ()))
        is_named = last_name(node) != "self"
        return is_named and any(getattr(use, "attr", "") in ("parameters", "zero_grad", "state_dict") for use in uses)
