"""Whether a variable's value may still be read, on any path."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence

from rewriter.files.syntax import walk
from rewriter.index.definitions import Function
from rewriter.index.scopes import Scope, blocks, header
from rewriter.tables.operations import words

METADATA = words("shape size dim ndim numel dtype device is_cuda requires_grad new_zeros new_ones new_empty new_full")


def reads(statement: ast.stmt, name: str) -> list[ast.Name]:
    """Where the statement itself, not one inside it, looks at the variable's values."""
    nodes = header(statement)
    layouts = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in METADATA}
    uses = (node for node in nodes if isinstance(node, ast.Name) and node.id == name and node not in layouts)
    return [use for use in uses if isinstance(use.ctx, ast.Load) or isinstance(statement, ast.AugAssign)]


def binds(statement: ast.stmt, name: str) -> bool:
    targets = [*getattr(statement, "targets", ()), *([statement.target] if isinstance(statement, ast.For) else ())]
    names = (node for target in targets for node in walk(target) if isinstance(node, ast.Name))
    return any(node.id == name and not isinstance(node.ctx, ast.Load) for node in names)


def is_read_after(scope: Scope, statement: ast.stmt, name: str) -> bool:
    """Of the value that it holds when the statement starts. The inside of a compound statement counts as after."""
    if any(reads(inner, name) for inner in walk(statement) if isinstance(inner, ast.stmt) and inner != statement):
        return True
    backwards = _Backwards(statement, name)
    backwards.block(scope.body, False, (False, False))
    return backwards.is_live and (bool(blocks(statement)) or not binds(statement, name))


def is_read_below(nest: Sequence[ast.AST], name: str) -> bool:
    """By what follows a statement, without going round a loop again. `nest` leads from its scope down to it."""
    live = False
    for outer, inner in itertools.pairwise(nest):
        for block in blocks(outer):
            if isinstance(inner, ast.stmt) and inner in block:
                live = _Backwards(inner, name).block(block[block.index(inner) + 1 :], live, (live, live))
    return live


class _Backwards:
    """Backwards through the statements. Each method takes whether the name is live after, and gives it for before."""

    def __init__(self, wanted: ast.stmt, name: str) -> None:
        self._wanted, self._name = wanted, name
        self.is_live = False

    def block(self, block: Sequence[ast.stmt], live: bool, loop: tuple[bool, bool]) -> bool:
        """`loop` says whether it is live after a `break`, and after a `continue`."""
        for statement in reversed(block):
            if isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue):
                live = loop[0] if isinstance(statement, ast.Break) else isinstance(statement, ast.Continue) and loop[1]
            self.is_live |= live and statement is self._wanted
            live = self._statement(statement, live, loop) or bool(reads(statement, self._name))
        return live

    def _statement(self, statement: ast.stmt, live: bool, loop: tuple[bool, bool]) -> bool:
        match statement:
            case ast.For() | ast.While():
                head = self.block(statement.orelse, live, loop)
                head |= isinstance(statement, ast.While) and bool(reads(statement, self._name))
                for _ in range(2):
                    head |= self.block(statement.body, head, (live, head)) and not binds(statement, self._name)
                return head
            case ast.If():
                return self.block(statement.body, live, loop) | self.block(statement.orelse, live, loop)
            case ast.With():
                return self.block(statement.body, live, loop)
            case _ if isinstance(statement, Function | ast.ClassDef):
                return live
            case _ if blocks(statement):  # `try` and `match`: any block may follow any part of another
                live |= any([self.block(block, live, loop) for block in blocks(statement)])  # noqa: C419
                self.is_live |= live and self._wanted in walk(statement)
                return live
        return live and not binds(statement, self._name)
