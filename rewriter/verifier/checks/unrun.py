"""What the runs could not show must follow from the source. Otherwise the edit is not judged."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from codemods import take_gradients_early
from codemods.interface.codemod import UNSAFE, RelationName
from codemods.interface.facts import Onlooker
from rewriter.files.syntax import walk
from rewriter.index.definitions import Definition, Function, last_name
from rewriter.index.facts import ProjectIndex
from rewriter.index.scopes import blocks, header, own_nodes, parameters
from rewriter.protocol.hazard import Frame, Hazard
from rewriter.protocol.report import Line
from rewriter.protocol.request import TraceOptions
from rewriter.verifier.checks.check import Case, Check
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision
from rewriter.verifier.separation import feeds_a_backward, is_an_alternative, stands_alone, train_apart

_CUTS = re.compile(r"\.detach_?\(|\binputs\s*=|\.data\b|no_grad|autograd\.grad\b")
_CUT_NOTHING = {line.strip() for line in take_gradients_early.FUNCTION.split("\n")}  # it serves every leaf
_CASTS = re.compile(r"\.(to|type_as|type|float)\(")
_REPEATED = (ast.For, ast.While, Function, ast.Module)
_LEAVES = (ast.Return, ast.Raise, ast.Break, ast.Continue)


@dataclass(frozen=True)
class Unrun:
    before: ProgramRevision
    after: ProgramRevision
    is_whole: bool
    """The user's own program ran to its end with real steps, and agreed. Only lines that it skipped are in doubt."""

    def check(self, relations: Set[RelationName]) -> None:
        trace = self.before.traced()
        writes = [hazard for hazard in trace.hazards if hazard.changed and not hazard.is_stale]
        faulty = {hazard.changed[-1] for hazard in writes}
        for hazard in (*writes, *(other for other in trace.augmented if other.changed[-1] not in faulty)):
            is_edited = hazard.changed[-1].file in self.after.alignment.files or hazard.write.module
            statement = self.before.facts.statement(hazard.changed[-1]) if is_edited else None
            if statement and not hazard.write.is_weight:
                self._dropped_write(hazard, statement)
            elif statement and hazard.write.is_update:
                self._other_callers(statement)
                self._helpers(statement)
        if stale := [hazard for hazard in trace.hazards if hazard.is_stale]:
            self._moved_steps()
            is_cut = self._cuts(self.after) > self._cuts(self.before)
            if is_cut and "constant" in relations:
                self._held_constant(stale)
            elif is_cut and not relations & UNSAFE:
                self._cut_gradient()

    def _unrun(self, statements: Iterable[ast.stmt]) -> list[ast.stmt]:
        places = {statement: self.before.facts.scopes.place(statement) for statement in statements}
        # A statement is first seen at any line of its header.
        lines = {it: {(file, line) for line in _own_lines(it)} for it, (file, _) in places.items()}
        wanted = tuple(sorted(set[Line]().union(*lines.values())))
        ran = self.before.traced(TraceOptions(pin=True, lines=wanted)).reached if wanted else frozenset()
        return [statement for statement in places if ran.isdisjoint(lines[statement]) or self._shares_a_test(statement)]

    def _shares_a_test(self, statement: ast.stmt) -> bool:
        """That the line of `if done: save()` has run says nothing of `save()`."""
        around = self.before.facts.index.parent(statement)
        return isinstance(around, ast.If) and around.test.end_lineno == statement.lineno

    def _place(self, statement: ast.stmt) -> str:
        return self.before.show(self.before.facts.scopes.place(statement))

    def _dropped_write(self, hazard: Hazard, statement: ast.stmt) -> None:
        facts = self.before.facts
        doubt = next(filter(None, self._onlookers(hazard, statement)), None)
        if doubt is None:
            return
        involved = [s for s in _statements(facts, doubt.place[0]) if s.lineno == doubt.place[1]]
        scopes = {facts.scopes.of(s) for s in (*involved, *filter(None, map(facts.statement, hazard.changed)))}
        around = (s for scope in scopes for s in own_nodes(scope) if isinstance(s, ast.stmt) and header(s))
        if not self.is_whole or self._unrun(s for s in around if not isinstance(s, ast.Raise)):
            reason = (
                f"the write at {self._place(statement)} is dropped, and at {self.before.show(doubt.place)} the tensor"
            )
            raise Rejected("unchecked", f"{reason} {doubt.how}: code that did not run may notice")

    def _onlookers(self, hazard: Hazard, statement: ast.stmt) -> Iterator[Onlooker | None]:
        """For each write of the statement that the edit drops."""
        facts, replaced = self.before.facts, self.after.alignment.replaced
        place = facts.scopes.place(statement)
        for frame in hazard.write.module:
            is_edited = any((frame.file, line) in replaced for line in range(frame.line, frame.end_line + 1))
            if is_edited and (built := facts.expression(frame)):
                yield facts.escapes.onlooker_of_layer(built)
        edited = [s for s in _statements(self.after.facts, place[0]) if self._stands_for(s, statement)]
        kept = {ast.unparse(target) for s in edited for target in _written(s)}
        text = " ".join(map(ast.unparse, edited))
        for target in _written(statement):
            name = last_name(target) if isinstance(target, ast.Name | ast.Subscript) else ""
            if ast.unparse(target) in kept and f"{name} = {name}.clone()" not in text:
                continue
            if hazard.kind == "leaf-write" and ast.unparse(target) in kept and self._copies_only_a_leaf(edited):
                continue
            if facts.escapes.is_hook_output(statement, name) and any(map(self._always_returns, edited)):
                continue
            ask = facts.escapes.onlooker_of_refused if hazard.kind == "view-write" else facts.escapes.onlooker
            yield ask(statement, target, name if f"{name} = " in text or "] = " in text else "")
            if isinstance(statement, ast.AugAssign) and ast.unparse(target) not in kept and not _CASTS.search(text):
                was_number = hazard.write.takes_numbers
                if facts.dtypes.may_promote(statement.value, ast.unparse(target), was_number=was_number):
                    yield Onlooker("may meet an operand of a wider dtype", place)

    def _copies_only_a_leaf(self, edited: list[ast.stmt]) -> bool:
        """Then each write that torch allowed is still made."""
        copies = [(s, ast.unparse(s.targets[0])) for s in edited if isinstance(s, ast.Assign) and not [*_written(s)]]
        tests = ((getattr(self.after.facts.index.parent(copy), "test", None), name) for copy, name in copies)
        return all(test and ast.unparse(test) == f"{name}.is_leaf and {name}.requires_grad" for test, name in tests)

    def _always_returns(self, edited: ast.stmt) -> bool:
        scope = self.after.facts.scopes.of(edited)
        returns = [node for node in own_nodes(scope) if isinstance(node, ast.Return)]
        values = (ast.unparse(node.value) if node.value else "None" for node in returns)
        return scope.body[-1] in returns and "None" not in values

    def _stands_for(self, new: ast.stmt, old: ast.stmt) -> bool:
        """Is it the old statement, or one that was put in its place or just before it?"""
        file = self.before.facts.scopes.file(old)
        is_new = self.after.alignment.unchanged((file, new.lineno)) is None
        first = old.lineno - is_new
        is_near = first <= self.after.alignment.original((file, new.lineno))[1] <= (old.end_lineno or first)
        return not blocks(new) and (is_near or (is_new and ast.dump(new) == ast.dump(old)))

    def _other_callers(self, write: ast.stmt) -> None:
        """`no_grad` around a write to an argument would cut the gradient of a caller that passes an activation."""
        index, scope = self.before.facts.index, self.before.facts.scopes.of(write)
        names = {last_name(target) for target in _written(write) if not isinstance(target, ast.Attribute)}
        mentions = index.mentions.get(getattr(scope, "name", ""), ()) if names & set(parameters(scope)) else ()
        for caller in self._unrun(index.statement(mention.node) for mention in mentions):
            raise Rejected("unchecked", f"{self._place(caller)}, which did not run, may need the write recorded")

    def _helpers(self, write: ast.stmt) -> None:
        """The `no_grad` also covers the functions that the write calls."""
        effects = self.before.facts.effects
        for keeping in self._unrun(filter(effects.keeps_something, effects.branches_behind(write))):
            raise Rejected("unchecked", f"{self._place(keeping)}, which did not run, may keep a tensor for its graph")

    def _moved_steps(self) -> None:
        """A line that did not run cannot show that it relied on a step which now comes after it."""
        overtaken: dict[ast.stmt, str] = {}
        for file in self.after.alignment.files:
            now = dict(_steps_ahead(self.after.facts, file))
            for key, (statement, steps) in _steps_ahead(self.before.facts, file):
                twin, ahead = now.get(key, (statement, steps))
                lost = steps - ahead
                if lost and isinstance(statement, ast.Break | ast.Continue):  # a step after the loop is still taken
                    loop = next(o for o in self.after.facts.index.ancestors(twin) if isinstance(o, ast.For | ast.While))
                    lost = {step for step in lost if step in ast.unparse(loop)}
                overtaken |= {it: min(lost) for it in self._in_doubt(statement)} if lost else {}
        for statement in self._unrun(overtaken):
            reason = f"`{overtaken[statement]}` no longer comes before {self._place(statement)}, which did not run"
            raise Rejected("unchecked", reason)

    def _in_doubt(self, overtaken: ast.stmt) -> Iterator[ast.stmt]:
        """Itself if it is in a branch, and the branches of what it calls."""
        facts = self.before.facts
        around = itertools.takewhile(lambda outer: not isinstance(outer, Function), facts.index.ancestors(overtaken))
        is_optional = any(isinstance(outer, ast.If) for outer in around)
        if is_optional and (isinstance(overtaken, _LEAVES) or facts.effects.touches_weights(overtaken)):
            yield overtaken
        yield from filter(facts.effects.touches_weights, facts.effects.branches_behind(overtaken))

    def _cuts(self, revision: ProgramRevision) -> int:
        lines = (line.strip() for file in self.after.alignment.files for line in revision.text(file).split("\n"))
        return sum(len(_CUTS.findall(line)) for line in lines if line not in _CUT_NOTHING)

    def _edited_lines(self) -> set[Line]:
        alignment = self.after.alignment
        return {*alignment.replaced, *(alignment.original(hunk.first) for hunk in alignment.written)}

    def _owner(self, line: Line) -> Definition | None:
        around = self.before.facts.index.around(*line)
        return around and around.owner

    def _stands_alone(self, step: ast.stmt) -> bool:
        facts, alignment = self.after.facts, self.after.alignment
        written = {line for hunk in alignment.written for line in hunk.lines}
        edited = [(file, it) for file in alignment.files for it in _statements(facts, file)]
        cutting = {it for file, it in edited if any((file, line) in written for line in _own_lines(it))}
        place = self.before.facts.scopes.place(step)
        twins = [it for file, it in edited if alignment.unchanged((file, it.lineno)) == place]
        return len(twins) == 1 and stands_alone(facts, twins[0], cutting)

    def _held_constant(self, hazards: list[Hazard]) -> None:
        """What one loss holds constant, another may train through, as REINFORCE does with PPO's old values."""
        facts = self.before.facts
        crossings = [crossing for hazard in hazards for crossing in hazard.graph.crossings]
        stacks = [*(hazard.backward for hazard in hazards), *(crossing.consumer for crossing in crossings)]
        losses = {it for stack in stacks for it in map(facts.statement, stack) if it}
        edited = {facts.statement(Frame(file, line, line, None, None, "")) for file, line in self._edited_lines()}
        sources = [it for it in edited - losses if it]
        names = {getattr(facts.scopes.of(it), "name", "") for it in sources}
        names -= {getattr(facts.scopes.of(it), "name", "") for it in losses}
        names |= {it.expression.rpartition(".")[2] for crossing in crossings for it in crossing.holders if sources}
        # Another term of the same updates would fail in the same way.
        updates = {next(it for it in facts.index.ancestors(loss) if isinstance(it, _REPEATED)) for loss in losses}
        uses = (mention.node for name in sorted(names) for mention in facts.index.mentions.get(name, ()))
        others = [facts.index.statement(use) for use in uses if isinstance(getattr(use, "ctx", None), ast.Load)]
        others = [it for it in others if updates.isdisjoint(facts.index.ancestors(it)) and feeds_a_backward(facts, it)]
        for other in self._unrun(others):
            raise Rejected("unchecked", f"{self._place(other)}, which did not run, may train through what is detached")

    def _cut_gradient(self) -> None:
        facts = self.before.facts
        loaded = sorted(self.before.traced().files.intersection(self.before.project.files))
        for file in (file for file in loaded if file not in facts.index.trees):
            shown = self.before.project.display(file)
            raise Rejected("unchecked", f"it cuts a gradient, and {shown} is too large or too deep to search for a use")
        found = (use for file in loaded for use in facts.gradients.users(file))
        uses = sorted((use for use in found if facts.scopes.file(use[0]) in loaded), key=lambda use: not use[2])
        users = {statement: (what, is_fixed) for statement, what, is_fixed in uses}
        edited = {self._owner(line) for line in self._edited_lines()}
        if len(edited) == 1 and (cutting := edited.pop()):
            owners = {statement: self._owner(facts.scopes.place(statement)) for statement in users}
            apart = {o for o in set(owners.values()) if o and o is not cutting and train_apart(facts, cutting, o)}
            users = {statement: use for statement, use in users.items() if owners[statement] not in apart}
        unrun = self._unrun(s for s in users if facts.scopes.place(s) not in self.before.traced().step_lines)
        ran = users.keys() - unrun
        unrun = [statement for statement in unrun if ran.isdisjoint(facts.gradients.alternatives(statement))]
        unrun = [statement for statement in unrun if not self._stands_alone(statement)]
        methods = {facts.index.around(*line) for line in self._edited_lines()}
        homes = {statement: facts.index.around(*facts.scopes.place(statement)) for statement in users}
        idle = {*homes.values()} - {homes[statement] for statement in ran}
        replaced = {home for home in idle if all(is_an_alternative(facts, method, home) for method in methods)}
        for statement, (what, is_fixed) in ((it, use) for it, use in users.items() if homes[it] not in replaced):
            if statement in unrun or not (is_fixed or self.is_whole):
                reason = f"it cuts a gradient, and {self._place(statement)} {what} in a way that no run has shown"
                raise Rejected("unchecked", reason)


