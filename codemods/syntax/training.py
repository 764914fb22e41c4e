"""The statements of an update, and the places where a stale tensor is taken up."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import libcst as cst

from codemods.interface.codemod import Candidate
from codemods.syntax.code import Code, shared_depth
from codemods.syntax.edit import Edit, Edits
from codemods.syntax.file import File, Loop, Statement, walk
from codemods.syntax.uses import callee, calls, dotted, keyword, loads, reads, writes
from rewriter.protocol.hazard import Backward, Crossing, Frame, Hazard, Stack

STEPPERS = re.compile(r"opt|sched|scaler|(^|[._])lr", re.IGNORECASE)


def zeroes(statement: Statement) -> bool:
    return any(callee(call) == "zero_grad" for call in calls(statement)) and not runs_backward(statement)


def steps(statement: Statement) -> bool:
    """An optimizer's, a scheduler's or a scaler's step, but not an environment's."""
    return not runs_backward(statement) and any(
        callee(call) in ("step", "update") and STEPPERS.search(dotted(call.func) or "") for call in calls(statement)
    )


def runs_backward(statement: Statement) -> bool:
    return any("backward" in callee(call) for call in calls(statement))


def exits(file: File, statement: Statement) -> list[cst.CSTNode]:
    """The ways out of the statement other than its end."""
    found: list[cst.CSTNode] = []
    for node in walk(statement):
        if isinstance(node, cst.Break | cst.Continue):
            loop = next((around for around in file.ancestors(node) if isinstance(around, Loop)), None)
            found += [] if loop and file.contains(statement, loop) else [node]
        elif isinstance(node, cst.Return | cst.Raise | cst.Yield) and file.scope(node) is file.scope(statement):
            found.append(node)
    return found


def interfere(one: Statement, other: Statement) -> bool:
    """Does their order matter, by the variables that they name?"""
    return bool(writes(one) & (reads(other) | writes(other)) or reads(one) & writes(other))


def feeding(file: File, earlier: Sequence[Statement], last: Sequence[Statement]) -> list[Statement]:
    """Those of the earlier statements whose results flow into the last."""
    needed, found = {name for statement in last for name in reads(statement)}, []
    for statement in reversed(earlier):
        if writes(statement) & needed:
            found.append(statement)
            is_plain = isinstance(statement, cst.Assign) and all(dotted(t.target) for t in statement.targets)
            is_certain = any(statement in file.siblings(around) for end in last for around in file.nest(end))
            needed = (needed - writes(statement) if is_plain and is_certain else needed) | reads(statement)
    return found[::-1]


class UnusedForward(NamedTuple):
    file: File
    first: cst.Assign
    again: cst.Assign
    backward: Statement


def unused_forward(hazard: Hazard, code: Code) -> UnusedForward | None:
    """The stale forward is run anew, between the change and the backward, and its result is never read."""
    stale = (code.statement(frame) for stack in hazard.graph.built for frame in stack)
    forwards = {dotted(s.value.func): s for s in stale if isinstance(s, cst.Assign) and isinstance(s.value, cst.Call)}
    for file, change, backward, _ in list(code.shared_levels(hazard.changed, hazard.backward))[:1] if forwards else ():
        scope = file.scope(backward)
        for node in (node for node in walk(scope) if isinstance(node, cst.Assign)):
            if isinstance(node.value, cst.Call) and (first := forwards.get(dotted(node.value.func))):
                names = writes(node) - {"_"}
                is_unused = names and not any("." in name or name in reads(scope) for name in names)
                if is_unused and file.span(change) < file.span(node) < file.span(backward):
                    return UnusedForward(file, first, node, backward)
    return None


def detach_where_made(edits: Edits, code: Code, frame: Frame) -> bool:
    file = code.file(frame.file)
    made = [node for node in file.operations(frame)[:1] if isinstance(node, cst.BaseExpression)]
    for node in made:
        edits.of(file).call_method(node, "detach()")
    return bool(made)


def made_once(hazard: Hazard, code: Code, summary: str) -> Iterator[Candidate]:
    """Detaches what is made before the loop. The functions that it passed through may have other callers."""
    edits = Edits()
    for crossing in hazard.graph.crossings:
        stack = crossing.producer
        depth = shared_depth(stack, hazard.backward)
        if shared_depth(stack, crossing.consumer) > depth or depth == len(stack):
            return
        statement = code.statement(stack[depth])
        if statement is None:
            return
        loops = [outer for outer in code.file(stack[depth].file).nest(statement) if isinstance(outer, Loop)]
        if loops and not hazard.graph.is_target:  # a target may be made anew for each round of updates
            return
        depth += stack[depth + 1 :][:1] != () and stack[depth + 1].function == "__init__"
        if not detach_where_made(edits, code, stack[depth]):
            return
    yield Candidate(edits.texts(), summary)


def backward_call(code: Code, stack: Stack) -> tuple[File, cst.Call] | None:
    if not stack:
        return None
    file = code.file(stack[-1].file)
    found = (node for node in file.operations(stack[-1]) if isinstance(node, cst.Call))
    return next(((file, call) for call in found if "backward" in callee(call) or callee(call) == "grad"), None)


def retain(edit: Edit, call: cst.Call) -> None:
    given = keyword(call, "retain_graph")
    if given is None:
        edit.add_argument(call, "retain_graph=True")
    else:
        edit.replace(given.value, "True")


def taking_up(
    code: Code, crossing: Crossing, backward: Stack
) -> Iterator[tuple[File, cst.BaseExpression, tuple[str, ...]]]:
    """Where the consumer names the stale tensor, in the outermost call that does, and the containers around it."""
    start = min(shared_depth(crossing.consumer, backward), len(crossing.consumer) - 1)
    for frame in crossing.consumer[max(start, 0) :]:
        file = code.file(frame.file)
        found = [
            (file, node, holder.nesting)
            for operation in file.operations(frame)
            for node in loads(operation)
            for holder in crossing.holders
            if _names_same(dotted(node) or "", holder.expression)
        ]
        if found:
            yield from {id(item[1]): item for item in found}.values()
            return


def _names_same(here: str, there: str) -> bool:
    """`self.state` in a method is `model.state` to its caller."""
    return here == there or (here.startswith("self.") and there.endswith(here.removeprefix("self")))


def inputs_of(backward: Backward, code: Code) -> str | None:
    """An expression for `backward(inputs=...)`. Where options decide what is trained, only the optimizers know."""
    facts, optimizers = code.facts(), backward.optimizers
    if backward.inputs is None or not (facts.optional_weights(optimizers) or facts.freezes_by_option()):
        return backward.inputs
    return trained_by(optimizers) if optimizers else None


def trained_by(optimizers: Sequence[str]) -> str:
    groups = " + ".join(f"{optimizer}.param_groups" for optimizer in optimizers)
    return f'[p for group in {groups} for p in group["params"] if p.requires_grad]'


def detached(expression: str, nesting: tuple[str, ...], taken: str = "") -> str | None:
    """An expression for the same containers, holding tensors without their graph."""
    if not nesting:
        return f"{expression}.detach()"
    item = next(name for name in ("t", "s", "u", "v", "w", "x", "y", "z") if name not in (expression, *taken))
    inner = detached(item, nesting[1:], taken + item)
    forms = {
        "tuple": f"tuple({inner} for {item} in {expression})",
        "namedtuple": f"{expression}._make({inner} for {item} in {expression})",
        "deque": f"type({expression})(({inner} for {item} in {expression}), {expression}.maxlen)",
        "list": f"[{inner} for {item} in {expression}]",
        "dict": f"{{key: {inner} for key, {item} in {expression}.items()}}",
    }
    return forms.get(nesting[0]) if inner else None
