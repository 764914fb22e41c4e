"""Turns a loop that steps once per stored sample into one that accumulates, and steps after it.

## Why

All the samples' graphs were built at the same weights. The first step changes those weights, so the second sample's
backward no longer has them. `zero_grad` moves before the loop; the step moves after it, with all that touches the
weights or their gradients: clipping, masks, a target's update, a scheduler, a checkpoint. Logging and counters stay in
the loop. If the samples share part of a graph, their losses are summed for one backward. A loop that runs zero times
still updates nothing. If a statement needs both the sample and the updated weights, there is no repair.

## Example

```diff
 import torch

 policy = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
 optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
 for episode in torch.randn(4, 5, 3):
     log_probs = [policy(state).log_softmax(0)[0] for state in episode]
+    optimizer.zero_grad()
     for log_prob in log_probs:
-        optimizer.zero_grad()
         (-log_prob).backward()
-        optimizer.step()
+    optimizer.step()
```

## What changes in training

N updates become one, which receives the sum of their gradients (relation `summed`). With plain SGD that is nearly
the same training. Adam, clipping and a schedule now see one step per loop, so the learning rate may want retuning.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Loop, Statement, statements, walk
from codemods.syntax.training import exits, feeding, runs_backward, steps, zeroes
from codemods.syntax.uses import callee, calls, dotted, keyword, loads, reads, targets, writes
from rewriter.protocol.hazard import Hazard

SUMMARY = "Accumulate the samples' gradients in the loop, and step once after it."


@dataclass(frozen=True)
class StepLoop:
    file: File
    loop: Loop
    backward: Statement
    opening: list[Statement]
    """What clears the gradients before the backward."""
    closing: list[Statement]
    """What uses them after it."""


def applies(hazard: Hazard) -> bool:
    graph = hazard.graph
    return hazard.kind == "stepped" and graph.is_stored and not graph.holds_old_value


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    for file, backward, step, _ in code.shared_levels(hazard.backward, hazard.changed):
        loop = next((s for s in file.nest(backward) if isinstance(s, Loop) and file.contains(s, step)), None)
        pair = file.meet(backward, step)
        if loop is None or pair is None:
            continue
        if _may_run_afresh(file, loop, pair[0], code):
            code.declined.append("under another option each sample gets a forward of its own, and may step by itself")
        elif found := _divided(file, loop, *pair, code):
            if found.closing and not hazard.graph.is_freed:
                yield from _accumulated(found, hazard)
            yield from _summed(found)
        else:
            code.declined.append("the step cannot leave the loop: it, or what must follow it, depends on the sample")
        return


def _may_run_afresh(file: File, loop: Loop, backward: Statement, code: Code) -> bool:
    """The loop may be given a generator, or has a branch whose forward takes the place of the stored one."""
    facts = code.facts()
    if isinstance(loop, cst.For) and any(facts.may_be_lazy(file.frame(name)) for name in loads(loop.iter)):
        return True
    feeds = [*feeding(file, file.preceding(backward), [backward]), backward]
    choices = (node for feed in feeds for node in walk(feed) if isinstance(node, cst.If | cst.IfExp) and node.orelse)

    def has_a_forward(arm: cst.CSTNode | None) -> bool:
        return arm is not None and any(facts.runs_layers(file.frame(call)) for call in calls(arm))

    return any(has_a_forward(choice.body) != has_a_forward(choice.orelse) for choice in choices)


def _divided(file: File, loop: Loop, backward: Statement, step: Statement, code: Code) -> StepLoop | None:
    """None unless each statement after the backward belongs either to the sample or to the update."""
    block = file.siblings(backward)
    # The loop may update an actor and then a critic; their statements all move together.
    backwards = [index for index, s in enumerate(block) if s is backward or runs_backward(s)]
    opening = [s for s in block[: backwards[-1]] if zeroes(s)]
    later = [s for index, s in enumerate(block) if index > backwards[0] and index not in backwards and s not in opening]
    feeds = feeding(file, block[: backwards[-1]], [block[index] for index in backwards])
    inside = list(itertools.takewhile(lambda s: s is not loop, file.nest(backward)))
    later += [statement for around in inside[1:] for statement in file.following(around)]
    closing: list[Statement] = []
    for statement in later:
        depends = any(reads(statement) & writes(moved) for moved in closing)
        touches = statement not in feeds and code.facts().touches_weights(file.frame(statement))
        if statement is step or steps(statement) or zeroes(statement) or depends or touches:
            closing.append(statement)
    moving = [*opening, *closing]
    kept = [
        s for s in walk(loop) if isinstance(s, cst.BaseSmallStatement) and not any(file.contains(m, s) for m in moving)
    ]
    changing = set(targets(loop)).union(*map(writes, kept))
    until_step = block[backwards[0] : block.index(step) + 1]
    is_skipped = any(exits(file, statement) for statement in (*until_step, *closing))
    # What prepares the weights or the optimizer for each step has no place once there is only one.
    ahead = [statement for around in inside for statement in file.preceding(around)]
    forward = feeding(file, ahead, [block[index] for index in backwards])
    if any(s not in (*forward, *opening) and code.facts().touches_weights(file.frame(s)) for s in ahead):
        return None
    if is_skipped or exits(file, loop) or loop.orelse or any(s not in block or reads(s) & changing for s in moving):
        return None
    return StepLoop(file, loop, backward, opening, closing)


def _accumulated(found: StepLoop, hazard: Hazard) -> Iterator[Candidate]:
    for guard in _guards(found, hazard):
        edit = Edit(found.file)
        edit.insert_before(found.loop, *edit.take_all(found.opening))
        closing = edit.take_all(found.closing)
        if guard == "":
            guard = found.file.unused("has_gradients", found.loop)
            edit.insert_before(found.loop, f"{guard} = False")
            edit.insert_after(found.backward, f"{guard} = True")
        edit.insert_after(found.loop, *([edit.block(f"if {guard}:", closing)] if guard else closing))
        yield Candidate(edit.texts(), SUMMARY)


def _guards(found: StepLoop, hazard: Hazard) -> Iterator[str | None]:
    """None for no guard, a condition, or nothing for a flag that the loop sets."""
    moved = [call for statement in found.opening + found.closing for call in calls(statement)]
    clears = any(callee(call) == "zero_grad" for call in moved) and not any(keyword(c, "set_to_none") for c in moved)
    only_steps = all(callee(call) in ("zero_grad", "step", "parameters", "clip_grad_norm_") for call in moved)
    counts = any(word in (dotted(call.func) or "").lower() for call in moved for word in ("sched", "scaler", "lr"))
    if clears and only_steps and not counts and not any(map(writes, found.closing)):  # no gradients, so no change
        yield None
    skips = any(isinstance(node, cst.Continue | cst.Break) for node in walk(found.loop))
    if isinstance(found.loop, cst.For) and found.backward in statements(found.loop.body) and not skips:
        holders = [holder for crossing in hazard.graph.crossings for holder in crossing.holders]
        lists = {holder.expression for holder in holders if holder.nesting[:1] == ("list",)} - writes(found.loop)
        yield from [name for name in map(dotted, loads(found.loop.iter)) if name in lists][:1]
    yield ""


def _summed(found: StepLoop) -> Iterator[Candidate]:
    """One backward of the sum: the samples share a graph, or a helper does the whole update."""
    for loss in _losses(found):
        edit = Edit(found.file)
        name = found.file.unused("losses", found.loop)
        value = found.file.text[slice(*found.file.span(loss))]
        edit.insert_before(found.loop, f"{name} = []")
        edit.insert_before(found.backward, f"{name}.append({value})")
        edit.replace(loss, f"sum({name})")
        update = edit.take_all((*found.opening, found.backward, *found.closing))
        edit.insert_after(found.loop, edit.block(f"if {name}:", update))
        yield Candidate(edit.texts(), "Collect the samples' losses, and update once on their sum.")


def _losses(found: StepLoop) -> list[cst.BaseExpression]:
    if not isinstance(found.backward, cst.Expr) or not isinstance(call := found.backward.value, cst.Call):
        return []
    if callee(call) == "backward" and isinstance(call.func, cst.Attribute) and all(arg.keyword for arg in call.args):
        receiver = call.func.value
        return [receiver.args[0].value if isinstance(receiver, cst.Call) and callee(receiver) == "scale" else receiver]
    return [arg.value for arg in call.args if reads(arg.value) & writes(found.loop)]


CODEMOD = Codemod("accumulate-then-step", 30, "summed", applies, propose)
