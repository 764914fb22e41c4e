"""Pinning hides what happens to the weights. So the runs must agree without it, or else in the order of effects."""

from __future__ import annotations

import re
from dataclasses import replace

from rewriter.protocol.report import Observations, RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.settings import LEAST_STEPS
from rewriter.verifier import gradients
from rewriter.verifier.checks.check import Case, Check, by_process
from rewriter.verifier.checks.observed import Observed, same_observations
from rewriter.verifier.order import same_order
from rewriter.verifier.rejection import Rejected

_LEAVES_A_TRACE = re.compile(r"print|log|append|sched|lr|^[\w., ]+(?<!data) [-+*/]?= ")


def _same_effects(case: Case) -> None:
    options, before = case.options, case.reference
    same_forwards = all(_same_forwards(*pair) for pair in by_process(before, case.after.pinned(case.relations)))
    stale = [hazard.graph for hazard in before.hazards if hazard.is_stale]
    # A cache may have thrown away a forward that it ran all the same. And a loss at trial weights is not to be
    # computed again at the restored ones, which pinning cannot tell apart.
    is_refreshed = any(graph.is_cached and graph.is_outdated and not graph.is_needless for graph in stale)
    is_exact = (same_forwards and not is_refreshed) or not stale or any(graph.is_restored for graph in stale)
    case.is_exact = is_exact and _agrees_with_real_steps(case, replace(options, pin=False, sum_loops=False))
    if case.is_exact:
        return
    old = case.before.traced(replace(options, order=() if is_exact else before.stale_only))
    new = case.after.traced(TraceOptions(pin=True, sum_loops=options.sum_loops, order=()))
    tolerance = gradients.tolerance_of(old)
    for rank, (was, now) in enumerate(by_process(old, new)):
        was = replace(was, reads={}) if case.resets_a_loss else was
        same_order(was, now, case, tolerance, summed=options.sum_loops and not is_exact)
        # Fewer steps mean fewer of whatever moved with them, and then a log may rightly differ.
        is_counted = any(read.may_change for reads in was.reads.values() for read in reads)
        if options.sum_loops and not is_counted and not any(map(_LEAVES_A_TRACE.search, case.after.alignment.moved)):
            Observed(case, options, rank, was, tolerance).check_printed(now)
    for stack in new.needless_repeats:
        place = case.before.show(case.after.alignment.original((stack[0].file, stack[0].line)))
        raise Rejected("related", f"the forward repeated near {place} feeds no backward, yet advances statistics")


def _agrees_with_real_steps(case: Case, options: TraceOptions) -> bool:
    """False if rounding has led a long run astray, which shows nothing either way."""
    reference, real = case.before.traced(options), case.after.traced(TraceOptions())
    tolerance = gradients.tolerance_of(reference)
    try:
        start = gradients.compare(_start(reference), _start(real), pinned=False)
    except Rejected as rejection:
        raise Rejected("related", f"with real steps, {rejection.reason}") from None
    try:
        # Runs that begin alike to the last bit have no rounding to blame for a later difference.
        drift = gradients.compare(reference, real, pinned=False, may_drift=start.largest > 0).largest
        same_observations(case, options, real, max(tolerance, drift))
    except Rejected as rejection:
        if start.largest and any(len(stream.steps) > LEAST_STEPS for stream in reference.streams.values()):
            return False
        raise Rejected("related", f"with real steps, {rejection.reason}") from None
    return drift <= 10 * tolerance


def _same_forwards(before: Observations, after: Observations) -> bool:
    """Do the same steps and writes follow the same forwards? Backwards may have moved between them."""

    def reads(run: Observations, key: str) -> list[int]:
        found = [count for other, count, _ in run.schedule if other == key]
        return list(dict.fromkeys(found)) if key == "write" else found

    ages = zip(before.forward_ages, after.forward_ages, strict=False)
    if before.schedule[:8] == after.schedule[:8] and any(new > old for old, new in ages):
        return False  # the same forwards run, but a loss now takes a later one
    pairs = [(reads(before, key), reads(after, key)) for key in {entry[0] for entry in before.schedule}]
    is_cut_short = before.stopped and after.stopped
    return all(old == new or (is_cut_short and old[: len(new)] == new[: len(old)]) for old, new in pairs)


def _start(run: RunReport) -> RunReport:
    streams = {key: replace(stream, steps=stream.steps[:LEAST_STEPS]) for key, stream in run.streams.items()}
    return replace(run, streams=streams)


CHECK = Check("whole", _same_effects)
