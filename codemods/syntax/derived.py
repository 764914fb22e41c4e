"""Makes a tensor that was derived from parameters once, in `__init__` or a cache, be computed at each use."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from codemods.interface.codemod import Candidate
from codemods.syntax import caches
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Statement, statements, walk
from codemods.syntax.uses import dotted, has_effects, loads, reads, writes
from rewriter.protocol.hazard import Hazard


def computed_at_each_use(hazard: Hazard, code: Code) -> Iterator[Candidate]:
    builders: dict[cst.FunctionDef, tuple[File, set[Statement]]] = {}
    for frame in (frame for stack in hazard.graph.built for frame in reversed(stack)):
        file, statement = code.file(frame.file), code.statement(frame)
        if statement is not None and isinstance(function := file.scope(statement), cst.FunctionDef):
            builders.setdefault(function, (file, set()))[1].add(statement)
    for function, (file, stale) in builders.items():
        if any(code.facts().may_draw(file.frame(statement)) for statement in stale):
            code.declined.append(f"what `{function.name.value}` computes may be random, and is drawn only once")
            continue
        yield from caches.uncached(hazard, code, file, function, stale)
        if file.enclosing(function, cst.ClassDef) is not None:
            yield from _out_of_constructor(code, file, function, stale)


def _out_of_constructor(code: Code, file: File, method: cst.FunctionDef, stale: set[Statement]) -> Iterator[Candidate]:
    body = statements(method.body)
    chosen: list[Statement] = [s for s in body if s in stale and isinstance(s, cst.Assign)]
    fresh = {name for statement in chosen for name in writes(statement)}
    # `self.table = table` adds nothing to a graph, but it is where the tensor is kept.
    chosen = [s for s in body if s in chosen or (isinstance(s, cst.Assign) and dotted(s.value) in fresh)]
    attributes = [name for statement in chosen for name in sorted(writes(statement)) if name.startswith("self.")]
    methods = [s for s in file.siblings(method) if isinstance(s, cst.FunctionDef)]
    rest = [s for s in body if s not in chosen]
    locals_ = {name for statement in chosen for name in writes(statement)} - set(attributes)
    is_shared = any(reads(s) & locals_ or writes(s) & set(attributes) for s in rest[_index(rest, chosen, file) :])
    if not attributes or is_shared or any(writes(m) & set(attributes) for m in methods if m is not method):
        return
    if any(name.count(".") > 1 for name in attributes) or any(map(has_effects, chosen)):
        return
    inputs = {name.split(".")[1] for statement in chosen for name in reads(statement) if name.startswith("self.")}
    for name in (name for name in sorted(inputs) if code.facts().is_reset_elsewhere(file.frame(chosen[0]), name)):
        code.declined.append(f"`self.{name}` changes later, and `{method.name.value}` took its first value")
        return
    readers = [m for m in methods if m is not method and reads(m) & set(attributes)]
    summary = f"Compute {', '.join(f'`{name}`' for name in attributes)} where it is used, from the current weights."
    if (
        len(readers) == 1
        and not any(reads(s) & set(attributes) for s in rest)
        and not any(
            code.facts().is_used_outside(file.frame(chosen[0]), name.removeprefix("self.")) for name in attributes
        )
    ):
        yield Candidate(_as_locals(file, method, chosen, attributes, readers[0]), summary)
    elif all(len(writes(statement)) == 1 for statement in chosen) and not any(
        code.facts().is_reset_elsewhere(file.frame(chosen[0]), name.removeprefix("self.")) for name in attributes
    ):
        yield Candidate(_as_properties(file, method, chosen), summary)


def _index(rest: list[Statement], chosen: list[Statement], file: File) -> int:
    return sum(file.span(statement) < file.span(chosen[0]) for statement in rest) if chosen else 0


def _keep_inputs(edit: Edit, method: cst.FunctionDef, chosen: list[Statement]) -> None:
    """The constructor's arguments and locals that the statements need become attributes."""
    body = statements(method.body)
    own = ({p.name.value for p in walk(method.params) if isinstance(p, cst.Param)} | writes(method)) - {"self"}
    own -= {name for statement in chosen for name in writes(statement)}
    kept = {
        dotted(s.value): next(iter(writes(s)))
        for s in body
        if isinstance(s, cst.Assign) and len(writes(s)) == 1 and next(iter(writes(s))).startswith("self.")
    }
    for node in (node for statement in chosen for node in loads(statement)):
        if isinstance(node, cst.Name) and node.value in own:
            if node.value not in kept:
                is_taken = re.search(rf"self\.{node.value}\b", edit.file.text)
                kept[node.value] = f"self.{'_' if is_taken else ''}{node.value}"
                edit.insert_before(chosen[0], f"{kept[node.value]} = {node.value}")
            edit.replace(node, kept[node.value])


def _as_locals(
    file: File, method: cst.FunctionDef, chosen: list[Statement], attributes: list[str], reader: cst.FunctionDef
) -> dict[str, str]:
    edit = Edit(file)
    _keep_inputs(edit, method, chosen)
    names = {name: file.unused(name.removeprefix("self."), reader.body) for s in chosen for name in writes(s)}
    for place in (*chosen, reader):
        for node in walk(place):
            is_part = isinstance(parent := file.parent(node), cst.Attribute) and node is parent.attr
            if dotted(node) in (attributes if place is reader else names) and not is_part:
                edit.replace(node, names[dotted(node) or ""])
    first = next(s for s in statements(reader.body) if reads(s) & set(attributes))
    edit.insert_before(first, *map(edit.take, chosen))
    return edit.texts()


def _as_properties(file: File, method: cst.FunctionDef, chosen: list[Statement]) -> dict[str, str]:
    edit = Edit(file)
    _keep_inputs(edit, method, chosen)
    steps: list[tuple[Statement, str]] = []
    for statement in chosen:
        assert isinstance(statement, cst.Assign)
        (name,) = writes(statement)
        if not name.startswith("self."):
            steps.append((statement, edit.take(statement)))
            continue
        edit.splice(file.span(statement)[0], file.outer_span(statement.value)[0], "return ")
        body, needed = [edit.take(statement)], set(reads(statement))
        for earlier, piece in reversed(steps):
            if writes(earlier) & needed:
                body.insert(0, piece)
                needed |= reads(earlier)
        edit.insert_after(method, "\n@property\n" + edit.block(f"def {name.removeprefix('self.')}(self):", body))
    return edit.texts()
