"""Judges an edit: reproduced, reached, related, alive, clean. docs/verification.md says what that means for users."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterator, Set
from dataclasses import replace

from codemods.codemod import UNSAFE, Relation
from codemods.hazard import Frame, Stack
from rewriter.sandbox.program import Probe
from rewriter.sandbox.run import Failure, Line, Run
from rewriter.settings import LEAST_STEPS
from rewriter.verifier import gradients
from rewriter.verifier.checks import computed
from rewriter.verifier.checks.observed import Observed
from rewriter.verifier.checks.order import same_order
from rewriter.verifier.checks.unrun import Unrun
from rewriter.verifier.faults import ambiguous_writes, autograd_error, faults, loud, silent_faults
from rewriter.verifier.gradients import RESIDUE, Comparison
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.version import Version

_LEAVES_A_TRACE = re.compile(r"print|log|append|sched|lr|^[\w., ]+(?<!data) [-+*/]?= ")


class Verifier:
    """Judges edits of one version of a program. Every method raises `Rejected`, with the reason."""

    def __init__(self, before: Version) -> None:
        self.before = before

    def verify(self, after: Version, relations: Set[Relation], *, covered: Set[str] = frozenset()) -> Comparison:
        """`covered` has the new lines that are right by construction, and so need not run."""
        if not faults(self.before):
            raise Rejected("reproduced", "the program does not fail before the edit, so there is nothing to repair")
        comparison = self.preserves(after, relations)
        if unreached := self.unreached(after, covered):
            raise Rejected("reached", f"the change at {unreached[0]} never ran, so nothing is known about it")
        return comparison

    def preserves(self, after: Version, relations: Set[Relation]) -> Comparison:
        """All that can be asked of a program that may have been working, or may not reach every edit."""
        comparison, probe = self._related(after, relations)
        self._clean(after, relations)
        is_exact = self._same_effects(after, probe)
        is_whole = is_exact and self.before.program.kind != "call" and not self.before.traced().stopped
        Unrun(self.before, after, self.show, is_whole).check(may_cut=bool(relations & UNSAFE))
        return comparison

    def on_trial(self, after: Version, relations: Set[Relation]) -> Comparison:
        """The edit changes no gradient, though other faults may remain."""
        return self._related(after, relations)[0]

    def applicable(self) -> frozenset[Relation]:
        """The relations besides `same` that the program's own trace gives a ground for."""
        trace = self.before.traced()
        grounds: dict[Relation, bool] = {
            "summed": any(hazard.graph.is_stored for hazard in trace.hazards),
            "leaf": any(hazard.write.is_update for hazard in trace.hazards),
            "truncated": any(hazard.graph.is_carried for hazard in trace.hazards),
            "constant": bool(trace.rollout),
        }
        return frozenset(relation for relation, holds in grounds.items() if holds)

    def trace(self, version: Version, relations: Set[Relation]) -> Run:
        return version.traced(Probe(pin=True, sum_loops="summed" in relations))

    def require_judgeable(self) -> None:
        trace = self.before.traced()
        self._judgeable(trace, self.before)
        for stack in ambiguous_writes(self.before):
            raise Rejected("unchecked", self._two_readings(stack[-1]))
        # An assertion that training makes progress fails under pinning alone, and harms no comparison.
        failure = trace.failure and (
            trace.failure if trace.failure.kind == "timeout" else self.before.traced(Probe()).failure
        )
        if failure:
            raise Rejected("reached", f"once past the fault, {self.describe(failure, self.before)}")

    def unreached(self, after: Version, covered: Set[str] = frozenset()) -> list[str]:
        alignment = after.alignment
        unrun = [hunk.first for hunk in alignment.written if not hunk.lines & after.plain.reached]
        missed = [
            self.show(line, after) for line in unrun if after.text(line[0]).split("\n")[line[1] - 1] not in covered
        ]
        if alignment.deleted:
            lines = tuple(sorted(line for hunk in alignment.deleted for line in hunk.lines))
            ran = self.before.traced(Probe(pin=True, lines=lines)).reached
            missed += [self.show(hunk.first) for hunk in alignment.deleted if not hunk.lines & ran]
        return missed

    def _related(self, after: Version, relations: Set[Relation]) -> tuple[Comparison, Probe]:
        self.require_judgeable()
        before, trace = self.trace(self.before, relations), self.trace(after, relations)
        self._judgeable(trace, after)
        for failure, version in ((before.failure, self.before), (trace.failure, after)):
            is_shared = failure and before.failure and _kind(failure) == _kind(before.failure)
            if failure and (failure.kind == "timeout" or not is_shared):
                raise Rejected("clean", self.describe(failure, version))
        if before.rollout and "constant" not in relations and not trace.rollout:
            reason = "the loss holds an old value, which must become a constant: any other repair cancels its gradient"
            raise Rejected("related", reason)
        rejections = []
        for probe in self._references(before, relations):
            try:
                return self._compare(after, probe, relations), probe
            except Rejected as rejection:
                rejections.append(rejection)
        raise rejections[0]

    def _references(self, before: Run, relations: Set[Relation]) -> Iterator[Probe]:
        """The reference comes from the trace of before, never from what the edit happens to detach."""
        probe = Probe(pin=True, sum_loops="summed" in relations)
        if "constant" in relations:
            if not before.rollout:
                raise Rejected("related", "no backward holds an old value, so nothing may be held constant")
            probe = replace(probe, hold=before.rollout)
        if "truncated" not in relations:
            yield probe
            return
        carried = [hazard for hazard in before.hazards if hazard.graph.is_carried]
        if not carried:
            raise Rejected("related", "no state is carried from one update to the next, so no graph may be cut")
        yield replace(probe, truncate="update")
        if any(hazard.kind == "freed" for hazard in carried):  # several backwards to a step, or no step at all
            yield replace(probe, truncate="backward")

    def _compare(self, after: Version, probe: Probe, relations: Set[Relation]) -> Comparison:
        uncut, reference, trace = (
            self.trace(self.before, relations),
            self.before.traced(probe),
            self.trace(after, relations),
        )
        if loud(trace) and (probe.truncate or probe.hold):  # on trial: cut what later edits have yet to cut
            trace = after.traced(replace(probe, hold=trace.rollout))
        comparison = gradients.compare(reference, trace, may_sum=probe.sum_loops)
        if not comparison.parameters:
            raise Rejected("reached", "no gradient other than zero was compared, which proves nothing")
        self._alive(uncut, reference, trace)
        computed.same_dtypes(reference, trace, after.alignment, self.show)
        if not self._is_reset(probe):
            computed.same_losses(reference, trace)
        if _same_schedule(reference, trace) or not any(hazard.is_stale for hazard in uncut.hazards):
            computed.same_shapes(reference, trace, after.alignment, self.show)
        # A weight is pinned from its first recorded use on, and `no_grad` may remove that. Real steps will tell.
        if not probe.sum_loops and "leaf" not in relations:
            self._same_observations(probe, after, trace, gradients.tolerance_of(reference))
        return comparison

    def _alive(self, uncut: Run, reference: Run, after: Run) -> None:
        for stack in reference.dead_terms:
            raise Rejected(
                "alive", f"the loss term at {self._show_stack(stack, self.before)} no longer feeds any gradient"
            )
        for key in sorted(uncut.waiting.keys() - after.waiting.keys()):
            reason = f"it cuts a gradient to {uncut.waiting[key]}, which took no step in this run and may need it later"
            raise Rejected("alive", f"{reason} (raise --steps)")
        for key, old in gradients.compared_streams(uncut).items():
            new = after.streams.get(key)
            if new is None:
                raise Rejected("alive", f"{old.name} no longer takes any step")
            # Over the same stretch, unless a loop's steps have become one.
            summed = any(step.continues_loop for step in old.steps) and len(new.steps) < len(old.steps)
            stretch = old if summed else replace(old, steps=old.steps[: len(new.steps)])
            for parameter in gradients.trained(stretch) - gradients.trained(new):
                if reference is not uncut or not any(gradients.norm(s.gradients.get(parameter, ())) for s in new.steps):
                    raise Rejected("alive", f"{old.parameters[parameter]} is no longer trained by {old.name}")
            for number, (was, now) in enumerate(zip(old.steps, new.steps, strict=False) if not summed else (), 1):
                if gradients.size(now) < RESIDUE * gradients.size(was) and reference is not uncut:
                    raise Rejected("alive", f"step {number} of {old.name} no longer receives a gradient")

    def _clean(self, after: Version, relations: Set[Relation]) -> None:
        before, trace, plain = self.before.traced(), self.trace(after, relations), after.plain
        if failure := autograd_error(plain) or plain.failure:
            raise Rejected("clean", f"on plain torch, {self.describe(failure, after)}")
        for hazard in loud(trace):
            raise Rejected("clean", f"a trace still shows a hazard at {self._show_stack(hazard.changed, after)}")
        for hazard in silent_faults(after, trace):
            line = hazard.changed and after.alignment.unchanged((hazard.changed[-1].file, hazard.changed[-1].line))
            known = {
                (h.changed[-1].file, h.changed[-1].line) if h.changed else () for h in before.hazards if h.is_silent
            }
            if not loud(before) or line not in known:
                where = self._show_stack(hazard.changed, after)
                raise Rejected("clean", f"the error is only silenced: {where} changes a saved tensor unnoticed")
        if trace.outdated and any(hazard.graph.is_outdated for hazard in before.hazards):
            where = self._show_stack(trace.outdated[0], after)
            raise Rejected(
                "clean", f"the error is only silenced: {where} is still from weights that have changed since"
            )
        if trace.cached and any(h.kind == "freed" and h.changed == h.backward for h in before.hazards):
            where = self._show_stack(trace.cached[0], after)
            raise Rejected("clean", f"the error is only silenced: later updates still use the graph that {where} built")
        if not _is_finite(plain) and _is_finite(self.before.traced(Probe())):
            raise Rejected("clean", "with real steps, a gradient is no longer finite")

    def _is_reset(self, probe: Probe) -> bool:
        """Is the carried state a running loss, which is to start afresh and so has other values?"""
        carried = (hazard for hazard in self.before.traced().hazards if hazard.graph.is_carried)
        return bool(probe.truncate) and any(crossing.is_scalar for h in carried for crossing in h.graph.crossings)

    def _same_observations(self, probe: Probe, after: Version, run: Run, tolerance: float) -> None:
        if not self._is_reset(probe):
            again = functools.partial(self.before.traced_again, probe)
            Observed(self.before.traced(probe), run, after.alignment, self.show, tolerance, again).check()

    def _same_effects(self, after: Version, probe: Probe) -> bool:
        """Pinning hides what happens to the weights. So runs must agree without it (True), or in order of effects."""
        before, trace = self.before.traced(probe), after.traced(Probe(pin=True, sum_loops=probe.sum_loops))
        is_exact = _same_forwards(before, trace) or not any(hazard.is_stale for hazard in before.hazards)
        if is_exact and self._agrees_with_real_steps(after, replace(probe, pin=False, sum_loops=False)):
            return True
        old = self.before.traced(replace(probe, order=() if is_exact else before.stale_only))
        new = after.traced(Probe(pin=True, sum_loops=probe.sum_loops, order=()))
        if self._is_reset(probe):
            old = replace(old, reads={})
        same_order(old, new, after.alignment, self.show, summed=probe.sum_loops and not is_exact)
        # Fewer steps mean fewer of whatever moved with them, and then a log may rightly differ.
        is_counted = any(read.may_change for reads in old.reads.values() for read in reads)
        if probe.sum_loops and not is_counted and not any(map(_LEAVES_A_TRACE.search, after.alignment.moved)):
            again = functools.partial(self.before.traced_again, probe)
            Observed(old, new, after.alignment, self.show, gradients.tolerance_of(old), again).check_printed()
        return False

    def _agrees_with_real_steps(self, after: Version, probe: Probe) -> bool:
        """False if rounding has led a long run astray, which shows nothing either way."""
        reference, real = self.before.traced(probe), after.traced(Probe())
        tolerance = gradients.tolerance_of(reference)
        try:
            start = gradients.compare(_start(reference), _start(real), pinned=False)
        except Rejected as rejection:
            raise Rejected("related", f"with real steps, {rejection.reason}") from None
        try:
            # Runs that begin alike to the last bit have no rounding to blame for a later difference.
            drift = gradients.compare(reference, real, pinned=False, may_drift=start.largest > 0).largest
            self._same_observations(probe, after, real, max(tolerance, drift))
        except Rejected as rejection:
            if start.largest and any(len(stream.steps) > LEAST_STEPS for stream in reference.streams.values()):
                return False
            raise Rejected("related", f"with real steps, {rejection.reason}") from None
        return drift <= 10 * tolerance

    def _two_readings(self, frame: Frame) -> str:
        code = self.before.text(frame.file).split("\n")[frame.line - 1].strip()
        return (
            f"{self.show((frame.file, frame.line))} writes to a parameter in every forward, and the code does not show "
            f"whether that is meant to last. If it is, put `{code}` under `with torch.no_grad():`. If it is meant for "
            "this forward only, compute the value into a new local variable, and use that"
        )

    def _judgeable(self, trace: Run, version: Version) -> None:
        for what, stack in trace.unjudged:
            where = f" at {self._show_stack(stack, version)}" if stack else ""
            raise Rejected("reached", f"the run uses {what}{where}, under which gradients cannot be judged")

    def describe(self, failure: Failure, version: Version) -> str:
        where = self._show_stack(failure.stack, version) if failure.stack else "the program"
        message = re.split(r"\n|\. [A-Z]|: \[torch| \(or directly", failure.message.strip())[0]
        if failure.kind == "exception":
            return f"{where} raises {message}"
        if failure.kind == "guard":
            return f"{where} failed because {message} (--no-guard allows that)"
        advice = " (raise --timeout, or lower --steps)" if failure.kind == "timeout" else ""
        return f"{where} {message}{advice}"

    def show(self, line: Line, version: Version | None = None) -> str:
        project = (version or self.before).project
        cell, number = None, line[1]
        with contextlib.suppress(Exception):  # a frame may lie in a file that is not the project's own
            cell, number = project.source(line[0]).locate(line[1])
        return f"{project.display(line[0])}:{'' if cell is None else f'cell {cell}:'}{number}"

    def _show_stack(self, stack: Stack, version: Version) -> str:
        return self.show((stack[-1].file, stack[-1].line), version) if stack else "an unknown line"


