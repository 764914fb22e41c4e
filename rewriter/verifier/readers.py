"""A run cannot show that a write is needless while a line that would read it has not run."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rewriter.sandbox.program import Peek, Probe
from rewriter.sandbox.run import Line
from rewriter.verifier import values
from rewriter.verifier.gradients import tolerance_of
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.version import Version

NOT_VALUES = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda", "new_zeros", "new_ones"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Place = tuple[ast.AST, list[ast.stmt], int]
"""A statement: what owns its block, the block, and its index there."""


@dataclass(frozen=True)
class Sharer:
    """A variable that holds a written tensor, and that a later line may read."""

    peek: Peek
    readers: tuple[tuple[Line, ...], ...]
    """The lines of each statement that may."""


def keeps_unread_writes(before: Version, after: Version, show: values.Show) -> None:
    sharers = _sharers(before, after)
    if not sharers:
        return
    lines = sorted({line for sharer in sharers for reader in sharer.readers for line in reader})
    old = before.traced(Probe(pin=True, lines=tuple(lines), peeks=tuple(sharer.peek for sharer in sharers)))
    unread = {
        number: reader[0]
        for number, sharer in enumerate(sharers)
        for reader in reversed(sharer.readers)
        if old.reached.isdisjoint(reader)
    }
    if not unread:
        return
    new = after.traced(Probe(pin=True, peeks=tuple(_moved(sharer.peek, after) for sharer in sharers)))
    tolerance = tolerance_of(old)
    for number, line in unread.items():
        if old.peeks and new.peeks and values.differ(old.peeks[number], new.peeks[number], tolerance):
            name = sharers[number].peek.variable
            raise Rejected("related", f"a write is lost: {show(line)}, which did not run, may read it as `{name}`")


def _sharers(before: Version, after: Version) -> list[Sharer]:
    """Of the writes that are at fault, or that the edit replaces."""
    trace = before.traced()
    writes = {(frame.file, frame.line) for hazard in trace.hazards for frame in hazard.changed[-1:]}
    writes |= after.alignment.replaced
    found = []
    for write, frame, name in trace.sharers:
        if (write.file, write.line) in writes and frame.file in before.project.files:
            places = list(_places(_parsed(before.text(frame.file)), frame.line))[::-1]
            readers = [tuple((frame.file, line) for line in _own_lines(s)) for s in _later_readers(places, name)]
            if readers:
                _, block, index = places[0]
                found.append(Sharer(Peek(frame.file, tuple(_own_lines(block[index])), name), tuple(readers)))
    return sorted(set(found), key=repr)


def _moved(peek: Peek, after: Version) -> Peek:
    every = range(1, after.text(peek.file).count("\n") + 2)
    return peek._replace(lines=tuple(n for n in every if after.alignment.original((peek.file, n))[1] in peek.lines))


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module:
    return ast.parse(text)


def _places(owner: ast.AST, line: int) -> Iterator[Place]:
    """The statements around a line, outermost first."""
    for block in _blocks(owner):
        for index, statement in enumerate(block):
            if statement.lineno <= line <= (statement.end_lineno or line):
                yield owner, block, index
                if line not in _own_lines(statement):
                    yield from _places(statement, line)
                return


def _later_readers(places: Sequence[Place], name: str) -> list[ast.stmt]:
    """What may read the variable after the first place, which the others enclose, and before it is bound again."""
    found: list[ast.stmt] = []
    if places and not _ends(places[0][1][places[0][2]], name):
        for owner, block, index in places:
            if _collect(block[index + 1 :], name, found) or isinstance(owner, DEFINITIONS):
                break
            if isinstance(owner, ast.For | ast.While):
                _collect([owner], name, found)
    return found


def _collect(block: Sequence[ast.stmt], name: str, found: list[ast.stmt]) -> bool:
    """True if the value cannot outlive the block."""
    for statement in block:
        if isinstance(statement, DEFINITIONS):
            continue
        if _reads(statement, name):
            found.append(statement)
        if _ends(statement, name):
            return True
        if not (isinstance(statement, ast.For) and _binds(statement.target, name)):
            for inner in _blocks(statement):
                _collect(inner, name, found)
    return False


def _reads(statement: ast.stmt, name: str) -> bool:
    own = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
    nodes = [node for child in own for node in ast.walk(child)]
    layouts = {node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr in NOT_VALUES}
    uses = (node for node in nodes if isinstance(node, ast.Name) and node.id == name and node not in layouts)
    return any(isinstance(use.ctx, ast.Load) or isinstance(statement, ast.AugAssign) for use in uses)


def _ends(statement: ast.stmt, name: str) -> bool:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    targets = [statement.target] if isinstance(statement, ast.AugAssign) else targets
    return isinstance(statement, ast.Return | ast.Raise) or any(_binds(target, name) for target in targets)


def _binds(target: ast.expr, name: str) -> bool:
    return any(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store) for n in ast.walk(target))


def _blocks(owner: ast.AST) -> list[list[ast.stmt]]:
    clauses = [owner, *getattr(owner, "handlers", ()), *getattr(owner, "cases", ())]
    blocks = (getattr(clause, field, None) for clause in clauses for field in ("body", "orelse", "finalbody"))
    return [block for block in blocks if block]


def _own_lines(statement: ast.stmt) -> range:
    """Without those of the statements inside it."""
    inner = [block[0].lineno - 1 for block in _blocks(statement)]
    return range(statement.lineno, max(min(inner, default=statement.end_lineno or 0), statement.lineno) + 1)
