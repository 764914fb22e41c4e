"""Gives autograd a copy of its own, and leaves the write as it is.

## Why

Sometimes the write is the point: a caller may read the tensor afterwards, or it fills one slice of a larger state.
Making it out of place would lose it. One `.clone()` separates what autograd saves from what gets written. It goes
on the result of the operation that saved it, on the operand where it is read, or just before the write. A forward
hook writes into a copy of the output, and returns it. An `inplace=True` layer that is given a leaf gets a copy of it.
A result that is a leaf only under some hook, and that others may hold, is copied only when it is one.

## Example

```diff
 import torch

 cell = torch.nn.Linear(3, 3)
 optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
 for first in torch.randn(5, 3):
     states = torch.zeros(4, 3)
     states[0] = first
     for t in range(3):
-        states[t + 1] = cell(states[t])
+        states[t + 1] = cell(states[t].clone())
     optimizer.zero_grad()
     states.square().mean().backward()
     optimizer.step()
```

## What changes in training

Nothing (relation `same`), at the cost of one copy. If a caller reads the write, it still does, and the report says
so: only the author knows whether that is meant.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code, shared_depth
from codemods.syntax.edit import Edit, Edits
from codemods.syntax.file import File, Loop, Statement, statements, walk
from codemods.syntax.uses import callee, dotted, loads, reads, root, writes, written_by
from rewriter.protocol.hazard import Frame, Hazard, Save

Place = tuple[File, cst.BaseExpression]
NEVER_TENSORS = {"self", "torch", "F", "nn", "True", "False", "None"}


def applies(hazard: Hazard) -> bool:
    return not hazard.is_stale and not hazard.write.is_update and hazard.kind != "out-argument"


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    if hazard.kind == "leaf-write" and hazard.write.is_option:
        yield from _leaf_copied(hazard, code)
    written = _written(hazard, code)
    name = dotted(written[1]) if written else None
    onlooker = None
    if written and name and not hazard.write.is_numpy:
        yield from _in_hook(code, written, name)
        yield from _at_entry(hazard, code, written, name)
        onlooker = code.facts().onlooker_at(written[0].frame(written[0].statement_of(written[1])), name)
    notes = (f"The write is kept, because the tensor {onlooker.how}.",) if onlooker else ()
    yield from _after_loop(hazard, code, name)
    # First in the function that holds both the save and the write, where a reader will look; then deeper.
    for below in range(max((len(save.stack) for save in hazard.saves), default=0)):
        frames = [(save, _frame(save, hazard, below)) for save in hazard.saves if save.stack]
        places = [place for save, frame in frames for place in _places(hazard, code, save, frame, name)]
        if places:
            yield replace(_cloned(places, name if hazard.write.is_numpy else None), notes=notes)
    if written and name and not hazard.write.is_numpy and not onlooker:
        file, target = written
        edit = Edit(file)
        edit.insert_before(
            _outside_loops(file, file.statement_of(target), name, hazard, code), f"{name} = {name}.clone()"
        )
        yield Candidate(edit.texts(), f"Write into a copy of `{name}`.")
    elif written and name and onlooker and not onlooker.is_named and _is_a_lone_leaf(hazard, written, name):
        file, target = written
        edit = Edit(file)
        copying = edit.block(f"if {name}.is_leaf and {name}.requires_grad:", [f"{name} = {name}.clone()"])
        edit.insert_before(file.statement_of(target), copying)
        yield Candidate(edit.texts(), f"Write into a copy of `{name}` when torch would refuse the write.")
    for save in hazard.saves[:3]:
        for frame in save.stack[::-1][:2]:
            file = code.file(frame.file)
            for operation in file.operations(frame):
                for operand in _operands(file, operation, code):
                    yield replace(_cloned([(file, operand)], None), notes=notes)


def _is_a_lone_leaf(hazard: Hazard, written: Place, name: str) -> bool:
    """A leaf that is no weight, and that this function gives no second name.

    Whoever else has the tensor still sees each write that torch has allowed so far.
    """
    if hazard.kind != "leaf-write" or hazard.write.is_weight:
        return False
    file, target = written
    loops = [around for around in file.nest(file.statement_of(target)) if isinstance(around, Loop)]
    for use in (node for node in loads(file.scope(target)) if dotted(node) == name and node is not target):
        statement, around = file.statement_of(use), file.parent(use)
        is_earlier = file.span(use) < file.span(target) or any(file.contains(loop, use) for loop in loops)
        if not is_earlier or (isinstance(around, cst.Attribute) and around.attr.value in ("dtype", "shape", "size")):
            continue
        is_given = isinstance(around, cst.Arg) and callee(file.parent(around)) != "grad"
        if is_given or (isinstance(statement, cst.Assign) and not isinstance(around, cst.Arg | cst.BinaryOperation)):
            return False
    return True


def _outside_loops(file: File, write: Statement, name: str, hazard: Hazard, code: Code) -> Statement:
    """A leaf needs copying only once, before the loop that fills it."""
    for around in file.nest(write)[1:] if hazard.kind == "leaf-write" else ():
        is_bound = any(isinstance(n, cst.AssignTarget) and dotted(n.target) == name for n in walk(around))
        if not isinstance(around, cst.For) or is_bound or code.facts().onlooker_at(file.frame(around), name):
            break
        write = around
    return write


def _leaf_copied(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    """An in-place layer stays as it is for its other inputs. No code can have relied on its writing to a leaf."""
    for frame in reversed(hazard.changed):
        file = code.file(frame.file)
        for call in (node for node in file.operations(frame) if isinstance(node, cst.Call)):
            for value in (argument.value for argument in call.args if not argument.star and dotted(argument.value)):
                if code.facts().is_leaf(file.frame(value)):
                    edit = Edit(file)
                    edit.call_method(value, "clone()")
                    yield Candidate(edit.texts(), f"Give the in-place layer a copy of the leaf `{file.source(value)}`.")


def _in_hook(code: Code, written: Place, name: str) -> Iterator[Candidate]:
    """What a forward hook returns takes the place of the module's output."""
    file, target = written
    write, hook = file.statement_of(target), file.scope(target)
    if not isinstance(hook, cst.FunctionDef):
        return
    first = next((statement for statement in statements(hook.body) if name in writes(statement)), write)
    if code.facts().is_hook_output(file.frame(first), name):
        edit = Edit(file)
        edit.insert_before(first, f"{name} = {name}.clone()")
        for way_out in (node for node in walk(hook) if isinstance(node, cst.Return) and file.scope(node) is hook):
            if way_out.value is None or dotted(way_out.value) == "None":
                edit.replace(way_out, f"return {name}")
        if not isinstance(last := statements(hook.body)[-1], cst.Return):
            edit.insert_after(last, f"return {name}")
        summary = f"Let the hook `{hook.name.value}` write into a copy of the output, and return that."
        yield Candidate(edit.texts(), summary, covers_unrun=True)


