"""Drops a `retain_graph=True` that a repair has made needless."""

from __future__ import annotations

import re
from collections.abc import Collection

import libcst as cst

from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import walk
from codemods.syntax.training import backward_call, feeding
from codemods.syntax.uses import callee, calls, dotted, keyword, root
from rewriter.protocol.hazard import Frame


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
    around = file.nest(file.statement_of(call))[-1]
    # A branch that no run took may add a term to a later loss, or unfreeze something, and then needs the graph.
    branches = [node for node in walk(scope) if isinstance(node, cst.If | cst.IfExp) and not file.contains(node, call)]
    feeds = feeding(
        file, [s for s in walk(scope) if isinstance(s, cst.BaseSmallStatement)], [file.statement_of(o) for o in others]
    )
    optional = [s for s in feeds if any(file.contains(b, s) or file.contains(s, b) for b in branches)]
    forwards = (each for statement in optional for each in calls(statement))
    is_open = any(scope is not file.module or file.contains(around, statement) for statement in optional)
    is_open = is_open or any(code.facts().runs_layers(file.frame(each)) for each in forwards)
    if is_open or re.search(r"requires_grad_|\.requires_grad *=|add_param_group", file.text):
        return {}
    edit = Edit(file)
    edit.drop_argument(call, flag)
    return edit.texts()
