"""What the imported code does with each name: the best evidence of what kind of value it wants."""

from __future__ import annotations

import ast
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import torch

from ..frames import source, syntax

_LAYER_METHODS = frozenset({"apply", "children", "eval", "forward", "modules", "parameters", "state_dict", "train"})
_EITHER = frozenset({"cpu", "cuda", "device", "name", "to", "type", "values"})
_LIST_FUNCTIONS = frozenset({"enumerate", "len", "list", "reversed", "zip"})
_ON_A_TENSOR = frozenset(dir(torch.Tensor))
_TENSOR_ATTRIBUTES = _ON_A_TENSOR - _EITHER - {"split", "mode", "stride"}


def last_name(node: ast.AST) -> str:
    """`b` for `b`, `a.b` and `a["b"]`."""
    if isinstance(node, ast.Subscript):
        key = getattr(node.slice, "value", None)
        return key if isinstance(key, str) else ""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def names_in(node: ast.AST) -> set[str]:
    return {last_name(part) for part in ast.walk(node)} - {"", "self"}


class Usage:
    """Of one file. A use is `tensor`, `options`, `layer`, `list`, `flag` or `count`."""

    def __init__(self, file: str) -> None:
        self.uses: dict[str, Counter[str]] = defaultdict(Counter)
        self.lengths: dict[str, int] = {}
        self.ranks: dict[str, int] = {}
        self.compared: dict[str, list[object]] = defaultdict(list)
        self.sources: dict[str, set[str]] = defaultdict(set)
        """The names that each name is computed from."""
        self.aliases: dict[str, set[str]] = defaultdict(set)
        for node in ast.walk(syntax(file)):
            for subject, use in self._uses(node):
                self.uses[last_name(subject)][use] += 1
            if isinstance(node, ast.Assign):
                self._assignment(node.targets[0], node.value)
            elif isinstance(node, (ast.For, ast.comprehension)):
                self._assignment(node.target, ast.Tuple([node.iter], ast.Load()))
            elif isinstance(node, ast.keyword) and node.arg:
                self._assignment(ast.Name(node.arg, ast.Store()), node.value)
            elif isinstance(node, ast.Compare):
                self._comparison(node)

    def _uses(self, node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
        if isinstance(node, ast.Attribute):
            if node.attr in _LAYER_METHODS:
                yield node.value, "layer"
            elif node.attr in _TENSOR_ATTRIBUTES:
                yield node.value, "tensor"
            elif node.attr not in _EITHER and not hasattr("", node.attr) and not hasattr([], node.attr):
                yield node.value, "options"
        elif isinstance(node, ast.Subscript):
            position = getattr(node.slice, "value", None)
            if type(position) is int:
                self._at_least(node.value, position + 1)
            yield (
                node.value,
                "options" if last_name(node) else "tensor" if isinstance(node.slice, ast.Tuple) else "list",
            )
        elif isinstance(node, ast.Call):
            callee = last_name(node.func)
            if not isinstance(node.func, ast.Attribute) or callee not in _ON_A_TENSOR:
                yield node.func, "layer"
            if callee == "range" or callee in _LIST_FUNCTIONS:
                yield from ((argument, "count" if callee == "range" else "list") for argument in node.args)
        elif isinstance(node, (ast.For, ast.comprehension)):
            yield node.iter, "list"
        elif isinstance(node, ast.Starred):
            yield node.value, "list"
        elif isinstance(node, (ast.If, ast.IfExp)):
            yield node.test, "flag"
        elif isinstance(node, ast.BoolOp):
            yield from ((operand, "flag") for operand in node.values)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield node.operand, "flag"

    def _at_least(self, node: ast.AST, length: int) -> None:
        self.lengths[last_name(node)] = max(length, self.lengths.get(last_name(node), 0))

    def _assignment(self, target: ast.expr, value: ast.expr) -> None:
        targets = getattr(target, "elts", [target])
        for part in targets:
            self.sources[last_name(part)] |= names_in(value)
        measured = value.func if isinstance(value, ast.Call) and not value.args else value
        if len(targets) == 1:
            self.aliases[last_name(value)].add(last_name(target))
        elif isinstance(measured, ast.Attribute) and measured.attr in ("shape", "size"):
            self.ranks.setdefault(last_name(measured.value), len(targets))
        elif last_name(value):
            self.uses[last_name(value)]["list"] += 3
            self._at_least(value, len(targets))

    def _comparison(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        parts = [part for side in sides for part in getattr(side, "elts", [side])]
        constants = [part.value for part in parts if isinstance(part, ast.Constant) and part.value is not None]
        for side in sides:
            lowered = isinstance(side, ast.Call) and last_name(side.func) in ("lower", "upper")
            self.compared[last_name(side.func.value if lowered else side)] += constants  # type: ignore[attr-defined]

    def family(self, name: str) -> list[str]:
        """A name, and those that it is copied to."""
        return [name, *sorted(self.aliases.get(name, set()) - {name, ""})] if name else []

    def origins(self, names: set[str]) -> set[str]:
        return names.union(*(self.sources.get(name, ()) for name in names))


usage = functools.cache(Usage)


def usages_of(name: str, files: Iterable[str]) -> list[Usage]:
    """Of the files that may say something of the name. The others need not be parsed."""
    return [usage(file) for file in files if file and name in source(file)]
