"""Drops a needless `requires_grad=True` from a buffer that the code goes on to fill.

## Why

A tensor joins the graph as soon as a result is written into it, so an output buffer need not ask for a gradient.
Asking makes it a leaf, and torch refuses to record a write to a leaf. The option is dropped only if the buffer is a
local variable that nothing uses before it is filled, and nothing can skip the filling. Otherwise `clone-saved` fills
a copy.

## Example

```diff
 import torch

 layer = torch.nn.Linear(3, 3)
 optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
 for x in torch.randn(5, 4, 3):
-    outputs = torch.zeros(4, 3, requires_grad=True)
+    outputs = torch.zeros(4, 3)
     for t in range(4):
         outputs[t] = layer(x[t])
     optimizer.zero_grad()
     outputs.square().mean().backward()
     optimizer.step()
```

## What changes in training

Nothing (relation `same`). A buffer with no elements, as for an empty sequence, now has no graph.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Statement, walk
from codemods.syntax.training import exits
from codemods.syntax.uses import callee, dotted, keyword, reads, writes
from rewriter.protocol.hazard import Hazard

SIZES = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)


def applies(hazard: Hazard) -> bool:
    write = hazard.write
    return hazard.kind == "leaf-write" and write.operation == "__setitem__" and not (write.is_update or write.is_weight)


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    for frame in hazard.changed[-1:]:
        file, write = code.file(frame.file), code.statement(frame)
        name = min(writes(write), default=".") if write else "."
        if write is None or "." in name or f"{name}.grad" in reads(file.scope(write)):
            return
        for around in file.nest(write):
            if not (around is write or isinstance(around, cst.For | cst.With)) or _may_skip(file, around):
                return
            made = next((s for s in reversed(file.preceding(around)) if name in reads(s) | writes(s)), None)
            if made is None:
                continue
            if isinstance(made, cst.Assign) and writes(made) == {name} and isinstance(made.value, cst.Call):
                option = keyword(made.value, "requires_grad")
                loops = [inner for inner in file.nest(write) if file.contains(around, inner)]
                is_filled = all(_has_rounds(file, loop, made.value) for loop in loops if isinstance(loop, cst.For))
                if option is not None and dotted(option.value) == "True" and is_filled:
                    edit = Edit(file)
                    edit.drop_argument(made.value, option)
                    yield Candidate(edit.texts(), f"Make `{name}` without `requires_grad=True`: it is only filled.")
            return


def _has_rounds(file: File, loop: cst.For, buffer: cst.Call) -> bool:
    """A fixed number of them, or as many as the buffer has places."""
    if not isinstance(loop.iter, cst.Call) or len(loop.iter.args) != 1:
        return False
    count, sizes = loop.iter.args[0].value, {file.source(node) for node in walk(buffer) if isinstance(node, SIZES)}
    if callee(loop.iter) == "enumerate":
        return any(size.format(file.source(count)) in sizes for size in ("len({})", "{}.size(0)", "{}.shape[0]"))
    is_fixed = isinstance(count, cst.Integer) and count.evaluated_value > 0
    return callee(loop.iter) == "range" and (is_fixed or file.source(count) in sizes)


def _may_skip(file: File, statement: Statement) -> bool:
    return bool(exits(file, statement)) or any(isinstance(node, cst.Break | cst.Continue) for node in walk(statement))


CODEMOD = Codemod("drop-requires-grad", 15, "same", applies, propose)
