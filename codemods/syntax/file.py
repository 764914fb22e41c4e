"""One file as a LibCST tree, with positions and parents."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from rewriter.protocol.hazard import Frame

Statement = cst.BaseSmallStatement | cst.BaseCompoundStatement
Loop = cst.For | cst.While
Node = TypeVar("Node", bound=cst.CSTNode)

OPERATIONS = (cst.Call, cst.Subscript, cst.BinaryOperation, cst.UnaryOperation, cst.Attribute, cst.AugAssign)


class File:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.lines = text.split("\n")
        self.module = cst.parse_module(text)
        self._ranges = MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)
        self._parents = _parents_in(self.module)
        self.statement = functools.cache(self._statement)
        self._line_starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def offset(self, line: int, column: int = 0) -> int:
        return self._line_starts[line - 1] + column

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Offsets in the text, without the node's own parentheses."""
        where = self._ranges[node]
        return self.offset(where.start.line, where.start.column), self.offset(where.end.line, where.end.column)

    def outer_span(self, node: cst.CSTNode) -> tuple[int, int]:
        if isinstance(node, cst.BaseExpression) and node.lpar:
            return self.span(node.lpar[0])[0], self.span(node.rpar[-1])[1]
        return self.span(node)

    def line_range(self, node: cst.CSTNode) -> tuple[int, int]:
        where = self._ranges[node]
        first = node.decorators[0] if isinstance(node, cst.FunctionDef | cst.ClassDef) and node.decorators else node
        return self._ranges[first].start.line, where.end.line

    def source(self, node: cst.CSTNode) -> str:
        return self.text[slice(*self.outer_span(node))]

    def indent(self, node: cst.CSTNode) -> str:
        line = self.lines[self.line_range(node)[0] - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        return self._parents[node]

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def enclosing(self, node: cst.CSTNode, kind: type[Node]) -> Node | None:
        return next((ancestor for ancestor in self.ancestors(node) if isinstance(ancestor, kind)), None)

    def contains(self, outer: cst.CSTNode, inner: cst.CSTNode) -> bool:
        return outer is inner or any(ancestor is outer for ancestor in self.ancestors(inner))

    def scope(self, node: cst.CSTNode) -> cst.FunctionDef | cst.Module:
        return self.enclosing(node, cst.FunctionDef) or self.module

    def statement_of(self, node: cst.CSTNode) -> Statement:
        return next(n for n in itertools.chain([node], self.ancestors(node)) if isinstance(n, Statement))

    def nest(self, statement: Statement) -> list[Statement]:
        """The statement and those around it in its function, innermost first. An `elif` is part of its `if`."""
        found: list[Statement] = []
        for node in itertools.chain([statement], self.ancestors(statement)):
            if isinstance(node, cst.FunctionDef | cst.ClassDef) and node is not statement:
                break
            if isinstance(node, Statement) and not isinstance(self.parent(node), cst.If):
                found.append(node)
        return found

    def siblings(self, statement: Statement) -> list[Statement]:
        holder = self.parent(statement)
        block = self.parent(holder) if isinstance(holder, cst.SimpleStatementLine) else holder
        return statements(block)

    def preceding(self, statement: Statement) -> list[Statement]:
        block = self.siblings(statement)
        return block[: block.index(statement)]

    def following(self, statement: Statement) -> list[Statement]:
        block = self.siblings(statement)
        return block[block.index(statement) + 1 :]

    def meet(self, one: Statement, other: Statement) -> tuple[Statement, Statement] | None:
        """The two statements, or those around them, that stand in one block."""
        for left in self.nest(one):
            for right in self.nest(other):
                if right in self.siblings(left):
                    return left, right
        return None

    def _statement(self, frame: Frame) -> Statement | None:
        """The innermost statement that was running."""
        if frame.line > len(self.lines):
            return None
        indent = len(self.lines[frame.line - 1]) - len(self.lines[frame.line - 1].lstrip())
        place = self.offset(frame.line, indent if frame.column is None else self._column(frame.line, frame.column))
        found: Statement | None = None
        node: cst.CSTNode | None = self.module
        while node is not None:
            found = node if isinstance(node, Statement) else found
            node = next((c for c in node.children if self.span(c)[0] <= place < self.span(c)[1]), None)
        return found

    def operations(self, frame: Frame) -> list[cst.CSTNode]:
        """The expression that was running, or without columns each that may have been."""
        statement = self.statement(frame)
        if statement is None:
            return []
        nodes: list[cst.CSTNode] = [node for node in walk(statement) if isinstance(node, OPERATIONS)]
        if frame.column is None or frame.end_column is None:
            return [n for n in nodes if self.line_range(n)[0] <= frame.line <= self.line_range(n)[1]]
        start = self.offset(frame.line, self._column(frame.line, frame.column))
        end = self.offset(frame.end_line, self._column(frame.end_line, frame.end_column))
        # A method call that spans lines is reported from the method's name on, so the start may lie inside.
        return [node for node in nodes if self.span(node)[1] == end and self.span(node)[0] <= start][-1:]

    def frame(self, node: cst.CSTNode) -> Frame:
        """The node's place, as a run would give it."""
        start, end = self._ranges[node].start, self._ranges[node].end
        first, last = (len(self.lines[at.line - 1][: at.column].encode()) for at in (start, end))
        return Frame(self.name, start.line, end.line, first, last, "")

    def _column(self, line: int, byte: int) -> int:
        return len(self.lines[min(line, len(self.lines)) - 1].encode()[:byte].decode(errors="ignore"))

    def unused(self, name: str, near: cst.CSTNode) -> str:
        """`name`, or a variant of it that the function does not use."""
        scope = self.scope(near)
        code = self.text if isinstance(scope, cst.Module) else self.source(scope)
        variants = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(v for v in variants if not re.search(rf"(?<![\w.]){v}\b", re.sub(r"#.*", "", code)))


def _parents_in(module: cst.Module) -> dict[cst.CSTNode, cst.CSTNode]:
    """LibCST's own provider builds each node anew as it visits, several times over."""
    parents: dict[cst.CSTNode, cst.CSTNode] = {}
    nodes: list[cst.CSTNode] = [module]
    for node in nodes:
        for name in node.__dataclass_fields__:
            value = getattr(node, name, None)
            for child in value if type(value) in (list, tuple) else (value,):  # type: ignore[union-attr]
                if hasattr(child, "deep_clone"):
                    parents[child] = node  # type: ignore[index]
                    nodes.append(child)  # type: ignore[arg-type]
    return parents


def statements(block: cst.CSTNode) -> list[Statement]:
    body: Sequence[cst.CSTNode] = getattr(block, "body", ())
    nested = (item.body if isinstance(item, cst.SimpleStatementLine) else [item] for item in body)
    return [statement for group in nested for statement in group if isinstance(statement, Statement)]


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Outermost first."""
    yield node
    for child in node.children:
        yield from walk(child)
