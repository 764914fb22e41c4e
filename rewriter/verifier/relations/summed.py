"""A loop of steps becomes one step."""

from __future__ import annotations

from dataclasses import replace

from rewriter.verifier.relations.relation import Relation

RELATION = Relation(
    "summed",
    "One step receives the sum of what the loop's steps received.",
    has_ground=lambda trace: any(hazard.graph.is_stored for hazard in trace.hazards),
    references=lambda trace, options: iter([replace(options, sum_loops=True)]),
)
