"""Adds the hooks of `runtime` to the user's syntax tree. Every statement keeps its position and its names."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, TypeVar

from ....protocol.shapeless import key_of
from . import smooth

RUNTIME = "__stand_ins__"
"""The name, among the builtins, under which transformed code finds the hooks."""

_HELD = "__stand_in_value__"
_UNRAISED = "__stand_in_result__"
_LISTINGS = ("parameters", "named_parameters", "state_dict", "buffers", "named_buffers", "__getattribute__")
_PROTOCOLS = ("__getattr__", "__getitem__", "__next__", "__getattribute__")
_EXITS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_OWN_CALL = re.compile(r"(?<![\w.])(?:self\.)?(\w+)\(")
_Node = TypeVar("_Node", bound=ast.AST)


def _at(node: _Node, origin: ast.AST) -> _Node:
    place, new = vars(origin), vars(node)
    new["lineno"], new["col_offset"] = start = place["lineno"], place["col_offset"]
    # Python reports a method call at its last line, which would then seem to have run.
    is_block = "body" in place and isinstance(origin, ast.stmt)
    new["end_lineno"], new["end_col_offset"] = start if is_block else (place["end_lineno"], place["end_col_offset"])
    return node


def _hook(name: str, origin: ast.AST, *args: Any) -> ast.Call:
    runtime = _at(ast.Name(RUNTIME, ast.Load()), origin)
    given = [arg if isinstance(arg, ast.expr) else _at(ast.Constant(arg), origin) for arg in args]
    return _at(ast.Call(_at(ast.Attribute(runtime, name, ast.Load()), origin), given, []), origin)


def _reraising(test: ast.expr) -> ast.stmt:
    return _at(ast.If(test, [_at(ast.Raise(None, None), test)], []), test)


def _pattern(target: ast.expr) -> Any:
    """The shape of an assignment's target: None for one name, "*" for a starred one, a tuple for several."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(_pattern(element) for element in target.elts)
    return "*" if isinstance(target, ast.Starred) else None


def _unpacked(value: ast.expr, target: ast.expr, hook: str) -> ast.expr:
    pattern = _pattern(target)
    return value if pattern is None else _hook(hook, value, value, pattern)


