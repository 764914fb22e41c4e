"""State that is carried from one update to the next is detached."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rewriter.protocol.report import RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.relations.relation import Relation


def _references(trace: RunReport, options: TraceOptions) -> Iterator[TraceOptions]:
    carried = [hazard for hazard in trace.hazards if hazard.graph.is_carried]
    if not carried:
        raise Rejected("related", "no state is carried from one update to the next, so no graph may be cut")
    yield replace(options, truncate="update")
    if any(hazard.kind == "freed" for hazard in carried):  # several backwards to a step, or no step at all
        yield replace(options, truncate="backward")


RELATION = Relation(
    "truncated",
    "Every step receives the same gradients, less those from earlier updates' graphs.",
    has_ground=lambda trace: any(hazard.graph.is_carried for hazard in trace.hazards),
    references=_references,
    assumes="This assumes that no gradient is meant to flow from one update back into the previous one.",
)
