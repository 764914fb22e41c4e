"""Which of a trace's hazards are faults of the program on plain torch."""

from __future__ import annotations

from dataclasses import replace

from rewriter.protocol.hazard import Hazard, Stack
from rewriter.protocol.report import Failure, RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.tables.errors import fault_in
from rewriter.verifier.gradients import compare, trained
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision


def autograd_error(run: RunReport) -> Failure | None:
    """The error of the family that ended the run, or that it met and handled. Not one that a test expects."""
    if run.failure is not None and run.failure.kind == "autograd":
        return run.failure
    if run.failure is not None and run.failure.kind == "exit" and fault_in(run.failure.message + run.output):
        return run.caught or run.failure
    return None if run.caught and run.caught.in_test else run.caught


def loud(run: RunReport) -> list[Hazard]:
    return [hazard for hazard in run.hazards if not hazard.is_silent]


def faults(revision: ProgramRevision) -> list[Hazard]:
    """What makes plain torch fail or, if nothing does, what silently changes its gradients."""
    revision.trace_ahead()
    plain = revision.plain
    if autograd_error(plain) is not None:
        return loud(revision.traced())
    may_be_spoilt = plain.failure.in_backward if plain.failure else bool(plain.streams)
    return silent_faults(revision, revision.traced()) if may_be_spoilt else []


def silent_faults(revision: ProgramRevision, trace: RunReport) -> list[Hazard]:
    """A change of saved values is real only if it changes a gradient, or makes a backward raise."""
    # Checkpointing and compiling take torch's own check away.
    silent = [replace(hazard, is_silent=True) for hazard in trace.hazards if hazard.is_silent or trace.switched_off]
    if not silent or trace.unsupported or ((failure := revision.plain.failure) and not failure.in_backward):
        return []
    snapshot = revision.traced(TraceOptions())
    if failure:  # with the values as they were saved, it must not raise
        return [] if snapshot.failure else [replace(hazard, is_silent=False) for hazard in silent]
    try:
        compare(snapshot, revision.plain, pinned=False)
    except Rejected:
        return [] if snapshot.failure is not None or is_noisy(revision) else silent
    return []


def ambiguous_writes(revision: ProgramRevision) -> list[Stack]:
    """Writes to a parameter in each forward, of which the code does not show whether they are meant to last."""
    return [
        write.stack
        for write in revision.traced().leaf_writes
        if write.is_parameter and write.repeats and (write.in_forward or write.is_copied)
        if write.settles == write.is_rebinding
    ]


def is_noisy(revision: ProgramRevision) -> bool:
    """Does the program differ from itself?"""
    try:
        compare(revision.traced(), revision.traced_again())
    except Rejected:
        return any(map(trained, revision.traced().streams.values()))
    return False
