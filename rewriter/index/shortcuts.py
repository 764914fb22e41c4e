"""Who would miss a write to a layer's result, if that were copied and an option made the layer give back its input."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection

from rewriter.files.syntax import walk
from rewriter.index.aliases import FOREIGN, Aliases, overlap
from rewriter.index.callees import bound
from rewriter.index.definitions import Function
from rewriter.index.liveness import is_read_after, reads

_DEPTH = 4


class Shortcuts:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._callees, self._scopes, self._index = aliases.callees, aliases.callees.scopes, aliases.callees.index

    def is_seen_after(self, call: ast.Call, given: ast.expr, writes: Collection[ast.stmt], depth: int = _DEPTH) -> bool:
        """Is what the call was given stored, or read after the write, here or by a caller in the project?"""
        made, scope = self._index.statement(call), self._scopes.of(call)
        flow = self._aliases.flow(scope)
        if made not in flow.before:
            return False
        memory, state = flow.evaluate(given, made)
        memory -= FOREIGN
        names = {name for name, value in state.variables.items() if overlap(memory, value)}
        names |= {given.id} if isinstance(given, ast.Name) else set()
        rebound = {it.id for it in walk(made) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
        write = next((it for it in writes if self._scopes.of(it) is scope), made)
        beside = {use for name in names for use in reads(made, name)}.difference(walk(call))
        if overlap(memory, state.escaped) or (beside and write is made):
            return True
        if any(is_read_after(scope, write, name) for name in names - rebound):
            return True
        arguments = {it.origin for it in memory if isinstance(it.origin, str)}
        if not depth or not arguments or not isinstance(scope, Function):
            return False
        return any(
            self.is_seen_after(outer, node, writes, depth - 1)
            for outer in self._callers.get(scope, ())
            for name, node in bound(outer, scope).items()
            if name in arguments
        )

    @functools.cached_property
    def _callers(self) -> dict[Function, list[ast.Call]]:
        """Also the calls that reach a `forward` through a list or a sequence of layers."""
        found: dict[Function, list[ast.Call]] = {}
        for node in (node for tree in self._index.trees.values() for node in walk(tree)):
            if isinstance(node, ast.Call) and (node.args or node.keywords):
                for function in self._callees.of(node).functions:
                    found.setdefault(function, []).append(node)
        return found
