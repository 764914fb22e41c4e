"""Whether anything but the writer can see a tensor. If nothing can, a write to it may be made out of place."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from codemods.interface.facts import Onlooker
from rewriter.files.magics import MASK
from rewriter.files.syntax import walk
from rewriter.index.aliases import Aliases, overlap, passes_through
from rewriter.index.callee import Layer, either
from rewriter.index.callees import bound, layer_name
from rewriter.index.definitions import Function, last_name
from rewriter.index.liveness import is_read_after, reads
from rewriter.index.scopes import FILLS, Scope, parameters

_DEPTH = 4


class Escapes:
    def __init__(self, aliases: Aliases, texts: dict[str, str], *, knows_all_callers: bool) -> None:
        self._aliases = aliases
        self._callees, self._scopes, self._index = aliases.callees, aliases.callees.scopes, aliases.callees.index
        self._texts = texts
        self._knows_all_callers = knows_all_callers

    def onlooker(self, statement: ast.stmt, node: ast.expr, rebound: str = "", depth: int = _DEPTH) -> Onlooker | None:
        """Who may miss a write to `node` in the statement, if only the variable `rebound` gets the new value."""
        scope, place = self._scopes.of(statement), self._scopes.place(statement)
        flow = self._aliases.flow(scope)
        repeating = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp, ast.Lambda)
        if statement not in flow.before or any(isinstance(outer, repeating) for outer in self._index.ancestors(node)):
            return Onlooker("is written where it cannot be followed", place)
        if self._aliases.has_hooks and isinstance(node, ast.Call) and self._callees.of(node).is_module:
            return Onlooker("may be kept by a forward hook", place, is_named=True)
        memory, state = flow.evaluate(node, statement)
        if overlap(memory, state.escaped):
            return Onlooker("has been stored, or comes from elsewhere", place)
        if any(getattr(m.origin, "attr", "") == "saved_tensors" for m in memory) and not _is_used(
            scope, statement, node
        ):
            return Onlooker("is written only for the sake of whoever gave it to the forward", place, is_named=True)
        if reader := self.later_reader(statement, node, rebound):
            return reader
        arguments = sorted({m.origin for m in memory if isinstance(m.origin, str)})
        callers = (self._caller(scope, name, depth) for name in arguments if isinstance(scope, Function))
        found = next(filter(None, callers), None)
        # After a loop over layers, of which only some work in place, it merely may still be the argument.
        return found and replace(found, is_named=all(isinstance(m.origin, str) for m in memory))

    def onlooker_of_refused(self, statement: ast.stmt, node: ast.expr, rebound: str = "") -> Onlooker | None:
        """The same for a write that torch refuses. The project's own uses of a layer then stand for all of them."""
        found, forward = self.onlooker(statement, node, rebound), self._scopes.definition(statement)
        if found is None or forward is None or forward.owner is None or forward.name != "forward":
            return found
        if found.place != self._scopes.place(forward.node) or len(forward.parameters) != 1:
            return found
        built = self._index.plain_calls(self._index.references(forward.owner))
        return None if self._knows_all_callers and built and not any(map(self.onlooker_of_layer, built)) else found

    def later_reader(self, statement: ast.stmt, node: ast.expr, rebound: str = "") -> Onlooker | None:
        """A variable of the statement's own scope through which the tensor is read afterwards."""
        scope, place = self._scopes.of(statement), self._scopes.place(statement)
        flow = self._aliases.flow(scope)
        if statement not in flow.before:
            return None
        memory, state = flow.evaluate(node, statement)
        # The right side of `x += ...` is evaluated before the write.
        inside = set(walk(statement if isinstance(statement, ast.AugAssign) and statement.target is node else node))
        for name, value in state.variables.items():
            if overlap(memory, value):
                if re.search(rf"{MASK}.*\b{name}\b", self._texts[place[0]]):
                    return Onlooker(f"is read as `{name}` by a line that only IPython runs", place, is_named=True)
                is_read = any(use not in inside for use in reads(statement, name))
                if name != rebound and (is_read or is_read_after(scope, statement, name)):
                    return Onlooker(f"is read later as `{name}`", place, is_named=True)
        return None

    def only_reads(self, call: ast.Call, argument: ast.expr) -> bool:
        callee = self._callees.of(call)
        is_first = argument in (*call.args[:1], getattr(call.func, "value", None))
        is_flagged = any(keyword.arg == "inplace" for keyword in call.keywords)
        if is_first and callee.operations and (is_flagged or last_name(call).endswith("_")):
            return False
        first = callee.up_to(lambda member: isinstance(member, Layer) and not passes_through(member))
        layers = [it for it in first if isinstance(it, Layer) and not layer_name(it).startswith(("Dropout", "Flatten"))]
        if any(map(passes_through, layers)):
            return False
        for function in callee.functions:
            names = [name for name, node in bound(call, function).items() if node is argument]
            if not all(map(self._aliases.flow(function).only_reads, names)):
                return False
        return True

    def is_hook_output(self, statement: ast.stmt, variable: str) -> bool:
        hook = self._scopes.of(statement)
        if not isinstance(hook, Function) or parameters(hook)[-1:] != [variable] or hook.decorator_list:
            return False
        uses = [self._index.parent(mention.node) for mention in self._index.mentions.get(hook.name, ())]
        flow = self._aliases.flow(hook)
        if (
            not uses
            or not all(map(self._hooks_a_new_tensor, uses))
            or self._aliases.has_hooks
            or statement not in flow.before
        ):
            return False
        name = ast.Name(variable, ast.Load())
        memory, state = flow.evaluate(name, statement)
        return not overlap(memory, state.escaped) and not self.later_reader(statement, name, variable)

    def _hooks_a_new_tensor(self, use: ast.AST | None) -> bool:
        if not isinstance(use, ast.Call) or not isinstance(use.func, ast.Attribute):
            return False
        hooked = use.func.value
        module = self._callees.built(hooked.value if isinstance(hooked, ast.Subscript) else hooked)
        match self._index.parent(self._index.statement(use)):
            case ast.If(ast.Call(ast.Name("isinstance"), [tested, ast.Attribute() | ast.Name() as kind]), body) if (
                ast.dump(tested) == ast.dump(use.func.value) and self._index.statement(use) in body
            ):
                made = (self._index.parent(mention.node) for mention in self._index.mentions[last_name(kind)])
                calls = [call for call in made if isinstance(call, ast.Call) and last_name(call) == last_name(kind)]
                module = either(map(self._callees.built, calls))
        # A later member of a sequence can only hand on what an earlier one has made.
        layers = module.layers[:1] if module.in_sequence and isinstance(hooked, ast.Subscript) else module.layers
        flows = map(self._aliases.flow, module.functions)
        is_new = not any(map(passes_through, layers)) and all(
            f.gives_a_new_tensor and not f.keeps_its_result for f in flows
        )
        return use.func.attr == "register_forward_hook" and module.is_module and not module.is_unknown and is_new

    def _caller(self, function: Function, parameter: str, depth: int) -> Onlooker | None:
        how = f"is an argument of `{function.name}`, which a caller may read"
        unknown = Onlooker(how, self._scopes.place(function))
        calls = self._calls_of(function)
        if not calls or not depth or parameter in ("self", "cls"):
            return unknown
        for call in calls:
            argument = bound(call, function).get(parameter)
            if argument is None:
                return unknown
            if found := self.onlooker(self._index.statement(call), argument, depth=depth - 1):
                return found
        return None

    def _calls_of(self, function: Function) -> list[ast.Call]:
        """Nothing unless all are known: a module's `forward`, or a function that is handed on, has other callers."""
        if not self._knows_all_callers or function.decorator_list or function.name in ("forward", "__call__"):
            return []
        calls = self._index.plain_calls(self._index.mentions.get(function.name, ()))
        return [call for call in calls if function in (found := self._callees.of(call)).functions or found.is_unknown]

    def onlooker_of_layer(self, node: ast.expr, depth: int = _DEPTH) -> Onlooker | None:
        """The same for each use of the in-place layer that `node` gives."""
        parent, statement = self._index.parent(node), self._index.statement(node)
        unknown = Onlooker("is written by a layer whose other uses are not known", self._scopes.place(node))
        uses: list[ast.expr] = []
        match parent:
            case ast.Call(func, [argument, *_]) if func is node:
                return self.onlooker(statement, argument)
            case _ if not depth or self._aliases.has_hooks:
                return unknown
            case ast.Call() | ast.List() | ast.Tuple() if self._follows_a_new_tensor(node, parent, statement):
                return None
            case ast.IfExp():
                uses = [parent]
            case ast.Return() if isinstance(builder := self._scopes.of(node), Function):
                uses = [*self._calls_of(builder)]
            case ast.Assign() | ast.Tuple() if isinstance(statement, ast.Assign):
                names = {last_name(part) for target in statement.targets for part in walk(target)}
                mentions = (mention.node for name in sorted(names) for mention in self._index.mentions.get(name, ()))
                named = (use for use in mentions if isinstance(use, ast.Name | ast.Attribute))
                uses = [use for use in named if isinstance(use.ctx, ast.Load) and node in self._scopes.values(use)]
        found = [self.onlooker_of_layer(use, depth - 1) for use in uses]
        return next(filter(None, found), None) if uses else unknown

    def _follows_a_new_tensor(self, node: ast.expr, parent: ast.AST, statement: ast.stmt) -> bool:
        """Among layers that run in sequence, does one before it make a tensor that nobody else has?"""
        is_sequence = isinstance(parent, ast.Call) and last_name(parent) == "Sequential"
        scope = self._scopes.of(node)
        if not is_sequence and not any(last_name(inner) == "Sequential" for inner in walk(scope)):
            return False
        if isinstance(parent, ast.Call) and not is_sequence and last_name(parent) not in FILLS:
            return False
        if isinstance(parent, ast.Tuple) and not any(
            last_name(o) == "OrderedDict" for o in self._index.ancestors(node)
        ):
            return False
        siblings: list[ast.expr] = getattr(parent, "elts", getattr(parent, "args", []))
        earlier = siblings[: siblings.index(node)] if node in siblings else []
        if not is_sequence:  # a list that is filled bit by bit
            made = (inner for inner in walk(scope) if isinstance(inner, ast.Call) and inner.lineno < node.lineno)
            earlier[:0] = [call for call in sorted(made, key=lambda c: c.lineno) if self._callees.built(call).is_module]
        for member in (self._callees.built(part) for part in reversed(earlier) if not isinstance(part, ast.Constant)):
            flows = [self._aliases.flow(function) for function in member.functions]
            if member.is_unknown or any(flow.keeps_its_result for flow in flows):
                return False
            if not all(map(passes_through, member.layers)) or any(flow.gives_a_new_tensor for flow in flows):
                return True
        return False


def _is_used(scope: Scope, write: ast.stmt, target: ast.expr) -> bool:
    """Does the function go on with what it has written?"""
    is_bare = isinstance(write, ast.AugAssign | ast.Expr)
    return not is_bare or is_read_after(scope, write, last_name(target))
