"""The weights that an optimizer is given under some options, and not under others."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterator

from rewriter.files.syntax import walk
from rewriter.index.callees import Callees, results
from rewriter.index.definitions import last_name
from rewriter.index.kinds import tests_around
from rewriter.tables.operations import words

_PLUMBING = words("self torch list filter chain itertools parameters named_parameters dict")
_DEPTH = 4


class Optimizers:
    def __init__(self, callees: Callees) -> None:
        self._callees, self._scopes, self._index = callees, callees.scopes, callees.index

    def optional_weights(self, optimizers: Collection[str]) -> set[str]:
        """The names of what holds them. An optimizer that is not built under its name may be any."""
        names = [name.rpartition(".")[2] for name in optimizers]
        is_known = names and all(name in self._optional for name in names)
        return set[str]().union(*(self._optional[name] for name in (names if is_known else self._optional)))

    @functools.cached_property
    def _optional(self) -> dict[str, set[str]]:
        builds: dict[tuple[str, ast.AST], list[list[tuple[str, bool]]]] = {}
        nodes = (node for tree in self._index.trees.values() for node in walk(tree))
        for call in (node for node in nodes if isinstance(node, ast.Call) and self._callees.is_optimizer(node)):
            given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "params")]
            feeds = [feed for weights in given[:1] for feed in self._feeds(weights, self._tests(call), _DEPTH)]
            name = self._name(call)
            is_a_choice = name and any("__name__" not in ast.unparse(test) for test, _ in self._tests(call))
            builds.setdefault((name, self._scopes.of(call) if is_a_choice else call), []).append(feeds)
        found: dict[str, set[str]] = {}
        for (name, _), each in builds.items():
            always = set.intersection(*({holder for holder, is_optional in feeds if not is_optional} for feeds in each))
            found.setdefault(name, set()).update({holder for feeds in each for holder, _ in feeds} - always - _PLUMBING)
        return found

    def _name(self, built: ast.Call) -> str:
        match self._index.statement(built):
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if built in values:
                return last_name(targets[values.index(built)])
            case ast.Assign([target]):
                return last_name(target)
        return ""

    def _tests(self, node: ast.AST) -> set[tuple[ast.expr, bool]]:
        return set(tests_around(node, self._index.ancestors(node)))

    def _feeds(self, weights: ast.AST, shared: set[tuple[ast.expr, bool]], depth: int) -> Iterator[tuple[str, bool]]:
        """Each name that goes into the list, and whether that depends on a test."""
        for node in walk(weights) if depth and isinstance(weights, ast.expr) else ():
            if isinstance(node, ast.Name | ast.Attribute):
                parent, is_optional = self._index.parent(node), not self._tests(node) <= shared
                yield last_name(node), is_optional
                if isinstance(parent, ast.Call) and parent.func is node:
                    sources: list[ast.AST] = [it for each in self._callees.of(parent).functions for it in results(each)]
                else:
                    sources = [] if isinstance(parent, ast.Attribute) else self._scopes.values(node)
                for source in sources:
                    yield from ((name, is_optional or inner) for name, inner in self._feeds(source, shared, depth - 1))

    @functools.cached_property
    def freeze_by_option(self) -> bool:
        """Whether some weights need a gradient only if a test comes out one way."""
        flags = (use.node for name in ("requires_grad", "requires_grad_") for use in self._index.mentions.get(name, ()))
        setting = (it for it in flags if last_name(it).endswith("_") or isinstance(getattr(it, "ctx", None), ast.Store))
        return any("__name__" not in ast.unparse(test) for flag in setting for test, _ in self._tests(flag))
