"""Which expression an instruction belongs to. Before Python 3.11, code knows only its lines.

There the file is compiled once more, with a line number of its own for each node.
"""

from __future__ import annotations

import ast
import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Optional

Position = tuple[Optional[int], Optional[int], Optional[int], Optional[int]]
"""Line, end line, column, end column."""
UNKNOWN: Position = (None, None, None, None)


def position_of(code: CodeType, offset: int) -> Position:
    if offset < 0:
        return UNKNOWN
    if hasattr(code, "co_positions"):
        return _positions(code)[offset // 2]
    return recompiled(code.co_filename).get((code.co_firstlineno, code.co_name, code.co_code), {}).get(offset, UNKNOWN)


@functools.lru_cache(maxsize=64)
def _positions(code: CodeType) -> list[Position]:
    return list(code.co_positions())


@functools.cache
def recompiled(filename: str) -> dict[tuple[int, str, bytes], dict[int, Position]]:
    try:
        with open(filename, "rb") as file:
            tree = ast.parse(file.read())
        plain = _compile(tree)
        nodes: list[Any] = [node for node in ast.walk(tree) if hasattr(node, "lineno")]
        positions = [UNKNOWN, *((n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) for n in nodes)]
        for number, node in enumerate(nodes, 1):
            node.lineno = node.end_lineno = number
            node.end_col_offset = node.col_offset
        # A method call that spans lines is given the line of the method's name.
        for node in (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            node.func.lineno = node.func.end_lineno = node.lineno
        numbered = _compile(tree)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return {}
    found: dict[tuple[int, str, bytes], dict[int, Position]] = {}
    for real, twin in _pairs(plain, numbered):
        key, ours, theirs = (real.co_firstlineno, real.co_name, real.co_code), [*_steps(real)], [*_steps(twin)]
        is_clear = key not in found and [step[0] for step in ours] == [step[0] for step in theirs]
        found[key] = {at: positions[line] for (_, at, _), (_, _, line) in zip(ours, theirs)} if is_clear else {}
    return found


def _compile(tree: ast.Module) -> CodeType:
    code: CodeType = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def _pairs(real: CodeType, twin: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    yield real, twin
    ours, theirs = ([each for each in code.co_consts if isinstance(each, CodeType)] for code in (real, twin))
    for pair in zip(ours, theirs) if len(ours) == len(theirs) else ():
        yield from _pairs(*pair)


def _steps(code: CodeType) -> Iterator[tuple[str, int, int]]:
    """Each instruction's name, offset and line, less those that come and go with the line numbers."""
    starts, line = dict(dis.findlinestarts(code)), 0
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname not in ("NOP", "EXTENDED_ARG") and not instruction.opname.startswith("JUMP_"):
            yield instruction.opname, instruction.offset, line
