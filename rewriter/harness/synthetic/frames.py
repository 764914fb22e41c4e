"""From running code back to the project's files and statements."""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch

from ...protocol.report import Line
from ..trace.stacks import beyond_torch

_OUT_OF_GRAPH = frozenset({"argmax", "data", "detach", "device", "dtype", "item", "long", "shape", "size", "tolist"})
_HARNESS = str(Path(__file__).parents[1])


@functools.cache
def root() -> str:
    """The working directory when first asked for, before the user's code can change it."""
    return os.getcwd() + os.sep


@functools.cache
def project_file(path: str) -> str:
    """The project's name for a path; "" for any other code."""
    path = os.path.normpath(os.path.join(root(), path))
    inside = path.startswith(root()) and not path.startswith(_HARNESS) and "site-packages" not in path
    return Path(path[len(root()) :]).as_posix() if inside and os.path.isfile(path) else ""


@functools.cache
def source(file: str) -> str:
    return importlib.util.decode_source(Path(root(), file).read_bytes())


@functools.cache
def syntax(file: str) -> ast.Module:
    return ast.parse(source(file), file)


def assigned(file: str) -> set[str]:
    """The names that top-level assignments bind."""
    targets = (target for node in syntax(file).body if isinstance(node, ast.Assign) for target in node.targets)
    return {part.id for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)}


def stack(frame: FrameType | None) -> Iterator[Line]:
    return ((file, outer.f_lineno) for outer, code in beyond_torch(frame) if (file := project_file(code.co_filename)))


def callers(error: BaseException) -> list[tuple[FrameType, int]]:
    """The project's frames that an error passed through, outermost first, and those of `Sequential` between them."""
    return [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if project_file(frame.f_code.co_filename) or frame.f_code is torch.nn.Sequential.forward.__code__
    ]


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().partition("\n")[0][:300]


@functools.cache
def lineage(file: str, line: int) -> list[ast.stmt]:
    """The statements around a line, outermost first."""
    found: list[ast.stmt] = []
    pending: list[ast.AST] = [syntax(file)]
    while pending:
        for child in ast.iter_child_nodes(pending.pop()):
            if isinstance(child, ast.ExceptHandler):
                pending.append(child)
            elif isinstance(child, ast.stmt) and child.lineno <= line <= (child.end_lineno or 0):
                found.append(child)
                pending.append(child)
    return found


def expressions(file: str, line: int) -> list[ast.AST]:
    """What is evaluated at a line; for a `raise`, the conditions that led to it."""
    around = lineage(file, line)
    if not around:
        return []
    parts: list[ast.AST] = [child for child in ast.iter_child_nodes(around[-1]) if not isinstance(child, ast.stmt)]
    if isinstance(around[-1], (ast.Raise, ast.Assert)):
        parts += [node.test for node in around if isinstance(node, ast.If)]
    return parts


def still_used(frame: FrameType, line: int) -> list[str]:
    """The variables that a function would go on to read."""
    file = project_file(frame.f_code.co_filename)
    if not file:
        return ["input"]
    around = lineage(file, line)
    functions = [node for node in around if isinstance(node, ast.FunctionDef)]
    if not functions:
        return []
    loops = [node for node in around if isinstance(node, (ast.For, ast.While))]
    start = (loops[0] if loops else around[-1]).lineno
    names = [node for node in ast.walk(functions[-1]) if isinstance(node, ast.Name) and node.lineno >= start]
    attributes = (node for node in ast.walk(functions[-1]) if isinstance(node, ast.Attribute))
    taken_out = {node.value for node in attributes if node.attr in _OUT_OF_GRAPH}
    names = [name for name in names if name not in taken_out]
    names.sort(key=lambda name: (name.lineno, isinstance(name.ctx, ast.Store)))
    first = {name.id: name for name in reversed(names)}
    return sorted(name for name in first if isinstance(first[name].ctx, ast.Load) and name != "self")
