"""What the project's call sites show about a function's arguments and results."""

from __future__ import annotations

import ast
import functools
import re

from rewriter.files.syntax import walk
from rewriter.index.calls import ENTRY_METHODS, CallSite, trains
from rewriter.index.definitions import Definition, entries, last_name, literal, names_in
from rewriter.index.facts import ProjectIndex
from rewriter.index.training import OUTSIDE_GRAPH
from rewriter.tables import naming

_FRESH = re.compile(r"_like$|^new_|^tensor$|Tensor$")
_VIEWS = frozenset(
    {"contiguous", "detach", "expand", "flatten", "float", "permute", "reshape", "squeeze", "t", "to", "transpose"}
    | {"type_as", "unsqueeze", "view"}
)
_DEPTH = 4


class ArgumentFacts:
    def __init__(self, project: ProjectIndex, *, is_strict: bool = False) -> None:
        """Unless `is_strict`, names count as signs of a gradient: good for choosing what to try, and no more."""
        self.training, self.calls, self.index = project.training, project.calls, project.index
        self._escapes = project.escapes
        self._is_strict = is_strict
        # Each asks the same of every caller, which would otherwise take exponential time.
        self.computed = functools.cache(self._computed)
        self._is_parameter = functools.cache(self._names_a_parameter)

    def _training_calls(self, function: Definition) -> list[CallSite]:
        return [call for call in self.calls.of(function) if not self.calls.without_grad(call)]

    def _computed(self, function: Definition, parameter: str, depth: int = _DEPTH) -> bool:
        """Whether some caller passes the result of trainable layers, rather than data."""
        calls = self._training_calls(function)
        first = function.parameters[0] == parameter
        if self._is_strict and first and function.owner and self.training.follows_weights(function.owner):
            return True
        if not calls:
            return (
                not self._is_strict
                and bool(naming.PREDICTION.search(parameter))
                and (first or not self._is_network(function))
            )
        for call in calls:
            argument = call.argument(function, parameter)
            if call.chained and first and not self._is_strict:
                return True
            if argument and depth and self._in_graph(argument, call, depth - 1, set()):
                return True
        return False

    @staticmethod
    def _is_network(function: Definition) -> bool:
        return function.owner is not None and "loss" not in function.owner.name.lower()

    def _in_graph(self, node: ast.AST, call: CallSite, depth: int, seen: set[ast.AST]) -> bool:
        name = last_name(node)
        if node in seen or (not isinstance(node, ast.Name) and (name in OUTSIDE_GRAPH or _FRESH.search(name))):
            return False
        seen.add(node)
        if isinstance(node, ast.Compare):
            return False
        if isinstance(node, ast.Name) and not (self._is_strict and self._is_callee(node)):
            values, from_caller = self._bindings(node, call)
            if any(self._in_graph(value, call, depth, seen) for value in values):
                return True
            return from_caller and call.scope is not None and self.computed(call.scope, name, depth)
        if isinstance(node, ast.Attribute) and (name in ("weight", "bias") or self._is_parameter(name, call.file)):
            return True
        if self._is_strict and isinstance(node, ast.Attribute) and self._is_tacked_on(node):
            return False
        if self._is_strict and self.training.has_weights(node, call.file, call.scope):
            return not self.calls.in_inference_branch(node)
        if isinstance(node, ast.Call) and not self._is_strict and self._runs_layers(node, call):
            blocks = (part for part in self.index.ancestors(node) if isinstance(part, ast.With))
            return not any("no_grad" in names_in(item) for block in blocks for item in block.items)
        parts = [node.value] if isinstance(node, ast.Subscript) else ast.iter_child_nodes(node)
        return any(self._in_graph(part, call, depth, seen) for part in parts)

    def _is_tacked_on(self, node: ast.Attribute) -> bool:
        """What a hook stores on a parameter or a layer, as in `weight.inputs = x`, has no graph for being there."""
        uses = (use.node for use in self.index.mentions[node.attr] if isinstance(use.node, ast.Attribute))
        owners = {last_name(use.value) for use in uses if isinstance(use.ctx, ast.Store)}
        return bool(owners) and "self" not in owners

    def _is_callee(self, node: ast.AST) -> bool:
        return getattr(self.index.parent(node), "func", None) is node

    def given(self, function: Definition) -> dict[str, list[str]]:
        """For each parameter, what the calls under autograd pass: a literal, `=name`, `?`, or "" for nothing."""

        def text(argument: ast.expr | None) -> str:
            if argument is None:
                return ""
            is_named = isinstance(argument, ast.Name | ast.Attribute)
            return literal(argument) or (f"={last_name(argument)}" if is_named else "?")

        calls = self._training_calls(function)
        return {name: sorted({text(call.argument(function, name)) for call in calls}) for name in function.parameters}

    def _names_a_parameter(self, name: str, file: str) -> bool:
        stores = (self.index.parent(m.node) for m in self.index.mentions[name] if m.file == file)
        return any(isinstance(store, ast.Assign) and last_name(store.value) == "Parameter" for store in stores)

    def _runs_layers(self, node: ast.Call, call: CallSite) -> bool:
        callee: ast.expr = node.func
        while isinstance(callee, ast.Subscript):
            callee = callee.value
        name = last_name(callee)
        owner = call.scope and call.scope.owner
        if owner and self.index.method(owner, "forward") and not naming.PREPROCESSING.search(name):
            if isinstance(callee, ast.Attribute) and last_name(callee.value) == "self":
                method = self.index.method(owner, name)
                inner = walk(method.node) if method else ()
                return method is None or any(self._calls_attribute(part, owner) for part in inner)
            if isinstance(callee, ast.Name) and self._bindings(callee, call)[0]:
                return True
        receiver = last_name(callee.value) if isinstance(callee, ast.Attribute) else ""
        return (
            bool(node.args)
            and name not in _VIEWS
            and bool(naming.WHOLE_NETWORK.search(name) or naming.WHOLE_NETWORK.search(receiver))
        )

    def _calls_attribute(self, node: ast.AST, owner: Definition) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name("self"), attr=name)):
                return self.index.method(owner, name) is None
        return False

    def _uses(self, name: str, call: CallSite) -> list[ast.Name]:
        mentions = (m for m in self.index.mentions[name] if m.scope is call.scope and m.file == call.file)
        return [mention.node for mention in mentions if isinstance(mention.node, ast.Name)]

    def _loop(self, node: ast.AST) -> ast.For | ast.While | None:
        return next((part for part in self.index.ancestors(node) if isinstance(part, ast.For | ast.While)), None)

    def _bindings(self, use: ast.Name, call: CallSite) -> tuple[list[ast.expr], bool]:
        """The expressions that the name may hold at `use`, and whether it may still hold the caller's argument."""
        here = self.index.statement(use)
        lineage = set(self.index.ancestors(use))
        values: list[ast.expr] = []
        for other in reversed(self._uses(use.id, call)):
            statement = self.index.statement(other)
            appended = getattr(self.index.parent(other), "attr", "") in ("append", "extend")
            value = getattr(statement, "iter", None) or getattr(statement, "value", None)
            if value is None or not (isinstance(other.ctx, ast.Store) or appended):
                continue
            if statement.lineno < here.lineno:
                values.append(value)
                replaces = not appended and not isinstance(statement, ast.AugAssign)
                if replaces and (self.index.parent(statement) in lineage or statement in lineage):
                    return values, False
            elif self._loop(statement) in lineage:
                values.append(value)
        return values, call.scope is not None and use.id in call.scope.parameters

    def readers(self, function: Definition, parameter: str) -> list[tuple[str, int]] | None:
        """The call sites after which the argument may be read again; None when no call site is known."""
        calls = self.calls.of(function)
        if not calls:
            return [] if parameter in self.threaded(function) else None
        passed = ((call, call.argument(function, parameter)) for call in calls if not call.chained)
        return [(call.file, call.node.lineno) for call, argument in passed if argument and self._is_read(argument)]

    def _is_read(self, argument: ast.expr) -> bool:
        """Where a reader merely cannot be ruled out, the codemods' own preconditions keep the write."""
        statement = self.index.statement(argument)
        onlooker = self._escapes.later_reader(statement, argument) or self._escapes.onlooker(statement, argument)
        return onlooker is not None and onlooker.is_named

    @staticmethod
    def threaded(function: Definition) -> dict[str, list[int | str]]:
        """Parameters that are state to hand from call to call, each with the keys that lead to it in the result."""
        found: dict[str, list[int | str]] = {}
        returns = (node.value for node in walk(function.node) if isinstance(node, ast.Return) and node.value)
        pending: list[tuple[ast.expr, list[int | str]]] = [(value, []) for value in returns]
        while pending:
            node, keys = pending.pop()
            elements = getattr(node, "elts", [])
            name = getattr(elements[0] if len(elements) == 1 else node, "id", "")
            if name in function.parameters and naming.THREADED_STATE.search(name):
                found[name] = keys
            else:
                parts: list[tuple[int | str, ast.expr]] = [*enumerate(elements), *entries(node).items()]
                pending += [(part, [*keys, key]) for key, part in parts]
        return found

    def repeated(self, function: Definition) -> bool:
        """Whether a caller makes several calls on the same object before one backward."""
        calls = [call for call in self._training_calls(function) if not call.chained]
        for call in calls:
            loop = self._loop(call.node)
            varies = isinstance(loop, ast.For) and names_in(loop.target) & names_in(call.node.func)
            if loop and not varies and not trains(loop) and call.scope and call.scope.name in ENTRY_METHODS:
                return True
            block = self.index.parent(self.index.statement(call.node))
            for other in calls:
                lines = range(call.node.lineno, other.node.lineno)
                if (
                    other is not call
                    and lines
                    and ast.dump(other.node.func) == ast.dump(call.node.func)
                    and self._same_suite(block, call, other)
                    and not any(step.lineno in lines and trains(step) for step in getattr(block, "body", []))
                ):
                    return True
        return False

    def _same_suite(self, block: ast.AST | None, *calls: CallSite) -> bool:
        return all(self.index.statement(call.node) in getattr(block, "body", []) for call in calls)

    def same(self, function: Definition) -> dict[str, str]:
        """Parameters to which a caller passes the very tensor that it passes to an earlier one."""
        for call in self._training_calls(function):
            passed = {name: getattr(call.argument(function, name), "id", None) for name in function.parameters}
            first = {variable: name for name, variable in reversed(passed.items())}
            if same := {name: first[v] for name, v in passed.items() if v and first[v] != name}:
                return same
        return {}

    def untrained_results(self, function: Definition) -> list[int]:
        """Positions in the returned tuple that every caller drops or takes out of the graph."""
        positions: set[int] | None = None
        for call in self._training_calls(function):
            statement = self.index.parent(call.node)
            targets = getattr(statement.targets[0], "elts", []) if isinstance(statement, ast.Assign) else []
            idle = {i for i, target in enumerate(targets) if isinstance(target, ast.Name) and self._idle(target, call)}
            positions = idle if positions is None else positions & idle
        return sorted(positions or ())

    def _idle(self, target: ast.Name, call: CallSite) -> bool:
        loads = [use for use in self._uses(target.id, call) if isinstance(use.ctx, ast.Load)]
        for use in loads:
            lineage = [part for part in self.index.ancestors(use) if isinstance(part, ast.Attribute | ast.Call)]
            if not {last_name(part) for part in lineage} & (OUTSIDE_GRAPH | {"print"}):
                return False
        return True
