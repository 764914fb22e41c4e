"""Stops a gradient from running into a network that it was never meant to train.

## Why

A discriminator's or a critic's loss is often computed from another network's output, so its backward runs on into
that network. The gradient that lands there is thrown away by the next `zero_grad`. But if that network has stepped,
the backward fails; and if it has not, the backward frees a graph that is still needed. The repair detaches the tensor
where it is consumed, or names the parameters that the backward is for. Data or targets that were computed once, with a
graph, are detached where they are made.

## Example

```diff
 import torch

 encoder = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
 probe = torch.nn.Linear(3, 1)
 encoder_optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
 probe_optimizer = torch.optim.SGD(probe.parameters(), lr=0.1)
 for x in torch.randn(5, 8, 3):
     code = encoder(x)
     encoder_optimizer.zero_grad()
-    (code - x).square().mean().backward(retain_graph=True)
+    (code - x).square().mean().backward()
     encoder_optimizer.step()
     probe_optimizer.zero_grad()
-    probe(code).square().mean().backward()
+    probe(code.detach()).square().mean().backward()
     probe_optimizer.step()
```

## What changes in training

Nothing (relation `same`): every step receives the gradients that it received before. If any step did use the
gradient that is cut, the repair is rejected. It is also rejected if a line that did not run might want that gradient:
one that reads a `.grad`, takes a step, or unfreezes a parameter.

If `zero_grad` comes straight after the other network's step, the stray gradient lasts until its next one. Cutting it
then changes training, and keeping it may train that network on the wrong loss. So `fix` says how to decide, and stops.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit, Edits
from codemods.syntax.training import backward_call, inputs_of, made_once, taking_up
from codemods.syntax.uses import dotted, keyword, loads, reads, writes
from rewriter.protocol.hazard import Backward, Hazard

STAYS_OLD = (
    "This tensor is computed once, from weights that are trained, and keeps its first value as it did before. "
    "If it should follow them, compute it where it is used instead."
)


def applies(hazard: Hazard) -> bool:
    is_shared = hazard.kind == "freed" and hazard.changed != hazard.backward
    return hazard.is_stale and (hazard.graph.is_needless or is_shared) and not hazard.graph.is_running_sum


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    graph = hazard.graph
    if graph.is_needless:
        summary = "Detach the data where it is made, since nothing is trained through it."
        at_source = made_once(hazard, code, summary) if graph.is_cached or graph.is_stored else ()
        notes = (STAYS_OLD,) * (graph.is_cached and graph.is_outdated)
        detaching = chain(at_source, _detached_where_consumed(hazard, code))
        may_detach = _is_never_trained(hazard, graph.needed_by, code)
        for candidate in chain(detaching if may_detach else (), _with_inputs(graph.needed_by, code)):
            yield replace(candidate, notes=(*candidate.notes, *notes))
    if hazard.kind == "freed" and graph.earlier is not None and graph.earlier.inputs != graph.needed_by.inputs:
        yield from _detached_before_freeing(hazard, code) if _is_never_trained(hazard, graph.earlier, code) else ()
        yield from _with_inputs(graph.earlier, code)


def _is_never_trained(hazard: Hazard, backward: Backward, code: Code) -> bool:
    """By this backward, under any option. `inputs=` needs no such knowledge."""
    optional = code.facts().optional_weights(backward.optimizers)
    frames = dict.fromkeys(frame for stack in hazard.graph.built for frame in stack) if optional else ()
    used = (name for statement in filter(None, map(code.statement, frames)) for name in reads(statement))
    if shared := sorted(optional.intersection(part for name in used for part in name.split("."))):
        code.declined.append(f"under some options the next step trains `{shared[0]}`, so it may not be detached")
    return not shared


def _detached_where_consumed(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    edits, names = Edits(), set()
    for crossing in hazard.graph.crossings:
        places = [place for place in taking_up(code, crossing, hazard.backward) if not place[2]]
        if not places or crossing.consumer == hazard.backward:
            return
        for file, node, _ in places:
            if code.facts().is_differentiated(file.frame(node)):
                return
            edits.of(file).call_method(node, "detach()")
            names.add(f"`{file.source(node)}`")
    if names:
        yield Candidate(edits.texts(), f"Detach {', '.join(sorted(names))} where this loss consumes it.")


def _detached_before_freeing(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    """The usual GAN slip: the discriminator's loss is computed from `fake`, not from `fake.detach()`."""
    for crossing in hazard.graph.crossings:
        for file, producer, freeing, _ in code.shared_levels(crossing.producer, hazard.changed):
            pair = file.meet(producer, freeing)
            if pair is None:
                continue
            block = file.siblings(pair[0])
            names = writes(producer) & {holder.expression for holder in crossing.holders}
            between = block[block.index(pair[0]) + 1 : block.index(pair[1]) + 1]
            uses = [n for s in between for n in loads(s) if dotted(n) in names and isinstance(file.parent(n), cst.Arg)]
            if uses and not code.facts().is_differentiated(file.frame(uses[0])):
                edit = Edit(file)
                for use in uses:
                    edit.call_method(use, "detach()")
                yield Candidate(
                    edit.texts(), f"Detach `{dotted(uses[0])}` in the earlier loss, which does not train it."
                )


def _with_inputs(backward: Backward, code: Code) -> Iterator[Candidate]:
    found = backward_call(code, backward.stack)
    if found is not None and (inputs := inputs_of(backward, code)) and keyword(found[1], "inputs") is None:
        edit = Edit(found[0])
        edit.add_argument(found[1], f"inputs={edit.quoted(inputs)}")
        yield Candidate(edit.texts(), "Limit the backward to the parameters that the next step updates.")


CODEMOD = Codemod("restrict-backward", 40, "same", applies, propose)
