"""`--all-inplace`: makes augmented assignments on tensors in a graph out of place, failing or not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from codemods.out_of_place import CODEMOD
from rewriter.protocol.driver import Driver
from rewriter.protocol.hazard import Hazard
from rewriter.repair import findings
from rewriter.repair.merge import carried_over
from rewriter.repair.search import ProposedEdit, Solution, code_of, unusable
from rewriter.repair.session import RepairSession
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision
from rewriter.verifier.verifier import Verifier

MESSAGE = "An augmented assignment writes to a tensor in a graph. Nothing fails yet."


def migrate(session: RepairSession, driver: Driver) -> list[str]:
    """Gives a line on each assignment that has to stay."""
    before = session.current(driver)
    policy = session.policy(driver)
    edits, stays = [], []
    for hazard in before.traced().augmented:
        if hazard.changed[-1].file in session.project.targets and policy.allows(CODEMOD, hazard, before):
            code = code_of(before, (), policy)
            candidate = next(CODEMOD.propose(hazard, code), None)
            stays += [_stays(hazard, before, driver, reason) for reason in code.declined[: candidate is None]]
            if candidate is not None and unusable(candidate, before) is None:
                edits.append(ProposedEdit(CODEMOD, candidate, (hazard,), before))

    def verified(chosen: Sequence[ProposedEdit]) -> Solution:
        after = _with_all(before, chosen)
        comparison = Verifier(before).preserves(after, {"same"})
        policy.also_holds(after.edits, frozenset({"same"}))
        return Solution(tuple(chosen), after, comparison)

    def accepted(edit: ProposedEdit) -> bool:
        if session.review is None or session.has_quit or solution is None:
            return not session.has_quit
        shown = next(
            findings.repaired(
                replace(solution, edits=(edit,), after=_with_all(before, [edit])), before, driver, may_write=True
            )
        )
        choice = "another"
        while choice == "another":
            choice = session.review(replace(shown, message=MESSAGE))
        session.has_quit = choice == "quit"
        return choice == "accept"

    def largest_set(wanted: Sequence[ProposedEdit]) -> Solution | None:
        try:
            return verified(wanted) if wanted else None
        except Rejected:
            found: Solution | None = None
        for edit in wanted:
            try:
                found = verified([*(found.edits if found else ()), edit])
            except Rejected as rejection:
                stays.append(_stays(edit.hazards[0], before, driver, f"otherwise {rejection.reason}"))
        return found

    solution = largest_set(edits)
    if solution is not None and len(kept := list(filter(accepted, solution.edits))) < len(solution.edits):
        solution = largest_set(kept)
    if solution is not None:
        first = len(session.findings)
        session.record(solution, before, driver, is_accepted=True)
        session.findings[first:] = [(replace(f, message=MESSAGE), files) for f, files in session.findings[first:]]
    return stays


def _stays(hazard: Hazard, before: ProgramRevision, driver: Driver, reason: str) -> str:
    place = findings.describe([hazard], before, driver)
    return f"The assignment at {place.path}:{place.line} stays in place: {reason}"


def _with_all(before: ProgramRevision, edits: Sequence[ProposedEdit]) -> ProgramRevision:
    after = before.edited({})
    for edit in edits:
        texts = carried_over(before.text, edit.candidate.texts, after.text)
        if texts is None:
            raise Rejected("related", "it shares a line with another edit")
        after = before.edited(after.edits | texts)
    return after
