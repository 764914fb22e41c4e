"""Stores a rollout's old log-probabilities and advantages without their graph.

## Why

PPO and its relatives compare a fresh log-probability with the one that was stored when the action was taken. The
stored one is meant to be a constant. If it keeps its graph, the second minibatch fails. Accumulating or recomputing
would silence the error, and cancel the policy gradient to zero. So when a backward holds such an old value, this is
the only repair that is tried.

An anchor is an old value too: something that was computed once, and that the loss also computes anew from the same
inputs, such as the starting distribution of a KL term. Recomputing it would cancel that term.

A target that the network gives once for several updates, such as a Q-value, a pseudo-label or a centre, is detached
likewise. Computing it again for each update would run, but the target would move, and be pulled to the prediction.

## Example

```diff
 import torch

 actor = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
 optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
 for states in torch.randn(4, 8, 3):
-    old = actor(states).log_softmax(1)[:, 0]
+    old = actor(states).log_softmax(1)[:, 0].detach()
     for epoch in range(3):
         ratio = (actor(states).log_softmax(1)[:, 0] - old).exp()
         optimizer.zero_grad()
         (ratio * states[:, 0]).mean().backward()
         optimizer.step()
```

## What changes in training

No gradient flows through what the rollout stored (relation `constant`). The repair is rejected if that leaves a
parameter or a loss term without a gradient. It assumes that the stored values are meant as constants, so it is
written only with `--unsafe-fixes`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code, shared_depth
from codemods.syntax.edit import Edits
from codemods.syntax.file import File, Statement, walk
from codemods.syntax.training import detach_where_made, detached, made_once, taking_up
from rewriter.protocol.hazard import Crossing, Hazard

IF_NO_TARGET = "If it should follow the weights and train them, compute it inside the loop of updates instead."


def applies(hazard: Hazard) -> bool:
    return hazard.is_stale and (hazard.graph.holds_old_value or hazard.graph.is_target)


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    if not hazard.graph.holds_old_value:
        for candidate in made_once(hazard, code, "Detach the target that is computed once, so that it is a constant."):
            yield replace(candidate, notes=(IF_NO_TARGET,))
            texts = _detached_where_taken_up(hazard, hazard.graph.crossings, code)
            yield Candidate(texts, "Detach the target where the loss takes it up.", (IF_NO_TARGET,))
        return
    # With an actor and a critic, one backward runs into two steps; both parts of the rollout go together.
    related = [other for other in code.hazards if other.is_stale and other.backward == hazard.backward]
    crossings = [crossing for other in related for crossing in other.graph.crossings]
    for outward in range(3):
        yield from _detached_where_made(crossings, code, outward)
    guarded = list(_collected_without_graph(hazard, related, code))
    yield from (candidate for candidate, is_scattered in guarded if not is_scattered)
    texts = _detached_where_taken_up(hazard, crossings, code)
    yield Candidate(texts, "Detach the rollout's stored values where the loss takes them up.")
    yield from (candidate for candidate, is_scattered in guarded if is_scattered)


def _detached_where_taken_up(hazard: Hazard, crossings: Sequence[Crossing], code: Code) -> Mapping[str, str]:
    edits = Edits()
    for crossing in crossings:
        for file, node, nesting in taking_up(code, crossing, hazard.backward):
            edits.of(file).replace(node, detached(file.source(node), nesting) or file.source(node))
    return edits.texts()


def _detached_where_made(crossings: list[Crossing], code: Code, outward: int) -> Iterator[Candidate]:
    edits = Edits()
    for crossing in crossings:
        if len(crossing.producer) <= outward or not detach_where_made(edits, code, crossing.producer[-1 - outward]):
            return
    yield Candidate(edits.texts(), "Detach what the rollout stores, so that the old values are constants.")


def _collected_without_graph(hazard: Hazard, related: list[Hazard], code: Code) -> Iterator[tuple[Candidate, bool]]:
    """Each with whether it needs several `with` blocks in one function."""
    for below in range(2):
        collectors: dict[Statement, File] = {}
        for stack in (stack for other in related for stack in other.graph.built if stack):
            depth = shared_depth(stack, hazard.backward)
            if depth == len(stack):  # a call that also trains, such as a framework's `fit`
                continue
            frame = stack[min(depth + below, len(stack) - 1)]
            if (statement := code.statement(frame)) is not None:
                collectors[statement] = code.file(frame.file)
        # A generator that pauses inside `no_grad` would leave it on for its caller.
        if any(isinstance(node, cst.Yield) for statement in collectors for node in walk(statement)):
            continue
        edits, scopes = Edits(), []
        for statement, file in collectors.items():
            block = file.siblings(statement)
            index = block.index(statement)
            if index == 0 or block[index - 1] not in collectors:
                end = next((i for i in range(index, len(block)) if block[i] not in collectors), len(block))
                edit = edits.of(file)
                pieces = edit.take_all(block[index:end])
                edit.insert_before(statement, edit.block(f"with {edit.torch('no_grad')}():", pieces))
                scopes.append(file.scope(statement))
        summary = "Collect the rollout under `no_grad`, so that the old values are constants."
        yield Candidate(edits.texts(), summary), len(set(scopes)) < len(scopes)


CODEMOD = Codemod("detach-rollout", 90, "constant", applies, propose)
