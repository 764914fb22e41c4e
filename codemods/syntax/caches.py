"""Keeps a cache from carrying a graph into a later update."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Loop, Statement, statements, walk
from codemods.syntax.training import feeding, steps
from codemods.syntax.uses import callee, calls, dotted, has_effects, keyword, reads, writes
from rewriter.protocol.hazard import Hazard


def uncached(
    hazard: Hazard, code: Code, file: File, function: cst.FunctionDef, stale: set[Statement]
) -> Iterator[Candidate]:
    held = {h.expression.rpartition(".")[2] for crossing in hazard.graph.crossings for h in crossing.holders}
    defaults = {p.name.value: p.default for p in walk(function.params) if isinstance(p, cst.Param)}
    optional = {name for name, default in defaults.items() if default and dotted(default) == "None"}
    summary = f"Let `{function.name.value}` compute its result each time, instead of caching it."
    for decorator in function.decorators:
        spelling = file.source(decorator.decorator)
        if "cache" in spelling and code.facts().is_reset_elsewhere(file.frame(function.body), function.name.value):
            code.declined.append(f"other code clears the cache of `{function.name.value}`, and would fail without one")
        elif "cache" in spelling:
            edit = Edit(file)
            line = file.line_range(decorator)[0]
            replacement = f"{file.indent(decorator)}@property\n" if "property" in spelling else ""
            edit.splice(file.offset(line), file.offset(line + 1), replacement)
            yield Candidate(edit.texts(), summary)
    for test in (node for node in walk(function.body) if isinstance(node, cst.If)):
        if isinstance(file.parent(test), cst.If) or isinstance(test.orelse, cst.If):
            continue
        keys = held | {name.rpartition(".")[2] for name in writes(test) if "." in name}
        for earlier in file.preceding(test):
            if isinstance(earlier, cst.Assign) and keys & _words(file, earlier.value):  # `cache = self._cache`
                keys |= writes(earlier)
        if not keys & _words(file, test.test):
            continue
        if any(reads(s) & optional - reads(test.test) for s in stale if file.span(s) > file.span(test)):
            continue  # a caller may leave that argument out, and count on the cache
        branches = [test.body, *([test.orelse.body] if test.orelse else [])]
        misses = [branch for branch in branches if any(file.contains(branch, statement) for statement in stale)]
        hits = [statement for branch in branches if branch not in misses[:1] for statement in statements(branch)]
        edit = Edit(file)
        edit.take(test)
        miss = statements(misses[0]) if misses else []
        feeds = feeding(file, file.preceding(test), miss)
        takes_data = any(reads(s) & defaults.keys() - {"self"} - reads(test.test) for s in (*feeds, *miss))
        is_fed = any(stale.isdisjoint(map(code.statement, stack)) for stack in hazard.graph.built) or stale & {*feeds}
        if miss and (all(map(_only_copies, miss)) or (takes_data and is_fed)):
            code.declined.append("it keeps the first value of something that is computed anyway, and so is no cache")
        elif len(misses) == 1 and not has_effects(misses[0]) and all(map(_only_looks_up, hits)):
            edit.insert_before(test, *Edit(file).take_all(miss))
            yield Candidate(edit.texts(), summary)
        elif not test.orelse and len(body := statements(test.body)) == 1 and isinstance(body[0], cst.Return):
            yield Candidate(edit.texts(), summary)


def _words(file: File, node: cst.CSTNode) -> set[str]:
    return set(re.findall(r"\w+", file.source(node)))


def _only_copies(statement: Statement) -> bool:
    computes = any(isinstance(node, cst.BinaryOperation | cst.UnaryOperation) for node in walk(statement))
    return not computes and all(callee(call) in ("clone", "to", "float") for call in calls(statement))


def _only_looks_up(statement: Statement) -> bool:
    is_local = isinstance(statement, cst.Assign | cst.Return) and not any("." in name for name in writes(statement))
    return is_local and not any(calls(statement))


def held_for_one_update(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    """torch's own caches last until their `with` ends, however many steps it spans."""
    for frame in hazard.changed[::-1] if hazard.graph.is_cached else ():
        file, step = code.file(frame.file), code.statement(frame)
        nest = file.nest(step) if step else []
        for around in (around for around in nest if isinstance(around, cst.With)):
            loops = [inner for inner in nest[1 : nest.index(around)] if isinstance(inner, Loop)]
            for item in (item.item for item in around.items if isinstance(item.item, cst.Call)):
                if callee(item) == "autocast" and keyword(item, "cache_enabled") is None:
                    edit = Edit(file)
                    edit.add_argument(item, "cache_enabled=False")
                    yield Candidate(edit.texts(), "Let `autocast` cast the weights anew, since they change inside it.")
                elif (dotted(item.func) or "").split(".")[-1] == "cached" and len(around.items) == 1 and loops:
                    yield _moved_into(file, around, nest[nest.index(loops[0]) - 1])


def _moved_into(file: File, context: cst.With, step: Statement) -> Candidate:
    """Around what comes before the step in its loop. A helper that does the whole update goes inside."""
    header = f"with {file.source(context.items[0].item)}:"
    inside = [*file.preceding(step), *([] if steps(step) else [step])] or [step]
    edit, start = Edit(file), file.span(context)[0]
    edit.insert_before(inside[0], edit.block(header, edit.take_all(inside)))
    # Edits cannot nest, so the old `with` is taken out of the edited text. It still starts where it did.
    file = File(file.name, edit.texts()[file.name])
    old = next(node for node in walk(file.module) if isinstance(node, cst.With) and file.span(node)[0] == start)
    edit = Edit(file)
    edit.unwrap(old)
    return Candidate(edit.texts(), "Open the cache anew for each update, instead of once around them all.")
