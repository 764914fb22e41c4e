"""Drops a `retain_graph=True` that a repair has made needless."""

from __future__ import annotations

from collections.abc import Collection

import libcst as cst

from codemods.hazard import Frame
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.training import backward_call
from codemods.syntax.uses import callee, calls, dotted, keyword, root


def dropped(code: Code, frame: Frame, ran: Collection[tuple[str, int]]) -> dict[str, str]:
    """Nothing, unless every backward of the file, any of which might want the graph, is among the lines that `ran`."""
    found = backward_call(code, (frame,))
    if found is None:
        return {}
    file, call = found
    flag, scope = keyword(call, "retain_graph"), file.scope(call)
    if flag is None or dotted(flag.value) != "True":
        return {}
    if isinstance(scope, cst.FunctionDef) and dotted(root(call)) in {p.name.value for p in scope.params.params}:
        return {}
    others = [other for other in calls(file.module) if callee(other) in ("backward", "grad")]
    if any((file.name, file.line_range(other)[0]) not in ran for other in others):
        return {}
    edit = Edit(file)
    edit.drop_argument(call, flag)
    return edit.texts()
