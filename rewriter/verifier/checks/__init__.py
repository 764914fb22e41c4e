"""One check per file. An edit is verified when it has passed them all."""

from rewriter.verifier.checks import alive, clean, computed, effects, longer, observed, unrun

CHECKS = tuple(each.CHECK for each in (alive, computed, observed, clean, effects, unrun, longer))
"""In the order in which they run: those that need no further run come first."""
