"""Stores how to compute a value, where a list of values with graphs is used for several updates."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Loop, Statement, walk
from codemods.syntax.training import feeding, taking_up
from codemods.syntax.uses import callee, calls, dotted, loads, reads, writes
from rewriter.protocol.hazard import Hazard

LOOKS_AT_NO_ITEM = r"len\({0}\)|{0}\.clear\(\)|del {0}\[:\]"


def computed_when_replayed(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    uses = [use for crossing in hazard.graph.crossings for use in taking_up(code, crossing, hazard.backward)]
    stale = {code.statement(frame) for stack in hazard.graph.built for frame in stack}
    for file, use, nesting in dict.fromkeys(uses):
        name = (dotted(use) or "").rpartition(".")[2]
        others = [node for node in _mentions(file, name) if node is not use]
        fills = [file.statement_of(node) for node in others]
        if nesting != ("list",) or len(fills) != 1 or code.facts().is_read_elsewhere(file.name, name):
            continue
        if not _is_replayed(file, use, fills[0]):
            continue
        match fills[0]:
            case cst.Expr(cst.Call(func=cst.Attribute(attr=cst.Name("append")), args=[cst.Arg(value)])):
                steps = _computing(file, fills[0], value, stale)
                if _may_run_later(file, code, steps, value):
                    yield _deferred(file, use, fills[0], value, steps)


def _mentions(file: File, name: str) -> Iterator[cst.BaseExpression]:
    """Those that may put an item in or take one out. An assignment of anything but `[]` counts too."""
    for node in (node for node in walk(file.module) if isinstance(node, cst.Assign)):
        is_bound = name in (each.rpartition(".")[2] for each in writes(node))
        if is_bound and not re.fullmatch(r"[\[\], ()]+", file.source(node.value)):
            yield node.value
    for use in (use for use in loads(file.module) if (dotted(use) or "").rpartition(".")[2] == name):
        around = (file.source(node) for node in list(file.ancestors(use))[:2] if isinstance(node, cst.Call | cst.Del))
        if not any(re.fullmatch(LOOKS_AT_NO_ITEM.format(re.escape(file.source(use))), text) for text in around):
            yield use


def _is_replayed(file: File, use: cst.BaseExpression, fill: Statement) -> bool:
    """By a loop that adds nothing to it, and then emptied. A list that only ever grows is rather a slip."""
    loops = [around for around in file.nest(file.statement_of(use)) if isinstance(around, Loop)]
    if not loops or file.contains(loops[0], fill):
        return False
    name = file.source(use)
    emptying = [
        statement
        for statement in walk(file.module)
        if isinstance(statement, cst.BaseSmallStatement) and statement is not fill and not _sets_up(file, statement)
        if name in writes(statement) or file.source(statement) in (f"{name}.clear()", f"del {name}[:]")
    ]
    return any(isinstance(around, Loop | cst.FunctionDef) for s in emptying for around in file.ancestors(s))


def _computing(file: File, fill: Statement, value: cst.BaseExpression, stale: set[Statement | None]) -> list[Statement]:
    """The statements between the weights and the value. What else they read, such as the action, is an input."""
    chosen: list[Statement] = []
    for statement in feeding(file, file.preceding(fill), [fill]):
        wraps = any(callee(call)[:1].isupper() for call in calls(statement))  # a distribution may build no node
        if statement in stale or (wraps and any(reads(statement) & writes(earlier) for earlier in chosen)):
            chosen.append(statement)
    return chosen


def _may_run_later(file: File, code: Code, steps: list[Statement], value: cst.BaseExpression) -> bool:
    facts, fill = code.facts(), file.statement_of(value)
    if not all(isinstance(s, cst.Assign) and not any("." in name for name in writes(s)) for s in steps):
        return False
    # The inputs are all taken in one place, so none may have been rebound by then.
    last = _last(file, fill, value, steps)
    for step in steps:
        between = [s for s in file.following(step) if s in file.preceding(last) and s not in steps]
        if any(writes(statement) & (reads(step) | writes(step)) for statement in between) or reads(step) & writes(step):
            return False
    if not all(facts.only_computes(file.frame(call)) for part in (*steps, value) for call in calls(part)):
        code.declined.append("the stored values cannot be computed again: that may draw random numbers")
        return False
    inputs = reads(value).union(*map(reads, steps))
    changes = (s for s in walk(file.scope(fill)) if isinstance(s, cst.BaseSmallStatement) and s is not fill)
    if any(inputs & writes(s) & reads(s) for s in changes if not isinstance(s, cst.Assign) or _sets_an_item(s)):
        return False
    attributes = (node for node in loads(value) if isinstance(node, cst.Attribute))
    if any(getattr(file.parent(node), "func", None) is not node for node in attributes):
        return False
    anywhere = [s for s in walk(file.module) if isinstance(s, cst.BaseSmallStatement) and not _sets_up(file, s)]
    return not any(facts.disturbs(file.frame(other), file.frame(step)) for other in anywhere for step in steps)


def _last(file: File, fill: Statement, value: cst.BaseExpression, steps: list[Statement]) -> Statement:
    """The first statement before which every input of the value is ready."""
    ready = [s for s in file.preceding(fill) if s in steps or writes(s) & reads(value)]
    return file.following(ready[-1])[0] if ready else fill


def _sets_an_item(statement: cst.Assign) -> bool:
    return any(isinstance(target.target, cst.Subscript) for target in statement.targets)


def _sets_up(file: File, statement: Statement) -> bool:
    scope = file.scope(statement)
    return isinstance(scope, cst.FunctionDef) and scope.name.value == "__init__"


def _deferred(
    file: File, use: cst.BaseExpression, fill: Statement, value: cst.BaseExpression, steps: list[Statement]
) -> Candidate:
    scope = file.scope(fill)
    changing = set().union(*(writes(around) for around in file.nest(fill) if isinstance(around, Loop)))
    if isinstance(scope, cst.FunctionDef):
        changing |= writes(scope) | {p.name.value for p in walk(scope.params) if isinstance(p, cst.Param)}
    read = reads(value).union(*map(reads, steps)).difference(*map(writes, steps))
    inputs = ", ".join(f"{name}={name}" for name in sorted(read & changing) if name != "self" and "." not in name)
    edit, name = Edit(file), file.unused("compute", file.module.body[0])
    body = [*map(edit.piece, steps), f"return {edit.piece(value)}"]
    edit.insert_before(_last(file, fill, value, steps), edit.block(f"def {name}({inputs}):", body))
    edit.replace(value, name)
    edit.replace(use, f"[{name}() for {name} in {file.source(use)}]")
    summary = f"Store in `{file.source(use)}` how to compute each value, and compute it for each update."
    return Candidate(edit.texts(), summary, ("Each update now runs the stored forwards again, on the same inputs.",))
