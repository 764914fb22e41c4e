"""Judges an edit: it must run, and pass each check under its relations. See docs/verification.md."""

from __future__ import annotations

import contextlib
from collections.abc import Set
from dataclasses import replace

from codemods.interface.codemod import RelationName
from rewriter.protocol.hazard import Frame
from rewriter.protocol.report import Failure, RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier.checks import CHECKS
from rewriter.verifier.checks.check import Case
from rewriter.verifier.faults import ambiguous_writes, faults
from rewriter.verifier.gradients import Comparison
from rewriter.verifier.rejection import Rejected, Rule
from rewriter.verifier.relations import RELATIONS
from rewriter.verifier.revision import ProgramRevision


class Verifier:
    """Judges edits of one version of a program. Every method raises `Rejected`, with the reason."""

    def __init__(self, before: ProgramRevision) -> None:
        self.before = before

    def verify(
        self, after: ProgramRevision, relations: Set[RelationName], *, covered: Set[str] = frozenset()
    ) -> Comparison:
        """`covered` has the new lines that are right by construction, and so need not run."""
        if not faults(self.before):
            raise Rejected("reproduced", "the program does not fail before the edit, so there is nothing to repair")
        comparison = self.preserves(after, relations)
        if unreached := self.unreached(after, covered):
            raise Rejected("reached", f"the change at {unreached[0]} never ran, so nothing is known about it")
        return comparison

    def preserves(self, after: ProgramRevision, relations: Set[RelationName]) -> Comparison:
        """All that can be asked of a program that may have been working, or may not reach every edit."""
        case = self._related(after, relations)
        after.run_ahead()
        _passes(case, "whole")
        return case.comparison

    def on_trial(self, after: ProgramRevision, relations: Set[RelationName]) -> Comparison:
        """The edit changes no gradient, though other faults may remain."""
        return self._related(after, relations).comparison

    def expect(self, relations: Set[RelationName]) -> None:
        """Begins the runs of the original that such an edit is likely to be compared with."""
        with contextlib.suppress(Rejected):
            reference = _references(self.before.pinned(relations), relations)[0]
            self.before.trace_ahead(reference)
            self.before.trace_ahead(replace(reference, pin=False, sum_loops=False))

    @staticmethod
    def passes_by(after: ProgramRevision) -> bool:
        """Whether a made-up program trains to its end without coming to an edit, which then cannot have changed it."""
        if after.program.kind != "call" or not after.alignment.is_in_place:
            return False
        return not (after.plain.failure or after.plain.caught or after.plain.reached)

    def applicable(self) -> frozenset[RelationName]:
        """The relations besides `same` that the program's own trace gives a ground for."""
        return frozenset(name for name, relation in RELATIONS.items() if relation.has_ground(self.before.traced()))

    def require_judgeable(self) -> None:
        trace = self.before.traced()
        _judgeable(trace, self.before)
        for stack in ambiguous_writes(self.before):
            raise Rejected("unchecked", self._two_readings(stack[-1]))
        # An assertion that training makes progress fails under pinning alone, and harms no comparison.
        failure = trace.failure and (
            trace.failure if trace.failure.kind == "timeout" else self.before.traced(TraceOptions()).failure
        )
        if failure:
            raise Rejected("reached", f"once past the fault, {self.before.describe(failure)}")

    def unreached(self, after: ProgramRevision, covered: Set[str] = frozenset()) -> list[str]:
        alignment = after.alignment
        reached = after.plain.reached
        if self.before.traced().switched_off:  # compiled code has no lines
            lines = tuple(sorted(line for hunk in alignment.written for line in hunk.lines))
            reached |= after.traced(TraceOptions(pin=True, lines=lines)).reached
        unrun = [hunk.first for hunk in alignment.written if not hunk.lines & reached]
        missed = [after.show(line) for line in unrun if after.text(line[0]).split("\n")[line[1] - 1] not in covered]
        if alignment.deleted:
            lines = tuple(sorted(line for hunk in alignment.deleted for line in hunk.lines))
            ran = self.before.traced(TraceOptions(pin=True, lines=lines)).reached
            missed += [self.before.show(hunk.first) for hunk in alignment.deleted if not hunk.lines & ran]
        return missed

    def _related(self, after: ProgramRevision, relations: Set[RelationName]) -> Case:
        """With the first reference that the edit agrees with."""
        self.require_judgeable()
        before, trace = self.before.pinned(relations), after.pinned(relations)
        _judgeable(trace, after)
        for failure, revision in ((before.failure, self.before), (trace.failure, after)):
            if failure and (failure.kind in ("timeout", "bug") or not _are_alike(failure, before.failure)):
                rule: Rule = "unchecked" if failure.kind == "bug" else "clean"
                raise Rejected(rule, revision.describe(failure), is_crash=failure.kind == "exception")
        if before.rollout and "constant" not in relations and not trace.rollout:
            reason = "the loss holds an old value, which must become a constant: any other repair cancels its gradient"
            raise Rejected("related", reason)
        rejections = []
        for options in _references(before, relations):
            try:
                return _passes(Case(self.before, after, relations, options), "each")
            except Rejected as rejection:
                rejections.append(rejection)
        raise rejections[0]

    def _two_readings(self, frame: Frame) -> str:
        code = self.before.text(frame.file).split("\n")[frame.line - 1].strip()
        place = self.before.show((frame.file, frame.line))
        return (
            f"{place} writes to a parameter in every forward, and the code does not show "
            f"whether that is meant to last. If it is, put `{code}` under `with torch.no_grad():`. If it is meant for "
            "this forward only, compute the value into a new local variable, and use that"
        )


def _references(trace: RunReport, relations: Set[RelationName]) -> list[TraceOptions]:
    references = [TraceOptions(pin=True)]
    for name in sorted(relations):
        references = [altered for options in references for altered in RELATIONS[name].references(trace, options)]
    return references


def _passes(case: Case, stage: str) -> Case:
    for check in CHECKS:
        if check.stage == stage:
            check.run(case)
    return case


def _judgeable(trace: RunReport, revision: ProgramRevision) -> None:
    for what, stack in trace.unsupported:
        where = f" at {revision.show_stack(stack)}" if stack else ""
        raise Rejected("reached", f"the run uses {what}{where}, under which gradients cannot be judged")


def _are_alike(one: Failure, other: Failure | None) -> bool:
    return other is not None and (one.kind, one.error or one.message) == (other.kind, other.error or other.message)
