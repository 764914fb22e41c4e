"""Repeats, after the step, the least part of the forward that the next backward needs.

## Why

A graph belongs to the weights that it was built with. `retain_graph=True` keeps the graph, but not those weights, so
a second update from one forward fails. The statements between the stepped weights and the loss run again, on the same
inputs and the same noise. One that nothing else needs is moved instead. One with a side effect is never repeated,
and a call that is random or unknown is made once and its result reused. If the old value is read later, say for a log,
the new one gets a name of its own. If only a branch takes the step, the repeat goes into that branch where it can.

A tensor that is derived from parameters once, in `__init__` or in a cache, has the same fault. It is computed where
it is used instead. So is one in a cache that is keyed by the value of an input that needs a gradient. A cache of
torch's own, `parametrize.cached()` or that of `autocast`, is kept from spanning a step.

A list of log-probabilities that serves several updates gets, for each of them, a function that computes it from the
same state and action.

What may be a target is not computed again: see `detach-rollout`. Nor is an input through which the next step trains
nothing, such as a discriminator's fakes: see `restrict-backward`.

Nor is a loss whose gradient is cleared before any step takes it: the error would go, and that loss would still train
nothing. `fix` says so, and stops.

A loss that was computed at trial weights, which the code then restores, is never computed again: see `delay-step` and
`take-gradients-early`.

## Example

```diff
 import torch

 generator = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
 optimizer = torch.optim.SGD(generator.parameters(), lr=0.1)
 for real in torch.randn(5, 8, 2):
-    fake = generator(torch.randn(8, 3))
+    noise = torch.randn(8, 3)
+    fake = generator(noise)
     optimizer.zero_grad()
-    (fake - real).square().mean().backward(retain_graph=True)
+    (fake - real).square().mean().backward()
     optimizer.step()
+    fake = generator(noise)
     optimizer.zero_grad()
     (fake - real).abs().mean().backward()
     optimizer.step()
```

## What changes in training

The second update sees the weights as the first left them. At equal weights its gradient is the one that the code
asked for (relation `same`). A repeat costs one more partial forward, draws new dropout masks, and advances the
buffers of BatchNorm or spectral norm once more.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax import caches, derived, replay
from codemods.syntax.code import Code, same_function
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Loop, Statement
from codemods.syntax.renaming import rename
from codemods.syntax.repeat import Repeat
from codemods.syntax.training import UnusedForward, feeding, steps, unused_forward, zeroes
from codemods.syntax.uses import dotted, reads, writes
from rewriter.protocol.hazard import Hazard, Stack


def applies(hazard: Hazard) -> bool:
    graph = hazard.graph
    if graph.holds_old_value or graph.is_restored or graph.is_running_sum:
        return False
    # Nothing wants a gradient from it. A repeat would only give this loss other inputs than the code chose.
    if graph.is_needless and graph.is_outdated and not (graph.is_cached or graph.is_read):
        return False
    # Within one update, and while the weights stand still, keeping the graph is cheaper, and exact.
    return hazard.is_stale and (graph.is_outdated or graph.is_cached)


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    if unused := unused_forward(hazard, code):
        yield from _taken_up(unused)
        return
    yield from caches.held_for_one_update(hazard, code)
    for file, step, backward, depth in code.shared_levels(hazard.changed, hazard.backward):
        yield from _within_function(hazard, code, file, step, backward, depth)
    yield from replay.computed_when_replayed(hazard, code)
    if not hazard.graph.is_carried:
        yield from derived.computed_at_each_use(hazard, code)


def _taken_up(unused: UnusedForward) -> Iterator[Candidate]:
    """The code repeats the forward already, on the same inputs, and then goes on with the first result."""
    file, first, again, backward = unused
    old, new = (dotted(statement.targets[0].target) for statement in (first, again))
    block = file.siblings(again)
    if old and new and first.value.deep_equals(again.value) and first in block and backward in block:
        between = block[block.index(first) + 1 : block.index(backward)]
        later = between[between.index(again) + 1 :]
        if not any(writes(statement) & {old, *reads(first.value)} for statement in between):
            edit = Edit(file)
            for statement in (*feeding(file, later, [backward]), backward):
                rename(edit, statement, {old: new}, ())
            yield Candidate(edit.texts(), f"Take the loss from `{new}`, which was computed for it, instead of `{old}`.")


def _within_function(
    hazard: Hazard, code: Code, file: File, step: Statement, backward: Statement, depth: int
) -> Iterator[Candidate]:
    def here(stack: Stack) -> Statement | None:
        is_this_call = len(stack) > depth and stack[:depth] == hazard.backward[:depth]
        found = (
            file.statement(stack[depth])
            if is_this_call and same_function(stack[depth], hazard.backward[depth])
            else None
        )
        return found if found is not None and file.scope(found) is file.scope(step) else None

    stale = {statement: None for statement in map(here, hazard.graph.built) if statement is not None}
    consumers = sorted(filter(None, (here(crossing.consumer) for crossing in hazard.graph.crossings)), key=file.span)
    if not stale or not consumers:
        return
    operations = [node for stack in hazard.graph.built if here(stack) for node in file.operations(stack[depth])]

    def repeated(members: list[Statement], anchor: Statement, *, after: bool) -> Iterator[Candidate]:
        yield from Repeat(file, code, step, backward, anchor, after, operations).candidates(members)

    later = [consumer for consumer in consumers if file.span(consumer) > file.span(step)]
    loop = next((around for around in file.nest(step) if isinstance(around, Loop)), None)
    if later:
        yield from repeated(list(stale), _before(file, later[0], step), after=False)
    if loop is not None and file.span(consumers[0]) <= file.span(step):
        inside = [statement for statement in stale if file.contains(loop, statement)]
        if not inside and hazard.graph.is_target:
            code.declined.append("it may be a target, which a repeat would make follow the weights, and train them")
        elif not inside:
            # One forward may feed several losses, such as an actor's and a critic's, and one repeat serves them all.
            crossings = (c for other in code.hazards for c in other.graph.crossings if here(c.producer) in stale)
            others = (s for c in crossings if (s := here(c.consumer)) and file.contains(loop, s))
            for first in dict.fromkeys([min([consumers[0], *others], key=file.span), consumers[0]]):
                yield from repeated(list(stale), _before(file, first, step), after=False)
        elif not hazard.graph.is_carried or all(file.span(s) > file.span(consumers[0]) for s in inside):
            yield from repeated(inside, step, after=True)  # computed for the next iteration, but before the step


def _before(file: File, consumer: Statement, step: Statement) -> Statement:
    """Where the repeat goes: ahead of the consumer's `zero_grad`, and of any inner loop or `with` around it."""
    for around in file.nest(consumer)[1:]:
        if file.contains(around, step):
            break
        if not isinstance(around, cst.If):
            consumer = around
    block = file.siblings(consumer)
    index = block.index(consumer)
    is_update = index > 0 and zeroes(block[index - 1]) and not steps(block[index - 1]) and not writes(consumer)
    return block[index - 1] if is_update else consumer


CODEMOD = Codemod("recompute-forward", 50, "same", applies, propose)
