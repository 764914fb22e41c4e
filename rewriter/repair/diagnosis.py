"""`diagnose`: every hazard of one command, explained."""

from __future__ import annotations

import shlex
from dataclasses import replace

from codemods.interface.codemod import UNSAFE, discover
from rewriter.errors import RewriterError
from rewriter.protocol.driver import Driver
from rewriter.repair.findings import describe
from rewriter.repair.programs import problem_with
from rewriter.results import Result, Skipped
from rewriter.verifier.faults import faults, loud
from rewriter.verifier.revision import ProgramRevision

SILENT_BESIDE_LOUD = "Whether this changes a gradient can be measured once the errors are repaired."


def explain(revision: ProgramRevision, driver: Driver) -> Result:
    if problem := problem_with(revision):
        raise RewriterError(f"{driver.label}: {problem}")
    trace, real = revision.traced(), faults(revision)
    doubtful = [hazard for hazard in trace.hazards if hazard.is_silent] if real and loud(trace) else []
    found = []
    for hazard in real + doubtful:
        finding = describe([hazard], revision, driver)
        is_unsafe = any(codemod.name == finding.rule and codemod.relation in UNSAFE for codemod in discover())
        command = f"rewriter fix {'--unsafe-fixes ' * is_unsafe}--run {shlex.quote(driver.label)}"
        reason = f"Try {finding.rule} (see `rewriter explain {finding.rule}`). To look for a repair:\n {command}"
        notes = finding.notes + ((SILENT_BESIDE_LOUD,) if hazard in doubtful else ())
        found.append(replace(finding, reason=reason, notes=notes))
    unseen = [f"it uses {what}, under which hazards may be unseen" for what, _ in trace.unsupported]
    if trace.failure is not None:
        unseen.append(f"the trace ended early: {revision.describe(trace.failure)}")
    ran = () if found else (f"No fault in {revision.plain.backwards} backwards of {driver.label}",)
    name = revision.project.display(driver.program.target) if driver.program.kind == "script" else driver.program.target
    return Result(tuple(found), tuple(Skipped(name, reason) for reason in unseen), ran=ran)
