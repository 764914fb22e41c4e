"""Runs both backwards first, and both steps after them.

## Why

Two losses are computed in one place and applied in another, and the second runs through the network that the first
has just stepped. Where the forward is out of reach, the first step can wait. Moving it is not enough: the second
backward would add its gradient to the first network's, so it is limited with `inputs=`. If the losses share a graph,
the first backward keeps it. When no step comes between them, keeping it is the whole repair.

What followed the step and touches its weights, such as clipping, a target's update or a scheduler, moves with it. An
early `return` or `continue` between the two gets a copy of those statements.

A loop over optimizers is split in two, the backwards and then the steps. Weights that are restored after a trial are
restored after the backward.

Other updates that come too early, such as that of a frozen teacher's moving average, wait for the backward too.

## Example

```diff
 import torch

 maker, judge = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)
 maker_optimizer = torch.optim.SGD(maker.parameters(), lr=0.1)
 judge_optimizer = torch.optim.SGD(judge.parameters(), lr=0.1)


 def update(judge_loss, maker_loss):
     judge_optimizer.zero_grad()
     judge_loss.backward()
-    judge_optimizer.step()
     maker_optimizer.zero_grad()
-    maker_loss.backward()
+    maker_loss.backward(inputs=list(maker.parameters()))
+    judge_optimizer.step()
     maker_optimizer.step()


 for x in torch.randn(5, 8, 3):
     update(judge(maker(x).detach()).mean(), -judge(maker(x)).mean())
```

## What changes in training

Each step receives the gradient of the forward that the code wrote (relation `same`). Both networks update from the
same weights, where `recompute-forward` lets the second see the first one's step.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit, Edits
from codemods.syntax.file import File, Statement, statements, walk
from codemods.syntax.training import (
    backward_call,
    exits,
    feeding,
    inputs_of,
    interfere,
    retain,
    runs_backward,
    steps,
    trained_by,
    zeroes,
)
from codemods.syntax.uses import FILLS, callee, calls, keyword, loads, reads, targets, writes
from rewriter.protocol.hazard import Hazard

REPEATABLE = ("zip", "enumerate", "range", "len", "items", "values")


def applies(hazard: Hazard) -> bool:
    graph = hazard.graph
    if hazard.kind == "overwritten":
        return bool(hazard.changed)
    if hazard.kind == "freed":
        return not graph.is_outdated and not graph.is_carried
    return hazard.kind == "stepped" and not graph.holds_old_value and not graph.is_carried


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    if hazard.kind == "overwritten":
        yield from _delayed_write(hazard, code)
        return
    if hazard.kind == "freed":
        edits = Edits()
        if _keep_graph(edits, hazard, code):
            yield Candidate(edits.texts(), "Keep the graph that the two backwards share until the last has run.")
        return
    for file, step, backward, _ in code.shared_levels(hazard.changed, hazard.backward):
        pair = file.meet(step, backward)
        if pair is None or file.span(pair[0]) >= file.span(pair[1]):
            yield from _in_a_second_loop(file, *pair, hazard, code) if pair else ()
            continue
        if _rescales(file, *pair):
            code.declined.append(
                "the scaler's `update` lies between the two, and a delayed step would meet another scale"
            )
            continue
        readings = list(_readings(file, *pair, code))
        if not readings:
            code.declined.append("the step cannot wait: a line before the next backward may need it")
        for moved, limited in itertools.product(readings, (0,) if hazard.graph.is_restored else (1, 0, 2)):
            edits = Edits()
            backwards = [hazard.graph.needed_by, hazard.graph.earlier][:limited]
            found = [(backward_call(code, call.stack), inputs_of(call, code)) for call in backwards if call is not None]
            for place, inputs in found:
                if place is not None and inputs is not None and keyword(place[1], "inputs") is None:
                    edits.of(place[0]).add_argument(place[1], f"inputs={edits.of(place[0]).quoted(inputs)}")
            if hazard.graph.is_freed:
                _keep_graph(edits, hazard, code)
            edit = edits.of(file)
            ways_out = [statement for statement in _between(file, *pair) if exits(file, statement)]
            for way_out in ways_out:
                assert isinstance(way_out, cst.If)
                ahead = [edit.piece(statement) for statement in moved if file.span(statement) < file.span(way_out)]
                edit.insert_before(statements(way_out.body)[0], *ahead)
            edit.insert_after(pair[1], *edit.take_all(moved))
            summary = "Delay the first step until both backwards have run."
            yield Candidate(edits.texts(), summary, covers_unrun=bool(ways_out))


def _in_a_second_loop(
    file: File, step: Statement, backward: Statement, hazard: Hazard, code: Code
) -> Iterator[Candidate]:
    """A loop takes one optimizer after another, each with a loss from the same forward."""
    loop, found = file.nest(step)[:2][-1], backward_call(code, hazard.backward)
    optimizers = [file.source(call.func) for call in calls(step) if callee(call) == "step" and not call.args]
    if not isinstance(loop, cst.For) or loop is step or found is None or len(optimizers) != 1:
        return
    moved = [step, *(s for s in file.following(step) if not _ignores_weights(file, s, code) or steps(s))]
    changing = set().union(*(writes(statement) for statement in statements(loop.body) if statement not in moved))
    is_repeatable = all(callee(call) in REPEATABLE for call in calls(loop.iter)) and not any(
        code.facts().may_lack_an_index(file.frame(node)) for node in loads(loop.iter)
    )
    is_plain = (
        all(isinstance(s, cst.Expr) for s in moved)
        and not loop.orelse
        and not any(exits(file, statement) for statement in statements(loop.body))
    )
    needs = reads(loop.iter).union(*map(reads, moved))
    if not (is_repeatable and is_plain and reads(step) & set(targets(loop))) or needs & changing:
        return
    edits, optimizer = Edits(), optimizers[0].removesuffix(".step")
    edit = edits.of(file)
    if keyword(found[1], "inputs") is None and file.contains(backward, found[1]):
        edit.add_argument(found[1], f"inputs={edit.quoted(trained_by([optimizer]))}")
    if hazard.graph.is_freed:
        _keep_graph(edits, hazard, code)
    header = f"for {file.source(loop.target)} in {file.source(loop.iter)}:"
    edit.insert_after(loop, edit.block(header, edit.take_all(moved)))
    yield Candidate(edits.texts(), "Run all the backwards first, and take the steps in a second loop.")


def _delayed_write(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    for file, write, backward, _ in list(code.shared_levels(hazard.changed, hazard.backward))[:1]:
        pair = file.meet(write, backward)
        if pair is None or file.span(pair[0]) >= file.span(pair[1]) or exits(file, pair[0]):
            continue
        # Whatever else it passes might need the write, under any name, on a path that no run took.
        only_clear = all(zeroes(statement) and isinstance(statement, cst.Expr) for statement in _between(file, *pair))
        if only_clear and isinstance(pair[1], cst.Expr) and not interfere(*pair):
            edit = Edit(file)
            edit.insert_after(pair[1], edit.take(pair[0]))
            yield Candidate(edit.texts(), "Delay the write until the backward has run.")


def _between(file: File, first: Statement, last: Statement) -> list[Statement]:
    block = file.siblings(first)
    return block[block.index(first) + 1 : block.index(last)]


def _rescales(file: File, step: Statement, backward: Statement) -> bool:
    """No run shows this: a `GradScaler` does nothing on the CPU, and seldom changes its scale."""
    scalers = {
        file.source(call.func).removesuffix(".step") for call in calls(step) if callee(call) == "step" and call.args
    }
    passed = (call for statement in (step, *_between(file, step, backward)) for call in calls(statement))
    return any(file.source(call.func).removesuffix(".update") in scalers for call in passed if callee(call) == "update")


def _readings(file: File, step: Statement, backward: Statement, code: Code) -> Iterator[list[Statement]]:
    """What moves: the step, and all after it that the backward does not need and that may depend on the step."""
    between = _between(file, step, backward)
    optimizer = {name for name in reads(step) if name != "self" and not name.endswith(".step")}
    clearing = [statement for statement in between if zeroes(statement) and not reads(statement) >= optimizer]
    backwards = [statement for statement in between if runs_backward(statement)]
    needed = [*feeding(file, between, [*backwards, backward]), *backwards]
    for staying in dict.fromkeys([tuple(clearing), tuple(clearing[-1:])]):
        moved = [step]
        for statement in between:
            is_aside = len(moved) == 1 and _ignores_weights(file, statement, code) and not interfere(statement, step)
            if statement not in (*needed, *staying) and not exits(file, statement) and not is_aside:
                moved.append(statement)
            elif any(interfere(statement, other) for other in moved) or not _may_pass(file, moved, statement, code):
                break
        else:
            is_free = not exits(file, step) and not any(interfere(backward, other) for other in moved)
            if is_free and not exits(file, backward) and _may_pass(file, moved, backward, code):
                yield moved


def _ignores_weights(file: File, statement: Statement, code: Code) -> bool:
    facts = code.facts()
    is_known = all(facts.is_known(file.frame(call)) or callee(call) in FILLS for call in calls(statement))
    return is_known and not facts.touches_weights(file.frame(statement))


def _may_pass(file: File, moved: list[Statement], statement: Statement, code: Code) -> bool:
    """A run shows whether a plain statement needs the step. A branch may not have run."""
    if isinstance(statement, cst.BaseSmallStatement):
        is_choice = any(isinstance(node, cst.IfExp) for node in walk(statement))
        return not exits(file, statement) and (not is_choice or _ignores_weights(file, statement, code))
    if ways_out := exits(file, statement):
        is_simple = (
            isinstance(statement, cst.If) and not statement.orelse and ways_out == statements(statement.body)[-1:]
        )
        return is_simple and not any(code.facts().runs_layers(file.frame(call)) for call in calls(statement))
    inside = [node for node in walk(statement) if isinstance(node, cst.BaseSmallStatement)]
    updating = [
        s
        for s in inside
        if zeroes(s) or steps(s) or runs_backward(s) or any("clip_grad" in callee(c) for c in calls(s))
    ]
    # The verifier makes sure that each line of a branch has run, if it is a plain step that passes it.
    is_checked = isinstance(statement, cst.If) and all(
        isinstance(s, cst.Expr) and callee(s.value) == "step" for s in moved
    )
    is_checked &= not any(isinstance(node, cst.IfExp | cst.BooleanOperation) for s in inside for node in walk(s))
    return is_checked or all(s in updating or _ignores_weights(file, s, code) for s in inside)


def _keep_graph(edits: Edits, hazard: Hazard, code: Code) -> bool:
    found = backward_call(code, hazard.graph.earlier.stack) if hazard.graph.earlier else None
    if found is not None:
        retain(edits.of(found[0]), found[1])
    return found is not None


CODEMOD = Codemod("delay-step", 60, "same", applies, propose)
