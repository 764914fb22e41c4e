"""What has been found and accepted so far, in programs that share files."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace

from codemods.interface.codemod import UNSAFE, Codemod, RelationName
from rewriter.files.project import Project
from rewriter.files.suppression import ignored
from rewriter.protocol.driver import Driver
from rewriter.protocol.hazard import Hazard
from rewriter.protocol.report import Line
from rewriter.repair import findings
from rewriter.repair.search import Policy, RepairSearch, Solution
from rewriter.reports.wording import Announcement, where
from rewriter.results import Choice, Finding
from rewriter.sandbox.pool import Pool
from rewriter.verifier.alignment import Alignment
from rewriter.verifier.faults import faults, is_noisy
from rewriter.verifier.gradients import trained
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision
from rewriter.verifier.verifier import Verifier

MOST_REASONS = 3


@dataclass(frozen=True)
class Attempt:
    is_judged: bool = True
    solution: Solution | None = None
    is_accepted: bool = False


def _entry(driver: Driver) -> tuple[str, str, str]:
    return driver.evidence, driver.file, driver.function


@dataclass
class RepairSession:
    project: Project
    pool: Pool
    progress: Callable[[str], None]
    review: Callable[[Finding], Choice] | None = None
    protect_from_ruff: bool = False
    texts: dict[str, str] = field(default_factory=dict)
    findings: list[tuple[Finding, frozenset[str]]] = field(default_factory=list)
    """Each with the files that its accepted repair edits."""
    explained: set[Line] = field(default_factory=set)
    """The lines of every hazard on which there is a verdict."""
    witnesses: dict[Driver, ProgramRevision] = field(default_factory=dict)
    """Programs that train, each as last seen. No later edit may change their gradients."""
    loaded: dict[Driver, frozenset[str]] = field(default_factory=dict)
    """The files that each of them ran."""
    doubtful: list[str] = field(default_factory=list)
    """Places that nothing could run, and that the scan is too unsure of for a finding."""
    has_quit: bool = False

    def current(self, driver: Driver) -> ProgramRevision:
        """The driver's program on the code with all accepted edits."""
        known = self.witnesses.get(driver)
        if known is not None and known.edits == self.texts:
            return known
        return ProgramRevision(self.pool, self.project, driver.program, self.texts)

    def repair(self, driver: Driver, before: ProgramRevision) -> Attempt:
        """Record what becomes of the program's faults."""
        before = before.whole
        hazards = [hazard for hazard in faults(before) if self._is_wanted(hazard, before)]
        if not hazards:
            return Attempt(is_judged=False)
        search = RepairSearch(Verifier(before), self.policy(driver))
        try:
            solution, is_accepted = self._choose(search, driver)
        except Rejected as rejection:
            self._unrepaired(hazards, before, driver, f"No repair can be verified: {rejection.reason}.")
            return Attempt(is_judged=False)
        if solution is None and before.traced_steps and not self.has_quit:  # a later update may show why
            return self.repair(driver, before.in_full())
        self.explained.update(*map(findings.Locator(before).lines, hazards))
        if solution is None:
            self._unrepaired(hazards, before, driver, self._why_not(search), search)
            return Attempt(is_judged=any(map(trained, before.traced().streams.values())))
        self.record(solution, before, driver, is_accepted=is_accepted)
        if solution.left:
            self._unrepaired(list(solution.left), solution.after, driver, self._why_not(search))
        return Attempt(solution=solution, is_accepted=is_accepted)

    def record(self, solution: Solution, before: ProgramRevision, driver: Driver, *, is_accepted: bool) -> None:
        may_write = self._may_write(solution, driver)
        edited = frozenset(name for name, text in solution.after.edits.items() if text != before.text(name))
        for finding in findings.repaired(solution, before, driver, may_write=may_write):
            if may_write and not is_accepted:
                finding = replace(finding, reason="Not written: it, or a repair that it is verified with, was skipped.")
            self.findings.append((finding, edited if is_accepted else frozenset()))
            if self.review is None:
                self.progress(Announcement(f"Verified a repair of {where(finding)}: {finding.repair}"))
        if is_accepted:
            self.texts |= {name: solution.after.text(name) for name in edited}
            # One witness is enough for a function or a script that is run on made-up inputs.
            for other in [it for it in self.witnesses if it.file and _entry(it) == _entry(driver)]:
                del self.witnesses[other]
            self.witnesses[driver] = ProgramRevision(self.pool, self.project, driver.program, self.texts)
            self.loaded[driver] = solution.after.pinned(solution.relations).files

    def edited_lines(self) -> set[Line]:
        """Where the accepted repairs are, in the files as the user has them."""
        alignment = Alignment({name: (self.project.source(name).text, text) for name, text in self.texts.items()})
        return {alignment.original(hunk.first) for hunk in alignment.written}

    def credit(self, clean: ProgramRevision, lines: Set[Line]) -> bool:
        """Whether an earlier repair has ended a fault at these lines too. If so, its finding gains the place."""
        earlier = [at for at, (_, files) in enumerate(self.findings) if files & clean.plain.files]
        unedited = ProgramRevision(self.pool, self.project, clean.program, {})
        locator = findings.Locator(unedited)
        ended = [hazard for hazard in faults(unedited) if locator.lines(hazard) & lines] if earlier else []
        for hazard in ended:
            self.explained |= locator.lines(hazard)
            finding, files = self.findings[earlier[0]]
            if (place := locator.place("changed", hazard.changed)) and place not in finding.related:
                self.findings[earlier[0]] = replace(finding, related=(*finding.related, place)), files
        return bool(ended)

    def policy(self, driver: Driver) -> Policy:
        def also_holds(texts: Mapping[str, str], relations: frozenset[RelationName]) -> None:
            now = functools.partial(ProgramRevision, self.pool, self.project, edits=self.texts)
            edited = {name for name, text in texts.items() if self.texts.get(name) != text}
            readings = "under another reading of what the source leaves open"
            others = [(now(program), readings, True) for program in driver.alternatives]
            others += [(now(program), "under other settings", False) for program in driver.variants]
            others += [
                (self.current(witness), f"in {witness.label}", False)
                for witness in self.witnesses
                if witness != driver and edited & self.loaded[witness]
            ]
            self.pool.map(lambda other: self._check(texts, relations, *other), others)

        # Stand-ins do not show every use of a graph, so on their evidence no `retain_graph` is called needless.
        return Policy(self._allows, also_holds, self.progress, self.protect_from_ruff, driver.evidence != "stand-ins")

    def _check(
        self, texts: Mapping[str, str], relations: Set[RelationName], before: ProgramRevision, where: str, strict: bool
    ) -> None:
        verifier, after = Verifier(before), before.edited(texts)
        if not strict and verifier.passes_by(after):
            return
        applicable = verifier.applicable()
        try:
            if strict or not faults(before):
                verifier.preserves(after, relations & applicable)
            else:  # it may have faults of its own, whose turn comes later
                verifier.on_trial(after, relations & applicable)
        except Rejected as rejection:
            raise Rejected(rejection.rule, f"{where}, {rejection.reason}", is_crash=rejection.is_crash) from None

    def call_as_witness(self, driver: Driver, revision: ProgramRevision) -> None:
        trace = revision.traced()
        if trace.failure is None and not trace.unsupported and any(map(trained, trace.streams.values())):
            self.witnesses[driver], self.loaded[driver] = revision, trace.files

    def _choose(self, search: RepairSearch, driver: Driver) -> tuple[Solution | None, bool]:
        """The first solution, or the one that the reviewer settles on, and whether to write it."""
        solutions = search.solutions()
        solution = next(solutions, None)
        if solution is None or not self._may_write(solution, driver) or self.has_quit:
            return solution, False
        accepted: set[str | None] = set()
        extra: tuple[str, ...] = ()
        while self.review is not None:
            shown = findings.repaired(solution, search.verifier.before, driver, may_write=True)
            edit, finding = next(
                ((e, f) for e, f in zip(solution.edits, shown, strict=True) if f.patch not in accepted), (None, None)
            )
            if edit is None or finding is None:
                break
            choice = self.review(replace(finding, notes=finding.notes + extra))
            extra = ()
            if choice == "accept":
                accepted.add(finding.patch)
            elif choice == "another":
                others = (s for s in solutions if self._may_write(s, driver) and s.after.edits != solution.after.edits)
                other = next(others, None)
                solution, extra = other or solution, () if other else ("There is no other verified repair.",)
            else:
                self.has_quit = choice == "quit"
                rest = None if self.has_quit else search.without(solution, edit)
                if rest is None:
                    return solution, False
                solution = rest
        return solution, True

    def _may_write(self, solution: Solution, driver: Driver) -> bool:
        return self.pool.settings.unsafe_fixes or not (solution.relations & UNSAFE or driver.latent)

    def _allows(self, codemod: Codemod, hazard: Hazard, revision: ProgramRevision) -> bool:
        return self.pool.settings.allows(codemod.name) and not any(
            self._is_suppressed(rule, hazard, revision) for rule in (codemod.name, findings.rule_for(hazard))
        )

    def _is_wanted(self, hazard: Hazard, revision: ProgramRevision) -> bool:
        touches = any(file in self.project.targets for file, _ in findings.Locator(revision).lines(hazard))
        return touches and not self._is_suppressed(findings.rule_for(hazard), hazard, revision)

    def _is_suppressed(self, rule: str, hazard: Hazard, revision: ProgramRevision) -> bool:
        stacks = (hazard.changed, hazard.backward, *(save.stack for save in hazard.saves))
        return any(ignored(revision.text(stack[-1].file), stack[-1].line, rule) for stack in stacks if stack)

    def _why_not(self, search: RepairSearch) -> str:
        if search.advice:
            return search.advice
        if search.saw_a_difference and is_noisy(search.verifier.before):
            return (
                "No repair can be verified: two runs of the unedited program give different gradients. Seed the "
                "source of randomness that torch, NumPy and `random` do not control, and run again."
            )
        if not search.rejections:
            return "No codemod has a repair for this. Repair it by hand, and check the result with `rewriter verify`."
        reasons = [f" {name}: {reason}" for name, reason in dict.fromkeys(search.rejections)][:MOST_REASONS]
        return "\n".join(
            ["No candidate passed. Repair it by hand, and check the result with `rewriter verify`.", *reasons]
        )

    def _unrepaired(
        self,
        hazards: list[Hazard],
        revision: ProgramRevision,
        driver: Driver,
        reason: str,
        search: RepairSearch | None = None,
    ) -> None:
        described = [findings.describe([hazard], revision, driver) for hazard in hazards]
        stuck = (
            findings.describe([search.stuck_at[0]], search.stuck_at[1], driver) if search and search.stuck_at else None
        )
        for finding in described if stuck is None else [stuck, *described]:
            why = reason
            if stuck is not None and (finding.path, finding.line) != (stuck.path, stuck.line):
                why = f"The fault at {stuck.path}:{stuck.line} has no repair, so no run can verify one for this."
            if self.pool.settings.allows(finding.rule):
                self.findings.append((replace(finding, reason=why), frozenset()))
