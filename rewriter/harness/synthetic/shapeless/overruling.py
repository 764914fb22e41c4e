"""Tells a test that a longer run would pass, such as `len(buffer) > 10_000`, from one that the settings keep shut."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from typing import Any

CLOCKS = frozenset(["len", "size", "time", "random", "rand", "randint", "uniform", "item"])


def names_in(node: ast.AST) -> set[str]:
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)} - {"", "self"}


def changing(text: str) -> set[str]:
    """The names of counters, and of the functions and variables that are computed from one."""
    found = set(CLOCKS)
    derived: list[tuple[set[str], set[str]]] = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, (ast.For, ast.AugAssign)):
            found |= _stored(node.target)
        elif isinstance(node, ast.Assign) and isinstance(node.value, (ast.BinOp, ast.Compare, ast.Name)):
            stored = _stored(node.targets[0])
            derived.append((stored, names_in(node.value)))
            found |= stored & names_in(node.value) if isinstance(node.value, ast.BinOp) else set()
        elif isinstance(node, ast.FunctionDef):
            derived.append(({node.name}, names_in(node)))
    return found.union(*(names for names, sources in derived if sources & found))


def _stored(target: ast.expr) -> set[str]:
    return {target.attr} if isinstance(target, ast.Attribute) else names_in(getattr(target, "value", target))


def is_never(
    test: ast.expr, wanted: bool, scope: dict[str, Any], moving: Collection[str], ranges: Mapping[str, range]
) -> bool:
    """`moving` are the names whose values change in a run, and `ranges` the full ranges of the loops' variables."""
    if isinstance(test, ast.BoolOp):
        needs_each = isinstance(test.op, ast.And) == wanted
        return (any if needs_each else all)(is_never(part, wanted, scope, moving, ranges) for part in test.values)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return is_never(test.operand, not wanted, scope, moving, ranges)
    is_identity = isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.Is, ast.IsNot))
    names = [name for name in names_in(test) if name in moving and not is_identity]
    if len(names) > 1 or (names and (names[0] not in ranges or names[0] not in scope)):
        return False
    rounds = [{name: turn} for name in names for turn in (*ranges[name][:1000], *ranges[name][-1:])] or [{}]
    if names and len(ranges[names[0]]) > 1000 and any(isinstance(part, (ast.Mod, ast.Eq)) for part in ast.walk(test)):
        return False
    code = compile(ast.Expression(test), "<test>", "eval")
    try:
        return all(bool(eval(code, scope, turn)) != wanted for turn in rounds)
    except Exception:
        return not names
