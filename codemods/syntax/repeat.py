"""Runs some of a function's statements again at a later place, on the inputs that they had the first time."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator

import libcst as cst

from codemods.codemod import Candidate
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Statement, statements, walk
from codemods.syntax.uses import callee, calls, has_effects, reads, writes

DRAWS = re.compile(r"rand\w*|normal_?|uniform_?|bernoulli_?|multinomial|choice|next|(\w+_)?(noise|latent)\w*|sample\w*")
PASSES_ON = re.compile(r"to|cuda|cpu|float|contiguous|append|[A-Z]\w*")  # calls that may add no node to a graph


class Repeat:
    def __init__(
        self,
        file: File,
        step: Statement,
        anchor: Statement,
        after: bool,
        operations: Collection[cst.CSTNode],
        unrepeatable: Collection[Statement | None],
    ) -> None:
        """The repeat goes before `anchor`, or `after` it. `operations` are those that built the stale graph."""
        self._file = file
        self._anchor = anchor
        self._after = after
        self._operations = operations
        self._unrepeatable = unrepeatable
        self._earlier: list[Statement] = []
        self._later: list[Statement] = []
        for around in file.nest(anchor):
            block = file.siblings(around)
            index = block.index(around)
            self._earlier[:0] = _flattened(file, block[:index], step)
            self._later += block[index + (around is not anchor or after) :]

    def candidates(self, stale: list[Statement]) -> Iterator[Candidate]:
        members = {s for s in self._earlier if any(self._file.contains(s, inner) for inner in stale)}
        if not members:
            return
        for may_move, hoist_all in ((True, False), (True, True), (False, False)):
            chosen = self._with_aliases(members)
            plan = self._complete(chosen, may_move=may_move)
            if plan is not None:
                yield self._candidate(*plan, hoist_all=hoist_all)

    def _with_aliases(self, members: set[Statement]) -> set[Statement]:
        """Add the statements that only hand a stale value on, and so left no trace in the graph."""
        fresh: set[str] = set()
        carriers = []
        for statement in self._earlier:
            passes_on = isinstance(statement, cst.Assign | cst.Expr) and all(
                PASSES_ON.fullmatch(callee(call)) for call in calls(statement)
            )
            computes = any(isinstance(node, cst.BinaryOperation | cst.Comparison) for node in walk(statement))
            if statement in members or (passes_on and not computes and reads(statement) & fresh):
                carriers.append(statement)
                fresh |= writes(statement)
        needed = set(reads(self._anchor)).union(*(reads(s) for s in self._later if "backward" in self._file.source(s)))
        chosen = set()
        for statement in reversed(carriers):
            if statement in members or writes(statement) & needed:
                chosen.add(statement)
                needed |= reads(statement)
        return chosen

    def _complete(
        self, chosen: set[Statement], *, may_move: bool
    ) -> tuple[list[Statement], set[Statement], dict[str, Statement]] | None:
        """Add what restores inputs that were overwritten. Gives the statements, those that move, and inputs to keep."""
        kept: dict[str, Statement] = {}
        while True:
            moved = self._movable(chosen) if may_move else set()
            lost = next(self._lost_inputs(chosen, moved, kept), None)
            if lost is None:
                break
            statement, name = lost
            before = self._earlier[: self._earlier.index(statement)]
            origin = next((s for s in reversed(before) if name in writes(s)), None)
            if origin is not None and self._is_cheap(origin):
                chosen = chosen | {origin}
            elif "." not in name and not isinstance(statement, cst.AugAssign):
                kept[name] = statement
            else:
                return None
        ordered = [statement for statement in self._earlier if statement in chosen]
        own = {name for s in ordered if isinstance(s, cst.Assign) for name in writes(s) if "." not in name}
        for statement in chosen - moved:
            if has_effects(statement, own) and not self._draws(statement, hoist_all=False):
                return None
            if any(inner is not None and self._file.contains(statement, inner) for inner in self._unrepeatable):
                return None
        return None if self._clobbers(ordered, kept) else (ordered, moved, kept)

    def _is_cheap(self, statement: Statement) -> bool:
        is_random = any(DRAWS.fullmatch(callee(call)) for call in calls(statement))
        return isinstance(statement, cst.Assign | cst.AugAssign) and not is_random and not has_effects(statement)

    def _lost_inputs(
        self, chosen: set[Statement], moved: set[Statement], kept: dict[str, Statement]
    ) -> Iterator[tuple[Statement, str]]:
        restored = set(kept)
        for index, statement in enumerate(self._earlier):
            if statement in chosen:
                overwritten = {name for s in self._earlier[index:] if s not in moved for name in writes(s)}
                inputs = reads(statement) - (
                    writes(statement) if isinstance(statement, cst.BaseCompoundStatement) else set()
                )
                inputs |= _accumulated(statement)
                yield from ((statement, name) for name in sorted(inputs & overwritten - restored))
                restored |= writes(statement)

    def _movable(self, chosen: set[Statement]) -> set[Statement]:
        """Those whose results nothing needs before the anchor, or on a path that skips it."""
        moved: set[Statement] = set()
        block = self._file.siblings(self._anchor)
        elsewhere: list[cst.CSTNode] = [s for s in self._later if s not in block]
        for around in self._file.nest(self._anchor)[1:]:
            elsewhere += [s for s in walk(around) if isinstance(s, cst.Else)]
        for index in reversed(range(len(self._earlier))):
            statement = self._earlier[index]
            if statement not in chosen or self._after or any("." in name for name in writes(statement)):
                continue
            staying: list[cst.CSTNode] = [s for s in self._earlier[index + 1 :] if s not in moved]
            if statement not in block:
                staying += elsewhere
                staying += [s for s in self._file.nest(self._anchor)[1:] if _header_reads(s) & writes(statement)]
            is_scoped = isinstance(self._file.scope(statement), cst.FunctionDef) or not self._is_global(statement)
            if is_scoped and not any(reads(s) & writes(statement) for s in staying) and not _leaves(staying):
                moved.add(statement)
        return moved

    def _is_global(self, statement: Statement) -> bool:
        definitions = (s for s in statements(self._file.module) if isinstance(s, cst.FunctionDef | cst.ClassDef))
        return any(writes(statement) & (reads(s) - writes(s) - _parameters(s)) for s in definitions)

    def _clobbers(self, ordered: list[Statement], kept: dict[str, Statement]) -> bool:
        """Would the repeat overwrite a variable that has since been given another value, which is still needed?"""
        for name in {name for statement in ordered for name in writes(statement)} | set(kept):
            last = next((s for s in reversed(self._earlier) if name in writes(s)), None)
            if last is not None and last not in ordered:
                for statement in self._later:
                    if name in reads(statement):
                        return True
                    if name in writes(statement):
                        break
        return False

    def _draws(self, statement: Statement, *, hoist_all: bool) -> list[cst.Call]:
        """The calls whose results must be reused: noise, or with `hoist_all` any that is not part of the graph."""
        found: list[cst.Call] = []
        for call in calls(statement) if isinstance(statement, cst.BaseSmallStatement) else ():
            builds = any(self._file.contains(call, operation) for operation in self._operations)
            is_nested = any(self._file.contains(outer, call) for outer in found)
            is_value = isinstance(self._file.parent(call), cst.Arg | cst.BinaryOperation)
            is_looped = self._file.enclosing(call, cst.BaseComp) or self._file.enclosing(call, cst.Lambda)  # type: ignore[type-abstract]
            is_random = any(DRAWS.fullmatch(callee(inner)) for inner in calls(call))
            if is_value and not (builds or is_nested or is_looped) and (hoist_all or is_random):
                found.append(call)
        return found

    def _candidate(
        self, ordered: list[Statement], moved: set[Statement], kept: dict[str, Statement], *, hoist_all: bool
    ) -> Candidate:
        edit = Edit(self._file)
        pieces: list[tuple[str | None, str]] = []
        for name, statement in kept.items():
            copy = self._file.unused(f"{name}_input", statement)
            edit.insert_before(statement, f"{copy} = {name}")
            pieces.append((None, f"{name} = {copy}"))
        numbers = itertools.count(1)
        for statement in ordered:
            for call in [] if statement in moved else self._draws(statement, hoist_all=hoist_all):
                number = next(numbers)
                stem = "batch" if callee(call) == "next" else "drawn" if hoist_all else "noise"
                name = self._file.unused(stem + (str(number) if number > 1 else ""), statement)
                edit.insert_before(statement, f"{name} = {edit.piece(call)}")
                edit.replace(call, name)
            piece = edit.take(statement) if statement in moved else edit.piece(statement)
            pieces.append((self._context(statement), piece))
        insert = edit.insert_after if self._after else edit.insert_before
        for header, group in itertools.groupby(pieces, key=lambda item: item[0]):
            texts = [piece for _, piece in group]
            insert(self._anchor, *([edit.block(header, texts)] if header else texts))
        names = ", ".join(f"`{name}`" for name in dict.fromkeys(n for s in ordered for n in sorted(writes(s))))
        if len(moved) == len(ordered):
            return Candidate(edit.texts(), f"Compute {names} after the step instead of before it.")
        note = "The repeated forward draws new dropout masks and advances running statistics, if it has any."
        return Candidate(edit.texts(), f"Compute {names} again after the step.", (note,))

    def _context(self, statement: Statement) -> str | None:
        """The header of a `with`, such as autocast, that the statement is in and the anchor is not."""
        for around in self._file.nest(statement)[1:]:
            if isinstance(around, cst.With) and not self._file.contains(around, self._anchor):
                return f"with {', '.join(self._file.source(item.item) for item in around.items)}:"
        return None


def _flattened(file: File, block: list[Statement], step: Statement) -> list[Statement]:
    """A loop or a branch that holds the step cannot be repeated whole, so its statements stand for themselves."""
    found = []
    for item in block:
        holds_step = isinstance(item, cst.For | cst.While | cst.If) and not item.orelse and file.contains(item, step)
        is_open = holds_step or isinstance(item, cst.With)
        found += _flattened(file, statements(item.body), step) if is_open else [item]  # type: ignore[union-attr]
    return found


def _accumulated(statement: Statement) -> set[str]:
    """What a loop or a branch adds to, and so needs the first value of."""
    adding = (n for n in walk(statement) if isinstance(n, cst.AugAssign | cst.Expr | cst.Assign))
    return {name for node in adding for name in writes(node) & reads(node)} - _bound_inside(statement)


def _bound_inside(statement: Statement) -> set[str]:
    if isinstance(statement, cst.BaseSmallStatement):
        return set()
    binding = (node for node in walk(statement) if isinstance(node, cst.Assign))
    return {name for node in binding for name in writes(node) - reads(node)}


def _header_reads(statement: Statement) -> frozenset[str]:
    header = statement.iter if isinstance(statement, cst.For) else getattr(statement, "test", None)
    return reads(header) if header is not None else frozenset()


def _parameters(definition: cst.CSTNode) -> set[str]:
    return {node.name.value for node in walk(definition) if isinstance(node, cst.Param)}


def _leaves(between: list[cst.CSTNode]) -> bool:
    """Could control leave before the anchor, for code that still expects the result?"""
    return any(isinstance(node, cst.Break | cst.Continue) for statement in between for node in walk(statement))