def _statements(facts: ProjectIndex, file: str) -> list[ast.stmt]:
    nodes = walk(facts.index.trees[file]) if file in facts.index.trees else ()
    return sorted((node for node in nodes if isinstance(node, ast.stmt)), key=lambda s: (s.lineno, s.col_offset))


def _own_lines(statement: ast.stmt) -> set[int]:
    return {getattr(node, "lineno", statement.lineno) for node in (statement, *header(statement))}


def _written(statement: ast.stmt) -> Iterator[ast.expr]:
    """What the statement writes in place."""
    if isinstance(statement, ast.AugAssign):
        yield statement.target
    for node in header(statement):
        match node:
            case ast.Subscript(ctx=ast.Store()) if not isinstance(statement, ast.AugAssign):
                yield node
            case ast.Call(ast.Attribute(tensor, name)) if re.fullmatch(r"[a-z_]+[a-z]_", name):
                yield node.args[0] if last_name(tensor) in ("torch", "F") and node.args else tensor
            case ast.Call(_, arguments, keywords):
                yield from (keyword.value for keyword in keywords if keyword.arg == "out")
                is_flagged = any(k.arg == "inplace" and ast.unparse(k.value) != "False" for k in keywords)
                yield from arguments[:is_flagged]


def _steps_ahead(facts: ProjectIndex, file: str) -> Iterator[tuple[tuple[str, str, int], tuple[ast.stmt, set[str]]]]:
    """For each simple statement, the steps that come before it on every path in its function."""
    seen: Counter[tuple[str, str]] = Counter()
    for statement in _statements(facts, file):
        scope = facts.scopes.of(statement)
        nest = [statement, *facts.index.ancestors(statement)]
        nest = nest[: nest.index(scope) + 1]
        if blocks(statement):
            continue
        steps: set[str] = set()
        for inner, outer in itertools.pairwise(nest):
            for block in (block for block in blocks(outer) if inner in block):
                calls = (s for s in block[: list[ast.AST](block).index(inner)] if isinstance(s, ast.Expr))
                steps.update(ast.unparse(s) for s in calls if last_name(s.value) == "step")
        seen[key := (getattr(scope, "name", ""), ast.unparse(statement))] += 1
        yield (*key, seen[key]), (statement, steps)


def _unrun(case: Case) -> None:
    is_whole = case.is_exact and case.before.program.kind != "call" and not case.before.traced().stopped
    Unrun(case.before, case.after, is_whole).check(case.relations)


CHECK = Check("whole", _unrun)
