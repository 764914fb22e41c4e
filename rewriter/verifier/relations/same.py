"""No gradient changes."""

from __future__ import annotations

from rewriter.verifier.relations.relation import Relation

RELATION = Relation(
    "same", "Every step receives the gradients that the original forward gives.", has_ground=lambda trace: False
)
