"""What a check is, and what it is given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Literal

from codemods.interface.codemod import RelationName
from rewriter.protocol.report import Observations, RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier import gradients
from rewriter.verifier.faults import loud
from rewriter.verifier.rejection import Rejected
from rewriter.verifier.revision import ProgramRevision


@dataclass
class Case:
    """An edit, and one reference that its relations allow. Each run is made when a check first asks for it."""

    before: ProgramRevision
    after: ProgramRevision
    relations: Set[RelationName]
    options: TraceOptions
    """Those that make the reference from the original."""
    is_exact: bool = False
    """The two have been found to agree with real steps too."""

    @property
    def reference(self) -> RunReport:
        return self.before.traced(self.options)

    @property
    def edited(self) -> RunReport:
        trace = self.after.pinned(self.relations)
        if loud(trace) and (self.options.truncate or self.options.hold):  # cut what later edits have yet to cut
            return self.after.traced(replace(self.options, hold=trace.rollout or trace.targets))
        return trace

    @functools.cached_property
    def comparison(self) -> gradients.Comparison:
        return gradients.compare(self.reference, self.edited, may_sum=self.options.sum_loops)

    @property
    def resets_a_loss(self) -> bool:
        """Is the carried state a running loss, which is to start afresh and so has other values?"""
        carried = (hazard for hazard in self.before.traced().hazards if hazard.graph.is_carried)
        return bool(self.options.truncate) and any(c.is_scalar for h in carried for c in h.graph.crossings)


@dataclass(frozen=True)
class Check:
    stage: Literal[
        "each",  # every edit must pass it, although other faults may remain
        "whole",  # the finished repair must
    ]
    run: Callable[[Case], None]
    """Raises `Rejected`, also if it cannot tell."""


def by_process(before: RunReport, after: RunReport) -> Iterator[tuple[Observations, Observations]]:
    if len(before.processes) != len(after.processes):
        raise Rejected("related", f"it runs in {len(after.processes)} processes instead of {len(before.processes)}")
    return zip(before.processes, after.processes, strict=True)