def _at_entry(hazard: Hazard, code: Code, written: Place, name: str) -> Iterator[Candidate]:
    """A function that writes into its argument gets a copy of its own, which repairs every caller at once."""
    file, target = written
    function, depth = file.scope(target), len(hazard.changed) - 1
    inside = [save for save in hazard.saves if shared_depth(save.stack, hazard.changed) >= depth]
    if not isinstance(function, cst.FunctionDef) or len(inside) == len(hazard.saves):
        return
    parameters = {parameter.name.value for parameter in function.params.params}
    outermost = file.nest(file.statement_of(target))[-1]
    earlier = file.preceding(outermost)
    alias = next((s for s in reversed(earlier) if name in writes(s) and isinstance(s, cst.Assign)), None)
    edits = Edits()
    if alias is not None and dotted(alias.value) in parameters:
        if code.facts().onlooker(file.frame(alias.value)):
            return
        edits.of(file).call_method(alias.value, "clone()")
    elif alias is None and name in parameters:
        first = next(s for s in (*earlier, outermost) if name in writes(s) or s is outermost)
        if code.facts().onlooker_at(file.frame(first), name):
            return
        edits.of(file).insert_before(first, f"{name} = {name}.clone()")
    else:
        return
    _clone_saved(edits, inside, hazard, code, name)
    yield Candidate(edits.texts(), f"Let `{function.name.value}` write into a copy of its argument.")


