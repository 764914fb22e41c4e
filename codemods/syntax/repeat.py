"""Runs some of a function's statements again at a later place, on the inputs that they had the first time."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator

import libcst as cst

from codemods.interface.codemod import Candidate
from codemods.syntax.code import Code
from codemods.syntax.edit import Edit
from codemods.syntax.file import File, Statement, statements, walk
from codemods.syntax.renaming import Renaming, rename
from codemods.syntax.training import exits, feeding, zeroes
from codemods.syntax.uses import FILLS, callee, calls, dotted, has_effects, reads, root, writes

UNCERTAIN = (cst.BaseComp, cst.Lambda, cst.IfExp, cst.BooleanOperation)  # what is in these may run often, or never
WEIGHTS = ("weight", "bias", "requires_grad_")
PASSES_ON = re.compile(r"to|cuda|cpu|float|contiguous|append|[A-Z]\w*")  # calls that may add no node to a graph


class Repeat:
    def __init__(
        self,
        file: File,
        code: Code,
        step: Statement,
        backward: Statement,
        anchor: Statement,
        after: bool,
        operations: Collection[cst.CSTNode],
    ) -> None:
        """The repeat goes before `anchor`, or `after` it. `operations` are those that built the stale graph."""
        self._file = file
        self._facts, self._declined = code.facts(), code.declined
        self._step = step
        self._backward = backward
        self._anchor = anchor
        self._after = after
        self._operations = operations
        self._earlier: list[Statement] = []
        self._later: list[Statement] = []
        for around in file.nest(anchor):
            block = file.siblings(around)
            index = block.index(around)
            self._earlier[:0] = _flattened(file, block[:index], step)
            self._later += block[index + (around is not anchor or after) :]

    def candidates(self, stale: list[Statement]) -> Iterator[Candidate]:
        members = {s for s in self._earlier if any(self._file.contains(s, inner) for inner in stale)}
        # Under autocast a graph shares each cast weight with the first statement that used it, which it does not need.
        inside = [s for later in self._later for s in walk(later) if isinstance(s, cst.BaseSmallStatement)]
        until = [s for s in inside if self._file.span(s) <= self._file.span(self._backward)]
        least = members.intersection(feeding(self._file, [*self._earlier, *until], [self._backward]))
        for wanted in filter(None, dict.fromkeys(map(frozenset, (members if self._after else least, members)))):
            for may_move in (True, False):
                plan = self._complete(self._with_aliases(set(wanted)), may_move=may_move)
                yield from self._candidate(*plan) if plan else ()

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
        for statement in ordered:
            for passed in (s for s in self._earlier[self._earlier.index(statement) :] if s not in chosen):
                if self._facts.disturbs(self._file.frame(passed), self._file.frame(statement)):
                    shown = self._file.source(passed).partition("\n")[0]
                    self._declined.append(f"`{shown}` may change what the forward computes, besides its weights")
                    return None
            for manager in self._managers(statement):
                if not self._facts.only_sets_a_mode(self._file.frame(manager)):
                    self._declined.append(f"`with {self._file.source(manager)}` may not be safe to enter twice")
                    return None
            if statement not in moved and not self._only_computes(statement, own):
                shown = self._file.source(statement).partition("\n")[0]
                self._declined.append(f"`{shown}` cannot run twice: it may draw random numbers or change something")
                return None
        return ordered, moved, kept

    def _only_computes(self, statement: Statement, own: set[str]) -> bool:
        """Once its noise is reused. Filling a list among `own` does not count."""
        if self._facts.is_changed_by_reading(self._file.frame(statement)):
            return False
        reused = self._reused(statement)
        for call in calls(statement):
            if any(self._file.contains(outer, call) for outer in reused) or (
                callee(call) in FILLS and dotted(root(call)) in own
            ):
                continue
            is_known = self._builds(call) or self._facts.is_known(self._file.frame(call))
            if not is_known or not self._facts.only_computes(self._file.frame(call), whole=False):
                return False
        return not any(isinstance(n, cst.AugAssign) and "." in (dotted(root(n.target)) or "") for n in walk(statement))

    def _builds(self, call: cst.Call) -> bool:
        return any(self._file.contains(call, operation) for operation in self._operations)

    def _is_plain(self, node: cst.CSTNode) -> bool:
        """Is it known to compute and no more, and with no layers?"""
        facts, places = self._facts, map(self._file.frame, calls(node))
        return all(facts.is_known(at) and facts.only_computes(at) and not facts.runs_layers(at) for at in places)

    def _is_cheap(self, statement: Statement) -> bool:
        return (
            isinstance(statement, cst.Assign | cst.AugAssign)
            and self._is_plain(statement)
            and not has_effects(statement)
        )

    def _lost_inputs(
        self, chosen: set[Statement], moved: set[Statement], kept: dict[str, Statement]
    ) -> Iterator[tuple[Statement, str]]:
        restored = set(kept)
        for index, statement in enumerate(self._earlier):
            if statement in chosen:
                overwritten = {name for s in self._earlier[index:] if s not in moved for name in self._spoils(s)}
                inputs = reads(statement) - (
                    writes(statement) if isinstance(statement, cst.BaseCompoundStatement) else set()
                )
                inputs |= _accumulated(statement)
                yield from ((statement, name) for name in sorted(inputs & overwritten - restored))
                restored |= writes(statement)

    def _spoils(self, statement: Statement) -> frozenset[str]:
        """What it overwrites, other than weights: to see those as they are now is the point of the repeat."""
        parts = [node for node in walk(statement) if isinstance(node, cst.Attribute) and node.attr.value in WEIGHTS]
        return writes(statement) - {dotted(root(part)) or "" for part in parts}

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
            if not is_scoped or any(reads(s) & writes(statement) for s in staying) or _leaves(staying):
                continue
            # What has an effect must still run exactly when it did.
            is_certain = not any(exits(self._file, s) for s in self._earlier[index:]) and all(
                isinstance(around, cst.With) or self._file.contains(around, statement)
                for around in self._file.nest(self._anchor)[1:]
            )
            if is_certain or all(self._facts.only_computes(self._file.frame(call)) for call in calls(statement)):
                moved.add(statement)
        return moved

    def _is_global(self, statement: Statement) -> bool:
        definitions = (s for s in statements(self._file.module) if isinstance(s, cst.FunctionDef | cst.ClassDef))
        return any(writes(statement) & (reads(s) - writes(s) - _parameters(s)) for s in definitions)

    def _reused(self, statement: Statement) -> list[cst.Call]:
        """The calls that are made only once: noise, unknown code, and layers whose graph is still good."""
        found: list[cst.Call] = []
        for call in calls(statement) if isinstance(statement, cst.BaseSmallStatement) else ():
            is_nested = any(self._file.contains(outer, call) for outer in found)
            is_value = isinstance(self._file.parent(call), cst.Arg | cst.BinaryOperation | cst.Element)
            is_certain = not any(isinstance(outer, UNCERTAIN) for outer in self._file.ancestors(call))
            if is_value and is_certain and not (self._builds(call) or is_nested or self._is_plain(call)):
                found.append(call)
        return found

    def _candidate(
        self, ordered: list[Statement], moved: set[Statement], kept: dict[str, Statement]
    ) -> Iterator[Candidate]:
        file = self._file
        edit, copies = Edit(file), Edit(file)
        parts = {s: self._needed_parts(s, ordered) for s in ordered if s not in moved}
        written = {s: set(parts.get(s) or writes(s)) for s in ordered}
        last_writers = {**dict.fromkeys(kept), **{name: s for s in ordered for name in sorted(written[s])}}
        rebound = [name for name, writer in last_writers.items() if writer not in moved]
        stale = [name for name in rebound if self._last_writer(name) in ordered and not self._after]
        renaming = Renaming(file, self._earlier, self._later, self._backward)
        names = renaming.fresh_names([] if self._after else rebound, stale, ordered, edit)
        if names is None:
            return
        pieces: list[tuple[str | None, str]] = []
        for name, statement in kept.items():
            copy = file.unused(f"{name}_input", statement)
            edit.insert_before(statement, f"{copy} = {name}")
            pieces.append((None, f"{names.get(name, name)} = {copy}"))
        numbers = itertools.count(1)
        for statement in ordered:
            hoisted = [] if statement in moved else self._reused(statement)
            for call in hoisted:
                number = next(numbers)
                is_noise = any(re.search("rand|normal|noise|uniform", callee(inner)) for inner in calls(call))
                stem = "batch" if callee(call) == "next" else "noise" if is_noise else "inputs"
                name = file.unused(stem + (str(number) if number > 1 else ""), statement)
                edit.insert_before(statement, f"{name} = {edit.piece(call)}")
                for each in (edit, copies):
                    each.replace(call, name)
            rename(edit if statement in moved else copies, statement, names, hoisted)
        taken = iter(edit.take_all(statement for statement in ordered if statement in moved))
        for statement in ordered:
            own = [
                f"{names.get(name, name)} = {copies.piece(value)}" for name, value in parts.get(statement, {}).items()
            ]
            own = [next(taken)] if statement in moved else own or [copies.piece(statement)]
            pieces += [(self._context(statement), piece) for piece in own]
        end = None if self._after or moved or names else self._end_of_the_steps_branch()
        insert = edit.insert_after if self._after or end else edit.insert_before
        for header, group in itertools.groupby(pieces, key=lambda item: item[0]):
            texts = [piece for _, piece in group]
            insert(end or self._anchor, *([edit.block(header, texts)] if header else texts))
        listed = ", ".join(f"`{name}`" for name in last_writers if name not in kept or last_writers[name])
        if len(moved) == len(ordered):
            yield Candidate(edit.texts(), f"Compute {listed} after the step instead of before it.", covers_unrun=True)
        else:
            notes = ["The repeated forward draws new dropout masks and advances running statistics, if it has any."]
            notes += [f"`{old}` keeps its value for the lines that read it later." for old in names]
            yield Candidate(edit.texts(), f"Compute {listed} again after the step.", tuple(notes), covers_unrun=True)

    def _end_of_the_steps_branch(self) -> Statement | None:
        """Where no step is taken the first forward is still good, and a second would draw and count once more."""
        file = self._file
        earlier = (it for it in file.preceding(self._anchor)[::-1] if not (isinstance(it, cst.Expr) and zeroes(it)))
        branch = next(earlier, None)
        if isinstance(branch, cst.If) and not branch.orelse and file.contains(branch, self._step):
            return None if exits(file, branch) else statements(branch.body)[-1]
        return None

    def _last_writer(self, name: str) -> Statement | None:
        return next((statement for statement in reversed(self._earlier) if name in writes(statement)), None)

    def _needed_parts(self, statement: Statement, ordered: list[Statement]) -> dict[str, cst.BaseExpression]:
        """Of `a, b = 0, 0` or `a = b = 0`, only what the repeat builds on. Nothing if it needs the whole."""
        if not isinstance(statement, cst.Assign) or any(calls(statement)) or reads(statement) & writes(statement):
            return {}
        pairs: list[tuple[cst.BaseExpression, cst.BaseExpression]]
        pairs = [(target.target, statement.value) for target in statement.targets]
        if isinstance(left := pairs[0][0], cst.Tuple) and isinstance(statement.value, cst.Tuple) and len(pairs) == 1:
            pairs = [(a.value, b.value) for a, b in zip(left.elements, statement.value.elements, strict=False)]
        later = ordered[ordered.index(statement) + 1 :]
        needed = {
            name: value for target, value in pairs if (name := dotted(target)) and any(name in reads(s) for s in later)
        }
        return needed if len(needed) < len(pairs) and all(dotted(target) for target, _ in pairs) else {}

    def _context(self, statement: Statement) -> str | None:
        managers = self._managers(statement)
        return f"with {', '.join(map(self._file.source, managers))}:" if managers else None

    def _managers(self, statement: Statement) -> list[cst.BaseExpression]:
        """Of each `with`, such as autocast, that the statement is in and the anchor is not; outermost first."""
        blocks = [it for it in self._file.nest(statement)[:0:-1] if not self._file.contains(it, self._anchor)]
        return [item.item for block in blocks if isinstance(block, cst.With) for item in block.items]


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
