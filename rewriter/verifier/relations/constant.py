"""The old values of a rollout are detached, or targets that a network gave once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rewriter.protocol.report import RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.relations.relation import Relation


def _references(trace: RunReport, options: TraceOptions) -> Iterator[TraceOptions]:
    if not trace.rollout and not trace.targets:
        raise Rejected("related", "no backward holds an old value, so nothing may be held constant")
    yield replace(options, hold=trace.rollout or trace.targets)


RELATION = Relation(
    "constant",
    "Every step receives the same gradients, with the old values held constant.",
    has_ground=lambda trace: bool(trace.rollout or trace.targets),
    references=_references,
    is_forced=lambda trace: bool(trace.rollout),
    assumes="This assumes that the values stored before these updates are meant as constants.",
)
