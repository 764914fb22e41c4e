"""Takes a tensor's rows by index, where a loop iterates over the tensor and writes to them.

## Why

`for row in x` calls `x.unbind()`, which makes all the rows at once, and autograd cannot follow a write to one of
those. It can follow a write to `x[i]`. The rows are the same memory either way, so the write stays, and whoever reads
`x` afterwards still sees it.

## Example

```diff
 import torch

 layer = torch.nn.Linear(3, 3)
 optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
 for x in torch.randn(5, 4, 3):
     scores = layer(x)
-    for row in scores:
+    for index in range(len(scores)):
+        row = scores[index]
         row -= row.mean()
     optimizer.zero_grad()
     scores.square().mean().backward()
     optimizer.step()
```

## What changes in training

Nothing (relation `same`). Inside `zip`, the tensor is replaced by a generator of its rows.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, statements, walk
from codemods.syntax.uses import callee, dotted, reads, writes
from rewriter.protocol.hazard import Hazard


def applies(hazard: Hazard) -> bool:
    return hazard.kind == "view-write" and bool(hazard.changed)


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    for frame in reversed(hazard.changed):
        file, write = code.file(frame.file), code.statement(frame)
        for loop in (around for around in (file.nest(write)[1:] if write else ()) if isinstance(around, cst.For)):
            for target, rows in _sources(loop.target, loop.iter):
                if write and dotted(target) in reads(write) | writes(write):
                    if code.facts().may_lack_an_index(file.frame(rows)):
                        code.declined.append(f"`{file.source(rows)}` is not always something that has an index")
                        return
                    yield from _indexed(file, loop, target, rows)


def _sources(
    target: cst.BaseExpression, items: cst.BaseExpression
) -> Iterator[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """Each variable of a loop, with what it runs over."""
    if isinstance(items, cst.Call) and callee(items) in ("zip", "enumerate") and isinstance(target, cst.Tuple):
        variables = [element.value for element in target.elements][callee(items) == "enumerate" :]
        for variable, argument in zip(variables, items.args, strict=False):
            yield from () if argument.star else _sources(variable, argument.value)
    else:
        yield target, items


def _indexed(file: File, loop: cst.For, target: cst.BaseExpression, rows: cst.BaseExpression) -> Iterator[Candidate]:
    index, tensor, dimension = file.unused("index", loop), dotted(rows), "0"
    is_alone = rows is loop.iter
    if isinstance(loop.iter, cst.Call) and callee(loop.iter) == "enumerate" and isinstance(loop.target, cst.Tuple):
        is_alone = [argument.value for argument in loop.iter.args] == [rows]
        index = file.source(loop.target.elements[0].value) if is_alone else index
    if isinstance(rows, cst.Call) and callee(rows) == "unbind" and isinstance(rows.func, cst.Attribute):
        tensor, dimension = dotted(rows.func.value), file.source(rows.args[0].value) if rows.args else "0"
    # The old loop kept the tensor that it began with.
    bound = {dotted(node.target) for node in walk(loop) if isinstance(node, cst.AssignTarget | cst.For)}
    if tensor is None or bound & {tensor, tensor.partition(".")[0], dimension} or "(" in dimension:
        return
    count, row = f"len({tensor})", f"{tensor}[{index}]"
    if dimension != "0":
        count, row = f"{tensor}.size({dimension})", f"{tensor}.select({dimension}, {index})"
    edit = Edit(file)
    if is_alone:
        edit.replace(loop.target, index)
        edit.replace(loop.iter, f"range({count})")
        edit.insert_before(statements(loop.body)[0], f"{file.source(target)} = {row}")
    else:
        edit.replace(rows, f"({row} for {index} in range({count}))")
    yield Candidate(edit.texts(), f"Take the rows of `{tensor}` by index, so that autograd can follow the write.")


CODEMOD = Codemod("index-rows", 15, "same", applies, propose)