class Transformer(ast.NodeTransformer):
    """Hooks are keyed by file, function and source text, which an edit elsewhere leaves alone."""

    def __init__(self, file: str, text: str, functions: Collection[str] | None, watched: Collection[int]) -> None:
        self.file = file
        self.lines = text.encode(errors="replace").split(b"\n")
        self.functions = functions
        self.watched = watched
        self.scope: list[str] = []
        self.handled = False
        """The user's own code deals with exceptions here."""
        self.catches = False
        """And it has a handler right here, which may be waiting for a missing key."""
        self.raises = self.returns = 0
        self.loops: Counter[str] = Counter()
        self.tests: dict[int, str] = {}
        """The key of the `if` on each line."""

    def text(self, node: ast.stmt | ast.expr) -> str:
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        lines[0] = lines[0][node.col_offset :]
        return b" ".join(b" ".join(lines).split()).decode(errors="replace")

    def key(self, text: str) -> str:
        return key_of(self.file, ".".join(self.scope), text)

    def loop_key(self, header: str) -> str:
        """Loops with the same header, as in a notebook that trains several models, are told apart by their order."""
        key = self.key(header)
        self.loops[key] += 1
        return key if self.loops[key] == 1 else f"{key} (no. {self.loops[key]})"

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in body:
            inner = getattr(statement, "body", None)
            last = max(statement.lineno, inner[0].lineno - 1) if inner else statement.end_lineno or statement.lineno
            for line in self.watched:
                if statement.lineno <= line <= last:
                    result.append(_at(ast.Expr(_hook("reach", statement, self.file, line)), statement))
            changed = self.visit(statement)
            result.extend(changed if isinstance(changed, list) else [changed])
        return result

    def excusing(self, statement: ast.stmt, text: str, targets: list[ast.expr]) -> ast.stmt:
        """If stand-ins cannot execute the statement, its targets get an unknown function of what it reads."""
        if self.handled:
            return statement
        key = self.key(f"{text[:60]}#{smooth.seed(text):x}")
        recovery: list[ast.stmt] = [_reraising(_hook("is_fatal", statement, key))]
        if targets or isinstance(statement, ast.Return):
            substitute = _hook("substitute", statement, text)
            if targets:
                substitute = _hook("unpack", statement, substitute, _pattern(targets[0]))
            recovery.append(_at(ast.Assign(targets, substitute) if targets else ast.Return(substitute), statement))
        failure = _at(ast.Attribute(_at(ast.Name(RUNTIME, ast.Load()), statement), "Failure", ast.Load()), statement)
        return _at(
            ast.Try([statement], [_at(ast.ExceptHandler(failure, None, recovery), statement)], [], []), statement
        )

    def simple(self, node: ast.stmt) -> ast.stmt:
        text = self.text(node)
        self.generic_visit(node)
        return self.excusing(node, text, [])

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        return node if isinstance(node.value, ast.Constant) else self.simple(node)  # A docstring stays one.

    visit_Delete = visit_Import = simple

    def visit_Name(self, node: ast.AST) -> ast.AST:
        return node

    visit_Constant = visit_Load = visit_Name

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.returns += node.value is not None
        return self.simple(node)

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        self.raises += 1
        text = self.text(node)
        self.generic_visit(node)
        return self.excusing(node, text, [_at(ast.Name(_UNRAISED, ast.Store()), node)])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        return node if node.module == "__future__" else self.simple(node)

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return _at(ast.Pass(), node)  # Most are about shapes, which stand-ins do not have.

    def visit_Assign(self, node: ast.Assign, text: str | None = None) -> ast.stmt:
        text = text or self.text(node)
        literal = isinstance(node.value, (ast.Tuple, ast.List))
        self.generic_visit(node)
        if len(node.targets) == 1 and not (literal and _pattern(node.targets[0]) == _pattern(node.value)):
            node.value = _unpacked(node.value, node.targets[0], "unpack")
        stores_item = any(isinstance(target, ast.Subscript) for target in node.targets)
        return self.excusing(node, text, [] if stores_item else node.targets)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        if not node.simple and node.value is not None:
            return self.visit_Assign(_at(ast.Assign([node.target], node.value), node), self.text(node))
        node.annotation = _at(ast.Constant(None), node)
        return self.simple(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        statement = self.simple(node)
        if isinstance(node.target, ast.Subscript):
            node.target.value = _hook("updating", node.target.value, node.target.value)
        return statement

    def held(self, value: ast.expr) -> tuple[ast.stmt, ast.expr]:
        """Evaluates a header in a statement of its own, so that its failure does not skip the block."""
        text = self.text(value)
        target = _at(ast.Name(_HELD, ast.Store()), value)
        assignment = _at(ast.Assign([target], self.visit(value)), value)
        return self.excusing(assignment, text, [target]), _at(ast.Name(_HELD, ast.Load()), value)

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        key = self.tests[node.lineno] = self.key(self.text(node.test))
        leaves = isinstance(node.body[-1], _EXITS) and not node.orelse
        begin = _at(ast.Expr(_hook("begin_test", node)), node)
        header, value = self.held(node.test)
        node.test = _hook("branch", node.test, key, value, leaves)
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return [begin, header, node]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        key = self.loop_key(f"for {self.text(node.target)} in {self.text(node.iter)}")
        header, value = self.held(node.iter)
        node.iter = _hook("loop", node.iter, key, value, _pattern(node.target))
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return [header, node]

    def visit_While(self, node: ast.While) -> ast.stmt:
        text = f"while {self.text(node.test)}"
        feeds = any(isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in ast.walk(node))
        test = _hook("goes_on", node.test, _hook("begin_test", node), self.visit(node.test))
        body, orelse = self.block(node.body), self.block(node.orelse)
        if feeds:
            node.test, node.body, node.orelse = _hook("feeds_on", node.test, test), body, orelse
            return node
        check = _at(ast.If(test, [_at(ast.Pass(), node)], [_at(ast.Break(), node)]), node)
        turns = _hook("turns", node, self.loop_key(text))
        loop = _at(ast.For(_at(ast.Name(_HELD, ast.Store()), node), turns, [check, *body], orelse), node)
        return self.excusing(loop, text, [])

    def visit_With(self, node: ast.With) -> ast.stmt:
        text = "with " + ", ".join(self.text(item.context_expr) for item in node.items)
        node.items = [self.visit(item) for item in node.items]
        node.body = self.block(node.body)
        return self.excusing(node, text, [])

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        # A handler around a loop is there for interrupts; one around a few statements is part of the logic.
        is_logic = bool(node.handlers) and len(node.body) <= 2 and not any(hasattr(s, "body") for s in node.body)
        text = f"try {self.text(node.body[0])[:60]}"
        first = node.body[0]
        outside = self.handled, self.catches
        self.handled, self.catches = self.handled or is_logic, self.catches or is_logic
        node.body = self.block(node.body)
        if node.handlers and isinstance(first, (ast.Import, ast.ImportFrom)):
            package = getattr(first, "module", None) or first.names[0].name
            node.body.insert(0, _at(ast.Expr(_hook("optional", first, package)), first))
        self.handled, self.catches = outside
        for handler in node.handlers:
            handler.body = self.block(handler.body)
            handler.body.insert(0, _reraising(_hook("must_pass", handler)))
        node.orelse, node.finalbody = self.block(node.orelse), self.block(node.finalbody)
        return self.excusing(node, text, []) if is_logic else node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        arguments = node.args
        for argument in [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]:
            argument.annotation = None
        node.returns = None
        self.scope.append(node.name)
        name = self.key("")
        if self.functions is None or name in self.functions:
            is_recursive = node.name in _OWN_CALL.findall(self.text(node).partition("(")[2])
            handled, self.handled = self.handled, node.name in _PROTOCOLS
            raises, returns = self.raises, self.returns
            node.body = self.block(node.body)
            self.handled = handled
            # Going on past a `raise`, it gives an unknown rather than None.
            if self.raises > raises and self.returns > returns:
                none = _at(
                    ast.Assign([_at(ast.Name(_UNRAISED, ast.Store()), node)], _at(ast.Constant(None), node)), node
                )
                node.body = [none, *node.body, _at(ast.Return(_at(ast.Name(_UNRAISED, ast.Load()), node)), node)]
            self.raises, self.returns = raises, returns  # they are not those of a function around this one
            if is_recursive:
                node.body.insert(0, _at(ast.Expr(_hook("recurring", node)), node))
        if self.functions is None:
            node.body.insert(0, _at(ast.Expr(_hook("entered", node, name)), node))
        self.scope.pop()
        return self.excusing(node, f"def {node.name}", [_at(ast.Name(node.name, ast.Store()), node)])

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "metaclass"]
        self.scope.append(node.name)
        node.body = self.block(node.body)
        self.scope.pop()
        return self.excusing(node, f"class {node.name}", [_at(ast.Name(node.name, ast.Store()), node)])

    def visit_Module(self, node: ast.Module) -> ast.Module:
        node.body = self.block(node.body)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        self.generic_visit(node)
        node.iter = _unpacked(node.iter, node.target, "unpack_each")
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, (ast.Slice, ast.Tuple)):
            return _hook("item", node, node.value, node.slice, self.catches)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and node.attr in _LISTINGS:
            return _hook("listing", node, node.value, node.attr)
        if isinstance(node.ctx, ast.Load) and node.attr == "__dict__":
            return _hook("attributes", node, node.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        other = node.comparators[0]
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)) and isinstance(getattr(other, "value", None), bool):
            node.left = _hook("as_flag", node.left, node.left)
        elif isinstance(node.ops[0], (ast.Is, ast.IsNot)) and isinstance(other, ast.Constant) and other.value is None:
            node.left = _hook("or_none", node.left, node.left)
        elif isinstance(node.ops[0], (ast.In, ast.NotIn)) and isinstance(other, (ast.Name, ast.Attribute)):
            node.comparators[0] = _hook("searched", other, other)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        starred = [argument for argument in node.args if isinstance(argument, ast.Starred)]
        mappings = [keyword for keyword in node.keywords if keyword.arg is None]
        for argument in starred:
            argument.value = _hook("spread", argument, argument.value)
        for keyword in mappings:
            keyword.value = _hook("spread_keywords", keyword.value, keyword.value)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name in ("int", "float", "range", "deque"):
            node.func = _hook("substituted", node.func, node.func)
        if name == "update" and len(node.args) == 1 and not starred:
            node.func = _hook("updating_from", node.func, node.func)
        if (starred or mappings) and name != "super":
            node.func = _hook("filling", node.func, node.func)
        return node
