"""The old values of a rollout are detached."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rewriter.protocol.report import RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.relations.relation import Relation


def _references(trace: RunReport, options: TraceOptions) -> Iterator[TraceOptions]:
    if not trace.rollout:
        raise Rejected("related", "no backward holds an old value, so nothing may be held constant")
    yield replace(options, hold=trace.rollout)


RELATION = Relation(
    "constant",
    "Every step receives the same gradients, with the rollout's old values held constant.",
    has_ground=lambda trace: bool(trace.rollout),
    references=_references,
    is_forced=True,
    assumes="This assumes that the values stored by the rollout are meant as constants.",
)
