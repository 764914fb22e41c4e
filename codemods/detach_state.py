"""Cuts state loose from its graph where one update ends and the next begins.

## Why

A hidden state, a running average or a running loss that outlives an update still points into that update's graph.
The next backward follows it there, and finds the weights changed or the graph freed. The state is detached after the
step, and not at each time step, which would stop the gradient through time. A running loss is reset instead, also
between two passes that share it. One that is read later, as for an epoch's mean, is detached, and so keeps its value.
So is a moving average. A recurrent trunk that serves several updates in turn is detached after each.

If the class has a method of its own that sets just this state, such as `reset` or `detach_hidden`, that is called. If
it would change the values, the state is detached, and the report offers the method.

Returns and advantages that keep a graph are left to you: they should have none in the first update either.

Where the step is a framework's, or the project is a library with no training loop, the state is detached where the next
update takes it up. In a layer that the project calls at each time step, that is left to the outermost caller.

## Example

```diff
 import torch

 cell = torch.nn.GRUCell(3, 3)
 optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
 hidden = torch.zeros(8, 3)
 for chunk in torch.randn(5, 4, 8, 3):
     for x in chunk:
         hidden = cell(x, hidden)
     optimizer.zero_grad()
     hidden.square().mean().backward()
     optimizer.step()
+    hidden = hidden.detach()
```

## What changes in training

No gradient flows from one update back into the previous one (relation `truncated`): this is truncated
backpropagation through time. That is nearly always what was meant, but it is a choice about the algorithm, so it is
written only with `--unsafe-fixes`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import libcst as cst

from codemods.interface.codemod import Candidate, Codemod
from codemods.syntax.code import Code, same_function
from codemods.syntax.edit import Edit, Edits
from codemods.syntax.file import File, Loop, Statement, statements, walk
from codemods.syntax.guards import guards
from codemods.syntax.training import detached, feeding, runs_backward, steps, taking_up, zeroes
from codemods.syntax.uses import dotted, loads, reads, writes
from rewriter.protocol.hazard import Crossing, Frame, Hazard, Holder, Stack

EMPTY = re.compile(r"0|0?\.0*|\[\]|list\(\)|\w+\.(zeros|tensor)\((0\.?0*|1|\(\)|\[0\.?0*\])(, .*)?\)(\.to\(\w+\))?")
IN_SEQUENCE = re.compile(r"(?P<sequence>[\w.]+)\[\d+\](?P<attribute>\.[\w.]+)")
TARGET = re.compile(r"(.*\.)?_?(returns|advantages|advs?|value_preds|(td_|q_|value_)?targets)")
RESET = "The loss, and any log of it, no longer includes the losses of earlier updates."
IN_A_LAYER = (
    "If one update calls this several times, as over time steps, no gradient flows between those calls either. "
    "Then detach the state after the optimizer's step instead."
)


def applies(hazard: Hazard) -> bool:
    return hazard.is_stale and hazard.graph.is_carried and not hazard.graph.holds_old_value


def propose(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    crossings = hazard.graph.crossings
    for holder in (it for crossing in crossings for it in crossing.holders if TARGET.fullmatch(it.expression)):
        code.declined.append(
            f"`{holder.expression}` seems to be a target. Detached after the step, it would still pass on a gradient "
            "within each update. Compute what goes into it under `torch.no_grad()`"
        )
        return
    for depth in range(len(hazard.changed), 0, -1):
        file = code.file(hazard.changed[depth - 1].file)
        boundary = file.statement(hazard.changed[depth - 1])
        held = [[h for h in crossing.holders if h.stack == hazard.changed[:depth]] for crossing in crossings]
        if boundary is None or not any(held):
            continue
        chosen = [_most_likely(code, c, here) for c, here in zip(crossings, held, strict=True) if here]
        fewest = _fewest(chosen)
        names, update_end = {holder.expression for holder in fewest}, _end_of_update(file, boundary)
        if hazard.graph.is_running_sum:
            yield from _reset_between(hazard, code, names)
        own = _own_methods(code, file, boundary, fewest)
        is_total = all(crossing.is_scalar for crossing in crossings)
        # The verifier lets a total's values change, so it would not see what a reset does to those who read it.
        is_average = is_total and _is_averaged(code, crossings, names)
        if own and not is_average and not (is_total and _is_reported(hazard, code, file, update_end, names)):
            for call in own:
                edit = Edit(file)
                edit.insert_after(update_end, call)
                yield Candidate(edit.texts(), f"Call `{call}` when the update ends.")
        if is_total and not is_average:
            yield from _reset(hazard, code, file, boundary, fewest)
        notes = tuple(f"If each update should start from a fresh state, call `{call}` instead." for call in own[:1])
        for holders in (fewest, *([holder for group in groups for holder in group] for groups in (chosen, held))):
            for end in _ends_of_update(hazard, code, boundary):
                yield from (replace(each, notes=notes) for each in _detached_after(code, file, end, holders))
    yield from _detached_where_read(hazard, code)


def _ends_of_update(hazard: Hazard, code: Code, change: Statement) -> Iterator[Statement]:
    """Weights that are loaded at the top of a loop change before the state exists, or has been computed anew."""
    for file, changing, backward, _ in code.shared_levels(hazard.changed, hazard.backward):
        if changing is change and not steps(change) and file.span(change) < file.span(backward):
            yield next((s for s in reversed(file.following(backward)) if steps(s)), backward)
    yield change


def _most_likely(code: Code, crossing: Crossing, holders: list[Holder]) -> list[Holder]:
    """Of several names for the state, those that the consumer mentions."""
    consumers = filter(None, map(code.statement, crossing.consumer))
    mentioned = {name.rpartition(".")[2] for statement in consumers for name in reads(statement)}
    named = [holder for holder in holders if holder.expression.rpartition(".")[2] in mentioned]
    return named or [holder for holder in holders if "." in holder.expression] or holders


def _fewest(choices: list[list[Holder]]) -> list[Holder]:
    """One holder from each list, the same one where it can be."""
    picked = []
    while choices:
        picked.append(Counter(holder for holders in choices for holder in holders).most_common(1)[0][0])
        choices = [holders for holders in choices if picked[-1] not in holders]
    return picked


def _own_methods(code: Code, file: File, boundary: Statement, holders: list[Holder]) -> list[str]:
    """Calls of the methods, such as `reset`, that set these attributes of one object and do nothing else."""
    owners = {holder.expression.rpartition(".")[0] for holder in holders}
    owner = min(owners, default="")
    if len(owners) != 1 or not re.fullmatch(r"[\w.]+", owner) or not isinstance(boundary, cst.Expr):
        return []
    attributes = {holder.expression.rpartition(".")[2] for holder in holders}
    methods = [] if guards(file, boundary, owner) else code.facts().setters(attributes)
    return [f"{owner}.{method}()" for method in methods]


def _end_of_update(file: File, boundary: Statement) -> Statement:
    for statement in file.following(boundary):
        if not (steps(statement) or zeroes(statement)):
            break
        boundary = statement
    return boundary


def _detached_after(code: Code, file: File, boundary: Statement, holders: list[Holder]) -> Iterator[Candidate]:
    if not isinstance(boundary, cst.BaseSmallStatement) or isinstance(boundary, cst.Return):
        return
    ordered = sorted(dict.fromkeys(holders), key=lambda holder: _first_mention(file, holder.expression))
    summary = f"Detach {', '.join(f'`{holder.expression}`' for holder in ordered[:4])} when the update ends."
    for as_loop in (True, False):
        edit = Edit(file)
        pieces = dict.fromkeys(filter(None, (_detaching(edit, boundary, holder, as_loop) for holder in ordered)))
        if restart := _restart(code, file, boundary, {holder.expression for holder in holders}):
            edit.insert_before(restart, *map(edit.quoted, pieces))
        else:
            edit.insert_after(_end_of_update(file, boundary), *map(edit.quoted, pieces))
        yield Candidate(edit.texts(), summary)


def _restart(code: Code, file: File, boundary: Statement, names: set[str]) -> Statement | None:
    """A branch just before the end that may start the state anew from weights, which must not be detached."""
    for statement in file.preceding(boundary)[::-1]:
        stores = [it for it in walk(statement) if isinstance(it, cst.Assign) and writes(it) & names]
        if stores:
            is_fresh = isinstance(statement, cst.If) and not any(reads(store) & names for store in stores)
            is_learned = any(dotted(it.value) or code.facts().touches_weights(file.frame(it)) for it in stores)
            return statement if is_fresh and is_learned else None
    return None


def _detaching(edit: Edit, near: Statement, holder: Holder, as_loop: bool) -> str | None:
    """The state of `net.layers[0]` is usually that of every layer, however many there are in another run."""
    member = IN_SEQUENCE.fullmatch(holder.expression) if as_loop else None
    variable = edit.file.unused("layer", near)
    name = variable + member["attribute"] if member else holder.expression
    value = detached(name, holder.nesting)
    if value is None:
        return None
    piece = f"{name} = {value}"
    for guard in reversed(guards(edit.file, near, name)):
        piece = edit.block(f"if {guard}:", [piece])
    return edit.block(f"for {variable} in {member['sequence']}:", [piece]) if member else piece


def _first_mention(file: File, expression: str) -> int:
    found = re.search(rf"\b{re.escape(expression.rpartition('.')[2])}\b", file.text)
    return found.start() if found else 0


def _reset_between(hazard: Hazard, code: Code, names: set[str]) -> Iterator[Candidate]:
    """A total that serves two passes starts again just before the second, so a log between them still has it."""
    for crossing in hazard.graph.crossings[:1]:
        for file, change, adding, _ in code.shared_levels(hazard.changed, crossing.consumer):
            pair = file.meet(change, adding)
            earlier = [s for around in file.nest(adding)[::-1] for s in file.preceding(around)]
            starts = [statement for statement in earlier if _starts(file, statement, names)]
            if pair and starts and file.span(pair[0]) < file.span(pair[1]):
                # A branch before it may add to the total too.
                second = next((s for s in file.following(pair[0]) if writes(s) & names), pair[1])
                edit = Edit(file)
                edit.insert_before(min(second, pair[1], key=file.span), edit.piece(starts[-1]))
                yield Candidate(
                    edit.texts(), f"Start `{min(writes(starts[-1]))}` afresh for the second pass.", (RESET,)
                )


def _starts(file: File, statement: Statement, names: set[str]) -> bool:
    is_own = isinstance(statement, cst.Assign) and writes(statement) <= names
    return is_own and bool(EMPTY.fullmatch(file.source(statement.value)))  # type: ignore[union-attr]


def _is_averaged(code: Code, crossings: Sequence[Crossing], names: set[str]) -> bool:
    """As in `mean = 0.9 * mean + 0.1 * loss`, which is meant to remember."""
    own = {name.rpartition(".")[2] for name in names}
    consumers = filter(None, (code.statement(frame) for crossing in crossings for frame in crossing.consumer[-1:]))
    return any(
        isinstance(node.operator, cst.Multiply) and (dotted(factor) or "").rpartition(".")[2] in own
        for statement in consumers
        if own & {name.rpartition(".")[2] for name in writes(statement)}
        for node in walk(statement)
        if isinstance(node, cst.BinaryOperation)
        for factor in (node.left, node.right)
    )


def _is_reported(hazard: Hazard, code: Code, file: File, last: Statement, names: set[str]) -> bool:
    losses = [frame for crossing in hazard.graph.crossings for frame in crossing.consumer[-1:]]
    return any(code.facts().is_total_reported(file.frame(last), name, losses) for name in names)


def _reset(hazard: Hazard, code: Code, file: File, boundary: Statement, holders: list[Holder]) -> Iterator[Candidate]:
    """A loss that adds up across updates starts again from where it started at first."""
    names = {holder.expression for holder in holders}
    loops = [statement for statement in file.nest(boundary) if isinstance(statement, Loop)]
    starts = [statement for loop in loops for statement in file.preceding(loop) if _starts(file, statement, names)]
    summary = f"Start {', '.join(f'`{name}`' for name in sorted(names))} afresh for each update."
    if starts:
        start, loop = starts[0], loops[0]
        body = statements(loop.body)
        last = loop if boundary in body else file.siblings(boundary)[-1]
        if _is_reported(hazard, code, file, last, names):
            return
        edit = Edit(file)
        if last is loop:
            edit.insert_before(body[0], edit.take(start))
        else:  # the step is taken only now and then
            edit.insert_after(last, edit.piece(start))
        yield Candidate(edit.texts(), summary, notes=(RESET,))
    elif all(holder.nesting[:1] == ("list",) for holder in holders):
        if _is_reported(hazard, code, file, _end_of_update(file, boundary), names):
            return
        for lists in dict.fromkeys((frozenset(names), frozenset(names | _other_lists(code, file, boundary)))):
            edit = Edit(file)
            edit.insert_after(_end_of_update(file, boundary), *(f"{name}.clear()" for name in sorted(lists)))
            yield Candidate(
                edit.texts(), f"Empty {', '.join(f'`{name}`' for name in sorted(lists))} after each update."
            )


def _other_lists(code: Code, file: File, boundary: Statement) -> set[str]:
    """Those that are only appended to and read for this loss, as the rewards beside the log-probabilities are."""
    earlier = [*file.preceding(boundary), boundary]
    backwards = [statement for statement in earlier if runs_backward(statement)]
    feeds = [*feeding(file, earlier, backwards), *backwards]
    found = set()
    for name in {name for statement in feeds for name in reads(statement)}:
        last = name.rpartition(".")[2]
        uses = [use for use in loads(file.module) if (dotted(use) or "").rpartition(".")[2] == last]
        fills = [use for use in uses if file.source(file.parent(use)).endswith(f"{last}.append")]
        is_own = all(use in fills or any(file.contains(statement, use) for statement in feeds) for use in uses)
        if fills and is_own and not code.facts().is_read_elsewhere(file.name, last):
            found.add(name)
    return found


def _detached_where_read(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    """For when a framework takes the step, and the user's code has no place after it."""
    places = [p for crossing in hazard.graph.crossings for p in taking_up(code, crossing, hazard.backward)]
    summary = "Detach the state where the next update takes it up."
    outermost = [frame for crossing in hazard.graph.crossings for frame in _beside(crossing.consumer, hazard)[:1]]
    trainers = {code.file(it.file).scope(found) for it in hazard.backward if (found := code.statement(it))}
    is_layer = all(frame.function != "training_step" for frame in outermost) and not any(
        file.scope(file.statement_of(node)) in trainers for file, node, _ in places
    )
    if is_layer and any(map(code.facts().is_called_repeatedly, outermost)):
        code.declined.append("one update may call this several times, so the state must be detached by the caller")
        return
    # The last is before the loop over time steps, for state that is first set inside the training loop.
    at_read, at_start, in_loop = Edits(), Edits(), Edits()
    started, may_be_read = set(), True
    for file, node, nesting in places:
        name = file.source(node)
        value = detached(name, nesting)
        if value is None:
            return
        at_read.of(file).replace(node, value)
        if (file.name, name) not in started:
            around = file.nest(file.statement_of(node))
            # What is filled in place would go on collecting graphs, and the run may not have met a None.
            is_filled = re.search(rf"{re.escape(name)}(\[.*\] ?[-+*/]?= |\.\w+_\()", file.text)
            may_be_read &= not is_filled and not guards(file, around[0], name, is_set=False)
            loops = [statement for statement in around if isinstance(statement, Loop)]
            for edits, first in ((at_start, around[-1]), (in_loop, (loops or around)[0])):
                _detach_before(edits.of(file), first, name, value)
            started.add((file.name, name))
    if places:
        ways = (*[at_read] * may_be_read, at_start, in_loop)
        yield from (Candidate(edits.texts(), summary, notes=(IN_A_LAYER,) * is_layer) for edits in ways)
    # The state may be read at each time step, by a module that the framework's own step function calls in a loop.
    for crossing in hazard.graph.crossings[:1]:
        for frame in crossing.consumer[len(hazard.backward) :][:1]:
            file, statement = code.file(frame.file), code.statement(frame)
            holders = {
                h.expression: h.nesting for c in hazard.graph.crossings for h in c.holders if "." in h.expression
            }
            own = {"self." + name.partition(".")[2]: nesting for name, nesting in holders.items()}
            if statement is not None and own:
                edit = Edit(file)
                for name, nesting in own.items():
                    _detach_before(edit, file.nest(statement)[-1], name, detached(name, nesting))
                yield Candidate(edit.texts(), summary, notes=(IN_A_LAYER,) * is_layer)


def _beside(consumer: Stack, hazard: Hazard) -> list[Frame]:
    """The calls that do not also lead to the backward."""
    return [frame for frame in consumer if not any(same_function(frame, other) for other in hazard.backward)]


def _detach_before(edit: Edit, statement: Statement, name: str, value: str | None) -> None:
    piece = f"{name} = {value}"
    for guard in reversed(guards(edit.file, statement, name, is_set=False)):
        piece = edit.block(f"if {guard}:", [piece])
    edit.insert_before(statement, piece)


CODEMOD = Codemod("detach-state", 80, "truncated", applies, propose)
