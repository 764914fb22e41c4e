"""The conditions under which a new statement may use a variable: those of the uses around it."""

from __future__ import annotations

import re

import libcst as cst

from codemods.syntax.file import File, Statement, walk
from codemods.syntax.uses import dotted


def guards(file: File, place: Statement, expression: str, *, is_set: bool = True) -> list[str]:
    """Tests that keep a use of the expression from meeting None. `is_set`: the update has run by then."""
    names = expression.partition("[")[0].split(".")
    holders = (".".join(names[:count]) for count in range(1, len(names) + 1))
    if not is_set and re.search(rf"\b{re.escape(names[-1])} = [\d.]+ *(#.*)?$", file.text, re.MULTILINE):
        return [f'hasattr({expression}, "detach")']  # it starts as a number
    return [f"{holder} is not None" for holder in holders if _may_be_none(file, place, holder, is_set)]


def _may_be_none(file: File, place: Statement, holder: str, is_set: bool) -> bool:
    name = re.escape(holder.rpartition(".")[2])
    tested = rf"\b{name} is (not )?None|\bif (not )?[\w.]*\b{name} *:"
    given = rf"\b{name}\b *(:[^=\n]*)?= *(.*\b(else|or) +)?None\b"
    given += rf"|(,[\w. ]*\b{name}(?=[ ,])|\b{name},)[\w., ]* = .*\bNone\b"  # among several targets
    if not re.search(f"{tested}|{given}", file.text):
        return False
    around = file.nest(place)
    for outer in around:
        test = file.source(outer.test) if isinstance(outer, cst.If) and file.contains(outer.body, place) else ""
        if test in (holder, f"{holder} is not None"):
            return False
    return not (is_set and _is_used_on_every_path(file, place, holder))


def _is_used_on_every_path(file: File, place: Statement, holder: str) -> bool:
    """An attribute is taken from it, or it is given a computed value, outside any branch that the place is not in."""
    last = holder.rpartition(".")[2]
    for node in walk(file.module):
        is_own = file.scope(node) is file.scope(place) if node is not file.module else False
        name = dotted(node) or ""
        if name != holder if is_own else not ("." in holder and name == f"self.{last}"):
            continue
        statement, parent = file.statement_of(node), file.parent(node)
        is_bound = isinstance(statement, cst.Assign) and isinstance(statement.value, cst.Call)
        is_bound = is_bound and not file.contains(getattr(statement, "value", node), node)
        is_opened = isinstance(parent, cst.Attribute) and node is parent.value
        branches = [
            outer for outer in file.ancestors(node) if isinstance(outer, cst.If | cst.IfExp | cst.BooleanOperation)
        ]
        if (is_bound or is_opened) and all(file.contains(branch, place) for branch in branches):
            return True
    return False
