"""One relation per file."""

from rewriter.verifier.relations import constant, leaf, same, summed, truncated

RELATIONS = {each.RELATION.name: each.RELATION for each in (same, summed, leaf, truncated, constant)}
"""The weakest claim comes last, and names a repair that needs several."""