def _kind(failure: Failure) -> tuple[str, str]:
    return failure.kind, failure.message.partition(":")[0]


def _same_schedule(before: Run, after: Run) -> bool:
    return all(a == b for a, b in zip(before.schedule, after.schedule, strict=False)) and (
        len(before.schedule) == len(after.schedule) or (before.stopped and after.stopped)
    )


def _same_forwards(before: Run, after: Run) -> bool:
    """Do the same steps and writes follow the same forwards? Backwards may have moved between them."""

    def reads(run: Run, key: str) -> list[int]:
        found = [count for other, count, _ in run.schedule if other == key]
        return list(dict.fromkeys(found)) if key == "write" else found

    pairs = [(reads(before, key), reads(after, key)) for key in {entry[0] for entry in before.schedule}]
    is_cut_short = before.stopped and after.stopped
    return all(old == new or (is_cut_short and old[: len(new)] == new[: len(old)]) for old, new in pairs)


def _start(run: Run) -> Run:
    streams = {key: replace(stream, steps=stream.steps[:LEAST_STEPS]) for key, stream in run.streams.items()}
    return replace(run, streams=streams)


def _is_finite(run: Run) -> bool:
    streams = gradients.compared_streams(run, pinned=False).values()
    return all(math.isfinite(gradients.size(step)) for stream in streams for step in stream.steps)
