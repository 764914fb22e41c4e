"""Puts `with torch.no_grad():` around a write that is meant to change a parameter.

## Why

torch refuses to record a write to a leaf that needs a gradient. An initialisation, a clamp or a hand-written update
should not be recorded at all. In an optimizer of your own, that goes for the whole loop over its groups. A write inside
a `forward` is read by what it does:

| In a `forward` | Reading | Repair |
|---|---|---|
| A projection (`clamp_`), a fixed mask, a moving average, or a write made once | Meant to last | `no_grad` |
| A sum or product through a local name: `gain = self.scale`, `gain *= 0.5` | For this forward | `out-of-place` |
| Anything else, such as `self.bias.mul_(0.5)` | The code does not say | None: the report gives both |

## Example

```diff
 import torch

 model = torch.nn.Linear(3, 1)
 for x in torch.randn(5, 8, 3):
     model.zero_grad()
     model(x).square().mean().backward()
-    for p in model.parameters():
-        p -= 0.1 * p.grad
+    with torch.no_grad():
+        for p in model.parameters():
+            p -= 0.1 * p.grad
```

## What changes in training

The write takes effect, and autograd does not see it (relation `leaf`). Nothing else changes.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Statement, statements, walk
from codemods.syntax.uses import callee, calls, dotted, reads, written_by
from rewriter.protocol.hazard import Hazard


def applies(hazard: Hazard) -> bool:
    return hazard.kind == "leaf-write" and hazard.write.is_update and bool(hazard.changed)


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    file = code.file(hazard.changed[-1].file)
    write = file.statement(hazard.changed[-1])
    if write is None:
        return
    written = filter(None, map(written_by, walk(write)))
    for name in (name for name in written if code.facts().may_be_computed(file.frame(name))):
        code.declined.append(f"`{file.source(name)}` may also be a computed tensor, whose write must be recorded")
        return
    for outer, rule in _update_rule(hazard, code):
        yield _guarded(outer, [rule])
        if _is_read_with_its_graph(file, write):
            return
    frames = [other.changed[-1] for other in code.hazards if applies(other)]
    all_writes = [file.statement(frame) for frame in frames if frame.file == file.name]
    widest = write
    for around in file.nest(write)[1:]:
        if not _only_writes(around, all_writes):
            break
        widest = around
    for run in (_neighbours(file, widest, all_writes), [write]):
        yield _guarded(file, run)


def _guarded(file: File, run: list[Statement]) -> Candidate:
    edit = Edit(file)
    edit.insert_before(run[0], edit.block(f"with {edit.torch('no_grad')}():", edit.take_all(run)))
    return Candidate(edit.texts(), "Make the write under `no_grad`.")


def _update_rule(hazard: Hazard, code: Code) -> Iterator[tuple[File, Statement]]:
    """An optimizer's whole loop over its groups. With less, its momentum would collect a graph without end."""
    for frame in hazard.changed:
        file, statement = code.file(frame.file), code.statement(frame)
        for loop in file.nest(statement)[::-1] if statement else ():
            is_over_groups = isinstance(loop, cst.For) and file.source(loop.iter) == "self.param_groups"
            if is_over_groups and not any(callee(call) in ("closure", "backward", "grad") for call in calls(loop)):
                yield file, loop


def _is_read_with_its_graph(file: File, write: Statement) -> bool:
    """Elsewhere in the function, the weight is more than a key, or the way to its `.data` and `.grad`."""
    names = {dotted(node) for node in map(written_by, walk(write)) if node is not None}
    uses = (node for node in walk(file.scope(write)) if isinstance(node, cst.Name) and node.value in names)
    parents = (file.parent(use) for use in uses if not file.contains(write, use))
    return not all(
        isinstance(parent, cst.Index | cst.For) or file.source(parent).endswith((".data", ".grad"))
        for parent in parents
    )


def _only_writes(statement: Statement, writes: list[Statement | None]) -> bool:
    if isinstance(statement, cst.For | cst.If):
        inside = statements(statement.body)
        has_own = any(s in writes or isinstance(s, cst.For | cst.If) for s in inside)
        return has_own and statement.orelse is None and all(_only_writes(s, writes) or _clears(s) for s in inside)
    return statement in writes


def _clears(statement: Statement) -> bool:
    return isinstance(statement, cst.Expr) and any(name.endswith("zero_") for name in reads(statement))


def _neighbours(file: File, statement: Statement, writes: list[Statement | None]) -> list[Statement]:
    block = file.siblings(statement)
    first = last = block.index(statement)
    while first > 0 and _only_writes(block[first - 1], writes):
        first -= 1
    while last + 1 < len(block) and _only_writes(block[last + 1], writes):
        last += 1
    return block[first : last + 1]


CODEMOD = Codemod("guard-leaf-write", 70, "leaf", applies, propose)
