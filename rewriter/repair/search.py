"""Looks for sets of edits that make one program right. Codemods propose in order, and the verifier decides."""

from __future__ import annotations

import ast
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from codemods import recompute_forward, restrict_backward
from codemods.interface.codemod import UNSAFE, Candidate, Codemod, RelationName, discover
from codemods.syntax import retain_graph
from codemods.syntax.code import Code
from codemods.syntax.training import unused_forward
from codemods.syntax.uses import writes
from rewriter.errors import RewriterError
from rewriter.files import lines
from rewriter.files.syntax import require_shallow
from rewriter.protocol.hazard import Hazard
from rewriter.repair.guarding import guarded
from rewriter.repair.merge import carried_over
from rewriter.verifier.faults import faults, loud, silent_faults
from rewriter.verifier.gradients import Comparison
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision
from rewriter.verifier.verifier import Verifier

TRIALS, TRIALS_PER_HAZARD = 30, 6
DEAD_ENDS = 2
LEAKS = (
    "This backward also gives a gradient to weights that have already had their step, and nothing clears it before "
    "their next one. A new forward would end the error, and train them on this loss too. If it is not meant for them, "
    "call their `zero_grad()` just before their own backward, and run `fix` again. If it is, move their step after it."
)
DISCARDED = (
    "No step receives this backward's gradient: its weights have had their step, and it is cleared before their next "
    "one. A new forward would end the error, and train nothing on this loss. If the loss is meant to train them, move "
    "the step after this backward, or add a step there and run `fix` again. If it is not, delete the backward."
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProposedEdit:
    codemod: Codemod
    candidate: Candidate
    hazards: tuple[Hazard, ...]
    """The one that it was proposed for, then the others that it cleared."""
    seen_in: ProgramRevision
    """The revision that the candidate edits, and whose lines the hazards give."""


@dataclass(frozen=True)
class Solution:
    edits: tuple[ProposedEdit, ...]
    after: ProgramRevision
    comparison: Comparison
    left: tuple[Hazard, ...] = ()
    """Silent faults that were there before, and have no repair."""

    @property
    def relations(self) -> frozenset[RelationName]:
        return _relations(self.edits)


@dataclass(frozen=True)
class Policy:
    allows: Callable[[Codemod, Hazard, ProgramRevision], bool]
    also_holds: Callable[[Mapping[str, str], frozenset[RelationName]], None]
    """Raises `Rejected` if the texts harm another program, or fail under another assumption."""
    progress: Callable[[str], None]
    protect_from_ruff: bool = False
    drop_retain_graph: bool = True


@dataclass
class RepairSearch:
    verifier: Verifier
    policy: Policy
    rejections: list[tuple[str, str]] = field(default_factory=list)
    """What was tried at the hazard where the search got stuck, and why it failed."""
    stuck_at: tuple[Hazard, ProgramRevision] | None = None
    advice: str | None = None
    """A slip in the code that explains the fault, and that only its author can put right."""
    saw_a_difference: bool = False
    """A candidate's run differed from the program's, for which noise may be to blame."""
    _trials: int = 0
    _dead_ends: int = 0

    def solutions(self) -> Iterator[Solution]:
        """Best first. Raises `Rejected` if no edit of this program could be judged."""
        self.verifier.require_judgeable()
        before = self.verifier.before
        self._trials = TRIALS + TRIALS_PER_HAZARD * len(faults(before))
        yield from self._extend((), before, faults(before))

    def _extend(
        self, edits: tuple[ProposedEdit, ...], current: ProgramRevision, hazards: list[Hazard]
    ) -> Iterator[Solution]:
        for hazard in hazards[:3]:
            rejections: list[tuple[str, str]] = []
            made_progress = False
            for edit, after in self._progress(edits, current, hazard, rejections):
                made_progress = True
                more = (*edits, edit)
                trace = after.pinned(_relations(more))
                remaining = loud(trace) or silent_faults(after, trace)
                solved = False
                for solution in self._extend(more, after, remaining) if remaining else ():
                    solved = True
                    yield solution
                if not solved and not loud(trace):
                    try:
                        yield self._finished(more, after, remaining)
                    except Rejected as rejection:
                        rejections += self._rejected(edit.codemod, edit.candidate, rejection)
                        self.stuck_at, self.rejections = (hazard, current), rejections
                if self._dead_ends >= DEAD_ENDS:
                    return
            if made_progress:
                return
            if hazard is hazards[0]:
                self.stuck_at, self.rejections = (hazard, current), rejections
        self._dead_ends += not hazards[0].is_silent

    def _progress(
        self,
        edits: tuple[ProposedEdit, ...],
        current: ProgramRevision,
        hazard: Hazard,
        rejections: list[tuple[str, str]],
    ) -> Iterator[tuple[ProposedEdit, ProgramRevision]]:
        """Edits that clear the hazard, then those that clear a part of it; the unsafe only if none is safe."""
        allowed = discover()
        with contextlib.suppress(RewriterError):  # each codemod reports a file that it cannot read
            if unused := unused_forward(hazard, code_of(current, (), self.policy)):
                line = (unused.file.name, unused.file.line_range(unused.again)[0])
                name = min(writes(unused.again) - {"_"})
                place = self.verifier.before.show(current.alignment.original(line))
                self.advice = (
                    f"`{name}` at {place} is computed after the weights change, and never used: the loss below it "
                    "takes the old result instead. Use the new one there. Keeping the graph would only hide the slip."
                )
                allowed = (recompute_forward.CODEMOD,)
        if hazard.graph.is_leaking:
            self.advice, allowed = LEAKS, (restrict_backward.CODEMOD,)
        elif hazard.graph.is_discarded:
            self.advice, allowed = DISCARDED, ()
        was = current.pinned(_relations(edits)).hazards
        tried: list[Mapping[str, str]] = []
        any_safe = False
        for is_unsafe in (False, True):
            partial = []
            codemods = [c for c in allowed if (c.relation in UNSAFE) == is_unsafe and not (is_unsafe and any_safe)]
            for codemod, candidate in self._candidates(codemods, hazard, current, was, rejections):
                if candidate.texts in tried or self._trials <= 0:
                    continue
                tried.append(candidate.texts)
                self._trials -= 1
                self.policy.progress(f"Trying {codemod.name}: {candidate.summary}")
                relations = _relations(edits) | {codemod.relation}
                after = self.verifier.before.edited({**current.edits, **candidate.texts})
                self.verifier.expect(relations)
                try:
                    self.verifier.on_trial(after, relations)
                except Rejected as rejection:
                    rejections += self._rejected(codemod, candidate, rejection)
                    continue
                had = current.pinned(relations).hazards if current is self.verifier.before else was
                left = after.pinned(relations).hazards
                edit = ProposedEdit(codemod, candidate, _cleared(hazard, was, left, current, after), current)
                if _count(left) < _count(had):
                    any_safe |= not left
                    yield edit, after
                elif _count(left) == _count(had) and _saves(left) < _saves(had):
                    partial.append((edit, after))
                else:
                    rejections += self._rejected(codemod, candidate, Rejected("clean", "the hazard remains"))
            yield from partial

    def _candidates(
        self,
        codemods: Sequence[Codemod],
        hazard: Hazard,
        revision: ProgramRevision,
        hazards: Sequence[Hazard],
        rejections: list[tuple[str, str]],
    ) -> Iterator[tuple[Codemod, Candidate]]:
        for codemod in codemods:
            if codemod.applies(hazard) and self.policy.allows(codemod, hazard, revision):
                code = code_of(revision, hazards, self.policy)
                try:
                    for proposed in codemod.propose(hazard, code):
                        candidate = guarded(proposed, code, revision)
                        if candidate and (problem := unusable(candidate, revision)) is None:
                            yield codemod, candidate
                        elif candidate and problem:
                            rejections.append((codemod.name, problem))
                except RewriterError as error:
                    rejections.append((codemod.name, str(error)))
                except Exception as error:  # code that a codemod cannot read is a miss, and the run goes on
                    _log.debug("%s failed", codemod.name, exc_info=True)
                    rejections.append(
                        (codemod.name, f"rewriter itself failed, with {error!r:.120}. Please report this")
                    )
                rejections += [(codemod.name, reason) for reason in code.declined[:1]]

    def _finished(self, edits: tuple[ProposedEdit, ...], after: ProgramRevision, left: list[Hazard]) -> Solution:
        solution = self._verified(edits, after, left)
        for edit in edits[:-1]:
            solution = self.without(solution, edit) or solution
        return self._tidied(solution) if self.policy.drop_retain_graph else solution

    def _verified(self, edits: tuple[ProposedEdit, ...], after: ProgramRevision, left: Sequence[Hazard]) -> Solution:
        covered = {line for edit in edits if edit.candidate.covers_unrun for line in _new_lines(edit)}
        comparison = self.verifier.verify(after, _relations(edits), covered=covered)
        self.policy.also_holds(after.edits, _relations(edits))
        return Solution(edits, after, comparison, tuple(left))

    def without(self, solution: Solution, unwanted: ProposedEdit) -> Solution | None:
        """The solution less one edit, if it still verifies."""
        undone = {name: unwanted.seen_in.text(name) for name in unwanted.candidate.texts}
        texts = carried_over(unwanted.candidate.texts.__getitem__, undone, solution.after.text)
        edits = tuple(edit for edit in solution.edits if edit is not unwanted)
        if texts is None or not edits:
            return None
        after = self.verifier.before.edited({**solution.after.edits, **texts})
        trace = after.pinned(_relations(edits))
        try:
            if loud(trace) or len(silent_faults(after, trace)) > len(solution.left):
                return None
            return self._verified(edits, after, solution.left)
        except Rejected:
            return None

    def _tidied(self, solution: Solution) -> Solution:
        """Drop each `retain_graph=True` that was needed before the repair, and is not now."""
        before, after = self.verifier.before.traced(), solution.after
        trace = after.pinned(solution.relations)
        needed = {(frame.file, frame.line) for frame in before.reused}
        texts: dict[str, str] = {}
        for frame in sorted(trace.retained - trace.reused, key=repr):
            line = after.alignment.original((frame.file, frame.line))
            if line in needed and frame.file in after.project.targets:
                dropped = retain_graph.dropped(code_of(after, (), self.policy), frame, trace.backward_lines)
                texts |= carried_over(after.text, dropped, after.edited(texts).text) or {}
        if not texts:
            return solution
        try:
            return self._verified(solution.edits, self.verifier.before.edited({**after.edits, **texts}), solution.left)
        except Rejected:
            return solution

    def _rejected(self, codemod: Codemod, candidate: Candidate, rejection: Rejected) -> list[tuple[str, str]]:
        """The error of a candidate that crashed says nothing about the user's code, so only the log gets it."""
        _log.debug("Rejected %s (%s) %s: %s", codemod.name, candidate.summary, rejection.rule, rejection.reason)
        self.saw_a_difference |= rejection.rule == "related"
        return [(codemod.name, "its edit does not run" if rejection.is_crash else rejection.reason)]


def code_of(revision: ProgramRevision, hazards: Sequence[Hazard], policy: Policy) -> Code:
    def read(name: str) -> str:
        try:
            require_shallow(name, revision.text(name))
        except RewriterError as error:
            raise RewriterError(f"{revision.project.display(name)}: {error}") from error
        return revision.text(name)

    return Code(read, lambda: revision.facts, hazards, policy.protect_from_ruff)


def unusable(candidate: Candidate, revision: ProgramRevision) -> str | None:
    """Why a candidate cannot be tried: nothing to say if it is no edit at all, None if it can."""
    changed = {name: text for name, text in candidate.texts.items() if text != revision.text(name)}
    for name, text in changed.items():
        if name not in revision.project.targets:
            return f"it would edit {revision.project.display(name)}, which is not among the paths to fix"
        try:
            ast.parse(text)
            revision.project.source(name).encode(text)
        except SyntaxError:
            return ""
        except RewriterError as error:
            return str(error)
    return None if changed else ""


def _new_lines(edit: ProposedEdit) -> Iterator[str]:
    for name, text in edit.candidate.texts.items():
        old, new = edit.seen_in.text(name).split("\n"), text.split("\n")
        yield from (new[index] for change in lines.changes(old, new) for index in change.new)


def _relations(edits: Sequence[ProposedEdit]) -> frozenset[RelationName]:
    return frozenset(edit.codemod.relation for edit in edits)


def _count(hazards: Sequence[Hazard]) -> tuple[int, int]:
    return sum(not hazard.is_silent for hazard in hazards), len(hazards)


def _saves(hazards: Sequence[Hazard]) -> int:
    return sum(len(hazard.saves) for hazard in hazards)


def _cleared(
    hazard: Hazard, was: Sequence[Hazard], left: Sequence[Hazard], old: ProgramRevision, new: ProgramRevision
) -> tuple[Hazard, ...]:
    def place(seen: Hazard, revision: ProgramRevision) -> object:
        return [revision.alignment.original((frame.file, frame.line)) for frame in seen.changed + seen.backward]

    remaining = [place(seen, new) for seen in left]
    return (hazard, *(seen for seen in was if place(seen, old) not in [*remaining, place(hazard, old)]))
