"""Where the code that starts on a line begins and ends."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import TypedDict

from rewriter.errors import RewriterError
from rewriter.files.source import Source
from rewriter.files.syntax import parse


class Span(TypedDict):
    """Lines and characters count from 1. The end is the first character that is not part of it."""

    column: int
    end_line: int
    end_column: int


def span(source: Source, line: int) -> Span:
    """`line` is one of `source.text`. In a notebook, `end_line` counts within the cell."""

    def characters(number: int, offset: int) -> int:
        return len(source.line(number).encode()[:offset].decode(errors="ignore")) + 1

    nodes, text = list(_starting_on(_tree(source.text), line)), source.line(line)
    start = min((characters(line, node.col_offset) for node in nodes), default=len(text) - len(text.lstrip()) + 1)
    ends = [(node.end_lineno or line, node.end_col_offset or 0) for node in nodes]
    last, offset = max(ends, default=(line, len(text.rstrip().encode())))
    return {"column": start, "end_line": source.locate(last)[1], "end_column": characters(last, offset)}


@functools.lru_cache(maxsize=8)
def _tree(text: str) -> ast.AST:
    try:
        return parse("<text>", text)
    except RewriterError:
        return ast.Module([], [])


def _starting_on(node: ast.AST, line: int) -> Iterator[ast.stmt | ast.expr]:
    """The outermost simple statements and expressions."""
    for child in ast.iter_child_nodes(node):
        is_simple = isinstance(child, ast.expr) or not (hasattr(child, "body") or hasattr(child, "cases"))
        if isinstance(child, ast.stmt | ast.expr) and child.lineno == line and is_simple:
            yield child
        elif getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line):
            yield from _starting_on(child, line)
