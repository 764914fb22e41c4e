"""Gives a recomputed value a name of its own, where the old one is still read for another purpose."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping

import libcst as cst

from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Loop, Statement, statements, walk
from codemods.syntax.training import feeding, runs_backward, steps
from codemods.syntax.uses import dotted, loads, reads, writes


class Renaming:
    def __init__(self, file: File, earlier: list[Statement], later: list[Statement], backward: Statement) -> None:
        """The repeat goes between `earlier` and `later`, for the sake of `backward`."""
        self._file = file
        self._earlier, self._later = (
            [s for s in block if not isinstance(s, cst.FunctionDef | cst.ClassDef)] for block in (earlier, later)
        )
        self._backward = backward
        self._simple = [
            s for statement in self._later for s in walk(statement) if isinstance(s, cst.BaseSmallStatement)
        ]
        following = (s for s in self._simple if file.span(s) > file.span(backward))
        last = [backward, *filter(runs_backward, itertools.takewhile(lambda s: not steps(s), following))]
        until = [s for s in self._simple if file.span(s) < file.span(last[-1])]
        self._feeds = {*feeding(file, until, last), *last}

    def fresh_names(
        self, rebound: list[str], stale: Collection[str], repeated: list[Statement], edit: Edit
    ) -> dict[str, str] | None:
        """For those of `rebound` that need one. The way to the backward is edited to take the new `stale` ones."""
        names = {}
        for name in rebound:
            uses = list(self._uses(name))
            feeds = [use for use in uses if self._file.statement_of(use) in self._feeds] if name in stale else []
            is_loss = name in stale and name in reads(self._backward) and not self._fed_another_backward(name)
            is_shared = self._is_read_by_functions(name)
            if is_loss or (len(feeds) == len(uses) and not is_shared and not self._is_read_next_round(name)):
                continue
            is_named = feeds or any(name in reads(statement) for statement in repeated)
            if name in stale and not is_named and is_shared:
                continue  # a function that the backward calls takes it by this name
            if any(
                name in writes(s := self._file.statement_of(use)) and not isinstance(s, cst.Assign) for use in feeds
            ):
                return None
            names[name] = self._file.unused(f"new_{name.rpartition('.')[2]}", self._backward)
            for use in feeds:
                edit.replace(use, names[name])
        return names

    def _uses(self, name: str) -> Iterator[cst.BaseExpression]:
        """Until it is certain to have been bound again."""
        for statement in self._later:
            yield from (use for use in loads(statement) if dotted(use) == name)
            if isinstance(statement, cst.Assign) and name in writes(statement):
                return

    def _fed_another_backward(self, name: str) -> bool:
        others = [s for s in self._earlier if runs_backward(s) or steps(s)]
        return any(name in reads(s) for s in (*others, *feeding(self._file, self._earlier, others)))

    def _is_read_by_functions(self, name: str) -> bool:
        scope = self._file.scope(self._backward)
        definitions = [
            s
            for s in statements(scope if isinstance(scope, cst.Module) else scope.body)
            if isinstance(s, cst.FunctionDef | cst.ClassDef)
        ]
        parameters = {d: {node.name.value for node in walk(d) if isinstance(node, cst.Param)} for d in definitions}
        return "." in name or any(name in reads(d) - writes(d) - parameters[d] for d in definitions)

    def _is_read_next_round(self, name: str) -> bool:
        for loop in (around for around in self._file.nest(self._backward) if isinstance(around, Loop)):
            first = next((s for s in statements(loop.body) if name in reads(s) | writes(s)), None)
            is_earlier = first is not None and any(self._file.contains(first, s) for s in self._earlier)
            if is_earlier and name in reads(first):
                return isinstance(first, cst.BaseSmallStatement) or name not in writes(first)
        return False


def rename(edit: Edit, statement: Statement, names: Mapping[str, str], except_in: Collection[cst.CSTNode]) -> None:
    file = edit.file
    for node in walk(statement):
        parent = file.parent(node)
        is_label = node is getattr(parent, "attr", None) or node is getattr(parent, "keyword", None)
        if (name := dotted(node)) in names and not is_label and not any(file.contains(c, node) for c in except_in):
            edit.replace(node, names[name or ""])
