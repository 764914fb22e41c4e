"""A costly program is traced only briefly. Over all its updates, cheap runs must still agree."""

from __future__ import annotations

from rewriter.protocol.request import TraceOptions
from rewriter.verifier import gradients
from rewriter.verifier.checks.check import Case, Check, by_process
from rewriter.verifier.checks.observed import Observed
from rewriter.verifier.rejection import Rejected


def _longer(case: Case) -> None:
    if case.before.traced_steps is None:
        return
    options = TraceOptions(copy_saved=tuple(sorted(case.before.traced().overwritten_kinds)))
    reference, edited = case.before.traced(options), case.after.plain
    if reference.failure:
        raise Rejected("reached", f"once past the fault, {case.before.describe(reference.failure)}")
    case.comparison = gradients.compare(reference, edited, pinned=False)
    tolerance = max(gradients.tolerance_of(case.reference), case.comparison.largest)
    for rank, (was, now) in enumerate(by_process(reference, edited)):
        Observed(case, options, rank, was, tolerance).check_printed(now)


CHECK = Check("whole", _longer)
