"""The edited program runs on plain torch, and the fault is gone rather than silenced."""

from __future__ import annotations

import math

from rewriter.protocol.report import RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier import gradients
from rewriter.verifier.checks.check import Case, Check
from rewriter.verifier.faults import autograd_error, loud, silent_faults
from rewriter.verifier.rejection import Rejected


def _clean(case: Case) -> None:
    after = case.after
    before, trace, plain = case.before.traced(), after.pinned(case.relations), after.plain
    if failure := autograd_error(plain) or plain.failure:
        raise Rejected("clean", f"on plain torch, {after.describe(failure)}", is_crash=failure.kind == "exception")
    for hazard in loud(trace):
        raise Rejected("clean", f"a trace still shows a hazard at {after.show_stack(hazard.changed)}")
    for hazard in silent_faults(after, trace):
        line = hazard.changed and after.alignment.unchanged((hazard.changed[-1].file, hazard.changed[-1].line))
        known = {(h.changed[-1].file, h.changed[-1].line) if h.changed else () for h in before.hazards if h.is_silent}
        if not loud(before) or line not in known:
            where = after.show_stack(hazard.changed)
            raise Rejected("clean", f"the error is only silenced: {where} changes a saved tensor unnoticed")
    if trace.outdated and any(hazard.graph.is_outdated for hazard in before.hazards):
        where = after.show_stack(trace.outdated[0])
        raise Rejected("clean", f"the error is only silenced: {where} is still from weights that have changed since")
    if trace.cached and any(h.kind == "freed" and h.changed == h.backward for h in before.hazards):
        where = after.show_stack(trace.cached[0])
        raise Rejected("clean", f"the error is only silenced: later updates still use the graph that {where} built")
    if before.switched_off and not autograd_error(case.before.plain):
        # The fault showed only as a difference from a run without them, so the edit must end that difference.
        try:
            gradients.compare(after.traced(TraceOptions()), plain, pinned=False)
        except Rejected:
            raise Rejected("clean", f"{' and '.join(before.switched_off)} still changes the gradients") from None
    if not _is_finite(plain) and _is_finite(case.before.traced(TraceOptions())):
        raise Rejected("clean", "with real steps, a gradient is no longer finite")


def _is_finite(run: RunReport) -> bool:
    streams = gradients.compared_streams(run, pinned=False).values()
    return all(math.isfinite(gradients.size(step)) for stream in streams for step in stream.steps)


CHECK = Check("whole", _clean)
