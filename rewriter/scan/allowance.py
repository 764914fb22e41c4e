"""Shares the scan's work among the files that train, so that many scripts over one library cost no more than a few."""

from __future__ import annotations

from collections.abc import Sequence

from rewriter.files.project import Project
from rewriter.scan.callers import content

STEPS_FOR_ANY_PROJECT = 60_000
STEPS_PER_LINE = 1
LEAST_STEPS = 2**10
MOST_STEPS = 2**15


def allowance(project: Project, names: Sequence[str]) -> int:
    """The steps for each file's training code. A power of two, so that an edit seldom changes it for the cache."""
    lines = training = 0
    for name in names:
        text = content(project, name)
        lines += text.count(b"\n") if name.endswith(".py") else 0
        training += b"backward(" in text or b"optim." in text
    share = (STEPS_FOR_ANY_PROJECT + STEPS_PER_LINE * lines) // max(training, 1)
    return min(max(1 << share.bit_length() >> 1, LEAST_STEPS), MOST_STEPS)
