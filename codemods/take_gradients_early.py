"""Takes a loss's gradients while the weights that it was computed with are still in place.

## Why

First-order meta-learning adapts the weights to a task, computes a loss, restores the weights, and goes on to the next
task. One backward of the sum then needs each task's weights, which are gone. Computing the losses again would give
those of the restored weights, and so turn the method into plain training. Instead each loss has its gradients taken at
once, by a small function that is added to the file. Its result has the loss's value and gradients but no saved
weights, so all that follows stays as it is: the sum, a mean, the backward and clipping.

Where there is only one loss, `delay-step` restores the weights after the backward instead.

## Example

```diff
 import copy

 import torch

+
+def with_gradients_taken(loss):
+    # The same loss, whose backward no longer needs the weights to keep their values.
+    nodes, pending = {}, [getattr(loss, "grad_fn", None)]
+    while pending:
+        node = pending.pop()
+        if node is not None and node not in nodes:
+            nodes[node] = getattr(node, "variable", None)
+            pending += [earlier for earlier, _ in node.next_functions]
+    weights = [weight for weight in nodes.values() if weight is not None]
+    if not weights:
+        return loss
+    gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
+    return loss.detach() + sum(((w - w.detach()) * g).sum() for w, g in zip(weights, gradients) if g is not None)
+
+
 net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
 inner = torch.optim.SGD(net.parameters(), lr=0.1)
 outer = torch.optim.SGD(net.parameters(), lr=0.01)
 for tasks in torch.randn(3, 2, 2, 8, 3):
     start, total = copy.deepcopy(net.state_dict()), 0
     for support, query in tasks:
         inner.zero_grad()
         net(support).square().mean().backward()
         inner.step()
-        total += net(query).square().mean()
+        total += with_gradients_taken(net(query).square().mean())
         net.load_state_dict(start)
     outer.zero_grad()
     total.backward()
     outer.step()
```

## What changes in training

Nothing (relation `same`): the step receives each loss's gradient at the weights that the loss was computed with. One
set of gradients is kept for each loss until the backward, in place of its graph.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import Statement, statements, walk
from codemods.syntax.training import feeding
from codemods.syntax.uses import callee, dotted, reads, writes
from rewriter.protocol.hazard import Hazard

NAME = "with_gradients_taken"
FUNCTION = """def with_gradients_taken(loss):
    # The same loss, whose backward no longer needs the weights to keep their values.
    nodes, pending = {}, [getattr(loss, "grad_fn", None)]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes[node] = getattr(node, "variable", None)
            pending += [earlier for earlier, _ in node.next_functions]
    weights = [weight for weight in nodes.values() if weight is not None]
    if not weights:
        return loss
    gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
    return loss.detach() + sum(((w - w.detach()) * g).sum() for w, g in zip(weights, gradients) if g is not None)"""


def applies(hazard: Hazard) -> bool:
    return hazard.kind == "stepped" and hazard.graph.is_restored


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    for file, restore, backward, _ in code.shared_levels(hazard.changed, hazard.backward):
        inside = [node for node in walk(file.scope(backward)) if isinstance(node, cst.BaseSmallStatement)]
        feeds = feeding(file, [s for s in inside if file.span(s) < file.span(backward)], [backward])
        earlier = [s for around in file.nest(restore)[::-1] for s in file.preceding(around) if s in feeds]
        terms = [term for statement in earlier if (term := _term(statement)) is not None]
        if terms:
            edit = Edit(file)
            for term in terms:
                edit.surround(term, f"{NAME}(", ")")
            if not re.search(rf"^def {NAME}\(", file.text, re.MULTILINE):
                _define(edit, file.statement_of(terms[0]))
            summary = "Take each loss's gradients before the weights are restored."
            yield Candidate(edit.texts(), summary, covers_unrun=True)


def _term(statement: Statement) -> cst.BaseExpression | None:
    """What the statement adds to a total, or to a list."""
    if isinstance(statement, cst.AugAssign) and isinstance(statement.operator, cst.AddAssign):
        return statement.value
    value = statement.value if isinstance(statement, cst.Assign | cst.Expr) else None
    if isinstance(value, cst.Call) and callee(value) == "append" and len(value.args) == 1:
        return value.args[0].value
    if isinstance(value, cst.BinaryOperation) and isinstance(value.operator, cst.Add):
        return value.right if (dotted(value.left) or "") in writes(statement) - reads(value.right) else None
    return None


def _define(edit: Edit, user: Statement) -> None:
    """After the imports that come before its use."""
    file = edit.file
    function = FUNCTION.replace("torch.autograd", edit.torch("autograd")).replace("    ", file.module.default_indent)
    top = [statement for statement in statements(file.module) if file.span(statement) <= file.span(user)]
    imports = [statement for statement in top if isinstance(statement, cst.Import | cst.ImportFrom)]
    if imports:
        is_spaced = not any(line.strip() for line in file.lines[file.line_range(imports[-1])[1] :][:2])
        edit.insert_after(imports[-1], f"\n\n{function}" + ("" if is_spaced else "\n"))
    else:
        edit.insert_before(top[-1], f"{function}\n\n")


CODEMOD = Codemod("take-gradients-early", 65, "same", applies, propose)
