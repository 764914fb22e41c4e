"""Which of a trace's hazards are faults of the program on plain torch."""

from __future__ import annotations

import re

from codemods.hazard import Hazard, Stack
from rewriter.sandbox.program import Probe
from rewriter.sandbox.run import Failure, Run
from rewriter.verifier.gradients import compare
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.version import Version

AUTOGRAD_ERROR = re.compile(
    r"modified by an inplace operation|through the graph a second time|leaf Variable that requires grad"
    r"|modified inplace|out=\.\.\. arguments"
)


def autograd_error(run: Run) -> Failure | None:
    """The error of the family that ended the run, or that it met and handled, as pytest does."""
    if run.failure is not None and AUTOGRAD_ERROR.search(run.failure.message):
        return run.failure
    if run.failure is not None and run.failure.kind == "exit" and AUTOGRAD_ERROR.search(run.output):
        return run.caught or run.failure
    return run.caught


def loud(run: Run) -> list[Hazard]:
    return [hazard for hazard in run.hazards if not hazard.is_silent]


def faults(version: Version) -> list[Hazard]:
    """What makes plain torch fail or, if nothing does, what silently changes its gradients."""
    if autograd_error(version.plain) is not None:
        return loud(version.traced())
    return silent_faults(version, version.traced()) if version.plain.failure is None and version.plain.streams else []


def silent_faults(version: Version, trace: Run) -> list[Hazard]:
    """A change of saved values is real only if it changes a gradient."""
    silent = [hazard for hazard in trace.hazards if hazard.is_silent]
    if not silent or version.plain.failure is not None or trace.unjudged:
        return []
    snapshot = version.traced(Probe())
    try:
        compare(snapshot, version.plain, pinned=False)
    except Rejected:
        return [] if snapshot.failure is not None or is_noisy(version) else silent
    return []


def ambiguous_writes(version: Version) -> list[Stack]:
    """Writes to a parameter in each forward, of which the code does not show whether they are meant to last."""
    return [
        write.stack
        for write in version.traced().leaf_writes
        if write.is_parameter and write.repeats and (write.in_forward or write.is_copied)
        if write.settles == write.is_rebinding
    ]


def is_noisy(version: Version) -> bool:
    """Does the program differ from itself?"""
    try:
        compare(version.traced(), version.traced_again())
    except Rejected:
        return True
    return False
