"""Runs both backwards first, and both steps after them.

## Why

Two losses are computed in one place and applied in another, and the second runs through the network that the first
has just stepped. Where the forward is out of reach, the first step can wait. Moving it is not enough: the second
backward would add its gradient to the first network's, so it is limited with `inputs=`. If the losses share a graph,
the first backward keeps it. When no step comes between them, keeping it is the whole repair.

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

from collections.abc import Iterator

import libcst as cst

from codemods.codemod import Candidate, Codemod
from codemods.hazard import Hazard
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit, Edits
from codemods.syntax.file import File, Statement
from codemods.syntax.training import backward_call, retain, steps, zeroes
from codemods.syntax.uses import keyword, reads, writes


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
            continue
        for limited in (0, 1, 2):
            edits = Edits()
            calls = [hazard.graph.needed_by, hazard.graph.earlier][:limited]
            found = [(backward_call(code, call.stack), call.inputs) for call in calls if call is not None]
            for place, inputs in found:
                if place is not None and inputs is not None and keyword(place[1], "inputs") is None:
                    edits.of(place[0]).add_argument(place[1], f"inputs={edits.of(place[0]).quoted(inputs)}")
            if hazard.graph.is_freed:
                _keep_graph(edits, hazard, code)
            edit = edits.of(file)
            edit.insert_after(pair[1], *map(edit.take, _with_followers(file, *pair)))
            yield Candidate(edits.texts(), "Delay the first step until both backwards have run.")


def _delayed_write(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    for file, write, backward, _ in list(code.shared_levels(hazard.changed, hazard.backward))[:1]:
        pair = file.meet(write, backward)
        if pair is None:
            continue
        block = file.siblings(pair[0])
        passed = block[block.index(pair[0]) + 1 : block.index(pair[1]) + 1]
        # A branch that it passes might need the write on a path that no run took.
        if passed and all(isinstance(s, cst.BaseSmallStatement) and not reads(s) & writes(pair[0]) for s in passed):
            edit = Edit(file)
            edit.insert_after(pair[1], edit.take(pair[0]))
            yield Candidate(edit.texts(), "Delay the write until the backward has run.")


def _with_followers(file: File, step: Statement, backward: Statement) -> list[Statement]:
    """The step, and the scheduler or `zero_grad` calls that must stay after it."""
    block = file.siblings(step)
    optimizer = {name for name in reads(step) if name != "self" and not name.endswith(".step")}
    moved = [step]
    for statement in block[block.index(step) + 1 : block.index(backward)]:
        if steps(statement) or (zeroes(statement) and reads(statement) >= optimizer):
            moved.append(statement)
    return moved


def _keep_graph(edits: Edits, hazard: Hazard, code: Code) -> bool:
    found = backward_call(code, hazard.graph.earlier.stack) if hazard.graph.earlier else None
    if found is not None:
        retain(edits.of(found[0]), found[1])
    return found is not None


CODEMOD = Codemod("delay-step", 60, "same", applies, propose, __doc__)
