"""A lasting write to a parameter goes under `no_grad`. The tracer gives the original that reading."""

from __future__ import annotations

from rewriter.verifier.relations.relation import Relation

RELATION = Relation(
    "leaf",
    "The write to the parameter is unrecorded, and every step receives the same gradients.",
    has_ground=lambda trace: any(hazard.write.is_update for hazard in trace.hazards),
    is_forced=lambda trace: True,
)