def _after_loop(hazard: Hazard, code: Code, written: str | None) -> Iterator[Candidate]:
    """When only the last result of a loop is written, one copy after the loop will do."""
    for save in [save for save in hazard.saves if save.is_result][:1]:
        for file, producer, writer, _ in list(code.shared_levels(save.stack, hazard.changed))[:1]:
            pair = file.meet(producer, writer)
            names = sorted(writes(producer) & reads(writer))
            if pair and isinstance(pair[0], cst.For) and file.span(pair[0]) < file.span(pair[1]) and len(names) == 1:
                onlooker = code.facts().onlooker_at(file.frame(pair[1]), names[0])
                if onlooker and (onlooker.is_named or code.statement(save.stack[-1]) is not producer):
                    return
                edits = Edits()
                edits.of(file).insert_before(pair[1], f"{names[0]} = {names[0]}.clone()")
                _clone_saved(edits, [other for other in hazard.saves if not other.is_result], hazard, code, written)
                yield Candidate(edits.texts(), f"Write into a copy of `{names[0]}`.")


def _clone_saved(edits: Edits, saves: list[Save], hazard: Hazard, code: Code, written: str | None) -> None:
    for save in saves:
        for file, expression in _places(hazard, code, save, _frame(save, hazard, 0), written):
            edits.of(file).call_method(expression, "clone()")


def _frame(save: Save, hazard: Hazard, below: int) -> Frame:
    return save.stack[min(shared_depth(save.stack, hazard.changed) + below, len(save.stack) - 1)]


def _places(hazard: Hazard, code: Code, save: Save, frame: Frame, written: str | None) -> Iterator[Place]:
    file = code.file(frame.file)
    names = {written, *save.aliases, *(alias.partition("[")[0] for alias in save.aliases)} - {None}
    for operation in file.operations(frame):
        if not save.is_result:
            operands = _operands(file, operation, code)
            yield from ((file, o) for o in operands if _is_among(o, names) and callee(o) != "clone")
        elif isinstance(operation, cst.BaseExpression) and not isinstance(file.parent(operation), cst.Expr):
            # Whoever else has the result would no longer see the write. Where the operation ran, it was still new.
            onlooker = code.facts().onlooker(file.frame(operation))
            is_new = frame is save.stack[-1]
            if onlooker and is_new and code.facts().is_input_seen_after(file.frame(operation), hazard.changed):
                shown = " ".join(file.source(operation).split())
                code.declined.append(f"`{shown}` may give back its input, as an Identity does, and that is used later")
            elif onlooker is None or (is_new and not onlooker.is_named):
                yield file, operation


def _is_among(operand: cst.BaseExpression, names: set[str | None]) -> bool:
    if callee(operand) in ("from_numpy", "as_tensor", "Tensor", "FloatTensor", "LongTensor"):
        return any(dotted(node) in names for node in loads(operand))
    return dotted(root(operand)) in names


def _operands(file: File, operation: cst.CSTNode, code: Code) -> list[cst.BaseExpression]:
    """Those for which a copy will do."""
    found: list[cst.BaseExpression] = []
    if isinstance(operation, cst.Call):
        found = [arg.value for arg in operation.args if not arg.star]
        found += [operation.func.value] if isinstance(operation.func, cst.Attribute) else []
        is_read = functools.partial(code.facts().only_reads, file.frame(operation))
        found = [item for item in found if isinstance(item, cst.Tuple) or is_read(file.frame(item))]
    elif isinstance(operation, cst.BinaryOperation):
        found = [operation.left, operation.right]
    elif isinstance(operation, cst.Subscript):
        found = [element.slice.value for element in operation.slice if isinstance(element.slice, cst.Index)]
    elif isinstance(operation, cst.AugAssign):
        found = [operation.value]
    flat = [
        e
        for item in found
        for e in ([x.value for x in item.elements] if isinstance(item, cst.Tuple | cst.List) else [item])
    ]
    kinds = cst.Name | cst.Attribute | cst.Subscript | cst.Call
    return [item for item in flat if isinstance(item, kinds) and dotted(item) not in NEVER_TENSORS]


def _cloned(places: list[Place], array: str | None) -> Candidate:
    edits = Edits()
    for file, expression in places:
        is_array = array is not None and dotted(root(expression)) == array
        edits.of(file).call_method(expression, "copy()" if is_array else "clone()")
    file, first = places[0]
    shown = " ".join(file.source(first).split())
    return Candidate(edits.texts(), f"Copy `{shown}`, so that the write leaves the saved values alone.")


def _written(hazard: Hazard, code: Code) -> Place | None:
    """The variable that the write goes through."""
    for frame in hazard.changed[-1:]:
        file = code.file(frame.file)
        for node in file.operations(frame):
            if target := root(node) if isinstance(node, cst.Subscript) else written_by(node):
                return file, target
    return None


CODEMOD = Codemod("clone-saved", 20, "same", applies, propose)
